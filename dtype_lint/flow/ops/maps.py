"""Ops on feature maps, which have a row for each position of an image or a sound."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Annotated

import numpy as np
from msgspec import Meta, field
from msgspec.structs import replace
from numpy.lib.stride_tricks import sliding_window_view

from dtype_lint.flow.bounds.value import UNKNOWN, Value
from dtype_lint.flow.graph import Node
from dtype_lint.flow.ops.base import BoundContext, NeededShapes, Op, Passes, RunContext, ScalingRule, Width
from dtype_lint.flow.ops.linear import Affine
from dtype_lint.flow.pattern.step import Count, TensorName, TensorNames
from dtype_lint.flow.rows import Rows, Tokens, require
from dtype_lint.numerics.formats import Array

# A convolution copies each input once for every place in its kernel, so it takes about this many copies at a time.
_BAND_VALUES = 1 << 21
Padding = Annotated[int, Meta(ge=0, le=64)]
Ratio = Annotated[int, Meta(gt=0, le=64)]


class Convolution(Affine):
    """A convolution along a sound or over an image, with a square kernel of `kernel` positions and this `stride`.
    `padding` is the number of zeros at both ends of each axis, unless `padding_after` gives another for the far end.
    Like `affine`, it has `outputs`, `bias`, `needs_bias` and `final`. It has no use for `transposed`, `tied_to`,
    `first_token`, `predicts`, `groups` or `ignores_bias`."""

    noun = "convolution"

    affine: TensorName | TensorNames = field(name="convolution")
    kernel: Count | None = None
    stride: Ratio = 1
    padding: Padding = 0
    padding_after: Padding | None = None

    @property
    def mixes_tokens(self) -> bool:
        return True

    def is_stored_transposed(self, node: Node, given: Width | None) -> bool:
        return False

    def needed_shapes(self, node: Node, given: Width | None, output: Width | None) -> NeededShapes:
        for weight in node.weights:
            if output and len(weight.shape) > 2:
                sides = (Width(self.kernel or side) for side in weight.shape[2:])
                yield weight, (output, given or Width(weight.shape[1]), *sides)
        yield from ((bias, (output,)) for bias in node.biases if output and len(bias.shape) == 1)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """That of `affine` for bounds h, on all the positions that the kernel covers."""
        peak, places = given[0].peak, math.prod(node.weights[0].shape[2:])
        return super().bound(node, [UNKNOWN if peak is None else Value(np.repeat(peak, places))], context)

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        (source,), weight = given, node.weights[0]
        fits = len(weight.shape) in (3, 4) and 0 not in weight.shape and weight.shape[1] == source.width
        require(fits and not weight.experts, f"{weight.name} is no kernel for {source.width} channels")
        outputs, _, *sides = weight.shape
        # With the channels innermost, as the maps have them.
        matrix = np.moveaxis(context.matrix(node).reshape(weight.shape), 1, -1).reshape(outputs, -1).T
        windows = [self._windows(maps, sides) for maps in _maps(source)]
        grids = [batch.shape[1 : 1 + len(sides)] for batch in windows for _ in batch]
        values = np.empty((sum(map(math.prod, grids)), outputs), np.float32)
        bias = context.bias(node, outputs)

        def multiply(band: tuple[Array, tuple[Array, ...], slice]) -> None:
            batch, lines, rows = band
            with np.errstate(all="ignore"):
                np.matmul(batch[lines].reshape(-1, len(matrix)), matrix, out=values[rows])
                values[rows] += bias

        context.in_threads(multiply, list(_bands(windows, len(matrix))))
        return Rows(values, _on_grids(source.tokens, grids))

    def _windows(self, maps: Array, sides: list[int]) -> Array:
        """A view of [inputs, *positions of the output, *places in the kernel, channels]."""
        require(maps.ndim - 2 == len(sides), f"its kernel has {len(sides)} axes, and its input has {maps.ndim - 2}")
        ends = self.padding, self.padding if self.padding_after is None else self.padding_after
        padded = np.pad(maps, [(0, 0), *[ends] * len(sides), (0, 0)]) if any(ends) else maps
        require(np.less_equal(sides, padded.shape[1:-1]).all(), "its input is smaller than its kernel")
        axes = tuple(range(1, 1 + len(sides)))
        windows = np.moveaxis(sliding_window_view(padded, sides, axes), len(sides) + 1, -1)
        return np.asarray(windows[(slice(None), *[slice(None, None, self.stride)] * len(sides))])


class Upsample(Op):
    """Repeat each position of a map so many times along each axis."""

    upsample: Ratio

    @property
    def can_grow(self) -> bool:
        return False

    @property
    def mixes_tokens(self) -> bool:
        return True

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The input's bound."""
        return Value(given[0].peak)

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        (source,), tokens = given, given[0].tokens
        rows = []
        for sample, span in zip(tokens.samples, tokens.spans, strict=True):
            numbers = np.arange(span.start, span.stop).reshape(sample.shape)
            for axis in range(numbers.ndim):
                numbers = numbers.repeat(self.upsample, axis)
            rows.append(numbers)
        values = source.values[np.concatenate([numbers.ravel() for numbers in rows])]
        return Rows(values, _on_grids(tokens, [numbers.shape for numbers in rows]))

    def scaling(self, node: Node) -> ScalingRule:
        return Passes(node.inputs)


def _maps(rows: Rows) -> Iterator[Array]:
    """Neighbouring inputs of one size, as [inputs, *positions, channels]."""
    first = 0
    for shape, samples in groupby(sample.shape for sample in rows.tokens.samples):
        count = len(list(samples)) * math.prod(shape)
        yield rows.values[first : first + count].reshape(-1, *shape, rows.width)
        first += count


def _bands(windows: list[Array], window_size: int) -> Iterator[tuple[Array, tuple[Array, ...], slice]]:
    """Some lines of the output at a time: their windows, which input and line each is, and their rows."""
    first = 0
    for batch in windows:
        lines, line_values = math.prod(batch.shape[:2]), math.prod(batch.shape[2:])
        # An even number, which two threads can share. It does not depend on the threads, so neither does rounding.
        count = min(2 * math.ceil(lines * line_values / (2 * _BAND_VALUES)), lines)
        for chosen in np.array_split(np.arange(lines), count):
            rows = slice(first, first + chosen.size * line_values // window_size)
            yield batch, np.divmod(chosen, batch.shape[1]), rows
            first = rows.stop


def _on_grids(tokens: Tokens, grids: list[tuple[int, ...]]) -> Tokens:
    if grids == [sample.shape for sample in tokens.samples]:
        return tokens
    return replace(tokens, samples=[sample.on_grid(grid) for sample, grid in zip(tokens.samples, grids, strict=True)])
