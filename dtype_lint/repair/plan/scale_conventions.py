"""Correcting scales that have the other tool's name, or that are stored as their reciprocal."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from dtype_lint.collect.facts import Facts
from dtype_lint.judge.values.scales import inversion
from dtype_lint.judge.values.scales.inversion_evidence import (
    SAME_VALUE,
    fit_the_run,
    format_shows_inversion,
    measured_peaks,
    reciprocal_range,
    widest_range,
)
from dtype_lint.repair.plan.offer import Answer, NoRepair, Offer
from dtype_lint.results.findings import Finding
from dtype_lint.results.repairs import Edit, Invert, Rename, Repair
from dtype_lint.scan.scales import ScaleTally
from dtype_lint.util.text import counted, printable, some
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.weight import ScaleRole, Weight

_RULES = ("scale-convention", "scale-inverted")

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
    """One tensor of scales."""

    weight: Weight
    tally: ScaleTally

    @property
    def name(self) -> str:
        return self.tally.scale.tensor.name

    @property
    def role(self) -> ScaleRole:
        return self.tally.scale.role

    @property
    def is_of_weights(self) -> bool:
        """The others scale activations."""
        return self.role in ("weight", "global")

    @property
    def has_foreign_name(self) -> bool:
        return self.tally.scale.foreign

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


def plan(facts: Facts, findings: Sequence[Finding]) -> Iterator[Answer]:
    reported = defaultdict(list)
    for position, finding in enumerate(findings):
        if finding.rule in _RULES and finding.tensor:
            reported[finding.tensor].append(position)
    if not reported:
        return
    # The check is run again because silenced findings count too: a scale that looks inverted is no healthy peer.
    suspected = {finding.tensor: finding for finding in inversion.check(facts) if finding.tensor}
    for model in facts.models:
        scales = [
            _Stored(weight, tally)
            for weight, scan in facts.scanned(model)
            for tally in scan.scales
            if facts.is_used(weight, tally.scale)
        ]
        inversions = _Inversions(facts, model, suspected, reported)
        inversions.decide(scales)
        for name, doubt in inversions.doubts.items():
            serious = [position for position in reported.get(name, ()) if findings[position].severity != "note"]
            yield NoRepair(serious, doubt)
        chosen = list(filter(inversions.needs_edit, scales))
        if positions := [position for scale in chosen for position in reported.get(scale.name, ())]:
            yield Offer(positions, _repair(model, chosen, inversions))


class _Inversions:
    """Decides which scales of one model hold the reciprocal of what their name says.

    A suspect is a scale that the rule `scale-inverted` objects to, even if only in a note or a silenced finding.
    A lookalike is no suspect, but has a value that an inverted scale could have too.
    """

    def __init__(self, facts: Facts, model: Model, suspected: dict[str, Finding], reported: Collection[str]) -> None:
        self._facts, self._model, self._suspected, self._reported = facts, model, suspected, reported
        self._rule = facts.rule("scale-inverted")
        self.inverted: set[str] = set()
        # Why a scale is left as it is, by its name. This overrules `inverted`.
        self.doubts: dict[str, str] = {}
        # The lookalikes that are inverted with the rest of the model.
        self.lookalikes: list[str] = []

    def decide(self, scales: list[_Stored]) -> None:
        for role in ("global", "weight", "input", "kv"):
            self._decide_for_role([scale for scale in scales if scale.role == role and scale.tally.high])
        # Activations mean nothing while a weight is misread. `fix` then tests these scales on the corrected copy.
        if not any(scale.is_of_weights and scale.name in self._suspected for scale in scales):
            self._doubt_what_the_run_contradicts(scales)

    def needs_edit(self, scale: _Stored) -> bool:
        needs_renaming = scale.has_foreign_name and scale.name in self._reported
        return scale.name not in self.doubts and (scale.name in self.inverted or needs_renaming)

    def _decide_for_role(self, scales: list[_Stored]) -> None:
        self.doubts |= {scale.name: _NO_READING for scale in scales if self._is_too_large_either_way(scale)}
        suspects = [scale for scale in scales if scale.name in self._suspected]
        if not any(suspect.name in self._reported for suspect in suspects):
            self.doubts |= {suspect.name: _MAY_BE_REAL for suspect in suspects if self._is_serious(suspect)}
            return
        others = [scale for scale in scales if scale.name not in self._suspected and not _is_nvfp4_block(scale)]
        lookalikes = list(filter(self._is_lookalike, others))
        if _is_inverted_throughout(scales, suspects, lookalikes, healthy_count=len(others) - len(lookalikes)):
            self._invert_all(suspects, lookalikes)
        else:
            self._invert_reported(suspects, peers=others)

    def _is_too_large_either_way(self, scale: _Stored) -> bool:
        """Renaming such a scale would not give likely weights, with or without inverting it."""
        ordinary = self._rule.threshold("weight-amax")
        return scale.is_of_weights and scale.has_foreign_name and min(scale.amax, scale.inverse_amax) > ordinary

    def _is_lookalike(self, scale: _Stored) -> bool:
        if scale.is_of_weights:
            # Over 4-bit codes, an inverted scale can stay just under the limit for a finding.
            return scale.smallest > 1 and scale.inverse_amax <= self._rule.threshold("weight-amax") < scale.amax
        # A layer with large activations has a multiplier above 1, so its reciprocal looks healthy. Inverting
        # one by mistake only widens its range, and by too little to do harm.
        return 1 / self._rule.threshold("harmful") < scale.smallest < 1

    def _invert_all(self, suspects: list[_Stored], lookalikes: list[_Stored]) -> None:
        for suspect in suspects:
            if doubt := self._why_not_invert(suspect, is_systematic=True, peer_range=None):
                self._leave(suspect, doubt)
            elif suspect.name in self._reported:
                self.inverted.add(suspect.name)
        intact = [scale.name for scale in lookalikes if not _damage(scale)]
        self.lookalikes += intact
        self.inverted.update(intact)

    def _invert_reported(self, suspects: list[_Stored], peers: list[_Stored]) -> None:
        """In a model that is partly healthy, each suspect is held against the scales that are no suspects."""
        amaxes = [peer.amax for peer in peers]
        peer_range = (min(amaxes) / _PEER_RATIO, max(amaxes) * _PEER_RATIO) if amaxes else None
        systematic = self._kinds_inverted_everywhere(suspects, peers)
        for suspect in suspects:
            is_systematic = suspect.weight.place.kind in systematic
            if doubt := self._why_not_invert(suspect, is_systematic=is_systematic, peer_range=peer_range):
                self._leave(suspect, doubt)
            elif suspect.name in self._reported:
                self.inverted.add(suspect.name)

    def _kinds_inverted_everywhere(self, suspects: list[_Stored], peers: list[_Stored]) -> set[tuple[str, str]]:
        """The kinds of projection, such as down_proj, that have several serious suspects and no healthy scale."""
        counts = Counter(suspect.weight.place.kind for suspect in suspects if self._is_serious(suspect))
        return {kind for kind, count in counts.items() if count > 1} - {peer.weight.place.kind for peer in peers}

    def _leave(self, suspect: _Stored, doubt: str) -> None:
        # A mild suspicion does not keep a scale from getting the right name.
        if self._is_serious(suspect) or not suspect.has_foreign_name:
            self.doubts[suspect.name] = doubt

    def _is_serious(self, suspect: _Stored) -> bool:
        return self._suspected[suspect.name].severity != "note"

    def _why_not_invert(
        self, suspect: _Stored, *, is_systematic: bool, peer_range: tuple[float, float] | None
    ) -> str | None:
        """`is_systematic` says that the scales like it look inverted too, which points to the exporter."""
        if damage := _damage(suspect):
            return damage
        if suspect.smallest <= 1 and not is_systematic:
            return _MIXED
        if (sibling := self._healthy_sibling(suspect)) is not None:
            return None if 1 / SAME_VALUE < sibling.amax / suspect.inverse_amax < SAME_VALUE else _UNLIKE_SIBLING
        if not suspect.is_of_weights and not is_systematic and suspect.smallest < self._rule.threshold("fatal"):
            return _MAY_BE_REAL
        if peer_range:
            return None if peer_range[0] <= suspect.inverse_amax <= peer_range[1] else _UNLIKE_PEERS
        return _NO_READING if suspect.is_of_weights and suspect.inverse_amax < _SMALLEST_WEIGHT_AMAX else None

    def _healthy_sibling(self, suspect: _Stored) -> _Stored | None:
        """Fused projections have the same input scale, and in NVFP4 the same global scale."""
        if suspect.role not in ("global", "input"):
            return None
        for weight in self._model.fused_with(suspect.weight):
            scan = self._facts.scans.get(weight)
            tally = scan.tally(suspect.role) if scan else None
            if tally and tally.high and tally.scale.tensor.name not in self._suspected:
                return _Stored(weight, tally)
        return None

    def _doubt_what_the_run_contradicts(self, scales: list[_Stored]) -> None:
        """The reciprocals of input and KV scales have to fit the values that reached them."""
        inverted = [scale for scale in scales if scale.name in self.inverted and not scale.has_foreign_name]
        peaks = measured_peaks(self._facts, self._model)
        for role in ("input", "kv"):
            group = [scale for scale in inverted if scale.role == role]
            fits = fit_the_run({scale.name: scale.inverse_amax for scale in group}, peaks)
            if fits is False and not format_shows_inversion(self._facts, self._model, group):
                self.doubts |= {scale.name: _UNLIKE_ACTIVATIONS for scale in group}
                self.lookalikes = [name for name in self.lookalikes if name not in self.doubts]


def _is_inverted_throughout(
    scales: list[_Stored], suspects: list[_Stored], lookalikes: list[_Stored], healthy_count: int
) -> bool:
    """Whether most of these scales look inverted, and hardly any is clearly healthy."""
    # For activations, a lookalike has the value that healthy scales often have, so it is no sign of inversion.
    inverted_count = len(suspects) + sum(scale.is_of_weights for scale in lookalikes)
    return inverted_count > len(scales) / 2 and healthy_count <= _HEALTHY_SHARE * len(scales)


def _is_nvfp4_block(stored: _Stored) -> bool:
    """Every tool stores NVFP4's block scales as multipliers, so they say nothing of which way up the others are."""
    return stored.role == "weight" and stored.weight.format is Format.NVFP4


