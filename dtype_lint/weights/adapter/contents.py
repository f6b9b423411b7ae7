"""What each of an adapter's tensors is for, by the names that PEFT saves them under."""

import re
from collections import defaultdict

from msgspec import Struct, field

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.checkpoint.header import Tensor

PREFIX = "base_model.model."
_ROLES = {
    "lora_A.weight": "a",
    "lora_B.weight": "b",
    "lora_B.bias": "bias",
    "lora_embedding_A": "embedding_a",
    "lora_embedding_B": "embedding_b",
    "lora_magnitude_vector": "magnitudes",
    "lora_magnitude_vector.weight": "magnitudes",
    "token_adapter.trainable_tokens_delta": "tokens",
}
_ROLE = re.compile(rf"(.+?)\.({'|'.join(map(re.escape, _ROLES))})", re.DOTALL)
_WRAPPERS = re.compile(r"\.(?:base_layer|token_adapter|modules_to_save)(?![^.])")


class AdapterContents(Struct):
    # By module and role. A module's name has `.base_layer` once for each further LoRA that is wrapped around it.
    layers: dict[str, dict[str, Tensor]] = field(default_factory=lambda: defaultdict(dict))
    # Whole parameters that take the place of the base's, by their name in the model.
    saved: dict[str, Tensor] = field(default_factory=dict)
    unknown: list[Tensor] = field(default_factory=list)


def contents_of(adapter: Component) -> AdapterContents:
    contents = AdapterContents()
    for tensor in adapter.tensors.values():
        name = tensor.name.removeprefix(adapter.prefix).removeprefix(PREFIX)
        if match := _ROLE.fullmatch(name):
            contents.layers[match[1]][_ROLES[match[2]]] = tensor
        elif ".lora_" in name:
            contents.unknown.append(tensor)
        elif ".original_module." not in name:  # the frozen module that a saved one replaces
            contents.saved[unwrapped(name)] = tensor
    return contents


def tensor_without_prefix(adapter: Component) -> Tensor | None:
    """A tensor that PeftModel would not find a place for."""
    start = adapter.prefix + PREFIX
    return next((tensor for tensor in adapter.tensors.values() if not tensor.name.startswith(start)), None)


def unwrapped(name: str) -> str:
    return _WRAPPERS.sub("", name)
