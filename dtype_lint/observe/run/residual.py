"""Where a flow adds a branch to its residual stream."""

from collections.abc import Sequence
from typing import NamedTuple

from dtype_lint.flow import ops
from dtype_lint.flow.graph import Node


class Branch(NamedTuple):
    # Which input of the sum is the stream itself.
    stream: int
    # The linear layers whose outputs first reach the stream here.
    linears: list[Node]


def residual_sums(nodes: Sequence[Node]) -> dict[Node, Branch]:
    """The sums in which one input was computed from another, as a branch is from the stream."""
    # For each node, one bit for itself and for each node that it was computed from.
    origins: dict[Node | None, int] = {}
    # The linear layers whose outputs have not reached the stream yet.
    waiting: list[Node] = []
    sums = {}
    for node in nodes:
        origins[node] = 1 << node.index
        for source in node.inputs:
            origins[node] |= origins[source]
        if isinstance(node.op, ops.Affine):
            waiting.append(node)
        elif isinstance(node.op, ops.Add):
            for position, stream in enumerate(node.inputs):
                others = (origins[other] for other in node.inputs if other != stream)
                if stream and any(other >> stream.index & 1 for other in others):
                    linears = [linear for linear in waiting if origins[node] >> linear.index & 1]
                    sums[node] = Branch(position, linears)
                    waiting = [linear for linear in waiting if linear not in linears]
                    break
    return sums
