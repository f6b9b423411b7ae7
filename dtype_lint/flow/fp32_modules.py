"""Which of a flow's values stay in fp32, given the modules that the user keeps there."""

from collections.abc import Callable

from dtype_lint.flow import ops
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.util.globs import ModuleGlobs


def stay_in_fp32(keep: ModuleGlobs, instance: Instance, fits: Callable[[Node], bool]) -> set[Node]:
    """The nodes whose value is never cast to fp16. A value is cast when it leaves the modules that are kept."""
    if not keep:
        return set()
    staying: set[Node] = set()
    consumers = instance.consumers()

    def takes_in_fp32(taker: Node) -> bool:
        # A step that is not a site hands the value on, so what takes it from there counts as well.
        return keep.match(taker.module) and (taker.is_site or fits(taker) or taker in staying)

    for node in reversed(instance.nodes):
        takers = consumers[node]
        taken = all(map(takes_in_fp32, takers)) if takers else keep.match(_receiver(node))
        if keep.match(node.module) and (taken or (isinstance(node.op, ops.Affine) and node.op.final)):
            staying.add(node)
    return staying


def holders(node: Node, consumers: dict[Node | None, list[Node]]) -> list[str]:
    """The modules to keep in fp32 so that this node's value stays there."""
    if isinstance(node.op, ops.Affine) and node.op.final:
        return [node.module]
    if isinstance(node.op, ops.Feed):
        return [""]  # It leaves its part, so only the whole model in fp32 would hold it.
    if not consumers[node]:
        return [node.module, _receiver(node)]
    onwards = ([taker.module] if taker.is_site else holders(taker, consumers) for taker in consumers[node])
    return [node.module, *(name for names in onwards for name in names)]


def _receiver(node: Node) -> str:
    """What takes a value that leaves the flow."""
    return node.module.rpartition(".")[0]
