"""Whether each loader finds the weights of a folder's model, and whether they all find the same."""

import re

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.checkpoint.index import Index
from dtype_lint.checkpoint.model import Component, IndexFault, IndexFaultKind
from dtype_lint.storage.store import Store

_SAMPLE_BYTES = 1024
_SAMPLED_TENSORS = 32


def loading_fault(component: Component, index: Index) -> IndexFault | None:
    """Why transformers or diffusers would not get the weights that config.json describes."""
    weights, config = component.weight_set, component.config
    kind: IndexFaultKind
    if component.index_faults:
        return None
    if not weights.has_standard_name:
        # AutoGPTQ and Mistral's own code look for other names.
        is_found = weights.has_mistral_name or "transformers_weights" in config or weights.stem.startswith("gptq_model")
        if is_found or "architectures" not in config or not component.complete:
            return None
        kind = "other-name"
    elif not weights.index and weights.declared_shards:
        kind = "no-index" if component.complete else "some-shards"
    elif not index.has_metadata and weights.whole_file not in component.files:
        kind = "no-metadata"
    else:
        return None
    return IndexFault(kind, weights.index or f"{weights.whole_file}.index.json", "", weights.label)


def compare_copies(store: Store, default: Component, other: Component) -> IndexFault:
    """From the headers and a few values. Each copy is scanned by itself."""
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
