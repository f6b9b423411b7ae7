"""What the Marlin kernel does to NVFP4 weights, on the GPUs where an engine runs them with it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from dtype_lint.checks.hardware import engine_name
from dtype_lint.collect.facts import Facts
from dtype_lint.numerics.formats import E4M3
from dtype_lint.results.findings import Finding
from dtype_lint.rulebook.hardware import MarlinBuild, find_gpu, hardware
from dtype_lint.scan.scales import ScaleTally
from dtype_lint.settings.deployment import Deployment
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

# vLLM and SGLang do not load their files.
_OTHER_RUNTIMES = ("mlx", "comfyui")


class _Kernel(NamedTuple):
    deployment: Deployment
    build: MarlinBuild
    # Whether it takes only the layers whose inputs are not quantized.
    weights_only: bool

    def takes(self, weight: Weight) -> bool:
        inputs = weight.scale("input")
        return not (self.weights_only and inputs and inputs.used)


def check(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        if model.quantization.method not in _OTHER_RUNTIMES:
            yield from _lost_scales(facts, model)


def _kernels(given: Deployment) -> Iterator[_Kernel]:
    """One for each engine and GPU that the options leave possible."""
    for deployment in given.with_each_engine():
        engine = hardware().engines[deployment.engine or ""]
        for where in engine.marlin_gpus:
            there = replace(deployment, gpu=given.gpu or find_gpu(where.gpus[0]))
            if there.current([where]):
                yield _Kernel(there, there.current(engine.marlin_builds)[0], where.weights_only)


def _lost_scales(facts: Facts, model: Model) -> Iterator[Finding]:
    blocks = {weight: tally for weight, tally in facts.scales_in_use(model, "weight") if weight.scheme == "nvfp4"}
    if not any(tally.subnormals for tally in blocks.values()):
        return
    rule, given = facts.rule("marlin-scale-underflow"), facts.deployment
    outcome = "zeroed-on-some" if given.gpu is None else "zeroed" if given.engine else "zeroed-by-some"
    dtype = "fp16" if facts.target.is_narrow else "bf16"
    kernels = [kernel for kernel in _kernels(given) if dtype in kernel.build.loses_small_scales]
    lifts = _lifts(model, blocks)
    for weight, tally in blocks.items():
        for kernel in (kernel for kernel in kernels if kernel.takes(weight)):
            lift = lifts[weight] if dtype == "bf16" and kernel.build.lifts_scales_in_bf16 else 1
            lost = {scale: count for scale, count in (tally.subnormals or {}).items() if scale * lift < E4M3.min_normal}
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
