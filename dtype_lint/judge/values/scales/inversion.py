"""Scales stored as their own reciprocal. Healthy multipliers are nearly all below 1, so an inverted one is large."""

from collections.abc import Iterator, Mapping
from statistics import median
from typing import Any

from dtype_lint.collect.facts import Facts
from dtype_lint.judge.values.scales.inversion_evidence import (
    fit_the_run,
    format_shows_inversion,
    is_not_too_wide,
    measured_peaks,
    reciprocal_misfits,
    reciprocal_range,
)
from dtype_lint.results.findings import Finding
from dtype_lint.scan.scales import ScaleTally
from dtype_lint.util.text import tensor_noun
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.weight import Weight

_FEWEST_MATRICES = 5


def check(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        inverted_weights = list(_weights(facts, model))
        yield from inverted_weights
        if facts.has_unread(model):
            continue  # the others are judged by what is typical of the whole model
        peaks = {} if inverted_weights else measured_peaks(facts, model)
        yield from _activations(facts, model, list(facts.scales_in_use(model, "input")), peaks)
        yield from _activations(facts, model, list(facts.scales_in_use(model, "kv")), peaks)


def is_inverted_weight_scale(facts: Facts, tally: ScaleTally) -> bool:
    # Every scale of the tensor must look inverted: one large value among healthy ones is an outlier.
    smallest = _smallest_multiplier(tally)
    amax, inverted_amax = tally.scale.code_max * smallest / 10, tally.scale.code_max / smallest
    return inverted_amax < amax and inverted_amax <= facts.rules.check("scale-inverted").threshold("weight-amax") < amax


def _stored(tally: ScaleTally) -> float:
    """The stored value that gives the largest multiplier."""
    return tally.low if tally.scale.divides else tally.high


def _multiplier(tally: ScaleTally) -> float:
    return tally.scale.multiplier(_stored(tally))


def _smallest_multiplier(tally: ScaleTally) -> float:
    return tally.scale.multiplier(tally.high if tally.scale.divides else tally.low)


def _smallest_amax(tally: ScaleTally) -> float:
    return _smallest_multiplier(tally) * tally.scale.code_max


def _finding(facts: Facts, outcome: str, weight: Weight, tally: ScaleTally, **details: Any) -> Finding:
    scale, multiplier = tally.scale, _multiplier(tally)
    return facts.rule("scale-inverted").finding(
        outcome,
        weight.module,
        tensor=scale.tensor.name,
        value=_stored(tally),
        role=tensor_noun(weight.part_name(scale.tensor.name)),
        amax=multiplier * scale.code_max,
        inverse=scale.code_max / multiplier,
        reciprocal=1 / _stored(tally),
        **details,
    )


def _weights(facts: Facts, model: Model) -> Iterator[Finding]:
    # NVFP4's block scales look the same under both conventions, as do any others under a global scale.
    direct = (
        (weight, tally)
        for weight, tally in facts.scales_in_use(model, "weight")
        if weight.format is not Format.NVFP4 and not weight.scale("global")
    )
    scales = [*facts.scales_in_use(model, "global"), *direct]
    if not scales:
        return
    # Over 4-bit codes an inverted scale implies too little to stand out, unless most of the model is like it.
    amaxes = [_smallest_amax(tally) for _, tally in scales]
    usual = facts.rule("scale-inverted").threshold("typical-weight-amax")
    model_wide = len(scales) >= _FEWEST_MATRICES and median(amaxes) > usual and not facts.has_unread(model)
    for (weight, tally), amax in zip(scales, amaxes, strict=True):
        if is_inverted_weight_scale(facts, tally) or (model_wide and tally.scale.code_max**2 / amax < usual < amax):
            yield _finding(facts, "weight", weight, tally)


def _activations(
    facts: Facts, model: Model, scales: list[tuple[Weight, ScaleTally]], peaks: Mapping[str, float]
) -> Iterator[Finding]:
    """A scale is not inverted if it fits the values that reached it, or if its reciprocal does not.

    One that is only too wide is left to the rule calibration-error.
    """
    large = [
        (weight, tally) for weight, tally in scales if _multiplier(tally) > 1 and not is_not_too_wide(tally, peaks)
    ]
    if not large:
        return
    rule = facts.rule("scale-inverted")
    typical = median(_multiplier(tally) for _, tally in scales)
    ordinary_inverse = large[0][1].scale.code_max / typical <= rule.threshold("ordinary-amax")
    model_wide = typical > 1 and ordinary_inverse
    reciprocals = {tally.scale.tensor.name: reciprocal_range(tally) for _, tally in large}
    if model_wide and fit_the_run(reciprocals, peaks) is False and not format_shows_inversion(facts, model, large):
        return
    for weight, tally in large:
        multiplier = _multiplier(tally)
        if not model_wide and tally.scale.tensor.name in peaks:
            is_ruled_out = reciprocal_misfits(tally, peaks) and not format_shows_inversion(
                facts, model, [(weight, tally)]
            )
            if is_ruled_out or multiplier < rule.threshold("harmful"):
                continue
        if model_wide:
            outcome = "model" if typical > rule.threshold("harmful") else "model-mild"
        elif multiplier >= rule.threshold("fatal"):
            outcome = "input"
        else:
            outcome = "input-mild" if multiplier >= rule.threshold("harmful") else "outlier"
        yield _finding(facts, outcome, weight, tally, typical=typical * tally.scale.code_max)
