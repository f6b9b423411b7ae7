"""An engine that divides a model's residual stream under fp16 has more room there than a forward pass measures."""

from dataclasses import replace

import msgspec

from dtype_lint.numerics.formats import FP16
from dtype_lint.observe.observation import Excess, Observation
from dtype_lint.settings.options import Setup
from dtype_lint.util.text import number
from dtype_lint.weights.resolve import Model


def as_engine_holds(seen: Observation, model: Model, setup: Setup) -> Observation:
    """Only the stream is smaller. The engine still computes each branch's output at its full size."""
    divisor, engine = _stream_divisor(model, setup), setup.deployment.engine_facts
    if divisor <= 1 or engine is None:
        return seen
    near = FP16.max / max(setup.rules.check("low-headroom").threshold("headroom"), 1)
    excesses = [_divided(excess, divisor) for excess in (*seen.overflows, *seen.near_misses)]
    fitting = [excess.peak for excess in excesses if excess.peak.value < near]
    return replace(
        seen,
        overflows=[excess for excess in excesses[: len(seen.overflows)] if excess.peak.value >= FP16.overflow_edge],
        near_misses=[excess for excess in excesses if near <= excess.peak.value < FP16.overflow_edge],
        peak=max([*fitting, *filter(None, [seen.peak])], key=lambda peak: peak.value, default=None),
        fp16_assumptions=[
            *seen.fp16_assumptions,
            f"{engine.name} divides the residual stream by {number(divisor)} in fp16. Other runtimes may not.",
        ],
    )


def _stream_divisor(model: Model, setup: Setup) -> float:
    engine = setup.deployment.engine_facts
    for fact in setup.deployment.current(engine.divides_stream if engine else ()):
        for config in model.component.sub_configs():
            divisor = config.get(fact.by)
            if config.get("model_type") in fact.model_types and isinstance(divisor, int | float):
                return float(divisor)
    return 1


def _divided(excess: Excess, divisor: float) -> Excess:
    if not excess.is_residual or excess.kind != "value":
        return excess
    # The profile of its channels is of the undivided stream.
    return replace(excess, peak=msgspec.structs.replace(excess.peak, value=excess.peak.value / divisor), profile=None)
