"""What shows that a scale is right or inverted, apart from how large it looks."""

import math
from collections.abc import Iterable, Mapping, Sequence

from dtype_lint.collect.facts import Facts
from dtype_lint.scan.scales import ScaleTally
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

# Reciprocals that were rounded to bf16 twice agree to within this.
SAME_VALUE = 1.02
# fp16 has this many significant bits, and bf16 has fewer.
_SIXTEEN_BIT_DIGITS = 11
# A scale was rounded to float32 when it was worked out, and again when it was inverted.
_FLOAT32_ROUNDING = 4e-7
# A calibrated range lies between these multiples of the measured peak, since calibration saw more and other inputs.
_NARROWEST, _WIDEST = 1 / 2, 32
# In a healthy model at least this share of the ranges do so, and none is under this fraction of its peak.
_FITTING_SHARE, _CLIPPING = 0.9, 1 / 8


def widest_range(tally: ScaleTally) -> float:
    """The largest value that a scale is meant for."""
    return max(map(tally.scale.multiplier, (tally.low, tally.high))) * tally.scale.code_max


def reciprocal_range(tally: ScaleTally) -> float:
    return tally.scale.code_max / min(map(tally.scale.multiplier, (tally.low, tally.high)))


def measured_peaks(facts: Facts, model: Model) -> Mapping[str, float]:
    """The largest value that reached each input scale and KV scale, by the scale's name."""
    observation = facts.observations.get(model)
    return observation.scaled_peaks if observation else {}


def measured_scales(facts: Facts, model: Model) -> set[str]:
    """The names of the input and KV scales that the rule calibration-error has judged on real values."""
    observation = facts.observations.get(model)
    fits = observation.fits if observation and not observation.non_finite else ()
    return {scale.tensor.name for rounder in fits if rounder.multipliers is not None for scale in rounder.scales}


def is_not_too_wide(tally: ScaleTally, peaks: Mapping[str, float]) -> bool:
    """Whether the values that reached this scale were about as large as it says."""
    return widest_range(tally) <= _WIDEST * peaks.get(tally.scale.tensor.name, 0)


def reciprocal_misfits(tally: ScaleTally, peaks: Mapping[str, float]) -> bool:
    """Whether the values that reached this scale rule its reciprocal out."""
    peak = peaks.get(tally.scale.tensor.name)
    return peak is not None and not _NARROWEST <= reciprocal_range(tally) / peak <= _WIDEST


def fit_the_run(ranges: Mapping[str, float], peaks: Mapping[str, float]) -> bool | None:
    """Whether the ranges fit the measured peaks. Both are by the scale's name. None if no scale has a peak."""
    ratios = [amax / peaks[name] for name, amax in ranges.items() if peaks.get(name)]
    if not ratios:
        return None
    fitting = sum(_NARROWEST <= ratio <= _WIDEST for ratio in ratios)
    return fitting >= _FITTING_SHARE * len(ratios) and min(ratios) >= _CLIPPING


def format_shows_inversion(facts: Facts, model: Model, scales: Sequence[tuple[Weight, ScaleTally]]) -> bool:
    """Whether the reciprocals are what a quantizer writes, and the stored values are not.

    Fused projections share their input scale and their global scale. Any other scale is worked out from the largest
    value of a 16-bit tensor, so a right scale gives back a value with few significant bits. A wrong one rarely does.
    """
    inverted = {tally.scale.tensor.name for _, tally in scales}
    alone = [tally for weight, tally in scales if not _sibling_has_reciprocal(facts, model, weight, tally, inverted)]
    if not all(_are_from_16_bits(tally, (1 / tally.low, 1 / tally.high)) for tally in alone):
        return False
    return not alone or not all(_are_from_16_bits(tally, (tally.low, tally.high)) for tally in alone)


def _sibling_has_reciprocal(facts: Facts, model: Model, weight: Weight, tally: ScaleTally, inverted: set[str]) -> bool:
    role = tally.scale.role
    siblings = model.fused_with(weight) if role in ("global", "input") else []
    theirs = (facts.scans[sibling].tally(role) for sibling in siblings if sibling in facts.scans)
    return any(
        1 / SAME_VALUE < widest_range(other) / reciprocal_range(tally) < SAME_VALUE
        for other in theirs
        if other and other.high and other.scale.tensor.name not in inverted
    )


def _are_from_16_bits(tally: ScaleTally, stored: Iterable[float]) -> bool:
    """Whether each value's range fits in 16 bits, or the value itself does, as some tools compute it in 16 bits."""
    scale = tally.scale
    return scale.dtype == "F32" and all(
        _has_16_bits(value) or _has_16_bits(scale.multiplier(value) * scale.code_max) for value in stored
    )


def _has_16_bits(value: float) -> bool:
    digits = math.ldexp(math.frexp(value)[0], _SIXTEEN_BIT_DIGITS)
    return abs(digits - round(digits)) <= digits * _FLOAT32_ROUNDING
