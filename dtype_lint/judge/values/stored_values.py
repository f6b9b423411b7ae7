"""Stored and dequantized values: not finite, absurdly large, past the target's range, or lost in it."""

import math
from collections.abc import Iterator

import numpy as np

from dtype_lint.collect.facts import Facts
from dtype_lint.knowledge.anatomy import anatomy, ends_in, has_rows_by_head
from dtype_lint.knowledge.names import names
from dtype_lint.numerics.formats import BF16, FloatFormat
from dtype_lint.numerics.kernels.rows import GROUP
from dtype_lint.numerics.targets import Target
from dtype_lint.results.findings import Finding
from dtype_lint.scan.values import Offenders, ValueFaults
from dtype_lint.util.text import counted, index_text, ratio
from dtype_lint.weights.place import lineage
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

_BF16_ROUNDING_IN_DECADES = math.log10(1 + 2**-8)


def check(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        for weight, scan in facts.scanned(model):
            faults = scan.values
            if faults is None:
                continue
            sentinel = names().is_sentinel(weight.name, len(weight.shape))
            yield from _non_finite(facts, weight, faults, sentinel)
            if _is_absurd(facts, weight, faults.absurd):
                yield _absurd(facts, weight, faults.absurd)
            if weight.scheme:
                yield from _zero_rows(facts, model, weight, faults.zero_rows)
            if sentinel or facts.keep_fp32.match(weight.name):
                continue
            for target in facts.target.parts:
                if weight.scheme and not target.computes:
                    continue
                if target.cast:
                    yield from _overflow(facts, weight, faults, target, target.cast)
                    yield from _underflow(facts, model, weight, faults, target, target.cast)
                elif target.element and not target.block and len(weight.shape) > 1:
                    yield from _overflow(facts, weight, faults, target, target.element)


def decoded_with(weight: Weight) -> list[str]:
    """The tensors that a weight's values come from."""
    scales = (scale for scale in weight.scales if scale.role in ("weight", "global", "offset", "smoothing"))
    return [weight.tensor.name, *(scale.tensor.name for scale in scales)]


def _place(weight: Weight, offenders: Offenders) -> tuple[int | None, str]:
    index = offenders.row * weight.matrix[1] + offenders.col
    return weight.channel_of(offenders.row, offenders.col), index_text(index, weight.shape)


def _non_finite(facts: Facts, weight: Weight, faults: ValueFaults, sentinel: bool) -> Iterator[Finding]:
    present = [(faults.nan, "NaN"), *([] if sentinel else [(faults.inf, "Inf")])]
    present = [(offenders, kind) for offenders, kind in present if offenders.count]
    if present:
        first = present[0][0]
        channel, index = _place(weight, first)
        yield facts.rule("non-finite-value").finding(
            "quantized" if weight.scheme else "plain",
            weight.module,
            tensor=weight.tensor.name,
            derived_from=decoded_with(weight)[1:],
            channel=channel,
            count=sum(offenders.count for offenders, _ in present),
            value=first.value,
            kinds=" and ".join(counted(offenders.count, f"{kind} value") for offenders, kind in present),
            index=index,
        )


def _absurd_limit(facts: Facts, weight: Weight) -> float:
    limit = facts.rule("absurd-value").threshold("magnitude")
    return limit**2 if names().is_variance(weight.name) else limit


def _is_absurd(facts: Facts, weight: Weight, worst: Offenders) -> bool:
    magnitude = abs(worst.value)
    if not worst.count or weight.is_buffer or magnitude < _absurd_limit(facts, weight):
        return False
    if weight.name != weight.module or weight.scheme or weight.experts:
        return True
    # It is no layer's weight or bias. A mask or a limit is filled with a power of ten or the dtype's largest value.
    exponent = math.log10(magnitude)
    return magnitude < BF16.max and abs(exponent - round(exponent)) > _BF16_ROUNDING_IN_DECADES


def _absurd(facts: Facts, weight: Weight, worst: Offenders) -> Finding:
    channel, index = _place(weight, worst)
    return facts.rule("absurd-value").finding(
        "quantized" if weight.scheme else "plain",
        weight.module,
        tensor=weight.tensor.name,
        derived_from=decoded_with(weight)[1:],
        channel=channel,
        count=worst.count,
        value=worst.value,
        limit=facts.rule("absurd-value").threshold("magnitude"),
        values=counted(worst.count, "value"),
        index=index,
    )


def _overflow(
    facts: Facts, weight: Weight, faults: ValueFaults, target: Target, format: FloatFormat
) -> Iterator[Finding]:
    worst = faults.overflow.get(format)
    if not worst or not worst.count:
        return
    if target.cast is None:
        rule, outcome = "past-bare-range", "scaled"
    elif not target.computes:
        rule, outcome = "cast-overflow", "unscaled"
    elif abs(worst.value) >= BF16.overflow_edge:
        rule, outcome = "cast-overflow", "vast"
    elif _is_absurd(facts, weight, faults.absurd):
        rule, outcome = "cast-overflow", "absurd"
    else:
        rule, outcome = "cast-overflow", "dequantized" if weight.scheme else "plain"
    channel, index = _place(weight, worst)
    yield facts.rule(rule).finding(
        outcome,
        weight.module,
        tensor=weight.tensor.name,
        derived_from=decoded_with(weight)[1:],
        channel=channel,
        count=worst.count,
        value=worst.value,
        limit=format.max,
        keep_fp32=[weight.module] if outcome == "plain" else [],
        profile=faults.profile if target.cast else None,
        values=counted(worst.count, "value"),
        times=ratio(abs(worst.value) / format.max),
        index=index,
        target=target.name,
    )


def _underflow(
    facts: Facts, model: Model, weight: Weight, faults: ValueFaults, target: Target, format: FloatFormat
) -> Iterator[Finding]:
    lost = faults.lost_rows.get(format) or faults.lost_groups.get(format)
    if not lost:
        return
    rule = facts.rule("cast-underflow")
    if _are_dead(facts, model, weight, faults.lost_channels.get(format), rule.threshold("dead-variance")):
        return
    live, unit = weight.matrix[0] - faults.zero_rows.count, "row"
    if format not in faults.lost_rows:
        live, unit = live * weight.matrix[1] // GROUP, "group"
    is_most = lost.count >= live * rule.threshold("share")
    yield rule.finding(
        "most" if is_most else "some",
        weight.module,
        tensor=weight.tensor.name,
        derived_from=decoded_with(weight)[1:],
        channel=weight.channel_of(lost.row, 0),
        count=lost.count,
        value=lost.value,
        limit=format.min_positive,
        rows=counted(live, unit),
        keep_fp32=[weight.module] if is_most and not weight.scheme else [],
        target=target.name,
    )


def _are_dead(facts: Facts, model: Model, weight: Weight, channels: list[int] | None, dead: float) -> bool:
    """Whether the nearest BatchNorm of this width saw no signal in any of the lost channels."""
    norms = [norm for norm in model.running_variances if norm.shape == weight.shape[:1]]
    if not channels or not norms or weight.experts:
        return False
    parents = set(lineage(weight.name)[:-1])
    depths = [len(parents.intersection(lineage(norm.name)[:-1])) for norm in norms]
    nearest = [norm for norm, depth in zip(norms, depths, strict=True) if depth == max(depths)]
    if not facts.unread.isdisjoint(nearest):
        return True  # their variances were not read, so the channels may be dead
    variances = (facts.scans[norm].vector for norm in nearest if norm in facts.scans)
    return any(variance is not None and np.all(variance[channels] <= dead) for variance in variances)


def _zero_rows(facts: Facts, model: Model, weight: Weight, zero: Offenders) -> Iterator[Finding]:
    if zero.count and not weight.may_be_padding(zero.row, zero.count):
        rule, rows = facts.rule("zero-rows"), weight.matrix[0]
        is_many = zero.count >= max(2, rows * rule.threshold("share"))
        yield rule.finding(
            "many" if is_many and not _is_padded_or_pruned(facts, model, weight, zero) else "few",
            weight.module,
            tensor=weight.tensor.name,
            derived_from=decoded_with(weight)[1:],
            channel=weight.channel_of(zero.row, 0),
            count=zero.count,
            value=0.0,
            rows=counted(rows, "row"),
        )


def _is_padded_or_pruned(facts: Facts, model: Model, weight: Weight, zero: Offenders) -> bool:
    rule, rows = facts.rule("zero-run"), weight.matrix[0]
    is_tail = zero.row + zero.count == rows and zero.count <= rows * rule.threshold("padding")
    if is_tail and not ends_in(weight.module, anatomy().fused_attention):
        return True
    if zero.count == rows:
        return False
    step = rule.threshold("head-step")
    if has_rows_by_head(weight.module) and zero.row % step == zero.count % step == 0:
        return True
    # Pruning a neuron clears the same row of each matrix that feeds it.
    partners = list(model.fused_with(weight))
    if not facts.unread.isdisjoint(partners):
        return True  # a partner was not read, so the rows may be pruned
    scans = map(facts.scans.get, partners)
    return any(scan and scan.values and scan.values.zero_rows == zero for scan in scans)
