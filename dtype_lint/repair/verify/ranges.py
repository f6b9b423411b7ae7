"""Testing new scales of inputs and of the cache on texts that they were not calibrated on."""

from collections.abc import Collection
from copy import copy as shallow_copy

from dtype_lint.flow.serving import Side
from dtype_lint.judge.values.scales.inversion_evidence import measured_scales
from dtype_lint.reference.outputs.run_both import outputs_apart
from dtype_lint.repair.checked import Checked
from dtype_lint.repair.verify.verification import Verification
from dtype_lint.report.reference import distance_in_words
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.util.text import printable, some
from dtype_lint.util.threads import workers
from dtype_lint.weights.resolve import Model

# Two sound sets of scales round differently, so on a paragraph their damage can differ by this factor and this much.
_CHANCE_FACTOR, _CHANCE_DISTANCE = 1.3, 0.05


def confirm_ranges(
    source: Checked, original: Model, copy: Checked, repaired: Model, names: Collection[str], verification: Verification
) -> None:
    """`names` are those of the new scales. The copy's check has run the short texts, which calibration omits."""
    for finding in copy.faults():
        if finding.rule == "calibration-error" and finding.tensor in names:
            verification.reject(f"The run contradicts it: in the copy, {printable(finding.message)}.")
            return
    unseen = sorted(set(names) - measured_scales(copy.facts, repaired))
    if len(unseen) == len(names):
        verification.unverified.append("No run shows that the estimated scales fit the values that reach them.")
        return
    if unseen:
        verification.unverified.append(f"No value reached {printable(some(unseen))} in the run of the copy.")
    if not copy.facts.observations[repaired].has_text:
        verification.unverified.append("The estimated scales fit random token ids, and no real text could be tried.")
        return
    verification.confirmed.append("The estimated scales fit the values that reach them in the run.")
    after = _damage(copy, repaired)
    if after.not_compared:
        return
    sentence = f"On other text, against the same weights with no activation rounded: {distance_in_words(after)}."
    # A lost scale has no damage that could be measured.
    if any(finding.rule == "calibration-error" for finding in source.faults()):
        before = _damage(source, original)
        if not before.not_compared:
            sentence += f" Before: {distance_in_words(before)}."
            if not after.distance <= before.distance * _CHANCE_FACTOR + _CHANCE_DISTANCE:
                verification.reject(f"The new scales do more harm than the old ones. {sentence}")
    verification.confirmed.append(sentence)


def _damage(checked: Checked, model: Model) -> OutputSummary:
    setup, store = shallow_copy(checked.survey.setup), checked.survey.checkpoint.store
    setup.deep, setup.prompts = False, {}
    with workers(setup.jobs) as executor:
        served = Side(model, store, checked.facts.servings[model])
        return outputs_apart(served, Side(model, store), setup, executor, by_probe=False)
