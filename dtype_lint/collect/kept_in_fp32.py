"""The modules that run in fp32 under a target: those of --keep-fp32, and those that the engine keeps by itself."""

from collections.abc import Iterable

from dtype_lint.knowledge.hardware import KeptModules
from dtype_lint.settings.deployment import Deployment
from dtype_lint.settings.options import Setup
from dtype_lint.util.globs import KeptInFp32
from dtype_lint.weights.resolve import Model


def kept_in_fp32(setup: Setup, models: Iterable[Model], *, under_fp16: bool) -> KeptInFp32:
    by_engine = kept_by_engine(setup.deployment, models) if under_fp16 else []
    return KeptInFp32(setup.keep_fp32.patterns, (ending for kept in by_engine for ending in kept.modules))


def kept_by_engine(deployment: Deployment, models: Iterable[Model]) -> list[KeptModules]:
    """What the engine keeps in fp32 when it loads these models in fp16."""
    engine, types = deployment.engine_facts, {name for model in models for name in model.component.model_types()}
    return [kept for kept in deployment.current(engine.keeps_fp32 if engine else ()) if types & set(kept.model_types)]
