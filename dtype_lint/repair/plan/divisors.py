"""The power of two that divides each value of one flow, and the edits that bring that about."""

import math
from collections.abc import Iterator, Mapping

from dtype_lint.flow import ops
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.ops.linear import linear_shape
from dtype_lint.flow.rescale import Factor, Rescale, output_axis
from dtype_lint.flow.scaling import ScaleGroup
from dtype_lint.numerics.formats import FP16
from dtype_lint.repair.plan.peaks import NodePeak
from dtype_lint.results.repairs import Edit, Multiply
from dtype_lint.util.text import printable
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

# Weights of this size keep all of fp16's precision, even those that are far smaller than their neighbours.
_SMALLEST_WEIGHT = 16 * FP16.min_normal
# A value is never divided further than this just to help the next layer's weights.
_SMALLEST_PEAK = 16


class Divisors(Rescale):
    def __init__(self, instance: Instance) -> None:
        super().__init__(instance, _has_separate_rows)

    def groups_of(self, peak: NodePeak) -> list[ScaleGroup]:
        if peak.node not in self.scaling.fused:
            return [self.scaling.group(peak.node)] if peak.node in self.scaling else []
        parts = self.parts(peak.node, 0)
        channel = peak.channel
        return [
            self.scaling.group(part)
            for part, stripes in parts.items()
            if channel is None or stripes is None or stripes.start <= channel % stripes.period < stripes.stop
        ]

    def make_room(self, peak: NodePeak) -> None:
        if FP16.max < peak.room_needed < math.inf:
            for group in self.groups_of(peak):
                self.divide(group, 2.0 ** math.ceil(math.log2(peak.room_needed / FP16.max)))

    def lift_small_weights(self, peaks: Mapping[int, float]) -> None:
        """A layer that takes a huge value often has tiny weights. Dividing that value further keeps their precision.

        `peaks` has the largest value of each site, by the index of its node.
        """
        for node in self.scaling.nodes:
            if not isinstance(node.op, ops.Affine) or (source := node.inputs[0]) is None:
                continue
            group = self.scaling.group(source)
            # The values along a residual stream differ too much in size for its peak to say anything of one weight.
            if group not in self.chosen or any(isinstance(member.op, ops.Add) for member in group.nodes):
                continue
            makers = [*group.nodes, *(member.inputs[0] for member in group.nodes if isinstance(member.op, ops.Split))]
            given = peaks.get(source.index) or max(peaks.get(maker.index, 0) for maker in makers if maker)
            given /= self.chosen[group]
            if given > _SMALLEST_PEAK and peaks.get(node.index):
                typical = peaks[node.index] / self.of(node) / given / math.sqrt(node.weights[0].matrix[1])
                further = min(_SMALLEST_WEIGHT / typical, given / _SMALLEST_PEAK)
                self.divide(group, self.chosen[group] * 2.0 ** math.floor(math.log2(further)))

    def divide(self, group: ScaleGroup, divisor: float) -> None:
        """Divide the group by at least this much, unless it is fixed."""
        if not group.fixed_by and divisor > self.chosen.get(group, 1):
            self.chosen[group] = divisor

    def edits(self) -> Iterator[Edit]:
        for node in self.scaling.nodes:
            yield from self._range_edits(node)
        yield from _weight_edits(self.instance.model, self.factors())

    def _range_edits(self, node: Node) -> Iterator[Edit]:
        """A calibrated scale for activations follows the value that it was measured on."""
        if isinstance(node.op, ops.Affine) and (divisor := self.of(node.inputs[0])) != 1:
            yield from (scale.multiplied(1 / divisor) for weight in node.weights if (scale := weight.scale("input")))
        if isinstance(node.op, ops.Attention) and (divisor := self.of(node)) != 1:
            in_layer = (weight for weight in self.instance.model.weights if weight.name.startswith(f"{node.module}."))
            for weight in in_layer:
                if (scale := weight.scale("kv")) and weight.cache_role == "v_scale":
                    yield scale.multiplied(1 / divisor)


def _has_separate_rows(node: Node) -> bool:
    return bool(node.weights) and all(
        linear_shape(weight, node.transposed) and weight.scale_axis(output_axis(node, weight)) is not None
        for weight in node.weights
    )


def why_not_rescalable(factors: Mapping[Weight, list[Factor]]) -> str | None:
    for weight, parts in factors.items():
        if not weight.is_rescalable and any(factor.value != 1 for factor in parts):
            return f"{printable(weight.module)} would have to be multiplied, and that cannot be done in its layout."
    return None


def _weight_edits(model: Model, factors: Mapping[Weight, list[Factor]]) -> Iterator[Edit]:
    """The edits that multiply each weight by its factors. In a quantized weight only the scales and offsets change.

    A weight's factors must cover all of it, and `why_not_rescalable` must have accepted them.
    """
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
