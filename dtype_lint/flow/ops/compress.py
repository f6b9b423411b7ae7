"""Summing up groups of tokens, so that attention can see far back with few keys."""

import numpy as np

from dtype_lint.flow.bounds.value import SUM_ROUNDING, UNKNOWN, Value
from dtype_lint.flow.graph import Node
from dtype_lint.flow.ops.base import BoundContext, NeededShapes, Op, Passes, RunContext, ScalingRule, Width
from dtype_lint.flow.pattern.step import Count, TensorName, ValueName
from dtype_lint.flow.rows import Rows, require
from dtype_lint.numerics.formats import Array


class Compress(Op):
    """Given `[values, scores]`, for each token the mean of its group of `size` tokens, as in DeepSeek-V4. In each
    channel the mean is weighted by a softmax of the scores, to which `position_bias` adds a stored row for each place
    in the group. With `overlaps`, a group takes the second half of its own channels and the first half of those of
    the group before it."""

    compress: tuple[ValueName, ValueName]
    position_bias: TensorName
    size: Count = 4
    overlaps: bool = False

    @property
    def can_grow(self) -> bool:
        return False

    @property
    def mixes_tokens(self) -> bool:
        return True

    def operands(self) -> list[str]:
        return list(self.compress)

    def extra_names(self) -> dict[str, str | None]:
        return {"position_bias": self.position_bias}

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        return given[0] and given[0]._replace(size=given[0].size // (1 + self.overlaps))

    def needed_shapes(self, node: Node, given: Width | None, output: Width | None) -> NeededShapes:
        rows = Width.promised(self.size, node.size_basis)
        yield from ((bias, (rows, given)) for bias in node.extras.values() if given)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The bound of the values, of which it is a weighted mean."""
        peak = given[0].peak
        if peak is None or peak.size % (1 + self.overlaps):
            return UNKNOWN
        return Value(peak.reshape(1 + self.overlaps, -1).max(axis=0) * SUM_ROUNDING)

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        bias, width = context.extras(node)["position_bias"], given[0].width
        fits = width == given[1].width and bias.size == self.size * width and width % (1 + self.overlaps) == 0
        require(width and fits, f"its values, scores and biases are not all for groups of {self.size} tokens")
        outputs = []
        for span in given[0].tokens.spans:
            values, scores = (self._in_groups(rows.values[span]) for rows in given)
            scores += bias.reshape(self.size, width)
            if self.overlaps:
                values, scores = _with_earlier_group(values, 0), _with_earlier_group(scores, -np.inf)
            weights = np.exp(scores - scores.max(axis=1, keepdims=True))
            means = (values * (weights / weights.sum(axis=1, keepdims=True))).sum(axis=1)
            outputs.append(np.repeat(means, self.size, axis=0)[: span.stop - span.start])
        return given[0].holding(np.concatenate(outputs))

    def _in_groups(self, rows: Array) -> Array:
        """The last group is filled up with zeros."""
        return np.pad(rows, ((0, -len(rows) % self.size), (0, 0))).reshape(-1, self.size, rows.shape[1])

    def scaling(self, node: Node) -> ScalingRule:
        reason = f"dividing it would change how {node.module} weights its tokens"
        return Passes(node.inputs[:1], node.inputs[1:], reason)


def _with_earlier_group(groups: Array, before_first: float) -> Array:
    for_next, own = np.split(groups, 2, axis=2)
    earlier = np.concatenate((np.full_like(own[:1], before_first), for_next[:-1]))
    return np.concatenate((earlier, own), axis=1)
