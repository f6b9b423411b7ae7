"""Asking for scales of inputs and of the cache to be set again. `fix` measures the values that reach them."""

from collections.abc import Iterator, Sequence

from dtype_lint.collect.facts import Facts
from dtype_lint.flow.rounding import Rounder
from dtype_lint.judge.output.garbled import is_damaged
from dtype_lint.knowledge.repairs import repair_facts
from dtype_lint.observe.observation import Observation
from dtype_lint.repair.plan.input_peers import unreached_experts
from dtype_lint.repair.plan.offer import Answer, NoRepair, Offer
from dtype_lint.results.findings import Finding
from dtype_lint.results.repairs import Edit, Recalibrate, Repair
from dtype_lint.util.text import counted
from dtype_lint.weights.resolve import Model

_RULES = ("calibration-error", "scale-clips", "scale-inverted", "scale-missing", "scale-unusable")
# No range would be better for these.
_BEYOND_A_RANGE = ("coarse", "bare", "format", "stated")
_ZERO_POINT = "Its inputs also have a zero point, which dtype-lint does not calibrate."
_WRONG_WEIGHTS = ("weight-differs", "scale-convention", "scale-outlier", "fused-scale-mismatch")


def plan(facts: Facts, findings: Sequence[Finding]) -> Iterator[Answer]:
    serious = {position: finding for position, finding in enumerate(findings) if finding.severity != "note"}
    wanted = {
        position: finding
        for position, finding in serious.items()
        if finding.rule in _RULES and finding.repair is None and not finding.outcome.startswith(_BEYOND_A_RANGE)
    }
    if not wanted:
        return
    # Another repair may put these right. If it does not, `fix` plans again.
    waiting = {
        name for each in serious.values() if each.repair is not None for name in (each.tensor, *each.derived_from)
    }
    for instance, run in facts.trusted_runs.items():
        model = instance.model
        if not run.fits or run.non_finite or _has_wrong_values(facts, model, run, list(serious.values())):
            continue
        edits: dict[str, Edit] = {}
        known = run.fits | unreached_experts(facts.servings[model], run.fits)
        positions, by_name = [], {scale.tensor.name: rounder for rounder in known for scale in rounder.scales}
        for position, finding in wanted.items():
            requests = dict(_requests(facts, model, finding, by_name))
            if finding.tensor in waiting or not requests or not all(rounder in known for rounder in requests.values()):
                continue
            if any(rounder.rounding.symmetric is False for rounder in requests.values()):
                yield NoRepair([position], _ZERO_POINT)
                continue
            positions.append(position)
            for name, rounder in requests.items():
                module = finding.module if finding.rule == "scale-missing" else rounder.module
                edits[name] = Recalibrate(name, module, rounder.kind)
        if positions:
            summary = f"Calibrate {counted(len(edits), 'scale')} of activations again, and any that misfit like them."
            yield Offer(positions, Repair(kind="estimate", summary=summary, edits=list(edits.values())))


def _has_wrong_values(facts: Facts, model: Model, run: Observation, findings: Sequence[Finding]) -> bool:
    """Activations mean nothing while a weight is wrong, and a scale that is only misread needs no new value."""
    of_activations = {
        scale.tensor.name for each in model.weights for scale in each.scales if scale.role in ("input", "kv")
    }
    for finding in findings:
        is_damage = finding.rule in (*repair_facts().damage, *_WRONG_WEIGHTS) and finding.rule != "garbled-output"
        is_misread = finding.repair is not None and finding.rule in ("scale-inverted", "scale-convention")
        if is_misread or (is_damage and finding.tensor not in of_activations):
            return True
    return is_damaged(facts, model, run.unrounded_predictions or run.predictions)


def _requests(
    facts: Facts, model: Model, finding: Finding, by_name: dict[str, Rounder]
) -> Iterator[tuple[str, Rounder]]:
    """The name of each scale that a finding is about, with the rounding that it belongs to."""
    serving = facts.servings[model]
    if finding.tensor in by_name:
        yield finding.tensor, by_name[finding.tensor]
    elif finding.rule != "scale-missing" or finding.tensor in model.component.unstored:
        return
    elif finding.outcome == "input" and finding.tensor and (weight := model.by_module.get(finding.module)):
        if rounder := serving.inputs.get(weight):
            yield finding.tensor, rounder
    elif finding.outcome in ("key", "cache"):
        for kind in ("k", "v"):
            rounder = serving.attention.get((finding.module, kind))
            name = model.quantization.tool.cache_scale_name.format(kind=kind)
            if rounder and not any(scale.tensor.name.endswith((f"{kind}_scale", name)) for scale in rounder.scales):
                yield f"{finding.module}.{name}", rounder
