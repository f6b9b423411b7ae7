"""Second copies of a model in its folder, such as model.fp16.safetensors, that some loader picks instead."""

import re
from collections.abc import Collection
from concurrent.futures import Executor

from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import (
    QUANTIZATION_FILES,
    QUANTIZATION_KEYS,
    Checkpoint,
    Component,
    Config,
    IndexFault,
)
from dtype_lint.checkpoint.header import Tensor
from dtype_lint.checkpoint.index import read_index
from dtype_lint.checkpoint.read_component import read_component
from dtype_lint.knowledge.model_files import model_files
from dtype_lint.storage.store import Store

_UNQUANTIZED_DTYPES = ("F16", "BF16", "F32", "F64", "I64", "BOOL")
_SAMPLE_BYTES = 1024
_SAMPLED_TENSORS = 32


def read_variants(
    checkpoint: Checkpoint, target_names: Collection[str], executor: Executor, engine: str | None = None
) -> Checkpoint:
    """The checkpoint with a further component for each copy that may be loaded in place of the default one.

    People who run a model in fp16 load model.fp16.safetensors, while engines load model.safetensors, so both count.
    This is a step of its own because the default target depends on the configs and headers.
    Use `Checkpoint.for_target` to judge one target.
    """
    store, variants = checkpoint.store, []
    by_name = {(part.folder, part.weight_set.stem): part for part in checkpoint.components}
    by_folder = {
        part.folder: part for part in checkpoint.components if part.config or part.weight_set.has_standard_name
    }
    for weights in checkpoint.copies:
        namesake = by_name.get((weights.folder, weights.stem))
        is_picked = weights in checkpoint.alternatives or (
            weights.has_mistral_name and engine in model_files().prefer_consolidated
        )
        default = namesake or by_folder.get(weights.folder)
        if default is None or not (is_picked or (namesake and weights.variant in target_names)):
            continue
        # The copy's name comes first, so that a pattern such as `unet/conv_in` matches in both.
        name = f"{weights.variant}-variant" if weights.variant else "second-copy" if namesake else weights.stem
        variant = read_component(store, weights, f"{name}/{default.prefix}", read_index(store, weights.index), executor)
        variant.config, variant.side_configs = default.config, default.side_configs
        variant.is_for_embeddings, variant.is_adapter = default.is_for_embeddings, default.is_adapter
        variant.pooling = default.pooling
        variant.base_name, variant.pipeline = default.base_name, default.pipeline
        variant.variant = "" if is_picked else weights.variant
        if is_picked and not weights.has_mistral_name:
            variant.index_faults.append(_compare_copies(store, default, variant))
        drop_quantization_if_float(variant)
        variants.append(variant)
    return replace(checkpoint, components=checkpoint.components + variants)


def drop_quantization_if_float(copy: Component) -> None:
    """The folder's quantization settings describe the weights that load by default, and not such a second copy."""
    if any(tensor.dtype not in _UNQUANTIZED_DTYPES for tensor in copy.tensors.values()):
        return
    config = _without_quantization(copy.config)
    side_configs: dict[str, Config] = copy.side_configs | {name: {} for name in QUANTIZATION_FILES}
    if (config, side_configs) != (copy.config, copy.side_configs):
        copy.config, copy.side_configs = config, side_configs
        copy.remarks.append(
            f"{copy.weight_set.label} is not quantized, so it was checked without the folder's quantization settings. "
            "To load it, use a config that does not have them."
        )


def _without_quantization(config: Config) -> Config:
    """Nested configs, such as `text_config`, can have quantization settings too."""

    def stripped(level: Config) -> Config:
        return {key: value for key, value in level.items() if not (key in QUANTIZATION_KEYS and value)}

    return {key: stripped(value) if isinstance(value, dict) else value for key, value in stripped(config).items()}


def _compare_copies(store: Store, default: Component, other: Component) -> IndexFault:
    """Whether two copies are alike, from their headers and a few values. Each is still scanned in full."""
    first, second = (
        {name.removeprefix(part.prefix): tensor for name, tensor in part.tensors.items()} for part in (default, other)
    )
    one_of_each_kind = list({re.sub(r"\d+", "", name): name for name in sorted(first)}.values())[:_SAMPLED_TENSORS]
    are_alike = (
        first.keys() == second.keys()
        and all(
            (tensor.dtype, tensor.shape) == (second[name].dtype, second[name].shape) for name, tensor in first.items()
        )
        and all(_start(store, first[name]) == _start(store, second[name]) for name in one_of_each_kind)
    )
    return IndexFault(
        "two-copies" if are_alike else "copies-differ", other.weight_set.label, "", default.weight_set.label
    )


def _start(store: Store, tensor: Tensor) -> bytes:
    return store.read_bytes(tensor.file, tensor.begin, min(tensor.begin + _SAMPLE_BYTES, tensor.end))
