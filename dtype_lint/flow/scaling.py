"""Which values of a flow can be divided by a number without changing the model's output.

A sum, for example, can only be divided together with its terms, so these form one group. A group starts at steps
whose weights can do the dividing, and ends at norms, which ignore it, or at linear layers, whose weights can undo it.
Each op says which of these it is, in `Op.scaling`.
"""

from collections.abc import Callable, Sequence

from msgspec import Struct

from dtype_lint.flow import ops
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.ops.base import Absorbs, Blocks, Passes, Undoes


class ScaleGroup(Struct, eq=False):
    nodes: list[Node]
    # Why its values must stay as they are.
    fixed_by: str | None = None


class Scaling:
    def __init__(
        self, instance: Instance, nodes: Sequence[Node], has_separate_rows: Callable[[Node], bool], *, frees_feeds: bool
    ) -> None:
        """`has_separate_rows` says whether some outputs of a linear layer can be divided without the others.

        With `frees_feeds`, what the flow feeds may be divided, because the part that takes it is divided too.
        """
        self.nodes = nodes
        # The linear layers whose output is split, each with its parts. The parts then belong to different groups.
        self.fused: dict[Node, list[Node]] = {}
        self._groups = {node: ScaleGroup([node]) for node in nodes}
        self._first_users: dict[str, Node] = {}
        consumers = instance.consumers()
        for node in nodes:
            takers = [taker for taker in consumers[node] if taker in self._groups]
            is_split = takers and all(isinstance(taker.op, ops.Split) for taker in takers)
            if is_split and isinstance(node.op, ops.Affine) and has_separate_rows(node):
                self.fused[node] = takers
            self._connect(node)
            if frees_feeds and isinstance(node.op, ops.Feed):
                continue
            if not takers:
                self.fix(node, f"{node.label} is an output of the model")
            elif not instance.pattern.exact and not _feeds_only_norms(node, takers):
                self.fix(node, f"the {instance.pattern.id} pattern may not show everything that uses {node.label}")

    def __contains__(self, node: Node) -> bool:
        return node in self._groups

    def group(self, node: Node) -> ScaleGroup:
        return self._groups[node]

    def fix(self, node: Node | None, reason: str) -> None:
        if node is not None:
            group = self._groups[node]
            group.fixed_by = group.fixed_by or reason

    def _connect(self, node: Node) -> None:
        if node.missing:
            self._keep([node, *node.inputs], f"a weight of {node.label} is absent or cannot be decoded")
            return
        match node.op.scaling(node):
            case Passes() as rule if node.inputs[0] not in self.fused:
                self._join(node, rule.inputs)
                self._keep(rule.fixed, rule.reason)
            case Absorbs() if not node.op.has_weight:
                self.fix(node, f"{node.label} is a {node.operation} with no gain to divide")
            case Absorbs():
                # An encoder and a decoder that share one table are divided together.
                self._join(node, [self._first_users.setdefault(weight.key, node) for weight in node.weights])
            case Blocks(name):
                reason = f"the result of {name} in {node.module} depends on the size of its input"
                self._keep([node, *node.inputs], reason)

    def _keep(self, nodes: Sequence[Node | None], reason: str) -> None:
        for node in nodes:
            self.fix(node, reason)

    def _join(self, node: Node, sources: Sequence[Node | None]) -> None:
        for source in sources:
            if source is None:
                self.fix(node, f"{node.label} takes a value from outside the pattern")
                continue
            small, large = sorted((self._groups[node], self._groups[source]), key=lambda group: len(group.nodes))
            if small != large:
                large.nodes += small.nodes
                large.fixed_by = large.fixed_by or small.fixed_by
                self._groups |= dict.fromkeys(small.nodes, large)


def channel_source(node: Node | None) -> Node | None:
    """The norm or linear layer that can put a factor of its own on each channel of this value."""
    while node is not None and node.inputs:
        match node.op.scaling(node):
            case Absorbs() | Undoes():
                return node
            case Passes(by_channel=True) as rule:
                node = rule.inputs[0]
            case _:
                break
    return None


def _feeds_only_norms(node: Node, takers: Sequence[Node]) -> bool:
    return isinstance(node.op, ops.Affine) and all(isinstance(taker.op, ops.Norm) for taker in takers)
