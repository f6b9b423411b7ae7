"""Which values of a flow can be divided by a number without changing the model's output.

A sum, for example, can only be divided together with its terms, so these form one group. A group starts at steps
whose weights can do the dividing, and ends at norms, which ignore it, or at linear layers, whose weights can undo it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.pattern import steps

# f(x / k) = f(x) / k
_PROPORTIONAL = ("relu", "leaky_relu", "linear")


@dataclass(eq=False)
class Group:
    nodes: list[Node]
    # Why its values must stay as they are.
    fixed_by: str | None = None


class Scaling:
    def __init__(self, instance: Instance, nodes: Sequence[Node], has_separate_rows: Callable[[Node], bool]) -> None:
        """`has_separate_rows` says whether some outputs of a linear layer can be divided without the others."""
        self.nodes = nodes
        # The linear layers whose output is split, each with its parts. The parts then belong to different groups.
        self.fused: dict[Node, list[Node]] = {}
        self._groups = {node: Group([node]) for node in nodes}
        self._table_users: dict[str, Node] = {}
        consumers = instance.consumers()
        for node in nodes:
            takers = [taker for taker in consumers[node] if taker in self._groups]
            is_split = takers and all(isinstance(taker.step, steps.Split) for taker in takers)
            if is_split and isinstance(node.step, steps.Affine) and has_separate_rows(node):
                self.fused[node] = takers
            self._connect(node)
            if not takers:
                self.fix(node, f"{node.label} is an output of the model")
            elif not instance.pattern.exact and not _feeds_only_norms(node, takers):
                self.fix(node, f"the {instance.pattern.id} pattern may not show everything that uses {node.label}")

    def __contains__(self, node: Node) -> bool:
        return node in self._groups

    def group(self, node: Node) -> Group:
        return self._groups[node]

    def fix(self, node: Node | None, reason: str) -> None:
        if node is not None:
            group = self._groups[node]
            group.fixed_by = group.fixed_by or reason

    def _connect(self, node: Node) -> None:
        step, inputs = node.step, node.inputs
        if node.missing:
            self._keep([node, *inputs], f"a weight of {node.label} is absent or cannot be decoded")
            return
        match step:
            case steps.Affine():
                pass
            case steps.RmsNorm() | steps.LayerNorm():
                if node.is_anonymous:
                    self.fix(node, f"{node.label} is a norm with no gain to divide")
            case steps.Embedding():
                for table in node.weights:
                    self._join(node, [self._table_users.setdefault(table.key, node)])
            case steps.Split() if inputs[0] in self.fused:
                pass
            case steps.Add() | steps.Scale() | steps.Rope() | steps.Either() | steps.Split() | steps.Join():
                self._join(node, inputs)
            case steps.Activation() if _is_proportional(step):
                self._join(node, inputs)
            case steps.Mix():
                self._join(node, inputs[:1])
            case steps.Route():
                self._join(node, inputs[:1])
                self.fix(inputs[1], f"dividing it would change the weights of the experts in {node.module}")
            case steps.Attention():
                values = len(step.attention) - 1
                self._join(node, [inputs[values]])
                self._keep(inputs[:values], f"dividing it would change the attention scores of {node.module}")
            case steps.Multiply():
                # Dividing one factor is enough, and a gate's activation function cannot be that one.
                *gates, factor = sorted(inputs, key=lambda each: not (each and isinstance(each.step, steps.Activation)))
                self._join(node, [factor])
                self._keep(gates, f"it is the gate of {node.label}")
            case _:
                name = step.activation if isinstance(step, steps.Activation) else node.operation
                self._keep([node, *inputs], f"the result of {name} in {node.module} depends on the size of its input")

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


def _is_proportional(step: steps.Activation) -> bool:
    return step.activation in _PROPORTIONAL and (step.low, step.high, step.cap) == (None,) * 3 and not step.plus


def _feeds_only_norms(node: Node, takers: Sequence[Node]) -> bool:
    return isinstance(node.step, steps.Affine) and all(isinstance(taker.step, steps.Norm) for taker in takers)
