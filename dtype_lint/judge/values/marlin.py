"""What the Marlin kernel does to NVFP4 weights, on the GPUs where an engine runs them with it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from dtype_lint.collect.facts import Facts
from dtype_lint.judge.deployment.hardware import engine_name
from dtype_lint.knowledge.hardware import MarlinBuild, find_gpu, hardware
from dtype_lint.numerics.formats import E4M3, FP16, NVFP4_MAX
from dtype_lint.numerics.targets import NVFP4
from dtype_lint.observe.observation import Observation
from dtype_lint.results.findings import Finding
from dtype_lint.scan.scales import ScaleTally
from dtype_lint.settings.deployment import Deployment
from dtype_lint.util.text import ratio
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.weight import Weight

# The kernel's sums are output / (global scale * this).
_SUM_DIVISOR = 128


class _Kernel(NamedTuple):
    deployment: Deployment
    build: MarlinBuild
    # Whether it takes only the layers whose inputs are not quantized.
    weights_only: bool

    def takes(self, weight: Weight) -> bool:
        inputs = weight.scale("input")
        # A weight that is yet to be quantized will get an input scale.
        return not self.weights_only or (weight.scheme is not None and not (inputs and inputs.used))


def check_scales(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        if not model.quantization.tool.has_own_runtime:
            yield from _lost_scales(facts, model)


def check_overflows(facts: Facts) -> Iterator[Finding]:
    if not facts.target.is_narrow:
        return
    for model, seen in facts.observations.items():
        if not model.quantization.tool.has_own_runtime:
            yield from _overflows(facts, model, seen)


def _kernels(facts: Facts) -> Iterator[_Kernel]:
    """One for each engine and GPU that the options leave possible."""
    given = facts.deployment
    for deployment in given.with_each_engine():
        engine = hardware().engines[deployment.engine or ""]
        for where in engine.marlin_gpus:
            there = replace(deployment, gpu=given.gpu or find_gpu(where.gpus[0]))
            if there.current([where]) and (facts.target.is_narrow or not where.fp16_only):
                yield _Kernel(there, there.current(engine.marlin_builds)[0], where.weights_only)


def _lost_scales(facts: Facts, model: Model) -> Iterator[Finding]:
    blocks = {weight: tally for weight, tally in facts.scales_in_use(model, "weight") if weight.format is Format.NVFP4}
    subnormals = {weight: tally.subnormals for weight, tally in blocks.items() if tally.subnormals}
    if not subnormals:
        return
    rule, given = facts.rule("marlin-scale-underflow"), facts.deployment
    outcome = "zeroed-on-some" if given.gpu is None else "zeroed" if given.engine else "zeroed-by-some"
    dtype = "fp16" if facts.target.is_narrow else "bf16"
    kernels = [kernel for kernel in _kernels(facts) if dtype in kernel.build.loses_small_scales]
    lifts = _lifts(model, blocks)
    for weight, counts in subnormals.items():
        tally = blocks[weight]
        for kernel in (kernel for kernel in kernels if kernel.takes(weight)):
            lift = lifts[weight] if dtype == "bf16" and kernel.build.lifts_scales_in_bf16 else 1
            lost = {scale: count for scale, count in counts.items() if scale * lift < E4M3.min_normal}
            # Rounded, because the last digits of a sum depend on how the rows were shared among threads.
            loss = round(math.sqrt(sum(scale**2 * count for scale, count in lost.items()) / tally.squares), 2)
            if loss > rule.threshold("loss"):
                yield rule.finding(
                    outcome,
                    weight.module,
                    tensor=tally.scale.tensor.name,
                    derived_from=[scale.tensor.name for scale in weight.scales if scale.role in ("weight", "global")],
                    count=sum(lost.values()),
                    value=loss,
                    limit=rule.threshold("loss"),
                    scales=f"{tally.scale.tensor.size:,}",
                    loss=f"{loss:.0%}",
                    dtype=dtype,
                    engine=engine_name(kernel.deployment),
                    gpu=str(kernel.deployment.gpu),
                )
                break


def _lifts(model: Model, blocks: dict[Weight, ScaleTally]) -> dict[Weight, float]:
    """The largest power of two that block scales have room for. Fused projections and a layer's experts share one."""
    highest: dict[object, float] = defaultdict(float)
    for weight, tally in blocks.items():
        for sharer in (weight, *model.fused_with(weight)):
            key = sharer.place.layer, sharer.place.kind
            highest[key] = max(highest[key], tally.high)
    return {
        weight: 2.0 ** math.floor(math.log2(E4M3.max / highest[weight.place.layer, weight.place.kind]))
        for weight in blocks
    }


def _overflows(facts: Facts, model: Model, seen: Observation) -> Iterator[Finding]:
    given = facts.deployment
    if facts.target != NVFP4 and not any(weight.scheme for weight in model.weights):
        return
    kernels = [kernel for kernel in _kernels(facts) if kernel.build.rounds_before_global_scale]
    if not kernels:
        return
    for weight, _ in facts.scanned(model):
        peak = seen.module_peaks.get(weight.module, 0)
        divisor = _SUM_DIVISOR * _global_scale(facts, model, weight) if peak else 0
        # A peak past the limit of fp16 itself has a finding already.
        if not 0 < divisor * FP16.overflow_edge <= peak < FP16.overflow_edge or facts.keep_fp32.match(weight.name):
            continue
        if kernel := next((kernel for kernel in kernels if kernel.takes(weight)), None):
            yield facts.rule("marlin-overflow").finding(
                "overflows" if given.gpu and given.engine else "overflows-in-some",
                weight.module,
                derived_from=[scale.tensor.name for scale in weight.scales if scale.role == "global"],
                value=peak,
                limit=FP16.max * divisor,
                held=peak / divisor,
                times=ratio(peak / divisor / FP16.max),
                engine=engine_name(kernel.deployment),
                gpu=str(kernel.deployment.gpu),
            )


def _global_scale(facts: Facts, model: Model, weight: Weight) -> float:
    """The stored scale, or the one that quantizing would set, or 0. For stacked experts it is the largest."""
    if weight.scheme:
        tally = facts.scans[weight].tally("global") if weight.format is Format.NVFP4 else None
        if tally is None or not tally.high:
            return 0
        return tally.scale.multiplier(tally.low if tally.scale.divides else tally.high)
    if facts.target != NVFP4:
        return 0
    scans = filter(None, map(facts.scans.get, (weight, *model.fused_with(weight))))
    losses = filter(None, (scan.losses.get(NVFP4) for scan in scans if scan.losses))
    return max((abs(loss.peak.value) for loss in losses), default=0) / NVFP4_MAX
