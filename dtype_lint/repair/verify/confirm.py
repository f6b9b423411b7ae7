"""Testing corrections and estimates on fresh evidence: the run, the reference, the codes, or the format's definition.

A source with a wrong scale has wrong outputs, so comparing the copy's with them shows nothing.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dtype_lint.judge.values.scales.inversion_evidence import (
    fit_the_run,
    format_shows_inversion,
    measured_peaks,
    reciprocal_range,
)
from dtype_lint.reference.compare import comparisons_behind
from dtype_lint.repair.checked import Checked
from dtype_lint.repair.verify.ranges import confirm_ranges
from dtype_lint.repair.verify.verification import Verification
from dtype_lint.results.repairs import Invert, Rename, Repair, SetJson
from dtype_lint.scan.scales import ScaleTally
from dtype_lint.util.text import counted, printable
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

_Scales = list[tuple[Weight, ScaleTally]]

# How much is read to compare scales with their codes, and how many standard errors count as a sign.
_SAMPLED_MATRICES, _SAMPLED_VALUES, _SIGNIFICANT = 64, 1 << 20, 4
_AGREEING_SHARE = 0.75


class _BeforeAndAfter(NamedTuple):
    """One model before the edits and after them."""

    source: Checked
    original: Model
    copy: Checked
    repaired: Model

    def copied(self, weight: Weight) -> Weight | None:
        return self.repaired.by_name.get(self.repaired.component.prefix + self.original.local(weight.name))


def confirm_corrections(
    source: Checked, copy: Checked, repairs: Sequence[Repair], modules: Collection[str], verification: Verification
) -> None:
    """`modules` are those of the findings that the repairs remove."""
    edited = {edit.tensor for repair in repairs for edit in repair.edits if not isinstance(edit, SetJson)}
    weights = (weight for model in source.survey.models for weight in model.weights)
    subjects = {*modules, *(weight.module for weight in weights if any(part.name in edited for part in weight.parts))}
    for finding in copy.faults():
        if finding.rule == "weight-differs" and finding.module in subjects:
            verification.reject(f"The reference contradicts it: in the copy, {printable(finding.message)}.")
    # Only the outermost findings count here. Garbled output that another fault explains is folded under that fault.
    for finding in copy.report.findings:
        if edited and finding.rule == "garbled-output" and finding.severity == "error":
            verification.reject(f"The run contradicts it: in the copy, {printable(finding.message)}.")
    for repaired in copy.survey.models:
        if original := source.original_of(repaired):
            sides = _BeforeAndAfter(source, original, copy, repaired)
            for scales in _inverted_scales(sides, repairs):
                _confirm_inversion(sides, scales, verification)
            _confirm_estimates(sides, repairs, verification)


def _inverted_scales(sides: _BeforeAndAfter, repairs: Sequence[Repair]) -> Iterator[_Scales]:
    """One list for each role. A scale that is also renamed keeps its meaning, so it needs no confirmation."""
    edits = [edit for repair in repairs for edit in repair.edits]
    names = {edit.tensor for edit in edits if isinstance(edit, Invert)}
    names -= {edit.tensor for edit in edits if isinstance(edit, Rename)}
    by_role: dict[str, _Scales] = defaultdict(list)
    for weight in sides.original.weights:
        if not (scan := sides.source.survey.scans.get(weight)):
            continue
        for tally in scan.scales:
            if tally.scale.tensor.name in names:
                by_role[tally.scale.role].append((weight, tally))
    return iter(by_role.values())


def _confirm_inversion(sides: _BeforeAndAfter, scales: _Scales, verification: Verification) -> None:
    first = scales[0][1].scale
    which = f"{counted(len(scales), 'inverted scale')} ({printable(first.tensor.name)}{', ...' * (len(scales) > 1)})"
    weights = [weight for weight, _ in scales]
    if first.role in ("input", "kv"):
        ranges = {tally.scale.tensor.name: reciprocal_range(tally) for _, tally in scales}
        agrees, witness = fit_the_run(ranges, _peaks(sides)), "the values that reach them in the run"
        way_out = "Run fix with --probe, which measures the values that reach them"
    else:
        agrees, witness = True, "the reference"
        if not _match_the_reference(sides, weights):
            agrees, witness = _fit_their_codes(sides, weights) if first.role == "weight" else None, "their codes"
        way_out = "Give the unquantized model with --reference"
    if format_shows_inversion(sides.source.facts, sides.original, scales):
        verification.confirmed.append(f"The reciprocals of {which} are the values that the format defines.")
    elif agrees:
        verification.confirmed.append(f"The reciprocals of {which} fit {witness}.")
    elif agrees is False:
        verification.reject(f"The reciprocals of {which} do not fit {witness}, so these are wrong in some other way.")
    elif first.role not in ("input", "kv") and _predicts_text_again(sides):
        verification.confirmed.append(f"With the reciprocals of {which}, the model predicts text again.")
    else:
        verification.reject(f"Nothing confirms that the reciprocals of {which} are right. {way_out}.")


def _confirm_estimates(sides: _BeforeAndAfter, repairs: Sequence[Repair], verification: Verification) -> None:
    estimates = (edit for repair in repairs if repair.kind == "estimate" for edit in repair.edits)
    names = {edit.tensor for edit in estimates if not isinstance(edit, SetJson)}
    scans = sides.copy.survey.scans
    scales = [
        (weight, tally)
        for weight in sides.repaired.weights
        if weight in scans
        for tally in scans[weight].scales
        if tally.scale.tensor.name in names and tally.high
    ]
    if of_activations := {tally.scale.tensor.name for _, tally in scales if tally.scale.role in ("input", "kv")}:
        confirm_ranges(sides.source, sides.original, sides.copy, sides.repaired, of_activations, verification)
    if not (weights := [weight for weight, tally in scales if tally.scale.role not in ("input", "kv")]):
        return
    if _match_the_reference(sides._replace(original=sides.repaired), weights):
        verification.confirmed.append("The weights with estimated scales fit the reference.")
    elif _predicts_text(sides.copy, sides.repaired):
        verification.confirmed.append("With the estimated scales, the model predicts text.")
    elif any(check.outputs.not_compared for check in verification.output_checks):
        verification.unverified.append("Neither text nor --reference tested the weights with estimated scales.")


def _peaks(sides: _BeforeAndAfter) -> dict[str, float]:
    """The largest value that reached each scale in the copy, whose weights are right. The names are the source's."""
    peaks = measured_peaks(sides.copy.facts, sides.repaired)
    return {sides.original.component.prefix + sides.repaired.local(name): peak for name, peak in peaks.items()}


