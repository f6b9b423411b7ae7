"""The edits that multiply a weight by a power of two. In a quantized weight only the scales and offsets change."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from dtype_lint.flow.rescale import Factor
from dtype_lint.results.repairs import Edit, Multiply, MultiplyField, Stripes
from dtype_lint.weights.bitsandbytes import FourBitWeight
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.tiled_scales import TiledScaleWeight
from dtype_lint.weights.weight import Scale, Weight


def scale_axis(weight: Weight, axis: int) -> int | None:
    """The axis of the stored tensor that has one entry for each position on this axis of the weight, if any has."""
    if not weight.scheme:
        return axis
    scale = weight.scale("weight")
    if scale is None or isinstance(weight, FourBitWeight | TiledScaleWeight):
        return None
    if not weight.rows_are_contiguous:
        return 1 - axis if axis == 0 else None
    return axis if scale.tensor.shape[: axis + 1] == weight.shape[: axis + 1] else None


def scale_edit(scale: Scale, factor: float, stripes: Stripes | None = None) -> Multiply:
    """Multiply the numbers that a scale stands for."""
    read_as = scale.dtype if scale.dtype != scale.tensor.dtype else None
    return Multiply(scale.tensor.name, 1 / factor if scale.divides else factor, stripes=stripes, read_as=read_as)


def weight_edits(model: Model, factors: Mapping[Weight, list[Factor]]) -> Iterator[Edit]:
    """Each list covers the whole of its weight."""
    for weight, own in factors.items():
        if not weight.scheme:
            changed = (each for each in own if each.value != 1)
            yield from (Multiply(weight.key, each.value, each.offset, each.stripes) for each in changed)
            continue
        shared = 1.0
        if whole := weight.scale("global"):
            # Engines need fused siblings to have one global scale, so the block scales take any difference.
            siblings = (
                factors.get(sibling, [Factor(1)]) for sibling in model.fused_with(weight) if sibling.scale("global")
            )
            shared = max(each.value for others in (own, *siblings) for each in others)
            yield from [scale_edit(whole, shared)] if shared != 1 else []
        for each in (each for each in own if each.value != shared):
            yield from _block_edits(weight, each.value / shared, each.stripes)


def _block_edits(weight: Weight, factor: float, stripes: Stripes | None) -> Iterator[Edit]:
    for scale in (each for each in weight.scales if each.role in ("weight", "offset")):
        yield scale_edit(scale, factor, stripes and replace(stripes, axis=scale_axis(weight, stripes.axis)))
    if isinstance(weight, FourBitWeight) and weight.nested_map:
        yield MultiplyField(weight.state.name, "nested_offset", factor)