def _damage(stored: _Stored) -> str | None:
    if stored.tally.scale.dtype == "F8_E8M0":
        return _EXPONENTS
    return _DAMAGED if stored.tally.count("nan", "inf", "zero", "denormal") else None


def _repair(model: Model, chosen: list[_Stored], inversions: _Inversions) -> Repair:
    names = model.quantization.packing.nvfp4_names
    edits: list[Edit] = []
    for stored in chosen:
        weight, scale = stored.weight, stored.tally.scale
        # The other name stands for the reciprocal, so a scale that has it and is inverted only needs the right name.
        if scale.foreign != (stored.name in inversions.inverted) and stored.tally.high:
            edits.append(Invert(stored.name))
        if scale.foreign:
            role = names.global_scale if scale.role == "global" else names.input_scale
            edits.append(Rename(stored.name, stored.name.removesuffix(weight.part_name(stored.name)) + role))
            codes = f"{weight.module}.{names.codes}"
            if scale.role == "global" and weight.tensor.name not in (codes, weight.module):
                edits.append(Rename(weight.tensor.name, codes))
    inverted, renamed = (sum(isinstance(edit, kind) for edit in edits) for kind in (Invert, Rename))
    steps = [f"Store the reciprocal of {counted(inverted, 'scale')}."] if inverted else []
    if renamed:
        steps.append(f"Rename {counted(renamed, 'tensor')} as a {model.quantization.method} config expects.")
    remarks = []
    if inversions.lookalikes:
        listed = printable(some(inversions.lookalikes))
        remarks.append(f"The model's scales were inverted throughout, so these were inverted with the rest: {listed}.")
    return Repair(kind="correction", summary=" ".join(steps), edits=edits, remarks=remarks)
