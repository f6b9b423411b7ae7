"""What the run and the probe measured, as a report shows it."""

import math
from collections import Counter
from collections.abc import Collection, Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.numerics.formats import FP16
from dtype_lint.observe.observation import Observation
from dtype_lint.results.findings import LayerPeak, Peak, ProbeSummary, RunSummary
from dtype_lint.util.text import listing
from dtype_lint.weights.place import place_of


def layer_peaks(facts: Facts) -> list[LayerPeak]:
    peaks: dict[str, float] = {}
    for probe in facts.probes.values():
        parents = {name.rpartition(".")[0] for name in probe.module_peaks}
        for name, value in probe.module_peaks.items():
            layer = place_of(name).layer_name
            if layer or (
                name not in parents
                and not name.endswith("dropout")
                and not any(other.startswith(f"{name}.") for other in parents)
            ):
                peaks[layer or name] = max(value, peaks.get(layer or name, 0.0))
    if not peaks:
        for instance, run in facts.trusted_runs.items():
            for index, peak in sorted(run.node_peaks.items()):
                name = instance.nodes[index].layer or peak.module
                peaks[name] = max(peak.value, peaks.get(name, 0.0))
    return [LayerPeak(name, value, "measured") for name, value in peaks.items()]


def probe_summary(facts: Facts) -> ProbeSummary | None:
    if not facts.probes:
        return None
    probes = facts.probes.values()
    # The headroom that stands beside the verdict must also allow for what only the run reached.
    measured = facts.observations.values() if any(probe.inputs for probe in probes) else probes
    peak = _highest(measured)
    unused = (weight for probe in probes for weight in probe.unused if not weight.is_buffer)
    return ProbeSummary(
        inputs=list(dict.fromkeys(label for probe in probes for label in probe.inputs)),
        peak=peak,
        headroom=_headroom(facts, peak),
        module_peaks={name: value for probe in probes for name, value in probe.module_peaks.items()},
        unreached_experts=[expert for probe in probes for expert in probe.unreached_experts],
        unused_weights=[weight.name for weight in unused if weight.place.expert is None],
        score_overflow=_score_overflow(facts, measured),
    )


def run_summary(facts: Facts) -> RunSummary | None:
    if not facts.runs_models:
        return None
    runs = facts.trusted_runs.values()
    peak = _highest(runs)
    predictions = [observation.predictions for observation in facts.observations.values()]
    deep = [run for run in runs if run.deep]
    reasons = [(model.component.prefix, reason) for model, reason in facts.not_run.items()]
    reasons += _parts_not_run(facts)
    media = {(label, kind) for run in runs for label, kind in run.media.items()}
    return RunSummary(
        inputs=list(dict.fromkeys(label for run in runs for label in run.inputs)),
        not_run=[f"{prefix}: {reason}" if prefix else reason for prefix, reason in reasons],
        peak=peak,
        headroom=_headroom(facts, peak),
        module_peaks=_module_peaks(runs),
        remarks=list(dict.fromkeys(remark for run in runs for remark in run.remarks)),
        rank=max((min(text.rank for text in texts) for texts in predictions if texts), default=None),
        score_overflow=_score_overflow(facts, runs),
        # The parts of one model are all given the same tokens.
        tokens=max((run.tokens for run in runs), default=0),
        media=dict(Counter(sorted(kind for _, kind in media))),
        parts=list(_parts_run(facts)) if reasons or len(runs) > 1 else [],
        rounded=list(
            dict.fromkeys(words for run in facts.trusted_runs for words in facts.servings[run.model].in_words())
        ),
        deep=bool(deep),
        perplexity=max(filter(None, (run.deep.perplexity for run in runs if run.deep)), default=None),
        rounding=max((run.damage.outputs for run in deep if run.damage), key=lambda each: each.distance, default=None),
        unreached_experts=[expert for run in runs for expert in run.unreached_experts],
    )


def _module_peaks(runs: Collection[Observation]) -> dict[str, float]:
    """A draft layer can share the model's embedding and head."""
    peaks: dict[str, float] = {}
    for run in runs:
        peaks |= {name: max(value, peaks.get(name, 0)) for name, value in run.module_peaks.items()}
    return peaks


def _parts_run(facts: Facts) -> Iterator[str]:
    for instance, run in facts.trusted_runs.items():
        folder = instance.model.component.prefix.rstrip("/")
        if part := instance.pattern.part:
            yield f"{part} of {folder}" if folder else part
        else:
            yield folder or ("the model" if run.media else "the text model")


def _parts_not_run(facts: Facts) -> Iterator[tuple[str, str]]:
    """In each model of which something was run: the prefix of its names, and what was left out and why."""
    for model in dict.fromkeys(instance.model for instance in facts.runs):
        prefix, exact = (
            model.component.prefix,
            [each for each in facts.instances if each.model is model and each.pattern.exact],
        )
        for pattern, obstacle in ((instance.pattern, instance.trust.obstacle) for instance in exact):
            if pattern.part and obstacle:
                yield prefix, f"the {pattern.id} pattern cannot run {pattern.part}: {obstacle}"
        described = {weight for instance in exact for weight in instance.weights}
        parts = tuple(instance.prefix for instance in exact if instance.pattern.part)
        others = (weight for weight in model.weights if weight not in described and not weight.name.startswith(parts))
        towers = (anatomy().towers.tower_of(weight.name) for weight in others if weight.is_computed_with)
        if names := list(dict.fromkeys(filter(None, towers))):
            yield prefix, f"no pattern can run {listing(names)}"


def passes_fp16_limit(facts: Facts) -> bool:
    peak = _highest(facts.observations.values())
    return bool(peak and peak.value >= FP16.overflow_edge)


def weight_bytes(facts: Facts) -> int:
    """A target that casts changes the size of the unquantized floats."""
    total, cast = 0, facts.target.cast
    for weight in (weight for model in facts.models for weight in model.weights):
        if cast and not weight.scheme and weight.tensor.dtype in ("F16", "BF16", "F32", "F64"):
            total += math.prod(weight.tensor.shape) * cast.bits // 8
        else:
            total += sum(tensor.nbytes for tensor in weight.parts)
    return total


def _headroom(facts: Facts, peak: Peak | None) -> float | None:
    return FP16.max / peak.value if peak and facts.target.is_narrow else None


def _score_overflow(facts: Facts, observations: Collection[Observation]) -> float | None:
    scores = (peak.value for observation in observations for peak in observation.score_overflows.values())
    return max(scores, default=None) if facts.target.is_narrow else None


def _highest(observations: Collection[Observation]) -> Peak | None:
    peaks = filter(None, (observation.highest for observation in observations))
    return max(peaks, key=lambda peak: peak.value, default=None)
