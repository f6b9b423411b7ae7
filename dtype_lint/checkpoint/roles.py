"""What each set of weights in a folder is: the model that config.json describes, an adapter, or something else."""

import re
from collections.abc import Collection, Mapping
from itertools import islice

from dtype_lint.checkpoint.header import read_header
from dtype_lint.checkpoint.weight_sets import WeightSet
from dtype_lint.knowledge.anatomy import has_part
from dtype_lint.knowledge.model_files import model_files
from dtype_lint.storage.store import Store

# The names of PEFT, diffusers, MLX, kohya and LyCORIS.
_ADAPTER_TENSOR = re.compile(
    r"[._](?:lora[._](?:a|b|up|down|mid|embedding_[ab]|magnitude_vector|linear_layer)"
    r"|hada_[wt]\w+|lokr_\w+|dora_scale)(?:\.|$)",
    re.IGNORECASE,
)
_SAMPLE = 2000
_BASE_WEIGHTS = ("weight", "qweight", "weight_packed", "base_layer.weight", "base_layer.qweight")
# A file this many times the size of all its neighbours together is not one shard among them.
_MAIN_FILE_RATIO = 4


def has_adapter_tensors(names: Collection[str]) -> bool:
    """Whether most tensors are low-rank updates to weights that are stored elsewhere.

    Some whole models, such as Phi-4-multimodal, keep such updates beside the weights that they adapt.
    """
    # Searching each name of a large model is slow, and a sample shows if hardly any belongs to an adapter.
    if not any(map(_ADAPTER_TENSOR.search, islice(names, 0, None, len(names) // _SAMPLE + 1))):
        return False
    matches = ((name, _ADAPTER_TENSOR.search(name)) for name in names)
    adapted = [name[: match.start()] for name, match in matches if match]
    if 2 * len(adapted) <= len(names):
        return False
    return not any(f"{module}.{weight}" in names for module in adapted for weight in _BASE_WEIGHTS)


def is_training_state(store: Store, weights: WeightSet) -> bool:
    """Whether the set's name, or most of its tensors' names, are those of an optimizer's state."""
    known = model_files()
    if re.fullmatch(known.training_state_files, weights.stem):
        return True
    if weights.has_standard_name or weights.has_peft_name or not weights.files:
        return False
    tensors = read_header(store, weights.files[0]).tensors
    return 2 * sum(has_part(tensor.name, known.training_state_tensors) for tensor in tensors) > len(tensors)


def main_models(sets: list[WeightSet], sizes: Mapping[str, int]) -> list[WeightSet]:
    """Which of one folder's sets, adapters aside, its config may describe. Several, if the names leave it open."""
    if named := [weights for weights in sets if weights.has_standard_name or weights.has_mistral_name]:
        return named
    if sharded := [weights for weights in sets if weights.index or weights.declared_shards]:
        return sharded
    total = sum(weights.size(sizes) for weights in sets)
    largest = [weights for weights in sets if weights.size(sizes) >= _MAIN_FILE_RATIO * (total - weights.size(sizes))]
    return largest or sets
