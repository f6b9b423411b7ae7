"""What the run and the probe measured under fp16: overflows, low headroom, and epsilons that become zero."""

from collections.abc import Iterator

from msgspec.structs import replace

from dtype_lint.collect.facts import Facts
from dtype_lint.flow.bind import DRAFT_PART
from dtype_lint.judge.overflow.draft_layer import in_draft_layer
from dtype_lint.knowledge.anatomy import ends_in
from dtype_lint.knowledge.hardware import hardware
from dtype_lint.numerics.formats import FP16
from dtype_lint.observe.observation import Excess, ExcessKind, Observation
from dtype_lint.results.findings import Finding
from dtype_lint.util.text import natural_key, ratio
from dtype_lint.weights.place import place_of

# For each kind of value: the rule for an overflow, and the rule for too little headroom.
_RULES: dict[ExcessKind, tuple[str, str]] = {
    "value": ("activation-overflow", "low-headroom"),
    "scores": ("attention-score-overflow", "attention-score-overflow"),
    "squares": ("norm-square-overflow", "norm-square-overflow"),
}


def check_overflows(facts: Facts) -> Iterator[Finding]:
    if facts.target.is_narrow:
        for seen in facts.observations.values():
            seen = _with_fed_overflows(facts, seen)
            # An overflow in one part of a model does not explain one in a part that is also used alone.
            for part in dict.fromkeys(excess.part for excess in (*seen.overflows, *seen.near_misses)):
                findings = _overflows(facts, seen, part)
                yield from map(in_draft_layer, findings) if part == DRAFT_PART else findings
            yield from _avoidable_overflows(facts, seen)


def _with_fed_overflows(facts: Facts, seen: Observation) -> Observation:
    """What the text model does with features that have overflowed already is an effect of the tower's overflow."""
    towers = (tower for text in facts.trusted_runs if not text.pattern.part for tower in text.fed_by)
    runs = (run for tower in towers if (run := facts.trusted_runs.get(tower)))
    parts = {label: run.overflows[0].part for run in runs if run.overflows for label in run.media}

    def in_order(excesses: list[Excess]) -> list[Excess]:
        fed = [excess for excess in excesses if not excess.part and excess.peak.input in parts]
        own = [excess for excess in excesses if excess not in fed]
        return [*own, *(replace(excess, part=parts[excess.peak.input]) for excess in fed)]

    return replace(seen, overflows=in_order(seen.overflows), near_misses=in_order(seen.near_misses))


def check_epsilons(facts: Facts) -> Iterator[Finding]:
    """Epsilons that are zero in fp16, where one of the probe's inputs then gave NaN or Inf."""
    if not facts.target.is_narrow:
        return
    for result in facts.probes.values():
        keep = [module or "*" for module in result.epsilon_failures]
        for module, place in result.epsilon_failures.items():
            yield facts.rule("epsilon-underflow").finding(
                "zero",
                module,
                value=place.value,
                keep_fp32=keep,
                cause=f"{place.input}, at {place.token}" if place.token else place.input,
            )


def _overflows(facts: Facts, result: Observation, part: str) -> Iterator[Finding]:
    overflows = [excess for excess in result.overflows if excess.part == part]
    overflowing = {excess.peak.module for excess in overflows}
    close = [excess for excess in result.near_misses if excess.part == part and excess.peak.module not in overflowing]
    close = sorted(
        (excess for excess in close if excess.peak.value < FP16.overflow_edge), key=lambda excess: -excess.peak.value
    )
    first = [excess.peak.module for excess in overflows[:1]]
    for kind, (overflow_rule, headroom_rule) in _RULES.items():
        past, near = ([excess for excess in group if excess.kind == kind] for group in (overflows, close))
        yield from _excesses(facts, result, overflow_rule, past, [], "overflow")
        yield from _excesses(facts, result, headroom_rule, near, first, "close")


def _avoidable_overflows(facts: Facts, result: Observation) -> Iterator[Finding]:
    """Overflows that the usual runtime avoids, by running a VAE in fp32 or with fused attention."""
    for upcast in result.upcasts:
        excess = upcast.excess
        yield facts.rule("overflow-unless-upcast").finding(
            "pipeline" if upcast.is_certain else "alone",
            excess.peak.module,
            channel=excess.peak.channel,
            value=excess.peak.value,
            limit=FP16.max,
            profile=excess.profile,
            op=excess.peak.op,
            cause=excess.peak.cause,
        )
    for peak in result.score_overflows.values():
        yield facts.rule("attention-score-overflow").finding(
            "eager", peak.module, value=peak.value, limit=FP16.max, cause=peak.cause
        )


def _excesses(
    facts: Facts, result: Observation, rule: str, excesses: list[Excess], earlier: list[str], outcome: str
) -> Iterator[Finding]:
    """A finding for each module. Each is derived from the one before it, so a report folds them under the first."""
    if not excesses:
        return
    keep = _smallest_cover([name for excess in excesses for name in excess.holders], result)
    if excesses[0].kind == "value":
        outcome = "residual" if any(excess.is_residual for excess in excesses) else "local"
    mitigation = _what_transformers_avoids(facts, result, excesses)
    firsts: dict[str, Excess] = {}
    for excess in excesses:
        firsts.setdefault(excess.peak.module, excess)
    for position, (module, excess) in enumerate(firsts.items()):
        peak = excess.peak
        yield facts.rule(rule).finding(
            outcome,
            module,
            channel=peak.channel,
            count=len(firsts) - position,
            value=peak.value,
            limit=FP16.max,
            keep_fp32=keep,
            derived_from=[module, *earlier, *excess.estimated_by],
            profile=excess.profile,
            op=peak.op,
            root=peak.value**0.5,
            cause=peak.cause,
            times=ratio(peak.value / FP16.max),
            headroom=ratio(FP16.max / peak.value),
            mitigation=mitigation,
            symptom="black images" if result.makes_images else "NaN or wrong output",
        )
        earlier = [module]


def _what_transformers_avoids(facts: Facts, result: Observation, excesses: list[Excess]) -> str:
    """A sentence to append, where no engine was named and transformers keeps some of these modules in fp32."""
    if facts.deployment.engine is not None:
        return ""
    model_types = {name for model in facts.models for name in model.component.model_types()}
    parts = {part for excess in excesses for part in excess.peak.module.split(".")}
    kept = [
        fact.what
        for fact in hardware().engines["transformers"].keeps_fp32
        if model_types & set(fact.model_types) and any(ends_in(excess.peak.module, fact.modules) for excess in excesses)
    ]
    if kept:
        return f" transformers keeps {kept[0]}. If you use it, add --engine transformers."
    upcast = [name for name in result.upcast_by_transformers if name in parts]
    return f" transformers keeps {', '.join(upcast)} in fp32, which helps; other runtimes do not." if upcast else ""


def _smallest_cover(modules: list[str], result: Observation) -> list[str]:
    """The same modules in fewer names: a layer stands for its parts when they are all there."""
    chosen = set(modules)

    def is_covered(name: str) -> bool:
        parts = name.split(".")
        return any(".".join(parts[:depth]) in chosen for depth in range(1, len(parts) + 1))

    for layer in {layer for name in modules if (layer := place_of(name).layer_name)}:
        if all(is_covered(weight.name) for weight in result.used if weight.name.startswith(f"{layer}.")):
            chosen.add(layer)
    if "" in chosen:
        return ["*"]
    return sorted((name for name in chosen if not is_covered(name.rpartition(".")[0])), key=natural_key)
