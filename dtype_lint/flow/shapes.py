"""The width of each value in a flow, and the weights that do not fit it."""

from dtype_lint.flow import ops
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.ops.base import Width
from dtype_lint.weights.misfit import Misfit


def fit_shapes(instance: Instance) -> tuple[list[Misfit], str | None]:
    """What the config promises and the checkpoint does not hold, and the first shape that stops a run.

    It also settles which way round each linear layer is stored.
    """
    settings = instance.settings
    has_count = any(settings.layer_count(loop) is not None for loop in instance.pattern.layer_loops())
    misfits = {name: Misfit(name, None, None) for name in instance.absent_layers}
    mismatch = None
    widths: dict[Node | None, Width | None] = {None: None}
    for node in instance.nodes:
        given = [widths[source] for source in node.inputs]
        if isinstance(node.op, ops.Affine):
            node.transposed = node.op.is_stored_transposed(node, given[0])
        widths[node] = node.op.width(node, given)
        if has_count and node.layer not in misfits:
            misfits |= {name: Misfit(name, None, None) for name in node.absent}
        for weight, needed in node.op.needed_shapes(node, given[0] if given else None, widths[node]):
            stored = weight.shape[-len(needed) :] if weight.experts else weight.shape
            wrong = [width for width, size in zip(needed, stored, strict=False) if width.size != size]
            if len(stored) != len(needed) and stored and not node.op.streams_weights:
                sizes = [width.size for width in needed]
                mismatch = mismatch or f"{weight.name} is {list(weight.shape)}, where {sizes} is needed"
            elif wrong and len(stored) == len(needed):
                shape = (*weight.shape[: -len(needed)], *(width.size for width in needed))
                mismatch = mismatch or f"{weight.name} is {list(weight.shape)}, where {list(shape)} is needed"
                keys = tuple(dict.fromkeys(key for width in wrong for key in width.keys))
                if keys or any(width.is_fixed for width in wrong):
                    misfits.setdefault(weight.name, Misfit(weight.name, weight.shape, shape, keys))
    return list(misfits.values()), mismatch
