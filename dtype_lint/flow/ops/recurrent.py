"""The ops that carry a state from token to token, in place of attention."""

import math

import numpy as np

from dtype_lint.flow.bounds.value import UNKNOWN, Value, unbounded
from dtype_lint.flow.graph import Node
from dtype_lint.flow.ops.activations import sigmoid, softplus
from dtype_lint.flow.ops.base import BoundContext, NeededShapes, Op, RunContext, Width, needed_head_size
from dtype_lint.flow.pattern.step import Count, TensorName, ValueName
from dtype_lint.flow.rows import Rows, require
from dtype_lint.numerics.formats import Array


class Convolve(Op):
    """A causal convolution over the last few tokens, of each channel by itself."""

    takes_bias = True

    convolve: TensorName

    @property
    def mixes_tokens(self) -> bool:
        return True

    def tensor_names(self) -> list[str]:
        return [self.convolve]

    def needed_shapes(self, node: Node, given: Width | None, output: Width | None) -> NeededShapes:
        for kernel in node.weights:
            if given and kernel.shape:
                yield kernel, (given, Width(1), Width(kernel.shape[-1]))

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The input's bound, times the sum of the kernel's magnitudes, plus the bias."""
        peak, kernel, bias = given[0].peak, context.vector(node.weights), context.vector(node.biases)
        if peak is None:
            return UNKNOWN
        if kernel is None or node.weights[0].shape[0] != peak.size or (bias is not None and bias.size != peak.size):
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


class DeltaRule(Op):
    """Linear attention by the gated delta rule, over `[queries, keys, values, decay input, update input]`, with keys of
    `head_size`. `decay_rate` and `decay_bias` are stored for each head."""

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
            and stored["decay_bias"].size == given[3].width == given[4].width == count,
            f"its queries, keys and gates are not all for {count} heads",
        )
        queries = queries / math.sqrt(head_size)
        queries, keys = (np.repeat(heads, count // heads.shape[1], axis=1) for heads in (queries, keys))
        decay = np.exp(-np.exp(stored["decay_rate"]) * softplus(given[3].values + stored["decay_bias"]))
        strength = sigmoid(given[4].values)
        output = np.empty_like(values)
        for span in given[0].tokens.spans:
            memory = np.zeros((count, head_size, values.shape[2]), np.float32)
            for row in range(span.start, span.stop):
                memory *= decay[row, :, None, None]
                correction = (values[row, :, None] - keys[row, :, None] @ memory) * strength[row, :, None, None]
                memory += keys[row, :, :, None] * correction
                output[row] = (queries[row, :, None] @ memory)[:, 0]
        return given[0].holding(output.reshape(len(output), -1))


def _unit_length(heads: Array) -> Array:
    scaled: Array = heads / np.sqrt(np.square(heads).sum(axis=-1, keepdims=True) + 1e-6)
    return scaled
