"""A usable scale that is orders of magnitude away from the rest of the model's."""

from collections.abc import Iterator, Mapping
from statistics import median

from dtype_lint.checkpoint.fix_record import rescale_factors
from dtype_lint.collect.facts import Facts
from dtype_lint.judge.values.scales.inversion import is_inverted_weight_scale
from dtype_lint.judge.values.scales.inversion_evidence import measured_scales
from dtype_lint.results.findings import Finding
from dtype_lint.scan.scales import ScaleTally
from dtype_lint.util.text import ratio, tensor_noun
from dtype_lint.weights.weight import Weight

_FEWEST_PEERS = 5


def check(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        if facts.has_unread(model):
            continue  # the scales that were read may not be typical
        per_tensor = (item for item in facts.scales_in_use(model, "weight") if item[1].scale.tensor.size == 1)
        factors = rescale_factors(model.component)
        yield from _compare(facts, [*facts.scales_in_use(model, "global"), *per_tensor], "weight", factors)
        guesses, measured = (
            _compare(facts, list(facts.scales_in_use(model, "input")), "input", factors),
            measured_scales(facts, model),
        )
        yield from (finding for finding in guesses if finding.tensor not in measured)


def _compare(
    facts: Facts, scales: list[tuple[Weight, ScaleTally]], kind: str, factors: Mapping[str, float]
) -> Iterator[Finding]:
    """`fix` multiplied some scales by `factors` on purpose, so that is undone before they are compared."""
    if len(scales) < _FEWEST_PEERS:
        return
    amaxes = [
        tally.scale.multiplier(tally.high / factors.get(tally.scale.tensor.name, 1)) * tally.scale.code_max
        for _, tally in scales
    ]
    harmful = facts.rules.check("scale-inverted").threshold("harmful")
    # A scale of exactly 1 is how some recipes say "not calibrated", so it tells nothing of its peers.
    # Many inverted scales would move the median, and make the healthy ones look like the outliers.
    peers = [
        amax
        for (_, tally), amax in zip(scales, amaxes, strict=True)
        if tally.high != 1
        and not (is_inverted_weight_scale(facts, tally) if kind == "weight" else amax >= harmful * tally.scale.code_max)
    ]
    if len(peers) < _FEWEST_PEERS:
        return
    rule, typical = facts.rule("scale-outlier"), median(peers)
    limit = rule.threshold(f"{kind}-ratio")
    for (weight, tally), amax in zip(scales, amaxes, strict=True):
        # Large input scales are judged as inversions, and a rarely used expert can have decayed.
        too_large = kind == "weight" and amax > typical * limit
        too_small = amax < typical / limit and (kind == "input" or not weight.place.is_routed)
        if too_large or too_small:
            yield rule.finding(
                kind,
                weight.module,
                tensor=tally.scale.tensor.name,
                value=tally.high,
                role=tensor_noun(weight.part_name(tally.scale.tensor.name)),
                amax=amax,
                typical=typical,
                times=ratio(max(amax / typical, typical / amax)),
                side="above" if too_large else "below",
            )
