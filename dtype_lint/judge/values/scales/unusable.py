"""Scales that hold no usable number, or one that the target dtype cannot."""

from collections.abc import Iterator
from typing import Any

from dtype_lint.collect.facts import Facts
from dtype_lint.knowledge.names import names
from dtype_lint.results.findings import Finding
from dtype_lint.rulebook.writer import Writer
from dtype_lint.scan.scales import ScaleTally, ValueKind
from dtype_lint.scan.values import Offenders
from dtype_lint.util.text import index_text, number, tensor_noun
from dtype_lint.weights.weight import Weight

_KINDS: dict[ValueKind, str] = {
    "nan": "NaN",
    "inf": "Inf",
    "zero": "zero",
    "negative": "negative",
    "denormal": "denormal",
    "tiny": "vanishingly small",
}


def check(facts: Facts) -> Iterator[Finding]:
    for weight, scan in facts.scans.items():
        for tally in scan.scales:
            if tally.faults or tally.scale.divides:
                yield from _unusable(facts, weight, tally, scan.wiped)
                yield from _out_of_range(facts, weight, tally)


def _unusable(facts: Facts, weight: Weight, tally: ScaleTally, wiped: bool) -> Iterator[Finding]:
    rule, scale = facts.rule("scale-unusable"), tally.scale
    if scale.divides and scale.multiplier(tally.high) < rule.threshold("tiny") and facts.is_used(weight, scale):
        yield _finding(rule, "tiny", weight, tally, Offenders(1, tally.high), kind="vastly large")
    for kind, description in _KINDS.items():
        offenders = tally.fault(kind)
        if offenders is None:
            continue
        if scale.may_be_any_number:
            is_intended = kind == "inf" and names().is_sentinel(scale.tensor.name, len(scale.tensor.shape))
            if kind in ("nan", "inf") and scale.role == "offset":
                yield _finding(rule, "weight", weight, tally, offenders, kind=description)
            elif kind in ("nan", "inf") and not is_intended:
                yield _finding(facts.rule("non-finite-value"), "skipped", weight, tally, offenders, kind=description)
            continue
        if not facts.is_used(weight, scale):
            outcome: str | None = "unused"
        elif scale.role == "weight":
            outcome = _weight_scale_outcome(rule, tally, kind, offenders.count / scale.tensor.size, wiped)
        elif scale.role == "smoothing":
            outcome = None if kind == "tiny" else "weight"
        elif kind == "tiny":
            outcome = None if scale.divides else "tiny"  # a tiny divisor is an inversion
        else:
            outcome = scale.role
        if outcome:
            yield _finding(rule, outcome, weight, tally, offenders, kind=description)


def _weight_scale_outcome(rule: Writer, tally: ScaleTally, kind: str, share: float, wiped: bool) -> str | None:
    """These scales only multiply, so a small one is harmless in itself."""
    scale = tally.scale
    if kind == "zero":
        if not wiped:
            return None
        return "wipes" if share >= rule.threshold("wiped-share") else "wipes-few"
    if kind == "negative" and scale.signed:
        return None
    if kind == "negative" and scale.integer:
        # AutoRound flips the sign of about half its symmetric scales, to use the spare negative code.
        return "stray-sign" if share < rule.threshold("stray-share") or share == 1 else None
    if kind in ("denormal", "tiny"):
        if scale.dtype == "F8_E8M0" and share < 1:
            return None  # the smallest exponent is how an all-zero block is written
        # Engines divide by a whole tensor's scale when they merge it with its siblings'.
        return "global" if kind == "denormal" and scale.tensor.size == 1 else "tiny"
    return "weight"


def _out_of_range(facts: Facts, weight: Weight, tally: ScaleTally) -> Iterator[Finding]:
    scale, dtype = tally.scale, facts.target.compute_dtype
    format = dtype.cast if dtype else None
    held_in_model_dtype = scale.integer or scale.dtype == "BF16"
    if format is None or not held_in_model_dtype or not facts.is_used(weight, scale):
        return
    if scale.role == "unknown" or facts.keep_fp32.match(weight.name):
        return
    for outcome, offenders, limit in (
        ("overflow", tally.fault(("overflow", format)), format.max),
        ("underflow", tally.fault(("underflow", format)), format.min_positive),
    ):
        if offenders:
            yield _finding(facts.rule("scale-range"), outcome, weight, tally, offenders, limit)


def _finding(
    rule: Writer,
    outcome: str,
    weight: Weight,
    tally: ScaleTally,
    offenders: Offenders,
    limit: float | None = None,
    **details: Any,
) -> Finding:
    scale, tensor = tally.scale, tally.scale.tensor
    channel = None
    if scale.role in ("weight", "offset") and weight.has_values and tensor.size > 1:
        channel = weight.as_stored.channel_of_scale(scale, offenders.row)
    amax = scale.multiplier(offenders.value) * scale.code_max
    return rule.finding(
        outcome,
        weight.module,
        tensor=tensor.name,
        channel=channel,
        count=offenders.count,
        value=offenders.value,
        limit=limit,
        role=tensor_noun(weight.part_name(tensor.name)),
        extent="" if tensor.size == 1 else f" in {offenders.count:,} of {tensor.size:,} places",
        index=index_text(offenders.row, tensor.shape),
        amax=number(amax),
        **details,
    )