def _match_the_reference(sides: _BeforeAndAfter, weights: Sequence[Weight]) -> bool:
    comparison = comparisons_behind(sides.copy.survey.reference).get(sides.repaired)
    if comparison is None or comparison.weights.relation != "same":
        return False
    compared = {error.part.weight for error in comparison.weights.errors}
    matching = compared - {difference.part.weight for difference in comparison.weights.differences}
    return matching.issuperset(map(sides.copied, weights))


def _predicts_text_again(sides: _BeforeAndAfter) -> bool:
    return _predicts_text(sides.copy, sides.repaired) and not _predicts_text(sides.source, sides.original)


def _predicts_text(checked: Checked, model: Model) -> bool:
    limit = checked.facts.rule("garbled-output").threshold("rank")
    seen = checked.facts.observations.get(model)
    return seen is not None and not seen.non_finite and any(prediction.rank <= limit for prediction in seen.predictions)


def _fit_their_codes(sides: _BeforeAndAfter, weights: Sequence[Weight]) -> bool | None:
    """Whether the new scales fit the codes. None if the weights cannot show it, as when each has only one scale.

    A block's peak sets its scale, so where the right scale is larger, the block's other codes are smaller.
    Inverting a scale that was only too large gives the opposite correlation.
    """
    sampled = weights[:: len(weights) // _SAMPLED_MATRICES + 1]
    with sides.source.survey.checkpoint.store.reader() as before, sides.copy.survey.checkpoint.store.reader() as after:
        signs = [
            _correlation(_logarithms(weight, TensorReader(before)), _logarithms(copied, TensorReader(after)))
            for weight in sampled
            if weight.has_values and not weight.scale("offset") and (copied := sides.copied(weight))
        ]
    if sum(sign < -_SIGNIFICANT for sign in signs) >= _AGREEING_SHARE * len(sampled):
        return True
    return False if 2 * sum(sign > _SIGNIFICANT for sign in signs) > len(sampled) else None


def _logarithms(weight: Weight, read: TensorReader) -> np.ndarray:
    rows, columns = weight.matrix
    with np.errstate(all="ignore"):
        values = weight.dense(read, 0, min(rows, _SAMPLED_VALUES // columns + 1))
        logarithms: np.ndarray = np.log(np.abs(values), dtype=np.float64).ravel()
    return logarithms


def _correlation(before: np.ndarray, after: np.ndarray) -> float:
    """Between the sizes of the codes and of their new scales, in standard errors."""
    usable = np.isfinite(before) & np.isfinite(after)
    # A value is its code times the new scale after the edit, and divided by it before.
    codes, scales = after[usable] + before[usable], after[usable] - before[usable]
    if not codes.size or min(codes.std(), scales.std()) < 1e-3:
        return 0.0
    return float(np.corrcoef(codes, scales)[0, 1] * np.sqrt(codes.size))
