"""The input scales from which a missing or unusable one can be estimated."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from dtype_lint.flow.rounding import Rounder
from dtype_lint.flow.serving import Serving
from dtype_lint.observe.scale_fits import ScaleFit
from dtype_lint.scan.scales import ScaleTally
from dtype_lint.scan.tally import WeightScan
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

ExpertGroup = tuple[int | None, tuple[str, str], str | None]


def expert_group(weight: Weight) -> ExpertGroup:
    """A key that is equal for the same projection of all the experts in one layer."""
    return weight.place.layer, weight.place.kind, weight.scheme_name


def unreached_experts(serving: Serving, fits: Mapping[Rounder, ScaleFit]) -> dict[Rounder, ScaleFit]:
    """For the static scale of each expert that no token reached, the largest input of its peers.

    There are none if the engine merges the scales of a layer's experts.
    """
    groups: dict[ExpertGroup, list[Rounder]] = defaultdict(list)
    for weight, rounder in serving.inputs.items():
        if weight.place.is_routed and rounder.rounding.static:
            groups[expert_group(weight)].append(rounder)
    unreached: dict[Rounder, ScaleFit] = {}
    for group in groups.values():
        if peaks := [fits[rounder].peaks for rounder in group if rounder in fits]:
            widest = np.max(peaks, axis=0)
            unreached |= {rounder: ScaleFit(rounder, widest) for rounder in group if rounder not in fits}
    return unreached


def is_usable(tally: ScaleTally, tiny: float) -> bool:
    """Whether every value is a number that an engine can divide by."""
    if tally.count("nan", "inf", "zero", "negative", "denormal", "tiny"):
        return False
    return tally.scale.multiplier(tally.high) >= tiny


class InputPeers:
    def __init__(self, model: Model, scans: Mapping[Weight, WeightScan], tiny: float) -> None:
        self._model = model
        self._usable: dict[Weight, ScaleTally] = {}
        self._experts: dict[ExpertGroup, list[ScaleTally]] = defaultdict(list)
        for weight in model.weights:
            tally = scans[weight].tally("input") if weight in scans else None
            if tally and is_usable(tally, tiny):
                self._usable[weight] = tally
                if weight.place.expert is not None:
                    self._experts[expert_group(weight)].append(tally)

    def sibling(self, weight: Weight) -> ScaleTally | None:
        """The scale of a projection that reads the very same input."""
        siblings = (other for other in self._model.fused_with(weight) if other.scheme_name == weight.scheme_name)
        tallies = filter(None, map(self._usable.get, siblings))
        return next((tally for tally in tallies if tally.scale.tensor.size == 1), None)

    def experts(self, weight: Weight) -> list[ScaleTally]:
        return self._experts.get(expert_group(weight), [])
