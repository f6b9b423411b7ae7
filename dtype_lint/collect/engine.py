"""What an engine does to avoid fp16 overflows: it keeps some modules in fp32, and may divide the residual stream."""

from collections.abc import Iterable

from msgspec.structs import replace

from dtype_lint.knowledge.hardware import Engine, KeptModules
from dtype_lint.numerics.formats import FP16
from dtype_lint.observe.observation import Excess, Observation
from dtype_lint.settings.deployment import Deployment
from dtype_lint.settings.options import Setup
from dtype_lint.util.globs import KeptInFp32
from dtype_lint.util.text import number
from dtype_lint.weights.resolve import Model


def kept_in_fp32(setup: Setup, models: Iterable[Model], *, under_fp16: bool) -> KeptInFp32:
    """The modules of --keep-fp32, and those that the engine keeps in fp32 by itself."""
    by_engine = kept_by_engine(setup.deployment, models) if under_fp16 else []
    return KeptInFp32(setup.keep_fp32.patterns, (ending for fact in by_engine for ending in fact.modules))


def kept_by_engine(deployment: Deployment, models: Iterable[Model]) -> list[KeptModules]:
    """What the engine keeps in fp32 when it loads these models in fp16."""
    engine = deployment.engine_facts
    if engine is None:
        return []
    model_types = {name for model in models for name in model.component.model_types()}
    return [fact for fact in deployment.current(engine.keeps_fp32) if model_types & set(fact.model_types)]


def as_engine_holds(observation: Observation, model: Model, setup: Setup) -> Observation:
    """The observation, with the residual stream divided as the engine divides it.

    The output of each branch is left as it is, because the engine computes that at its full size.
    """
    engine = setup.deployment.engine_facts
    if engine is None or (divisor := _stream_divisor(model, setup.deployment, engine)) <= 1:
        return observation
    low_headroom = FP16.max / max(setup.rules.check("low-headroom").threshold("headroom"), 1)
    excesses = [_divided(excess, divisor) for excess in (*observation.overflows, *observation.near_misses)]
    fitting = [excess.peak for excess in excesses if excess.peak.value < low_headroom]
    return replace(
        observation,
        overflows=[
            excess for excess in excesses[: len(observation.overflows)] if excess.peak.value >= FP16.overflow_edge
        ],
        near_misses=[excess for excess in excesses if low_headroom <= excess.peak.value < FP16.overflow_edge],
        peak=max([*fitting, *filter(None, [observation.peak])], key=lambda peak: peak.value, default=None),
        fp16_assumptions=[
            *observation.fp16_assumptions,
            f"{engine.name} divides the residual stream by {number(divisor)} in fp16. Other runtimes may not.",
        ],
    )


def _stream_divisor(model: Model, deployment: Deployment, engine: Engine) -> float:
    for fact in deployment.current(engine.divides_stream):
        for config in model.component.sub_configs():
            divisor = config.get(fact.by)
            if config.get("model_type") in fact.model_types and isinstance(divisor, int | float):
                return float(divisor)
    return 1


def _divided(excess: Excess, divisor: float) -> Excess:
    if not excess.is_residual or excess.kind != "value":
        return excess
    # The profile is dropped, because it shows the channels of the undivided stream.
    return replace(excess, peak=replace(excess.peak, value=excess.peak.value / divisor), profile=None)
