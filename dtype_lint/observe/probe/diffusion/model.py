"""diffusers' implementation of a model, with lazy weights. A repo's own code is never run."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import diffusers
import torch

from dtype_lint.observe.probe.loading import size_limits
from dtype_lint.observe.probe.loading.model import LazyModel, stored_names
from dtype_lint.observe.probe.loading.sources import Source, absent, stored
from dtype_lint.observe.probe.loading.tensors import LazyWeight
from dtype_lint.weights.resolve import Model

# Older VAEs and UNets have these names in their attention blocks, and diffusers renames them as it loads.
_OLD_NAMES = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}
_OLD_NAME = re.compile(rf"(?<=\.)({'|'.join(_OLD_NAMES)})(?=\.(weight|bias)$)")


def build(model: Model, class_name: str, own_code: str | None) -> LazyModel:
    """`class_name` must be one of those that the probe knows."""
    size_limits.check_counts(model)
    model_class, config = getattr(diffusers, class_name), model.component.config
    with size_limits.limited_modules(model), torch.device("meta"):
        module = model_class.from_config(dict(config))
    size_limits.check_sizes(module, model)
    if _computes_tables(module):
        with _parameters_on_meta():
            module = model_class.from_config(dict(config))
    state = module.state_dict()
    sources = _find_sources(state, model)
    fp32_parts = set(kept_in_fp32(module))
    for name, tensor in state.items():
        path, _, key = name.rpartition(".")
        holder = module.get_submodule(path)
        is_narrow = tensor.is_floating_point() and fp32_parts.isdisjoint(name.split("."))
        source = sources.get(name) or absent(name, tuple(tensor.shape))
        table = holder._parameters if key in holder._parameters else holder._buffers
        table[key] = LazyWeight(source, torch.bfloat16 if is_narrow else tensor.dtype)
    return LazyModel(module.eval(), sources, stored_names(module, sources, model.component.prefix), [], None, own_code)


def kept_in_fp32(module: Any) -> list[str]:
    """The parts of names whose weights `from_pretrained` leaves in float32."""
    return list(module._keep_in_fp32_modules or ())


def _find_sources(state: dict[str, torch.Tensor], model: Model) -> dict[str, Source]:
    """In the order of the model's own parameters."""
    weights = {model.local(weight.name): weight for weight in model.weights}
    renamed = {_OLD_NAME.sub(lambda old: _OLD_NAMES[old[0]], name): weight for name, weight in weights.items()}
    weights = renamed | weights
    return {name: stored(name, tuple(tensor.shape), weights[name]) for name, tensor in state.items() if name in weights}


def _computes_tables(module: torch.nn.Module) -> bool:
    """Whether it holds tensors that no checkpoint stores, such as RoPE frequencies."""
    return any(
        holder._non_persistent_buffers_set or any(isinstance(value, torch.Tensor) for value in vars(holder).values())
        for holder in module.modules()
    )


@contextmanager
def _parameters_on_meta() -> Iterator[None]:
    builder = threading.current_thread()

    def to_meta(_: torch.nn.Module, __: str, parameter: torch.nn.Parameter) -> torch.nn.Parameter | None:
        return torch.nn.Parameter(parameter.to("meta")) if threading.current_thread() is builder else None

    # torch uses what the hook returns, although its annotation says None.
    with torch.nn.modules.module.register_module_parameter_registration_hook(to_meta):  # type: ignore[arg-type]
        yield
