"""Static scales of inputs and of the cache that clip the measured activations, or round them to zero."""

from collections.abc import Iterator
from typing import Literal

from dtype_lint.collect.facts import Facts
from dtype_lint.collect.running import fit_limits
from dtype_lint.judge.output.garbled import is_garbled
from dtype_lint.observe.observation import Damage, Observation
from dtype_lint.observe.scale_fits import ScaleFit
from dtype_lint.results.causes import ANY_SUBJECT
from dtype_lint.results.findings import Finding, Severity
from dtype_lint.rulebook.writer import Writer
from dtype_lint.util.text import counted, listing

Harm = Literal["severe", "some", "none", "unknown"]

_WHAT = {"input": "inputs", "q": "queries", "k": "keys", "v": "values"}
# Many scales that each clip a little are named only if they are this share of all.
_MANY = 0.1


def check(facts: Facts) -> Iterator[Finding]:
    for model, seen in facts.observations.items():
        # The values in a model that is broken even without rounding say nothing about its scales.
        if not (seen.fits or seen.damage) or seen.non_finite or is_garbled(facts, model, seen.unrounded_predictions):
            continue
        rule, limits, serving = facts.rule("calibration-error"), fit_limits(facts.rules), facts.servings[model]
        has_four_bits = any((rounder.rounding.bits or 8) < 8 for rounder in serving.inputs.values())
        harm = _harm(rule, seen, has_four_bits=has_four_bits)
        suspects = sorted((fit for fit in seen.fits.values() if fit.is_suspect(limits)), key=lambda fit: -fit.error)
        graded = [(fit, grade) for fit in suspects if (grade := _grade(rule, fit, harm))]
        if not graded and harm in ("severe", "some") and len(suspects) > _MANY * len(seen.fits):
            graded = [(fit, "error" if harm == "severe" else "warning") for fit in suspects]
        yield from (_finding(rule, fit, grade, seen.damage) for fit, grade in graded)
        if harm == "severe" and not graded:
            name, rounded = model.component.prefix.rstrip("/"), listing(serving.in_words())
            yield rule.finding("format", name, derived_from=[ANY_SUBJECT], what=rounded, damage=_in_words(seen.damage))


def _grade(rule: Writer, fit: ScaleFit, harm: Harm) -> Severity | None:
    limit = rule.threshold("relative-error")
    if fit.error <= limit:
        return None
    if harm in ("severe", "some"):
        return "error" if harm == "severe" else "warning"
    if fit.rounder.smoothing is not None and fit.error <= rule.threshold("smoothed-error"):
        return None
    if fit.clips:
        return "warning" if harm == "unknown" or fit.typical_clipping > limit else "note"
    # In a healthy layer with a few huge values, the typical token is rounded coarsely, and that may cost nothing.
    if fit.error <= rule.threshold("coarse-error"):
        return None
    if harm == "unknown":
        return "error" if fit.rounding > rule.threshold("all-lost") else "warning"
    return "warning" if fit.error > rule.threshold("all-lost") else "note"


def _harm(rule: Writer, seen: Observation, *, has_four_bits: bool) -> Harm:
    """What all the rounding together does to the outputs."""
    damage = seen.damage
    if damage is None or not seen.has_real_inputs:
        return "unknown"
    measure = "kl" if damage.outputs.kind == "logits" else "output"
    allowance = rule.threshold("four-bits") if has_four_bits else 0
    divergences = [divergence for divergence in (damage.in_chats, damage.in_text) if divergence is not None]
    # A model that was calibrated on chats may clip on raw text, and still be served well.
    distances = divergences or [damage.outputs.distance]
    if distances[0] > rule.threshold(f"{measure}-error") + (allowance if measure == "kl" else 0):
        return "severe"
    if max(distances) > rule.threshold(f"{measure}-warning") + allowance:
        return "some"
    return "none" if damage.covers_every_input else "unknown"


def _finding(rule: Writer, fit: ScaleFit, grade: Severity, damage: Damage | None) -> Finding:
    rounder, limit = fit.rounder, rule.threshold("relative-error")
    covered, peak = fit.range_and_peak
    tensor = rounder.scales[0].tensor.name if rounder.scales else None
    outcome = "bare" if tensor is None else "clips" if fit.clips else "vanishes" if fit.is_too_wide else "coarse"
    outcome += {"error": "-severely", "warning": "", "note": "-harmlessly"}[grade]
    others = len(rounder.scales) - 1
    return rule.finding(
        outcome,
        rounder.module,
        tensor=tensor,
        subject="" if tensor else _WHAT[rounder.kind],
        derived_from=[*(scale.tensor.name for scale in rounder.scales[1:]), ANY_SUBJECT],
        value=fit.error,
        limit=limit,
        role=(tensor or "").rpartition(".")[2],
        what=_WHAT[rounder.kind],
        error=f"{fit.error:.0%}",
        covered=covered,
        peak=peak,
        damage=_in_words(damage),
        merged=f"The engine uses this scale in place of {counted(others, 'other')} that it is merged with."
        if others > 0
        else "",
    )


def _in_words(damage: Damage | None) -> str:
    if damage is None:
        return "the damage to the outputs was not measured"
    if damage.outputs.kind != "logits":
        return f"all the rounding together moves {damage.outputs.compared_values} by {damage.outputs.distance:.0%}"
    places = ((damage.in_chats, "in chats"), (damage.in_text, "in plain text"))
    figures = " and ".join(f"{divergence:.2g} {place}" for divergence, place in places if divergence is not None)
    return f"all the rounding together gives a KL divergence of {figures}"
