"""Recognising a rescale, such as `fix` makes, from the factors between the weights of a model and its reference's.

Whatever divisors are found, undoing them keeps what the model computes. So a wrong guess hides no fault.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median_low
from types import UnionType

import numpy as np

from dtype_lint.flow import ops
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.ops.linear import linear_shape
from dtype_lint.flow.rescale import Factor, Rescale, output_axis
from dtype_lint.flow.scaling import ScaleGroup
from dtype_lint.reference.weights.measure import PairMeasurement
from dtype_lint.results.repairs import Stripes
from dtype_lint.weights.weight import Weight


class RescaleFit:
    def __init__(self, instances: Sequence[Instance], tolerance: float) -> None:
        """Two factors count as the same if their ratio is within `tolerance`."""
        self._tolerance = tolerance
        # A draft layer shares weights with the model, whose flow is longer and has the last word.
        trusted = sorted(
            (instance for instance in instances if instance.trust.can_prove), key=lambda instance: len(instance.nodes)
        )
        self._rescales = [Rescale(instance, _has_known_axes) for instance in trusted]
        self._users: dict[Weight, list[tuple[Rescale, Node]]] = defaultdict(list)
        for rescale in self._rescales:
            for node in rescale.scaling.nodes:
                if isinstance(node.op, ops.Affine | ops.Norm | ops.Embedding):
                    for weight in node.weights:
                        self._users[weight].append((rescale, node))
        # For each value, the factors on the weights that make it.
        self._factors: dict[Node, list[float]] = defaultdict(list)

    def see(self, measured: PairMeasurement) -> None:
        weight = measured.pair.ours.weight
        for rescale, node in self._users.get(weight, ()):
            is_fused = node in rescale.scaling.fused
            values = rescale.parts(node, output_axis(node, weight)) if is_fused else {node: None}
            offset = node.op.gain_offset if isinstance(node.op, ops.Norm) else 0.0
            for value, stripes in values.items():
                if 0 < (factor := _factor(measured, stripes, offset)) < math.inf:
                    self._factors[value].append(factor)

    def solve(self) -> None:
        for rescale in self._rescales:
            for group, sizes in self._sizes(rescale).items():
                size = self._agreed(sizes)
                # One weight alone may be off by mistake. Dividing it by a power of two is how an overflow is repaired.
                if size != 1 and not group.fixed_by and (len(sizes) > 1 or (size < 1 and math.log2(size).is_integer())):
                    rescale.chosen[group] = 1 / size

    def factors(self) -> dict[Weight, list[Factor]]:
        """The factors of each weight that the rescale changed."""
        by_weight: dict[Weight, list[Factor]] = {}
        for rescale in self._rescales:
            in_towers = rescale.tower_factors()
            by_weight |= {weight: factors for weight, factors in rescale.factors().items() if weight not in in_towers}
        for rescale in self._rescales:
            for weight, (fed, *_) in rescale.tower_factors().items():
                by_weight[weight] = [
                    own._replace(value=own.value * fed.value) for own in by_weight.get(weight, [Factor(1)])
                ]
        return {
            weight: factors for weight, factors in by_weight.items() if any(factor.value != 1 for factor in factors)
        }

    def stream_factor(self) -> float:
        return next((1 / rescale.of(node) for rescale, node in self._nodes(ops.Embedding) if rescale.of(node) != 1), 1)

    def norm_input_factors(self) -> set[float]:
        return {1 / rescale.of(node.inputs[0]) for rescale, node in self._nodes(ops.Norm)}

    def _nodes(self, kind: type[ops.Op] | UnionType) -> Iterator[tuple[Rescale, Node]]:
        for rescale in self._rescales:
            yield from ((rescale, node) for node in rescale.scaling.nodes if isinstance(node.op, kind))

    def _sizes(self, rescale: Rescale) -> dict[ScaleGroup, list[float]]:
        """For each group, its size relative to the reference's, as measured at each step that produces it."""
        scaling = rescale.scaling
        sizes: dict[ScaleGroup, list[float]] = {}
        for node in scaling.nodes:
            if factors := self._factors.get(node):
                maker = node.inputs[0] if isinstance(node.op, ops.Split) else node
                source = maker.inputs[0] if maker and isinstance(maker.op, ops.Affine) else None
                given = sizes.get(scaling.group(source)) if source and not scaling.group(source).fixed_by else None
                size = median_low(factors) * (self._agreed(given) if given else 1)
                sizes.setdefault(scaling.group(node), []).append(size)
        return sizes

    def _agreed(self, sizes: Sequence[float]) -> float:
        """The size that most of them give, or else 1. Quantizing blurs a power of two, so one that is near is taken."""
        size = median_low(sizes)
        if sum(self._is_near(other, size) for other in sizes) <= len(sizes) / 2:
            return 1.0
        power = math.ldexp(1, round(math.log2(size)))
        return power if self._is_near(size, power) else size

    def _is_near(self, first: float, second: float) -> bool:
        return 1 / self._tolerance < first / second < self._tolerance


def _has_known_axes(node: Node) -> bool:
    return bool(node.weights) and all(linear_shape(weight, node.transposed) for weight in node.weights)


def _factor(measured: PairMeasurement, stripes: Stripes | None, offset: float) -> float:
    """NaN if the part that was measured has none of these stripes."""
    rows, columns = measured.pair.ours.in_stripes(stripes)
    if not (rows.any() and columns.any()):
        return math.nan
    if measured.values:
        ours, theirs = (values[rows] + offset for values in measured.values)
        return float(ours @ theirs / (theirs @ theirs))
    if fitted := measured.factors:
        return float(np.median(fitted.rows[rows]) * np.median(fitted.cols[columns[: len(fitted.cols)]]))
    return measured.factor
