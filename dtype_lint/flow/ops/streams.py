"""Hyper-connections, which keep several residual streams side by side and gate each layer's use of them."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from dtype_lint.flow.bounds.value import SUM_ROUNDING, UNKNOWN, Value
from dtype_lint.flow.graph import Node
from dtype_lint.flow.ops.activations import sigmoid, softmax
from dtype_lint.flow.ops.base import BoundContext, NeededShapes, Op, Passes, RunContext, ScalingRule, Width
from dtype_lint.flow.ops.norms import Epsilon
from dtype_lint.flow.pattern.step import TensorName, ValueName
from dtype_lint.flow.rows import Rows, require
from dtype_lint.numerics.formats import Array

# In the order of their logits.
_GATES = ("read", "write", "carry")
StreamCount = Annotated[int, Meta(gt=0, le=64)]


class Copies(Op):
    """So many copies of the value, side by side, which start the streams of a `hyper_connection`."""

    copies: StreamCount

    @property
    def can_grow(self) -> bool:
        return False

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        return given[0] and given[0]._replace(size=given[0].size * self.copies)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The input's bound."""
        return UNKNOWN if given[0].peak is None else Value(np.tile(given[0].peak, self.copies))

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        return given[0].holding(np.tile(given[0].values, self.copies))

    def scaling(self, node: Node) -> ScalingRule:
        return Passes(node.inputs)


class HyperConnection(Op):
    """Given `[logits, value]`, one of the `gates` of so many `streams`, as in DeepSeek-V4. `read` gives a weighted sum
    of the streams, and `write` a weighted copy of a branch for each stream. `carry` mixes the streams, with a matrix
    whose rows and columns are normalized in so many `rounds`. The logits are those of the three gates in turn, or only
    of the first. `logit_scale` is stored for each gate and `logit_bias` for each logit. `floor` is added to
    weights, to keep them above zero."""

    hyper_connection: tuple[ValueName, ValueName]
    logit_scale: TensorName
    logit_bias: TensorName
    gates: Literal["read", "write", "carry"] = "read"
    streams: StreamCount = 4
    rounds: Annotated[int, Meta(gt=0, le=1000)] = 20
    floor: Epsilon = 1e-6

    @property
    def can_grow(self) -> bool:
        return self.gates != "carry"

    def operands(self) -> list[str]:
        return list(self.hyper_connection)

    def extra_names(self) -> dict[str, str | None]:
        return {"logit_scale": self.logit_scale, "logit_bias": self.logit_bias}

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        if not (value := given[1]) or self.gates == "carry":
            return value
        return value._replace(size=value.size // self.streams if self.gates == "read" else value.size * self.streams)

    def needed_shapes(self, node: Node, given: Width | None, output: Width | None) -> NeededShapes:
        if given and node.extras:
            yield node.extras["logit_bias"], (given,)
            yield node.extras["logit_scale"], (given._replace(size=1 if given.size == self.streams else len(_GATES)),)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The sum of the streams' bounds for `read`, twice the branch's for `write`, and the largest for `carry`."""
        peak = given[1].peak
        if peak is None or (self.gates != "write" and peak.size % self.streams):
            return UNKNOWN
        if self.gates == "write":
            return Value(np.tile(2 * peak, self.streams))
        # Each weight is rounded to fp16, and so is the result.
        by_stream = peak.reshape(self.streams, -1) * SUM_ROUNDING
        if self.gates == "read":
            return Value(by_stream.sum(axis=0) * (1 + self.floor))
        return Value(np.tile(by_stream.max(axis=0), self.streams))

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        logits, source = self._logits(given[0], context.extras(node)), given[1]
        if self.gates == "read":
            weights = sigmoid(logits)[:, None] + self.floor
        elif self.gates == "write":
            weights = 2 * sigmoid(logits)[..., None]
        else:
            weights = self._balanced(logits.reshape(len(logits), self.streams, self.streams)).mT
        return source.holding((weights @ source.in_head_count(weights.shape[2])).reshape(len(logits), -1))

    def _logits(self, given: Rows, stored: dict[str, Array]) -> Array:
        gate, scales, bias = _GATES.index(self.gates), stored["logit_scale"], stored["logit_bias"]
        own = slice(gate * self.streams, (gate + (self.streams if self.gates == "carry" else 1)) * self.streams)
        fits = own.stop <= given.width == bias.size and gate < scales.size
        require(fits, f"its logits, scales and biases are not those of {self.streams} streams")
        logits: Array = given.values[:, own] * scales[gate] + bias[own]
        return logits

    def _balanced(self, logits: Array) -> Array:
        """Sinkhorn's iteration. It ends with the columns, so each new stream is at most a mean of the old ones."""
        weights = softmax(logits) + self.floor
        for axis in (1, *(2, 1) * (self.rounds - 1)):
            weights /= weights.sum(axis=axis, keepdims=True) + self.floor
        return weights

    def scaling(self, node: Node) -> ScalingRule:
        return Passes(node.inputs[1:], node.inputs[:1], f"dividing it would change the gates of {node.module}")
