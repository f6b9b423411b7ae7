"""Asking for estimates of scales that are lost or that disagree. `fix` reads the data and works out their values."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

from dtype_lint.collect.facts import Facts
from dtype_lint.judge.values.scales import inversion
from dtype_lint.judge.values.scales.outliers import check as check_outliers
from dtype_lint.repair.plan.input_peers import ExpertGroup, InputPeers, expert_group
from dtype_lint.repair.plan.offer import Answer, NoRepair, Offer
from dtype_lint.results.findings import Finding
from dtype_lint.results.repairs import (
    Edit,
    EstimateBlockScales,
    EstimateInputScale,
    Repair,
    SetValues,
    ShareGlobalScale,
)
from dtype_lint.scan.scales import ScaleTally
from dtype_lint.util.text import counted, ratio
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

# An estimated block scale is off by about 20%, so this share of them adds an error of about 5% to the matrix.
_MOST_GUESSED_SHARE = 0.05
# The record of the repair lists every value, and has to stay of a manageable size.
_MOST_BLOCK_SCALES = 1_000_000
_ASK_FOR_SOURCE = "Give the unquantized model with --reference, and the values can be taken from it."


def plan(facts: Facts, findings: Sequence[Finding]) -> Iterator[Answer]:
    lost: dict[int, str] = {}
    missing: dict[int, Finding] = {}
    fused: dict[int, list[str]] = {}
    for position, finding in enumerate(findings):
        if finding.severity == "note" or finding.tensor is None:
            continue
        if finding.rule == "scale-unusable":
            lost[position] = finding.tensor
        elif finding.rule == "scale-missing" and finding.outcome == "input":
            missing[position] = finding
        elif finding.rule == "fused-scale-mismatch":
            fused[position] = finding.derived_from
    if not (lost or missing or fused):
        return
    for model in facts.models:
        planner = _Planner(facts, model)
        yield from planner.block_scales(
            {position: name for position, name in lost.items() if _is_not_finite(findings[position])}
        )
        yield from planner.input_scales(lost, missing)
        yield from planner.global_scales(fused)
        yield from planner.fused_input_scales(fused)


def _is_not_finite(finding: Finding) -> bool:
    return finding.value is not None and not math.isfinite(finding.value)


class _Planner:
    """Nothing is estimated from a scale that is misread. `fix` corrects that one first, and then plans again."""

    def __init__(self, facts: Facts, model: Model) -> None:
        # Most checks never get here, and are spared the import of the whole comparison.
        from dtype_lint.reference.compare import comparisons_behind

        self._facts, self._model = facts, model
        self._scales = {
            tally.scale.tensor.name: (weight, tally) for weight, scan in facts.scanned(model) for tally in scan.scales
        }
        comparison = comparisons_behind(facts.reference).get(model)
        pairs = comparison.weights.matching.pairs if comparison and not comparison.weights.is_another_model else []
        self._in_reference = {pair.ours.weight: pair.theirs.weight for pair in pairs}

    @cached_property
    def _misread(self) -> set[str | None]:
        """The check is run again because a silenced finding is not in the report, and its scale is still wrong."""
        inverted = {finding.tensor for finding in inversion.check(self._facts) if finding.severity != "note"}
        return inverted | {name for name, (_, tally) in self._scales.items() if tally.scale.foreign}

    def _with_role(self, role: str, names: dict[int, str]) -> Iterator[tuple[int, Weight, ScaleTally]]:
        for position, name in names.items():
            if name in self._scales and self._scales[name][1].scale.role == role:
                yield position, *self._scales[name]

    def block_scales(self, lost: dict[int, str]) -> Iterator[Answer]:
        counts: dict[str, int] = {}
        positions, total = [], 0
        for position, weight, tally in self._with_role("weight", lost):
            name, count = tally.scale.tensor.name, tally.count("nan", "inf")
            if any(scale.tensor.name in self._misread for scale in weight.scales if scale.role != "input"):
                continue
            if reason := self._why_no_block_scales(weight, tally, count):
                yield NoRepair([position], reason)
            elif name not in counts and total + count > _MOST_BLOCK_SCALES:
                yield NoRepair(
                    [position], f"More than {_MOST_BLOCK_SCALES:,} scales are lost. Quantize the model again."
                )
            else:
                total += 0 if name in counts else count
                counts[name] = count
                positions.append(position)
        if positions:
            summary = f"Work out {counted(total, 'NaN or Inf block scale')} again from the codes of the weights."
            edits: list[Edit] = [EstimateBlockScales(name) for name in counts]
            yield Offer(positions, Repair(kind="estimate", summary=summary, edits=edits))

    def _why_no_block_scales(self, weight: Weight, tally: ScaleTally, count: int) -> str | None:
        if weight.scale_map is None:
            return "Scales cannot be estimated in this layout."
        if (whole := self._facts.scans[weight].tally("global")) and whole.faults and not whole.high:
            return "The matrix has no usable global scale either."
        if weight in self._in_reference:
            return None
        if count > _MOST_GUESSED_SHARE * tally.scale.tensor.size:
            return f"Too few of this tensor's scales are intact to estimate the others from. {_ASK_FOR_SOURCE}"
        if tally.fault("negative"):
            return f"This tensor's scales have both signs, and nothing shows the sign of a lost one. {_ASK_FOR_SOURCE}"
        return None

    def input_scales(self, lost: dict[int, str], missing: dict[int, Finding]) -> Iterator[Answer]:
        model = self._model
        wanted = {
            position: (weight, tally.scale.tensor.name) for position, weight, tally in self._with_role("input", lost)
        }
        for position, finding in missing.items():
            if finding.module in model.by_module and finding.tensor:
                wanted[position] = model.by_module[finding.module], finding.tensor
        if not wanted:
            return
        peers = InputPeers(model, self._facts.scans, self._facts.rule("scale-unusable").threshold("tiny"))
        misread = [weight for _, weight, _ in self._with_role("input", dict(enumerate(filter(None, self._misread))))]
        waiting: set[ExpertGroup] = {
            expert_group(member) for weight in misread for member in (weight, *model.fused_with(weight))
        }
        edits: dict[str, Edit] = {}
        positions = []
        for position, (weight, name) in wanted.items():
            if expert_group(weight) in waiting:
                continue
            if reason := self._why_no_input_scale(weight, name, peers):
                yield NoRepair([position], reason)
            else:
                edits[name] = EstimateInputScale(name, weight.tensor.name)
                positions.append(position)
        if positions:
            summary = (
                f"Fill in {counted(len(edits), 'input scale')} from calibrated modules with the same or like inputs."
            )
            yield Offer(positions, Repair(kind="estimate", summary=summary, edits=list(edits.values())))

    def _why_no_input_scale(self, weight: Weight, name: str, peers: InputPeers) -> str | None:
        if name in self._model.component.unstored:
            return "The index names this tensor, so it was lost after the export. Download the checkpoint again."
        if weight.input_zero_point:
            return "Its inputs also have a zero point, which only calibration can give."
        # A stack of experts can hold one scale per expert, and the intact ones then serve for the lost ones.
        has_peers_in_stack = name in self._scales and self._scales[name][1].high and weight.experts
        theirs = self._in_reference.get(weight)
        if has_peers_in_stack or peers.sibling(weight) or peers.experts(weight):
            return None
        if theirs and theirs.scheme_name == weight.scheme_name and theirs.scale("input"):
            return None
        return "No module with a similar input has a scale to copy, so only calibration can give it."

    def _groups(self, role: str, fused: dict[int, list[str]]) -> Iterator[tuple[int, list[tuple[Weight, ScaleTally]]]]:
        taken: set[str] = set()
        for position, names in fused.items():
            members = [(weight, tally) for _, weight, tally in self._with_role(role, dict(enumerate(names)))]
            if members and self._misread.isdisjoint(names) and taken.isdisjoint(names):
                taken.update(names)
                yield position, members

    def global_scales(self, fused: dict[int, list[str]]) -> Iterator[Answer]:
        if not fused:
            return
        # As in `_misread`, silenced findings count too.
        outliers = {finding.tensor for finding in check_outliers(self._facts)}
        edits: dict[int, Edit] = {}
        for position, members in self._groups("global", fused):
            names = [tally.scale.tensor.name for _, tally in members]
            blocks = [self._facts.scans[weight].tally("weight") for weight, _ in members]
            if any(not tally or tally.count("nan", "inf") for tally in blocks):
                continue
            if any(tally.scale.tensor.size > 1 or not weight.has_values for weight, tally in members):
                yield NoRepair([position], "Global scales can be merged only for matrices that each have one.")
            elif not outliers.isdisjoint(names) and not all(weight in self._in_reference for weight, _ in members):
                yield NoRepair(
                    [position], f"One of these scales is far from all others, so it may be wrong. {_ASK_FOR_SOURCE}"
                )
            else:
                edits[position] = ShareGlobalScale(names[0], names[1:])
        if edits:
            summary = (
                f"Give {counted(len(edits), 'group')} of fused projections one global scale each, "
                "and round their block scales again to match."
            )
            yield Offer(list(edits), Repair(kind="estimate", summary=summary, edits=list(edits.values())))

    def fused_input_scales(self, fused: dict[int, list[str]]) -> Iterator[Answer]:
        positions, spread = [], 1.0
        edits: list[Edit] = []
        for position, members in self._groups("input", fused):
            tallies = [tally for _, tally in members]
            if all(tally.scale.tensor.size == 1 and tally.high for tally in tallies):
                widest = max(tallies, key=lambda tally: tally.scale.multiplier(tally.high)).high
                edits += [
                    SetValues(tally.scale.tensor.name, [0], [widest]) for tally in tallies if tally.high != widest
                ]
                spread = max(spread, max(tally.high for tally in tallies) / min(tally.high for tally in tallies))
                positions.append(position)
        if positions:
            repair = Repair(
                kind="estimate",
                summary=f"Give {counted(len(positions), 'group')} of fused projections one input scale each.",
                edits=edits,
                basis="Fused projections read the same input, so each gets the scale with the widest range.",
                added_error=(
                    f"No weight changes. A range grows by at most {ratio(spread)}, and the rounding error of NVFP4 "
                    "stays the same until a range is about 10,000 times too wide."
                ),
            )
            yield Offer(positions, repair)
