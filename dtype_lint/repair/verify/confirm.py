"""Holding corrections and estimates against what the rules that proposed them did not look at.

A source with a wrong scale has wrong outputs, so comparing the copy's with them shows nothing.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dtype_lint.judge.values.scales.evidence import (
    fit_the_run,
    format_shows_inversion,
    measured_peaks,
    reciprocal_range,
    widest_range,
)
from dtype_lint.reference.compare import comparisons_behind
from dtype_lint.repair.checked import Checked
from dtype_lint.repair.verify.outcome import Outcome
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


class _Sides(NamedTuple):
    """One model before the edits and after them."""

    source: Checked
    theirs: Model
    copy: Checked
    ours: Model

    def copied(self, weight: Weight) -> Weight | None:
        return self.ours.by_name.get(self.ours.component.prefix + self.theirs.local(weight.name))


def confirm_corrections(
    source: Checked, copy: Checked, repairs: Sequence[Repair], modules: Collection[str], outcome: Outcome
) -> None:
    """`modules` are those of the findings that the repairs remove."""
    edited = {edit.tensor for repair in repairs for edit in repair.edits if not isinstance(edit, SetJson)}
    weights = (weight for model in source.survey.models for weight in model.weights)
    subjects = {*modules, *(weight.module for weight in weights if any(part.name in edited for part in weight.parts))}
    for finding in copy.faults():
        if finding.rule == "weight-differs" and finding.module in subjects:
            outcome.reject(f"The reference contradicts it: in the copy, {printable(finding.message)}.")
    # One that another fault explains is folded under that fault.
    for finding in copy.report.findings:
        if edited and finding.rule == "garbled-output" and finding.severity == "error":
            outcome.reject(f"The run contradicts it: in the copy, {printable(finding.message)}.")
    for ours in copy.survey.models:
        if theirs := source.original_of(ours):
            sides = _Sides(source, theirs, copy, ours)
            for scales in _inverted_scales(sides, repairs):
                _confirm_inversion(sides, scales, outcome)
            _confirm_estimates(sides, repairs, outcome)


def _inverted_scales(sides: _Sides, repairs: Sequence[Repair]) -> Iterator[_Scales]:
    """By role. A scale that gets the other tool's name as well keeps its meaning, by the definition of both formats."""
    edits = [edit for repair in repairs for edit in repair.edits]
    names = {edit.tensor for edit in edits if isinstance(edit, Invert)}
    names -= {edit.tensor for edit in edits if isinstance(edit, Rename)}
    by_role: dict[str, _Scales] = defaultdict(list)
    for weight in sides.theirs.weights:
        scan = sides.source.survey.scans.get(weight)
        for tally in scan.scales if scan else ():
            if tally.scale.tensor.name in names:
                by_role[tally.scale.role].append((weight, tally))
    return iter(by_role.values())


def _confirm_inversion(sides: _Sides, scales: _Scales, outcome: Outcome) -> None:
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
    if format_shows_inversion(sides.source.facts, sides.theirs, scales):
        outcome.confirmed.append(f"The reciprocals of {which} are the values that the format defines.")
    elif agrees:
        outcome.confirmed.append(f"The reciprocals of {which} fit {witness}.")
    elif agrees is False:
        outcome.reject(f"The reciprocals of {which} do not fit {witness}, so these are wrong in some other way.")
    elif first.role not in ("input", "kv") and _predicts_text_again(sides):
        outcome.confirmed.append(f"With the reciprocals of {which}, the model predicts text again.")
    else:
        outcome.reject(f"Nothing confirms that the reciprocals of {which} are right. {way_out}.")


def _confirm_estimates(sides: _Sides, repairs: Sequence[Repair], outcome: Outcome) -> None:
    estimates = (edit for repair in repairs if repair.kind == "estimate" for edit in repair.edits)
    names = {edit.tensor for edit in estimates if not isinstance(edit, SetJson)}
    scans = sides.copy.survey.scans
    scales = [
        (weight, tally)
        for weight in sides.ours.weights
        if weight in scans
        for tally in scans[weight].scales
        if tally.scale.tensor.name in names and tally.high
    ]
    ranges = {tally.scale.tensor.name: widest_range(tally) for _, tally in scales if tally.scale.role == "input"}
    if ranges and fit_the_run(ranges, _peaks(sides)):
        outcome.confirmed.append("The estimated input scales fit the values that reach them in the run.")
    elif ranges:
        outcome.unverified.append("No run shows that the estimated input scales fit the values that reach them.")
    if not (weights := [weight for weight, tally in scales if tally.scale.role != "input"]):
        return
    if _match_the_reference(sides._replace(theirs=sides.ours), weights):
        outcome.confirmed.append("The weights with estimated scales fit the reference.")
    elif _predicts_text(sides.copy, sides.ours):
        outcome.confirmed.append("With the estimated scales, the model predicts text.")
    elif any(check.outputs.not_compared for check in outcome.output_checks):
        outcome.unverified.append("Neither text nor --reference tested the weights with estimated scales.")


def _peaks(sides: _Sides) -> dict[str, float]:
    """Those of the copy, whose weights are right, by the source's names."""
    peaks = measured_peaks(sides.copy.facts, sides.ours)
    return {sides.theirs.component.prefix + sides.ours.local(name): peak for name, peak in peaks.items()}


def _match_the_reference(sides: _Sides, weights: Sequence[Weight]) -> bool:
    comparison = comparisons_behind(sides.copy.survey.reference).get(sides.ours)
    if comparison is None or comparison.weights.relation != "same":
        return False
    compared = {error.part.weight for error in comparison.weights.errors}
    matching = compared - {difference.part.weight for difference in comparison.weights.differences}
    return matching.issuperset(map(sides.copied, weights))


def _predicts_text_again(sides: _Sides) -> bool:
    return _predicts_text(sides.copy, sides.ours) and not _predicts_text(sides.source, sides.theirs)


def _predicts_text(checked: Checked, model: Model) -> bool:
    limit = checked.facts.rule("garbled-output").threshold("rank")
    seen = checked.facts.observations.get(model)
    return seen is not None and not seen.non_finite and any(prediction.rank <= limit for prediction in seen.predictions)


def _fit_their_codes(sides: _Sides, weights: Sequence[Weight]) -> bool | None:
    """A block's peak sets its scale, so where the scale is larger, the block's other codes are smaller.

    That is the other way round for inverted scales, and stays as it is for scales that are only too large.
    None if these weights show neither, as when each has one scale.
    """
    sampled = weights[:: len(weights) // _SAMPLED_MATRICES + 1]
    with sides.source.survey.checkpoint.store.reader() as theirs, sides.copy.survey.checkpoint.store.reader() as ours:
        signs = [
            _correlation(_logarithms(weight, TensorReader(theirs)), _logarithms(copied, TensorReader(ours)))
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
