"""The edits that multiply a weight by a power of two. In a quantized weight only the scales and offsets change."""

from collections.abc import Iterator, Mapping

from dtype_lint.flow.rescale import Factor
from dtype_lint.results.repairs import Edit, Multiply
from dtype_lint.util.text import printable
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


def why_not_rescalable(factors: Mapping[Weight, list[Factor]]) -> str | None:
    for weight, parts in factors.items():
        if not weight.is_rescalable and any(factor.value != 1 for factor in parts):
            return f"{printable(weight.module)} would have to be multiplied, and that cannot be done in its layout."
    return None


def weight_edits(model: Model, factors: Mapping[Weight, list[Factor]]) -> Iterator[Edit]:
    """Each list covers the whole of its weight. Ask `why_not_rescalable` first."""
    for weight, parts in factors.items():
        if not weight.scheme:
            changed = (factor for factor in parts if factor.value != 1)
            yield from (Multiply(weight.key, factor.value, factor.offset, factor.stripes) for factor in changed)
            continue
        shared = 1.0
        if global_scale := weight.scale("global"):
            # Engines need fused siblings to have one global scale, so the block scales take any difference.
            siblings = (
                factors.get(sibling, [Factor(1)]) for sibling in model.fused_with(weight) if sibling.scale("global")
            )
            shared = max(factor.value for others in (parts, *siblings) for factor in others)
            if shared != 1:
                yield global_scale.multiplied(shared)
        for factor in parts:
            if factor.value != shared:
                yield from weight.multiplied(factor.value / shared, factor.stripes)
