"""The ops that carry a state from token to token, in place of attention."""

import math

import numpy as np

from dtype_lint.flow.bounds.value import UNKNOWN, Value, unbounded
from dtype_lint.flow.graph import Node
from dtype_lint.flow.ops.activations import sigmoid, softplus
from dtype_lint.flow.ops.base import (
    Blocks,
    BoundContext,
    NeededShapes,
    Op,
    Passes,
    RunContext,
    ScalingRule,
    Width,
    needed_head_size,
)
from dtype_lint.flow.pattern.step import Count, TensorName, ValueName
from dtype_lint.flow.rows import Rows, require
from dtype_lint.numerics.formats import Array

# A scan takes this many tokens at a time, so that most of its work is products of matrices.
_CHUNK_TOKENS = 64
# A decay to e to this power counts as forgetting, which keeps slow subnormal numbers out of those products.
_FORGOTTEN = -60.0


class Convolve(Op):
    """A causal convolution over the last few tokens, of each channel by itself. `size` is how many tokens the config
    promises, and `needs_bias` makes an absent bias a fault."""

    takes_bias = True

    convolve: TensorName
    size: Count | None = None
    needs_bias: bool = False

    @property
    def requires_bias(self) -> bool:
        return self.needs_bias

    @property
    def mixes_tokens(self) -> bool:
        return True

    def tensor_names(self) -> list[str]:
        return [self.convolve]

    def needed_shapes(self, node: Node, given: Width | None, output: Width | None) -> NeededShapes:
        for kernel in node.weights:
            if given and kernel.shape:
                taps = Width.promised(self.size, node.size_basis) if self.size else Width(kernel.shape[-1])
                yield kernel, (given, Width(1), taps)
        yield from ((bias, (given,)) for bias in node.biases if given)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The input's bound, times the sum of the kernel's magnitudes, plus the bias."""
        peak, kernel, bias = given[0].peak, context.vector(node.weights), context.vector(node.biases)
        if peak is None:
            return UNKNOWN
        if kernel is None or node.weights[0].shape[:1] != peak.shape or (bias is not None and bias.size != peak.size):
            return unbounded(peak.size)
        return Value(peak * np.abs(kernel.reshape(peak.size, -1)).sum(axis=1) + (0 if bias is None else np.abs(bias)))

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        (source,), kernel = given, context.vector(node.weights[0])
        require(0 < source.width <= kernel.size and not kernel.size % source.width, "its kernel does not fit its input")
        taps = kernel.reshape(source.width, -1)
        output = np.zeros_like(source.values)
        for back in range(taps.shape[1]):
            rows = np.flatnonzero(source.tokens.positions >= back)
            output[rows] += source.values[rows - back] * taps[:, -1 - back]
        return source.holding(output + context.bias(node, source.width))

    def scaling(self, node: Node) -> ScalingRule:
        return Blocks("a convolution with a bias") if node.biases else Passes(node.inputs, by_channel=True)


class DeltaRule(Op):
    """Linear attention by the gated delta rule, over `[queries, keys, values, decay input, update input]`, with keys of
    `head_size`. `decay_rate` and `decay_bias` are stored for each head. The bias and the decay input can also be for
    each channel of the keys, as in Kimi Linear."""

    delta_rule: tuple[ValueName, ValueName, ValueName, ValueName, ValueName]
    decay_rate: TensorName
    decay_bias: TensorName
    head_size: Count | None = None

    @property
    def mixes_tokens(self) -> bool:
        return True

    def operands(self) -> list[str]:
        return list(self.delta_rule)

    def extra_names(self) -> dict[str, str | None]:
        return {"decay_rate": self.decay_rate, "decay_bias": self.decay_bias}

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        return given[2] if all(given[:3]) else None

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """None, because its state can grow with the input. The norm after it has one."""
        return UNKNOWN if given[2].peak is None else unbounded(given[2].peak.size)

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        """Each head keeps a matrix that maps keys to values. It decays, and each token corrects it for its key."""
        head_size, stored = needed_head_size(node, self.head_size), context.extras(node)
        count = stored["decay_rate"].size
        queries, keys = (_unit_length(rows.in_heads(head_size)) for rows in given[:2])
        values = given[2].in_head_count(count)
        require(
            queries.shape == keys.shape
            and count % keys.shape[1] == 0
            and stored["decay_bias"].size == given[3].width
            and given[3].width in (count, count * head_size)
            and given[4].width == count,
            f"its queries, keys and gates are not all for {count} heads",
        )
        queries = queries / math.sqrt(head_size)
        queries, keys = (np.repeat(heads, count // heads.shape[1], axis=1) for heads in (queries, keys))
        steps = softplus(given[3].values + stored["decay_bias"]).reshape(len(values), count, -1)
        decay = np.exp(-np.exp(stored["decay_rate"])[:, None] * steps)
        strength = sigmoid(given[4].values)
        output = np.empty_like(values)
        for span in given[0].tokens.spans:
            memory = np.zeros((count, head_size, values.shape[2]), np.float32)
            for row in range(span.start, span.stop):
                memory *= decay[row, :, :, None]
                correction = (values[row, :, None] - keys[row, :, None] @ memory) * strength[row, :, None, None]
                memory += keys[row, :, :, None] * correction
                output[row] = (queries[row, :, None] @ memory)[:, 0]
        return given[0].holding(output.reshape(len(output), -1))


class SelectiveScan(Op):
    """Mamba-2's scan over `[time steps, x, B, C]`. There is a time step for each head, and B and C have `state_size`
    values for each group of heads. `decay_rate` (A's logarithm), `step_bias` and `skip` (D) are stored for each
    head."""

    selective_scan: tuple[ValueName, ValueName, ValueName, ValueName]
    decay_rate: TensorName
    step_bias: TensorName
    skip: TensorName
    state_size: Count = 128

    @property
    def mixes_tokens(self) -> bool:
        return True

    def operands(self) -> list[str]:
        return list(self.selective_scan)

    def extra_names(self) -> dict[str, str | None]:
        return {"decay_rate": self.decay_rate, "step_bias": self.step_bias, "skip": self.skip}

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        return given[1]

    def needed_shapes(self, node: Node, given: Width | None, output: Width | None) -> NeededShapes:
        yield from ((tensor, (given,)) for tensor in node.extras.values() if given)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """None, because its state can grow with the input. The norm after it has one."""
        return UNKNOWN if given[1].peak is None else unbounded(given[1].peak.size)

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        stored, count = context.extras(node), given[0].width
        values = given[1].in_head_count(count)
        keys, queries = (rows.in_heads(self.state_size) for rows in given[2:])
        groups = keys.shape[1]
        require(
            keys.shape == queries.shape and count % groups == 0 and {each.size for each in stored.values()} == {count},
            f"its B, C and stored tensors are not all for {count} heads",
        )
        steps = softplus(given[0].values + stored["step_bias"])
        log_decays = np.maximum(-np.exp(stored["decay_rate"]) * steps, 2 * _FORGOTTEN)
        output = values * stored["skip"][:, None]
        for span in given[0].tokens.spans:
            state = np.zeros((groups, count // groups, self.state_size, values.shape[2]), np.float32)
            for first in range(span.start, span.stop, _CHUNK_TOKENS):
                rows = slice(first, min(first + _CHUNK_TOKENS, span.stop))
                chunk = (queries[rows], keys[rows], values[rows] * steps[rows, :, None], log_decays[rows, :, None])
                by_group = (np.moveaxis(part.reshape(len(part), groups, -1, part.shape[2]), 0, 2) for part in chunk)
                output[rows] += np.moveaxis(_scan_chunk(state, *by_group), 2, 0).reshape(output[rows].shape)
        return given[0].holding(output.reshape(len(output), -1))


def _scan_chunk(state: Array, queries: Array, keys: Array, values: Array, log_decays: Array) -> Array:
    """What each token recalls of the state and of the tokens up to it. The state is then moved on, in place.

    The axes are groups, heads, tokens and channels. The heads of a group share its queries and keys.
    """
    since_start = np.cumsum(log_decays, axis=2, dtype=np.float64)
    between = np.where(np.tri(values.shape[2], dtype=bool), since_start - since_start.mT, -np.inf)
    from_start, from_token = (
        np.exp(np.where(logarithm < _FORGOTTEN, -np.inf, logarithm).astype(np.float32))
        for logarithm in (since_start, between)
    )
    recalled: Array = from_start * (queries @ state) + (queries @ keys.mT * from_token) @ values
    state *= from_start[:, :, -1:]
    state += keys.mT @ (values * from_token[:, :, -1, :, None])
    return recalled


def _unit_length(heads: Array) -> Array:
    scaled: Array = heads / np.sqrt(np.square(heads).sum(axis=-1, keepdims=True) + 1e-6)
    return scaled
