"""Checkpoints that the GPU or the engine refuses to run, and formats that run with unquantized activations."""

from collections.abc import Iterator

from msgspec.structs import replace

from dtype_lint.collect.facts import Facts
from dtype_lint.knowledge.hardware import Caveat, Engine, FormatSupport, Gpu, Layout, hardware
from dtype_lint.numerics import targets
from dtype_lint.results.findings import Finding
from dtype_lint.settings.deployment import Deployment
from dtype_lint.settings.implied_targets import type_refused_in_fp16
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.tools import UNNAMED_TOOL


def check(facts: Facts) -> Iterator[Finding]:
    deployment, target = facts.deployment, facts.target
    gpu, engine = deployment.gpu, deployment.engine_facts
    if gpu is None and engine is None:
        return
    layouts = layouts_of(facts)
    if engine:
        yield from _refusals(facts, engine, layouts)
    if gpu is None:
        return
    rule = facts.rule("gpu-support")
    if outcome := _dtype_outcome(facts, gpu):
        yield rule.finding(outcome, gpu=str(gpu), format=target.name, fallback=gpu.facts.dtypes[0])
    if needed := deployment.needed_capability():
        yield rule.finding("engine-too-new", gpu=str(gpu), engine=engine_name(deployment), minimum=f"{needed:.1f}")
        return
    for layout in {layout.scheme: layout for layout in layouts}.values():
        yield from _format(facts, gpu, layout)


def _dtype_outcome(facts: Facts, gpu: Gpu) -> str | None:
    target, engine = facts.target, facts.deployment.engine_facts
    if target == targets.FP32 and engine and engine.forces_fp16_without_bf16 and gpu.facts.dtypes[0] == "fp16":
        return "forced-fp16"
    if not target.computes or target.name in gpu.facts.dtypes:
        return None
    if engine:
        return "dtype" if engine.falls_back else "emulated"
    # A dtype that the GPU lacks is implied only by an engine that keeps it, and the user may run another.
    return "emulated-by-some" if facts.target_reason else "dtype"


def layouts_of(facts: Facts) -> list[Layout]:
    """The quantized formats that are stored, or else the one that the target asks for."""
    layouts: list[Layout] = []
    for model in facts.models:
        config = model.quantization
        schemes = list(dict.fromkeys(weight.scheme.name for weight in model.weights if weight.scheme))
        mixed, mxfp8 = len(schemes) > 1, config.default.weights.format is Format.MXFP8
        traits = frozenset(config.traits)
        layouts += (
            Layout(scheme, config.method, mixed, mxfp8, traits, config.widths, config.algorithm) for scheme in schemes
        )
    if not layouts and facts.target.scheme and facts.deployment.gpu:
        return [Layout(facts.target.scheme)]
    return layouts


def fp16_caveats(facts: Facts) -> list[Caveat]:
    """Where an engine that may run the model holds in fp16 what the check takes to be in fp32."""
    layouts = layouts_of(facts)
    types = {name for model in facts.models for name in model.component.model_types()}
    return [
        caveat
        for deployment in facts.deployment.with_each_engine()
        for caveat in deployment.current(hardware().engines[deployment.engine or ""].fp16_caveats)
        if (not caveat.schemes or any(layout.fits(caveat) for layout in layouts))
        and (not caveat.model_types or types.intersection(caveat.model_types))
    ]


def engine_name(deployment: Deployment) -> str:
    engine = deployment.engine_facts
    assert engine is not None
    return f"{engine.name} {deployment.version or f'{engine.newest} (the newest version that dtype-lint knows)'}"


def _support(deployment: Deployment, layout: Layout) -> FormatSupport | None:
    engine = deployment.engine_facts
    return next(filter(layout.fits, deployment.current(engine.formats)), None) if engine else None


def _refusals(facts: Facts, engine: Engine, layouts: list[Layout]) -> Iterator[Finding]:
    """What the engine refuses on any GPU."""
    deployment, rule = facts.deployment, facts.rule("engine-support")
    name = engine_name(deployment)
    refusals = [fact for fact in deployment.current(engine.refusals) if any(layout.fits(fact) for layout in layouts)]
    for refusal in refusals:
        yield rule.finding("layout", engine=name, what=refusal.what, remedy=refusal.fix, source=refusal.source)
    if not refusals:
        for known in deployment.current(engine.methods):
            for method in sorted(_declared_methods(facts).difference(known.names)):
                yield rule.finding("method", engine=name, method=method, source=known.source)
    if not facts.target.is_narrow:
        return
    types = (name for model in facts.models for name in model.component.model_types()[:1])
    if refused := type_refused_in_fp16(types, deployment):
        yield rule.finding("fp16", engine=name, what=f"{refused} models")
    for layout in layouts:
        if (support := _support(deployment, layout)) and support.bf16_only:
            outcome = "bf16-only" if deployment.wider_dtype == "bf16" else "bf16-only-without-bf16"
            yield rule.finding(outcome, engine=name, what=f"{layout.name} checkpoints")


def _declared_methods(facts: Facts) -> set[str]:
    """The quantization methods of the models that an engine loads, so not of a diffusion model or a lone file."""
    tools = {model.quantization.tool for model in facts.models if model.component.model_types()} - {UNNAMED_TOOL}
    # With no GPU named, the engine may be on a Mac.
    return {tool.method for tool in tools if tool.method and (facts.deployment.gpu or not tool.runs_on_macs)}


def _format(facts: Facts, gpu: Gpu, layout: Layout) -> Iterator[Finding]:
    deployment, rule, scheme = facts.deployment, facts.rule("gpu-support"), layout.scheme
    capability = gpu.facts.capability
    if capability is None:
        if scheme == "fp8" and gpu.facts.fp8_is_fnuz:
            yield rule.finding("fnuz", gpu=str(gpu))
        elif scheme in hardware().quantize_activations and scheme not in gpu.facts.native:
            yield rule.finding("not-native", gpu=str(gpu), format=scheme)
        return
    # Where we do not know what the named engine needs, another engine's minimum is only a hint.
    is_known = _support(deployment, layout) is not None
    judged = deployment if is_known else replace(deployment, engine=hardware().reference_engine, version=None)
    support = _support(judged, layout)
    if support and capability < support.minimum:
        outcome = "too-old" if is_known or deployment.engine is None else "too-old-elsewhere"
        minimum = f"{support.minimum:.1f}"
        yield rule.finding(outcome, gpu=str(gpu), format=layout.name, engine=engine_name(judged), minimum=minimum)
    elif deployment.runs_weight_only(layout.name, layout.method):
        yield rule.finding("weight-only", gpu=str(gpu), format=layout.name)
    elif (engine := deployment.engine_facts) and any(map(layout.fits, deployment.current(engine.weights_only))):
        yield rule.finding("weight-only-in-engine", gpu=str(gpu), format=scheme, engine=engine.name)
    # With an implied target, fp16 may be the choice of an engine that has no such limit.
    is_chosen_fp16 = facts.target == targets.FP16 and facts.target_reason is None
    if deployment.engine is None and is_chosen_fp16 and support and support.bf16_only and capability >= support.minimum:
        yield rule.finding("bf16-only", engine=engine_name(judged), format=layout.name)
