"""Correcting scales that have the other tool's name, or that are stored as their reciprocal."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dtype_lint.collect.facts import Facts
from dtype_lint.judge.values.scales import inversion
from dtype_lint.judge.values.scales.evidence import (
    SAME_VALUE,
    fit_the_run,
    format_shows_inversion,
    measured_peaks,
    reciprocal_range,
    widest_range,
)
from dtype_lint.repair.plan.offer import Offer, refusals
from dtype_lint.results.findings import Finding
from dtype_lint.results.repairs import Edit, Invert, Rename, Repair
from dtype_lint.scan.scales import ScaleTally
from dtype_lint.util.text import counted, printable, some
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.weight import Weight

RULES = ("scale-convention", "scale-inverted")

# A reciprocal may lie this many times outside the range of the model's healthy scales. A misread one is 1e4 times off.
_PEER_RATIO = 10
# With no healthy scale to compare with, the largest weight of a matrix has to be at least this.
_SMALLEST_WEIGHT_AMAX = 1e-3
# A model counts as inverted throughout if at most this share of its scales is clearly the right way up.
_HEALTHY_SHARE = 0.1

_UNLIKE_PEERS = "Its reciprocal does not fit the model's other scales either, so it may be damaged and not inverted."
_UNLIKE_SIBLING = "Its reciprocal differs from the scale of the projection that it is fused with, so it may be damaged."
_MAY_BE_REAL = "The activations may really be this large. Run --probe to compare the scale with them."
_UNLIKE_ACTIVATIONS = "The reciprocals do not fit the values that reach these scales either. Calibrate the model again."
_MIXED = "Only some of the tensor's values look inverted."
_DAMAGED = "The tensor also holds zeros, NaN or Inf, which have no usable reciprocal."
_EXPONENTS = "Exporters do not invert scales that are stored as exponents, so these may be damaged."
_NO_READING = "Neither its value nor the reciprocal is a likely scale for trained weights."


class _Stored(NamedTuple):
    weight: Weight
    tally: ScaleTally

    @property
    def name(self) -> str:
        return self.tally.scale.tensor.name

    @property
    def smallest(self) -> float:
        """The smallest multiplier, when the tensor is read as its name says."""
        return min(map(self.tally.scale.multiplier, (self.tally.low, self.tally.high)))

    @property
    def amax(self) -> float:
        return widest_range(self.tally)

    @property
    def inverse_amax(self) -> float:
        return reciprocal_range(self.tally)


def plan(facts: Facts, findings: Sequence[Finding]) -> Iterator[Offer]:
    reported = defaultdict(list)
    for position, finding in enumerate(findings):
        if finding.rule in RULES and finding.tensor:
            reported[finding.tensor].append(position)
    if not reported:
        return
    # Silenced findings count too: a scale that looks inverted is no healthy peer.
    suspected = {finding.tensor: finding for finding in inversion.check(facts) if finding.tensor}
    for model in facts.models:
        scales = [
            _Stored(weight, tally)
            for weight, scan in facts.scanned(model)
            for tally in scan.scales
            if facts.is_used(weight, tally.scale)
        ]
        reading = _Reading(facts, model, suspected)
        for role in ("global", "weight", "input", "kv"):
            reading.judge([each for each in scales if each.tally.scale.role == role and each.tally.high], reported)
        reading.hold_against_the_run(scales)
        doubts = {position: reason for name, reason in reading.doubts.items() for position in reported.get(name, ())}
        yield from refusals({at: reason for at, reason in doubts.items() if findings[at].severity != "note"})
        chosen = [
            each
            for each in scales
            if each.name not in reading.doubts
            and (each.name in reading.inverted or (each.tally.scale.foreign and each.name in reported))
        ]
        if positions := [position for each in chosen for position in reported.get(each.name, ())]:
            yield Offer(positions, _repair(model, chosen, reading))


class _Reading:
    """Which scales of one model hold the reciprocal of what their name says, and which may or may not."""

    def __init__(self, facts: Facts, model: Model, suspected: dict[str, Finding]) -> None:
        self._facts, self._model, self._suspected = facts, model, suspected
        self._rule = facts.rule("scale-inverted")
        self.inverted: set[str] = set()
        self.doubts: dict[str, str] = {}
        # Inverted with the rest of the model, although they would pass for healthy.
        self.unsuspected: list[str] = []

    def judge(self, scales: list[_Stored], reported: dict[str, list[int]]) -> None:
        """`scales` all have one role."""
        if not scales:
            return
        is_of_weights = scales[0].tally.scale.role in ("weight", "global")
        ordinary = self._rule.threshold("weight-amax")
        for each in scales if is_of_weights else ():
            if each.tally.scale.foreign and min(each.amax, each.inverse_amax) > ordinary:
                self.doubts[each.name] = _NO_READING
        suspects = [each for each in scales if each.name in self._suspected]
        if not any(each.name in reported for each in suspects):
            self.doubts |= {each.name: _MAY_BE_REAL for each in suspects if self._is_serious(each)}
            return
        others = [each for each in scales if each.name not in self._suspected]
        if is_of_weights:
            # Over 4-bit codes, an inverted scale can stay just under the limit for a finding.
            alike = [
                each
                for each in others
                if each.smallest > 1 and each.inverse_amax <= ordinary < each.amax and not _is_nvfp4_block(each)
            ]
        else:
            # A layer with large activations has a multiplier above 1, so its reciprocal looks healthy. Inverting
            # one by mistake only widens its range, and by too little to do harm.
            alike = [each for each in others if 1 / self._rule.threshold("harmful") < each.smallest < 1]
        unsure = {each.name for each in alike}
        healthy = [each for each in others if each.name not in unsure and not _is_nvfp4_block(each)]
        is_majority = len(suspects) + (len(alike) if is_of_weights else 0) > len(scales) / 2
        is_throughout = is_majority and len(healthy) <= _HEALTHY_SHARE * len(scales)
        if not is_throughout:
            healthy, alike = [*healthy, *alike], []
        amaxes = [each.amax for each in healthy]
        span = (min(amaxes) / _PEER_RATIO, max(amaxes) * _PEER_RATIO) if amaxes and not is_throughout else None
        kinds = Counter(each.weight.place.kind for each in suspects if self._is_serious(each))
        healthy_kinds = {each.weight.place.kind for each in healthy}
        for each in suspects:
            kind = each.weight.place.kind
            is_systematic = is_throughout or (kinds[kind] > 1 and kind not in healthy_kinds)
            if doubt := _damage(each) or self._doubt(each, is_of_weights, is_systematic, span):
                if self._is_serious(each) or not each.tally.scale.foreign:
                    self.doubts[each.name] = doubt
            elif each.name in reported or is_throughout:
                self.inverted.add(each.name)
        self.unsuspected += [each.name for each in alike if not _damage(each)]
        self.inverted.update(self.unsuspected)

    def hold_against_the_run(self, scales: list[_Stored]) -> None:
        """Activations mean nothing while a weight is misread. `fix` then does this on the corrected copy."""
        inverted = [each for each in scales if each.name in self.inverted and not each.tally.scale.foreign]
        if any(each.name in self._suspected and each.tally.scale.role in ("weight", "global") for each in scales):
            return
        for role in ("input", "kv"):
            group = [each for each in inverted if each.tally.scale.role == role]
            fits = fit_the_run(
                {each.name: each.inverse_amax for each in group}, measured_peaks(self._facts, self._model)
            )
            if fits is False and not format_shows_inversion(self._facts, self._model, group):
                self.doubts |= {each.name: _UNLIKE_ACTIVATIONS for each in group}
                self.unsuspected = [name for name in self.unsuspected if name not in self.doubts]

    def _is_serious(self, suspect: _Stored) -> bool:
        return self._suspected[suspect.name].severity != "note"

    def _doubt(
        self, suspect: _Stored, is_of_weights: bool, is_systematic: bool, span: tuple[float, float] | None
    ) -> str | None:
        if suspect.smallest <= 1 and not is_systematic:
            return _MIXED
        if (sibling := self._healthy_sibling(suspect)) is not None:
            return None if 1 / SAME_VALUE < sibling.amax / suspect.inverse_amax < SAME_VALUE else _UNLIKE_SIBLING
        if not is_of_weights and not is_systematic and suspect.smallest < self._rule.threshold("fatal"):
            return _MAY_BE_REAL
        if span:
            return None if span[0] <= suspect.inverse_amax <= span[1] else _UNLIKE_PEERS
        return _NO_READING if is_of_weights and suspect.inverse_amax < _SMALLEST_WEIGHT_AMAX else None

    def _healthy_sibling(self, suspect: _Stored) -> _Stored | None:
        """Fused projections have the same input scale, and in NVFP4 the same global scale."""
        role = suspect.tally.scale.role
        for weight in self._model.fused_with(suspect.weight) if role in ("global", "input") else ():
            scan = self._facts.scans.get(weight)
            tally = scan.tally(role) if scan else None
            if tally and tally.high and tally.scale.tensor.name not in self._suspected:
                return _Stored(weight, tally)
        return None


def _is_nvfp4_block(stored: _Stored) -> bool:
    """These are the same under both conventions."""
    return stored.tally.scale.role == "weight" and stored.weight.format is Format.NVFP4


def _damage(stored: _Stored) -> str | None:
    if stored.tally.scale.dtype == "F8_E8M0":
        return _EXPONENTS
    return _DAMAGED if stored.tally.count("nan", "inf", "zero", "denormal") else None


def _repair(model: Model, chosen: list[_Stored], reading: _Reading) -> Repair:
    names = model.quantization.packing.nvfp4_names
    edits: list[Edit] = []
    for each in chosen:
        weight, scale = each.weight, each.tally.scale
        # The other name stands for the reciprocal, so a scale that has it and is inverted only needs the right name.
        if scale.foreign != (each.name in reading.inverted) and each.tally.high:
            edits.append(Invert(each.name))
        if scale.foreign:
            role = names.global_scale if scale.role == "global" else names.input_scale
            edits.append(Rename(each.name, each.name.removesuffix(weight.part_name(each.name)) + role))
            codes = f"{weight.module}.{names.codes}"
            if scale.role == "global" and weight.tensor.name not in (codes, weight.module):
                edits.append(Rename(weight.tensor.name, codes))
    inverted, renamed = (sum(isinstance(edit, kind) for edit in edits) for kind in (Invert, Rename))
    steps = [f"Store the reciprocal of {counted(inverted, 'scale')}."] if inverted else []
    if renamed:
        steps.append(f"Rename {counted(renamed, 'tensor')} as a {model.quantization.method} config expects.")
    remarks = []
    if reading.unsuspected:
        listed = printable(some(reading.unsuspected))
        remarks.append(f"The model's scales were inverted throughout, so these were inverted with the rest: {listed}.")
    return Repair(kind="correction", summary=" ".join(steps), edits=edits, remarks=remarks)
