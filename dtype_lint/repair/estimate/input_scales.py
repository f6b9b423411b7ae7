"""Estimating an input scale that calibration never gave."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import NamedTuple

import numpy as np

from dtype_lint.numerics.formats import FP32, Array
from dtype_lint.numerics.quantizers import fake_quantize
from dtype_lint.numerics.targets import FP8, NVFP4
from dtype_lint.repair.estimate.sources import Estimated, Sources, percent, read_as
from dtype_lint.repair.plan.input_peers import ExpertGroup, InputPeers, expert_group
from dtype_lint.results.repairs import AddTensor, EstimateInputScale, SetValues
from dtype_lint.util.text import counted, ratio
from dtype_lint.weights.layouts.fp4 import names_a_divisor
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.weight import Scale, Weight


class _Widest(NamedTuple):
    """The widest range among the calibrated experts."""

    multiplier: float
    # How many times wider it is than the narrowest, and than the second widest.
    over_narrowest: float
    over_second: float
    experts: int

    @classmethod
    def of(cls, multipliers: list[float]) -> "_Widest":
        # Exactly 1 is what some tools store for an expert that they did not calibrate.
        ranked = sorted([multiplier for multiplier in multipliers if multiplier != 1] or multipliers)
        return cls(ranked[-1], ranked[-1] / ranked[0], ranked[-1] / ranked[-2:][0], len(ranked))


def estimate(requests: Sequence[EstimateInputScale], sources: Sources) -> Estimated:
    survey = sources.survey
    with ExitStack() as stack, np.errstate(all="ignore"):
        stores = [survey.checkpoint.store, *([sources.reference.checkpoint.store] if sources.reference else [])]
        readers = [TensorReader(stack.enter_context(store.reader())) for store in stores]
        estimator = _Estimator(sources, readers[0], readers[-1])
        for request in requests:
            estimator.add(request)
    return estimator.finish()


class _Estimator:
    def __init__(self, sources: Sources, ours: TensorReader, theirs: TensorReader) -> None:
        self._sources, self._ours, self._theirs = sources, ours, theirs
        survey = sources.survey
        self._tiny = survey.setup.rules.check("scale-unusable").threshold("tiny")
        self._peers = {model: InputPeers(model, survey.scans, self._tiny) for model in survey.models}
        self._widest: dict[tuple[Model, ExpertGroup], _Widest] = {}
        self._result = Estimated()
        self._from_reference = self._from_siblings = 0
        self._from_experts: list[tuple[_Widest, Weight]] = []

    def add(self, request: EstimateInputScale) -> None:
        model, weight = self._sources.owners[request.weight]
        existing, peers = weight.scale("input"), self._peers[model]
        multipliers = self._multipliers(existing, self._ours) if existing else np.full(1, np.nan)
        lost = np.flatnonzero(np.isnan(multipliers))
        sibling, experts = peers.sibling(weight), peers.experts(weight)
        like = existing or (sibling.scale if sibling else experts[0].scale if experts else None)
        if theirs := self._in_reference(weight, lost, multipliers.size):
            like, values = like or theirs[0], theirs[1]
            self._from_reference += lost.size
        elif sibling:
            values = np.full(lost.size, sibling.scale.multiplier(sibling.high))
            self._from_siblings += lost.size
        elif experts or lost.size < multipliers.size:
            if not experts:
                widest = _Widest.of(multipliers[~np.isnan(multipliers)].tolist())
            elif (key := (model, expert_group(weight))) in self._widest:
                widest = self._widest[key]
            else:
                widest = self._widest[key] = _Widest.of([tally.scale.multiplier(tally.high) for tally in experts])
            values = np.full(lost.size, widest.multiplier)
            self._from_experts += [(widest, weight)] * lost.size
        else:
            self._result.left[request.tensor] = "the reference has no usable input scale for it either"
            return
        assert like is not None
        divides = existing.divides if existing else names_a_divisor(request.tensor)
        stored = (1 / values if divides else values).tolist()
        if existing:
            self._result.edits.append(SetValues(request.tensor, lost.tolist(), stored, read_as(existing)))
        else:
            shape = list(like.tensor.shape) if like.tensor.size == 1 else []
            self._result.edits.append(AddTensor(request.tensor, like.dtype, shape, stored, request.weight))

    def _multipliers(self, scale: Scale, read: TensorReader) -> Array:
        """The multipliers that the scale stands for, with NaN in place of those that are unusable."""
        stored = read.values(scale.tensor, dtype=scale.dtype).astype(np.float64)
        multipliers = 1 / stored if scale.divides else stored
        return np.where(
            np.isfinite(stored) & (stored >= FP32.min_normal) & (multipliers > self._tiny), multipliers, np.nan
        )

    def _in_reference(self, weight: Weight, lost: Array, size: int) -> tuple[Scale, Array] | None:
        """Only a reference that is quantized in the same way holds input scales."""
        theirs = next((pair.theirs.weight for pair in self._sources.pairs.get(weight, ())), None)
        scale = theirs.scale("input") if theirs and theirs.scheme_name == weight.scheme_name else None
        if scale is None or scale.tensor.size != size:
            return None
        values = self._multipliers(scale, self._theirs)[lost]
        return None if np.isnan(values).any() else (scale, values)

    def finish(self) -> Estimated:
        result = self._result
        if count := self._from_reference:
            result.basis.append(f"For {counted(count, 'input scale')}, the value in the reference.")
            result.added_error.append("None for a scale from the reference.")
        if count := self._from_siblings:
            result.basis.append(
                f"For {counted(count, 'input scale')}, the value of a calibrated projection that reads the same input."
            )
            result.added_error.append("None for a scale from a projection with the same input.")
        if self._from_experts:
            result.basis.append(
                f"For {counted(len(self._from_experts), 'input scale')}, the widest range among the calibrated "
                "experts of the same layer."
            )
            result.added_error.append(self._error_from_experts())
        return result

    def _error_from_experts(self) -> str:
        unknown = "No weight changes, and the true range of these experts' inputs is not known."
        if all(widest.experts == 1 for widest, _ in self._from_experts):
            return f"{unknown} Only one expert of the layer is calibrated, so nothing shows how much experts differ."
        below = max(widest.over_narrowest for widest, _ in self._from_experts)
        above = max(widest.over_second for widest, _ in self._from_experts)
        format = self._from_experts[0][1].format
        usual, too_wide, too_narrow = (percent(_input_error(format, times)) for times in (1.0, below, 1 / above))
        if below == 1:
            return (
                f"{unknown} The calibrated experts of each layer all have the same range. If it fits these too, the "
                f"rounding error of their inputs is the usual {usual}."
            )
        return (
            f"{unknown} The widest calibrated range of a layer is up to {ratio(below)} the narrowest, and up to "
            f"{ratio(above)} the second widest. On normally distributed inputs, the rounding error is {usual} with the "
            f"right range, {too_wide} with one {ratio(below)} too wide, "
            f"and {too_narrow} with one {ratio(above)} too narrow."
        )


@cache
def _input_error(format: Format | None, times_too_wide: float) -> float:
    inputs = np.random.default_rng(0).standard_normal((16, 1024), np.float32)
    amax = np.full(len(inputs), np.abs(inputs).max() * times_too_wide)
    if format is Format.INT:
        step = amax[0] / 127
        rounded = np.clip(np.rint(inputs / step), -128, 127) * step
    else:
        rounded = fake_quantize(inputs, NVFP4 if format is Format.NVFP4 else FP8, amax)
    return float(np.linalg.norm(rounded - inputs) / np.linalg.norm(inputs))
