"""transformers' implementation of the architecture, with lazy weights. A repo's own code is never run."""

import os
import posixpath
import re
from collections import defaultdict
from typing import Any

import torch
import transformers
from msgspec import Struct, field

from dtype_lint.observe.probe.failures import CannotProbe
from dtype_lint.observe.probe.loading import class_choice, conversion, size_limits
from dtype_lint.observe.probe.loading.sources import Source, absent
from dtype_lint.observe.probe.loading.tensors import NARROW_DTYPES, LazyWeight, NarrowTensor
from dtype_lint.observe.probe.watching import masks
from dtype_lint.storage.store import Store
from dtype_lint.weights.place import module_of
from dtype_lint.weights.resolve import Model

# We decode quantized weights ourselves, and the other keys can name code to download.
_DROPPED_KEYS = re.compile("quantization_config|compression_config|auto_map|_?(attn|experts)_implementation.*")


class LazyModel(Struct):
    module: Any
    sources: dict[str, Source]
    # Each submodule's name in the checkpoint, which can differ from its path in transformers.
    names: dict[torch.nn.Module, str]
    # Parameters that the checkpoint lacks and the architecture fills in.
    filled: list[str]
    # The class that the config names, if only its base model is run.
    headless_class: str | None
    # Why `module` only stands in for the code that the checkpoint was made for.
    own_code: str | None
    # Whether the class has towers for images or audio that the checkpoint leaves out on purpose.
    is_text_only: bool = False
    # The parameters and buffers that no checkpoint needs to store.
    made: set[str] = field(default_factory=set)


def build(
    model: Model, *, is_embedder: bool = False, eager_attention: bool = False, model_class: Any = None
) -> LazyModel:
    """`model_class` is for a class that another library has built on transformers."""
    config = _config(model)
    module, sources, headless_class = class_choice.choose(
        config, model, is_embedder=is_embedder, eager_attention=eager_attention, model_class=model_class
    )
    size_limits.check_sizes(module, model)
    made = _initialize_unstored(module, sources)
    filled = [name for name, _ in module.named_parameters() if name in made]
    for path, holder in module.named_modules():
        for table in (holder._parameters, holder._buffers):
            for key, tensor in table.items():
                name = f"{path}.{key}".lstrip(".")
                if tensor is not None and name not in made:
                    # torch.FloatTensor(...) ignores the default device and dtype, and some models use it.
                    dtype = tensor.dtype if tensor.is_meta or not tensor.is_floating_point() else torch.bfloat16
                    table[key] = LazyWeight(sources.get(name) or absent(name, tuple(tensor.shape)), dtype)
    names = stored_names(module, sources, model.component.prefix)
    own_code = class_choice.why_stand_in(config, model)
    is_text_only = model.conventions.is_text_only
    return LazyModel(module.eval(), sources, names, filled, headless_class, own_code, is_text_only, made)


def build_from(model: Model, store: Store, *, eager_attention: bool = False) -> LazyModel:
    # sentence-transformers writes a modules.json.
    is_embedder = posixpath.join(model.component.folder, "modules.json") in store.files
    return build(model, is_embedder=is_embedder, eager_attention=eager_attention)


def _config(model: Model) -> Any:
    settings = model.component.config
    kind = settings.get("model_type")
    if not settings:
        raise CannotProbe("it has no config.json, which the probe needs to build the model")
    if not isinstance(kind, str):
        raise CannotProbe("no config.json names a transformers model type")
    if kind not in transformers.CONFIG_MAPPING:
        own_code = ", and a repo's own code is never run" if "auto_map" in settings else ""
        raise CannotProbe(f"transformers {transformers.__version__} does not implement {kind!r}{own_code}")
    size_limits.check_counts(model)
    return transformers.CONFIG_MAPPING[kind].from_dict(_cleaned(settings))


def _cleaned(value: Any) -> Any:
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"__float__"}:  # This is how transformers writes Inf and NaN in JSON.
        return float(value["__float__"])
    return {key: _cleaned(item) for key, item in value.items() if not _DROPPED_KEYS.fullmatch(key)}


def _initialize_unstored(module: Any, sources: dict[str, Source]) -> set[str]:
    """Compute what no checkpoint stores, such as RoPE frequencies, and return its names."""
    optional, state = conversion.may_be_absent(module), module.state_dict()
    made = {}
    for path, holder in module.named_modules():
        for table in (holder._parameters, holder._buffers):
            for key, tensor in table.items():
                name = f"{path}.{key}".lstrip(".")
                if tensor is None or name in sources:
                    continue
                if name not in state or any(re.search(pattern, name) for pattern in optional):
                    dtype = torch.float32 if tensor.dtype in NARROW_DTYPES else tensor.dtype
                    table[key] = torch.zeros(tensor.shape, dtype=dtype)
                    made[name] = table, key, tensor.dtype
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module.initialize_weights()
    for table, key, dtype in made.values():
        if dtype in NARROW_DTYPES:
            table[key] = NarrowTensor(masks.mark(table[key].detach().float()), dtype)
        elif dtype.is_floating_point:
            masks.mark(table[key])
    return set(made)


def stored_names(module: Any, sources: dict[str, Source], prefix: str) -> dict[torch.nn.Module, str]:
    """Each submodule's name in the checkpoint, worked out from the stored names of its parameters."""
    within: dict[str, list[tuple[list[str], list[str]]]] = defaultdict(list)
    for name, source in sources.items():
        if source.name == name and source.weights:  # A tied parameter has another module's name.
            path = name.split(".")
            for depth in range(1, len(path)):
                within[".".join(path[:depth])] += [
                    (path[depth:], weight.name.split(".")) for weight in (source.weights[0], source.weights[-1])
                ]
    by_path = {"": prefix.rstrip("/")}
    names = {}
    for path, holder in module.named_modules():
        if path:
            parent, _, leaf = path.rpartition(".")
            inherited = f"{by_path[parent]}.{leaf}" if parent and by_path[parent] else prefix + path
            by_path[path] = _common_name(within[path]) or inherited
        names[holder] = by_path[path]
    return names


def _common_name(parameters: list[tuple[list[str], list[str]]]) -> str:
    """A module's stored name, given each of its parameters as its path in the module and its stored name."""
    if not parameters:
        return ""
    unrenamed = {tuple(stored[: -len(tail)]) for tail, stored in parameters if stored[-len(tail) :] == tail}
    shared = os.path.commonprefix([module_of(".".join(stored)).split(".") for _, stored in parameters])  # noqa: RUF071
    agreed = unrenamed.pop() if len(unrenamed) == 1 else None
    # Step stores its router's bias outside the router.
    has_own_weight = any(tail == ["weight"] for tail, _ in parameters)
    return ".".join(agreed if agreed is not None and (has_own_weight or len(agreed) <= len(shared)) else shared)
