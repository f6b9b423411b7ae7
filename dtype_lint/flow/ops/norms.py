"""Normalizations."""

import math
from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from msgspec import Meta

from dtype_lint.flow.bounds.value import MAX_VECTOR, SUM_ROUNDING, UNKNOWN, Normalized, Pixels, Value, unbounded
from dtype_lint.flow.graph import Node
from dtype_lint.flow.ops.base import Absorbs, BoundContext, NeededShapes, Op, RunContext, ScalingRule, Undoes, Width
from dtype_lint.flow.pattern.step import Count, Positive, TensorName, ValueName, listed
from dtype_lint.flow.rows import Rows, require
from dtype_lint.numerics.formats import Array

Epsilon = Annotated[float, Meta(ge=0, le=1)]


class Squares(NamedTuple):
    """The squares that a norm takes of its input."""

    values: Array
    # Of all the sets of values that it normalizes, the smallest mean.
    smallest_mean: float


class Norm(Op, kw_only=True):
    noun = "norm"
    takes_bias = True
    # Whether it subtracts the mean first.
    centres: ClassVar[bool] = False

    epsilon: Epsilon = 1e-6
    gain_offset: float = 0.0
    size: Count | None = None

    def needed_shapes(self, node: Node, given: Width | None, output: Width | None) -> NeededShapes:
        if self.size:
            given = Width.promised(self.size, node.size_basis)
        elif "size" in self.formulas:
            return  # The config does not give it, and it need not be the width.
        if given and self.has_weight:
            yield from ((tensor, (given,)) for tensor in (*node.weights, *node.biases))

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """√n |g| + |B| for n values, gain g and bias B, with n - 1 for a LayerNorm. It is tight."""
        (source,) = given
        gain = self.gain(node, source, context)
        bias = context.vector(node.biases) if self.has_weight else None
        if gain is None or (bias is not None and bias.size != gain.size):
            return UNKNOWN
        size, width = gain.size, gain.size if source.peak is None else source.peak.size
        if width % size:
            return unbounded(width)
        # Centring leaves n - 1 degrees of freedom to gather in one channel.
        peak = math.sqrt(size - self.centres) * np.abs(gain) + (0 if bias is None else np.abs(bias))
        peak = np.tile(peak, width // size)
        if width != size:
            return Value(peak, peak)
        norm = Normalized(gain, bias, self.centres, self.epsilon)
        pixels = None
        if source.pixels is not None and source.pixels.norm is None:
            pixels = Pixels(source.pixels.low, source.pixels.high, None, source.pixels.colour_innermost, norm)
        return Value(peak, peak, bias, norm=norm, pixels=pixels)

    def gain(self, node: Node, source: Value, context: BoundContext) -> Array | None:
        if self.has_weight:
            stored = context.vector(node.weights)
            return None if stored is None else stored + self.gain_offset
        size = self.size or (None if source.peak is None else source.peak.size)
        return np.ones(size) if size and size <= MAX_VECTOR else None

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        size = self.size or (context.vector(node.weights[0]).size if node.weights else given[0].width)
        shape, groups = given[0].in_heads(size).shape, self._normalized_apart(given[0], size)
        if self.centres:
            groups = groups - groups.mean(axis=-1, keepdims=True)
        groups = (groups / np.sqrt(np.square(groups).mean(axis=-1, keepdims=True) + self.epsilon)).reshape(shape)
        if self.has_weight:
            groups = groups * (context.vector(node.weights[0], size) + self.gain_offset) + context.bias(node, size)
        return given[0].holding(groups.reshape(len(groups), -1))

    def _normalized_apart(self, given: Rows, size: int) -> Array:
        """The sets of values that each have a mean square of their own, for a gain of this size."""
        return given.in_heads(size)

    def squares(self, given: Rows) -> Squares:
        squares = np.square(given.values - (given.values.mean(axis=1, keepdims=True) if self.centres else 0))
        return Squares(squares, float(squares.mean(axis=1).min()))

    def scaling(self, node: Node) -> ScalingRule:
        return Absorbs(self.gain_offset)


class RmsNorm(Norm):
    """An RMSNorm with this `epsilon`, or `null` for one with no gain. `gain_offset: 1` multiplies by 1 + weight. A gain
    that is shorter than the value, or a `size`, applies to each head. If some `engines` use an `engine_epsilon`
    instead, `fix` verifies with both. With `groups`, so many stretches of channels are normalized apart, and each
    channel has its own gain, as in Mamba-2."""

    rms_norm: TensorName | None
    engine_epsilon: Epsilon | None = None
    engines: list[str] = []
    groups: Count = 1

    def tensor_names(self) -> list[str]:
        return listed(self.rms_norm)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """√n |g| for n values and gain g, where n is the size of a head or a group if it has those. It is tight."""
        whole = super().bound(node, given, context)
        if self.groups == 1 or whole.peak is None:
            return whole
        if whole.norm is None or whole.norm.offset is not None or whole.peak.size % self.groups:
            return unbounded(whole.peak.size)
        peak = whole.peak / math.sqrt(self.groups)
        return Value(peak, peak, length=float(np.linalg.norm(peak.reshape(self.groups, -1).max(axis=1))))

    def _normalized_apart(self, given: Rows, size: int) -> Array:
        require(size % self.groups == 0, f"{size} channels do not form {self.groups} groups")
        return given.in_heads(size // self.groups)


class _CentredNorm(Norm, kw_only=True):
    # An inherited field can get a new default only in a class that has no positional one.
    centres = True

    epsilon: Positive = 1e-5


class LayerNorm(_CentredNorm):
    """A LayerNorm, with `epsilon`, `gain_offset` and `size` as for `rms_norm`. `needs_bias` makes an absent bias a
    fault."""

    layer_norm: TensorName
    needs_bias: bool = False

    @property
    def requires_bias(self) -> bool:
        return self.needs_bias

    def tensor_names(self) -> list[str]:
        return [self.layer_norm]


class GroupNorm(_CentredNorm):
    """A GroupNorm with this `epsilon`. Each of its `groups` of channels is normalized over all the positions of an
    input. It needs a bias, and has no use for `gain_offset` or `size`."""

    group_norm: TensorName
    groups: Count = 32

    @property
    def requires_bias(self) -> bool:
        return True

    @property
    def mixes_tokens(self) -> bool:
        return True

    def tensor_names(self) -> list[str]:
        return [self.group_norm]

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """None, since it grows with the size of the image."""
        return UNKNOWN if given[0].peak is None else unbounded(given[0].peak.size)

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        (source,) = given
        gain, values = context.vector(node.weights[0], source.width), self._centred(source)
        for span in source.tokens.spans:
            variance = self._group_means(np.square(values[span]))
            values[span] *= (gain / np.sqrt(variance + self.epsilon)).astype(np.float32)
        values += context.bias(node, source.width)
        return source.holding(values)

    def squares(self, given: Rows) -> Squares:
        squares = self._centred(given)
        np.square(squares, out=squares)
        return Squares(squares, min(float(self._group_means(squares[span]).min()) for span in given.tokens.spans))

    def _centred(self, given: Rows) -> Array:
        require(given.width % self.groups == 0, f"{given.width} channels do not form {self.groups} groups")
        centred = np.empty_like(given.values)
        for span in given.tokens.spans:
            np.subtract(given.values[span], self._group_means(given.values[span]).astype(np.float32), out=centred[span])
        return centred

    def _group_means(self, values: Array) -> Array:
        """For each channel, the mean of its group. float32 would lose too much in a sum over a whole image."""
        by_group = values.mean(axis=0, dtype=np.float64).reshape(self.groups, -1)
        return np.repeat(by_group.mean(axis=1), by_group.shape[1])


class SquaredLength(Op):
    """The sum of the squares of a named value's channels, as CLIP takes it to give an embedding a length of 1."""

    noun = "sum of squares"

    squared_length: ValueName

    def operands(self) -> list[str]:
        return [self.squared_length]

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        return Width(1)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The sum of the squares of the input's bounds."""
        peak = given[0].peak
        return unbounded(1) if peak is None else Value(np.square(peak * SUM_ROUNDING).sum(keepdims=True))

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        return given[0].holding(np.square(given[0].values).sum(axis=1, keepdims=True))


class Standardize(Op):
    """(h - mean) * scale, where this tensor is the stored mean of h, and `times` is its inverse standard deviation."""

    is_module = False

    standardize: TensorName
    times: TensorName

    def tensor_names(self) -> list[str]:
        return [self.standardize]

    def extra_names(self) -> dict[str, str | None]:
        return {"times": self.times}

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """(h + |mean|) |scale|. As the first step of a flow it stands for h, of which |mean| + 4 / |scale| is an
        estimate that can find a fault and never proves."""
        mean, scale = context.vector(node.weights), context.vector([node.extras["times"]])
        if mean is None or scale is None or mean.size != scale.size:
            return UNKNOWN
        if node.inputs[0]:
            peak = given[0].peak
            fits = peak is not None and peak.size == mean.size
            return Value((peak + np.abs(mean)) * np.abs(scale)) if fits else unbounded(mean.size)
        # A zero scale switches its channel off, and says nothing of that channel's spread.
        spread = np.where(scale == 0, 0, 1 / np.abs(scale))
        return Value(np.full(mean.size, np.inf), statistics=(mean, spread))

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        mean, scale = (context.vector(tensor, given[0].width) for tensor in (node.weights[0], node.extras["times"]))
        return given[0].holding((given[0].values - mean) * scale)

    def scaling(self, node: Node) -> ScalingRule:
        return Undoes()
