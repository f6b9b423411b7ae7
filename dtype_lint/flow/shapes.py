"""The width of each value in a flow, and the weights that do not fit it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.pattern import steps
from dtype_lint.flow.pattern.settings import Basis, Settings
from dtype_lint.weights.misfit import Misfit
from dtype_lint.weights.weight import Weight


class _Width(NamedTuple):
    size: int
    # The config keys that promise it. Empty where it comes from a stored tensor or from a default.
    keys: tuple[str, ...] = ()


def linear_shape(weight: Weight, transposed: bool) -> tuple[int, int] | None:
    """Outputs and inputs."""
    if len(weight.shape) < 2:
        return None
    if not transposed:
        return weight.shape[bool(weight.experts)], weight.matrix[1]
    # A quantizer may or may not have turned a single layer the usual way round.
    is_known = weight.experts or (len(weight.shape) == 2 and not weight.scheme)
    return (weight.shape[-1], weight.shape[-2]) if is_known else None


def part_sizes(step: steps.Split, width: int, settings: Settings) -> list[int] | None:
    """The size of each part, within one repeat of them. None if the width cannot be cut that way."""
    if step.sizes:
        total = sum(step.sizes)
        fits = len(step.sizes) == len(step.split) and total > 0 and width % total == 0
        return step.sizes if fits else None
    shares = [settings.stated(key) for key in step.shares] or [1] * len(step.split)
    if "sizes" in step.formulas or not all(isinstance(share, int) and share > 0 for share in shares):
        return None
    return None if width % sum(shares) else [width // sum(shares) * share for share in shares]


def fit_shapes(instance: Instance) -> tuple[list[Misfit], str | None]:
    """What the config promises and the checkpoint does not hold, and the first shape that stops a run.

    It also settles which way round each linear layer is stored.
    """
    has_count = any(
        isinstance(instance.settings.stated(*step.count), int)
        for step, _ in steps.walk(instance.pattern.flow, branches=True)
        if isinstance(step, steps.EachLayer)
    )
    misfits = {name: Misfit(name, None, None) for name in instance.absent_layers}
    mismatch = None
    widths: dict[Node | None, _Width | None] = {None: None}
    for node in instance.nodes:
        given = [widths[source] for source in node.inputs]
        if isinstance(node.step, steps.Affine):
            node.transposed = _is_transposed(node.step, node.weights, given[0])
        widths[node] = _width(node, given, instance.settings)
        if has_count and node.layer not in misfits:
            misfits |= {name: Misfit(name, None, None) for name in node.absent}
        for weight, needed in _needed_shapes(node, given[0] if given else None, widths[node]):
            stored = weight.shape[-len(needed) :] if weight.experts else weight.shape
            wrong = [width for width, size in zip(needed, stored, strict=False) if width.size != size]
            if wrong and len(stored) == len(needed):
                shape = (*weight.shape[: -len(needed)], *(width.size for width in needed))
                mismatch = mismatch or f"{weight.name} is {list(weight.shape)}, where {list(shape)} is needed"
                if keys := tuple(dict.fromkeys(key for width in wrong for key in width.keys)):
                    misfits.setdefault(weight.name, Misfit(weight.name, weight.shape, shape, keys))
    return list(misfits.values()), mismatch


def _is_transposed(step: steps.Affine, weights: Sequence[Weight], given: _Width | None) -> bool:
    weight = weights[0] if weights else None
    if weight is None or not weight.experts:
        return step.transposed
    # Releases of one family stack their experts either way round. Only a square matrix leaves it open.
    rows, columns = weight.shape[1:]
    if given and rows != columns and given.size in (rows, columns):
        return given.size == rows
    return step.transposed and not weight.key.endswith("_blocks")


def _promised(size: int, basis: Basis) -> _Width:
    return _Width(size, () if basis.is_assumed else tuple(basis.config_keys))


def _width(node: Node, given: list[_Width | None], settings: Settings) -> _Width | None:
    step, first = node.step, given[0] if given else None
    known = [width for width in given if width]
    keys = tuple(key for width in known for key in width.keys) if all(width and width.keys for width in given) else ()
    match step:
        case steps.Embedding() | steps.Affine() if step.outputs:
            return _promised(step.outputs, node.size_basis)
        case steps.Embedding():
            return _Width(node.weights[0].shape[-1]) if node.weights and node.weights[0].shape else None
        case steps.Affine():
            shape = linear_shape(node.weights[0], node.transposed) if node.weights else None
            return _Width(shape[0]) if shape else None
        case steps.Add() | steps.Multiply() | steps.Either():
            return max(known, key=lambda width: (bool(width.keys) and width.size > 1, width.size), default=None)
        case _ if len(known) < len(given[:3]) or first is None:
            return None
        case steps.Split():
            sizes = part_sizes(step, first.size, settings)
            return _Width(first.size // sum(sizes) * sizes[node.part], keys) if sizes else None
        case steps.Join() if step.sizes:
            repeats = max(width.size // max(size, 1) for width, size in zip(known, step.sizes, strict=False))
            return _Width(repeats * sum(step.sizes), keys)
        case steps.Join():
            return _Width(sum(width.size for width in known), keys) if len(known) == len(given) else None
        case steps.Attention() if len(step.attention) == 3:
            queries, attended, values = known[:3]
            return _Width(queries.size // max(attended.size, 1) * values.size, queries.keys if values.keys else ())
        case steps.DeltaRule():
            return known[2]
    return first


def _needed_shapes(node: Node, given: _Width | None, own: _Width | None) -> Iterator[tuple[Weight, tuple[_Width, ...]]]:
    step = node.step
    if isinstance(step, steps.Affine) and given and own:
        for weight in node.weights:
            if linear_shape(weight, node.transposed) and (len(weight.shape) == 2 or weight.experts):
                yield weight, (given, own) if node.transposed else (own, given)
        yield from ((bias, (own,)) for bias in node.companions if len(bias.shape) == 1)
    elif isinstance(step, steps.Embedding) and own:
        tables = (weight for weight in node.weights if len(weight.shape) == 2)
        yield from ((weight, (_Width(weight.shape[0]), own)) for weight in tables)
    elif isinstance(step, steps.Convolve) and given:
        # MLX turns the kernel round, and also changes the norms' gains, so its copies must not be run.
        yield from ((weight, (given, _Width(1), _Width(weight.shape[-1]))) for weight in node.weights if weight.shape)
    elif isinstance(step, steps.Norm) and not node.is_anonymous:
        size = _promised(step.size, node.size_basis) if step.size else None if "size" in step.formulas else given
        yield from ((weight, (size,)) for weight in (*node.weights, *node.companions) if size)
