"""Siblings that an engine loads as one matrix, and that disagree."""

import math
from collections.abc import Iterator
from statistics import median

from dtype_lint.collect.facts import Facts
from dtype_lint.knowledge.names import names
from dtype_lint.results.findings import Finding
from dtype_lint.scan.scales import ScaleTally
from dtype_lint.util.text import number, ratio
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.weight import ScaleRole, Weight


def check(facts: Facts) -> Iterator[Finding]:
    engine = facts.deployment.engine_facts
    unfused = facts.deployment.current(engine.keeps_apart) if engine else []
    apart = {name for fact in unfused for name in fact.groups}
    for model in facts.models:
        for members in _groups(facts, model):
            fuses = engine is None or (engine.fuses_projections and members[0].place.leaf not in apart)
            are_known = all(member.scheme is None or member.scheme.is_known for member in members)
            if are_known and len({member.scheme_name for member in members}) > 1:
                yield _mixed(facts, members, fuses)
            elif members[0].format is Format.NVFP4:
                yield from _scales(facts, members, "global", fuses)
                yield from _scales(facts, members, "input", fuses)


def _groups(facts: Facts, model: Model) -> Iterator[list[Weight]]:
    scans = facts.scans
    if model.quantization.tool.has_own_runtime or not any(weight.scheme for weight in model.weights):
        return
    groups = names().fused_groups
    by_first = {first: [group for group in groups if group[0] == first] for first, *_ in groups}
    for weight in model.by_module.values():
        for group in by_first.get(weight.place.leaf, ()):
            siblings = [sibling for leaf in group if (sibling := model.sibling(weight, leaf))]
            members = [sibling for sibling in siblings if sibling in scans]
            if len(members) > 1 and facts.unread.isdisjoint(siblings):
                yield members


def _mixed(facts: Facts, members: list[Weight], fuses: bool) -> Finding:
    schemes = [member.scheme_name for member in members]
    odd = min(members, key=lambda member: (schemes.count(member.scheme_name), member.scheme is not None))
    layouts = ", ".join(f"{member.place.leaf} is {member.scheme_name or 'not quantized'}" for member in members)
    return facts.rule("fused-partly-quantized").finding("mixed" if fuses else "unfused", odd.module, layouts=layouts)


def _scales(facts: Facts, members: list[Weight], role: ScaleRole, fuses: bool) -> Iterator[Finding]:
    tallies: list[ScaleTally] = []
    for member in members:
        tally = facts.scans[member].tally(role)
        if not tally or not tally.high or not facts.is_used(member, tally.scale):
            return
        tallies.append(tally)
    multipliers = [tally.scale.multiplier(tally.high) for tally in tallies]
    spread = max(multipliers) / min(multipliers)
    if spread == 1:
        return
    rule, divides, is_expert = facts.rule("fused-scale-mismatch"), tallies[0].scale.divides, members[0].place.is_routed
    # vLLM keeps the first scale of an expert, and otherwise the largest stored value.
    loaded = multipliers[0] if is_expert else min(multipliers) if divides else max(multipliers)
    if role == "input":
        # Keeping the widest range costs a little precision; keeping the narrowest clips.
        if is_expert or not divides or spread < rule.threshold("error"):
            return
        outcome = "input"
    elif spread > rule.threshold("warning"):
        outcome = "large" if spread >= rule.threshold("error") * (1 - 1e-6) else "small"
    else:
        return
    middle = median(multipliers) if len(members) > 2 else loaded
    odd = max(range(len(members)), key=lambda index: max(multipliers[index] / middle, middle / multipliers[index]))
    effects = (
        f"{member.place.leaf} comes out {ratio(max(loaded / multiplier, multiplier / loaded))} too "
        + ("large" if loaded > multiplier else "small")
        for member, multiplier in zip(members, multipliers, strict=True)
        if multiplier != loaded
    )
    yield rule.finding(
        outcome if fuses else "unfused",
        members[odd].module,
        tensor=tallies[odd].scale.tensor.name,
        derived_from=(tally.scale.tensor.name for tally in tallies),
        value=tallies[odd].high,
        # A baseline records the value of one sibling, and must also notice when another moves away from it.
        subject=f"about {2 ** (round(2 * math.log2(spread)) / 2):.3g}x apart" if math.isfinite(spread) else "",
        role=members[odd].part_name(tallies[odd].scale.tensor.name),
        group="/".join(member.place.leaf for member in members),
        spread=ratio(spread),
        values=", ".join(
            f"{member.place.leaf} {number(tally.high)} (amax {number(multiplier * tally.scale.code_max)})"
            for member, tally, multiplier in zip(members, tallies, multipliers, strict=True)
        ),
        effects=" and ".join(effects),
    )
