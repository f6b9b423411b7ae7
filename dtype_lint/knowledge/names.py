"""What tensor names mean, from `rules/names.yaml`."""

import re
from functools import cache

from msgspec import Struct

from dtype_lint.knowledge.shipped import shipped_data


class Names(Struct, forbid_unknown_fields=True):
    sentinel_buffers: list[str]
    mask_buffers: list[str]
    position_buffers: list[str]
    lookup_tables: list[str]
    possible_lookup_tables: list[str]
    stacks_of_experts: list[str]
    branch_ends: list[str]
    arithmetic_settings: str
    harmless_settings: list[str]
    not_neutral_at_one: str
    language_model_classes: str
    stock_class_endings: list[str]
    class_names: dict[str, str]
    wrappers: list[str]
    published_with_code: list[str]
    own_fp8_caches: dict[str, list[str]]
    convolutions: list[str]
    token_tables: list[str]
    zero_initialised: list[str]
    fixed_tables: list[str]
    gates: list[str]
    router_biases: list[str]
    norm_gains: list[str]
    variances: list[str]
    attention_modules: list[str]
    optional_in_chat: list[str]
    fused_groups: list[list[str]]

    def is_sentinel(self, tensor: str, ndim: int) -> bool:
        """Whether huge and infinite values are this tensor's purpose."""
        return self._is("sentinel_buffers", tensor) or (ndim > 2 and self._is("mask_buffers", tensor))

    def is_buffer(self, tensor: str, ndim: int) -> bool:
        """Whether the tensor is bookkeeping, which no pattern needs to cover."""
        return self.is_sentinel(tensor, ndim) or self._is("position_buffers", tensor)

    def is_lookup_table(self, module: str) -> bool:
        return self._is("lookup_tables", module)

    def may_be_lookup_table(self, module: str) -> bool:
        return self.is_lookup_table(module) or self._is("possible_lookup_tables", module)

    def is_stack_of_experts(self, module: str) -> bool:
        """For a tensor of three axes."""
        return self._is("stacks_of_experts", module)

    def ends_a_branch(self, module: str) -> bool:
        return self._is("branch_ends", module)

    def is_router_bias(self, tensor: str) -> bool:
        return self._is("router_biases", tensor)

    def is_convolution(self, module: str) -> bool:
        return self._is("convolutions", module)

    def is_token_table(self, module: str) -> bool:
        # The scan asks this of every matrix, and the last part of the name is much quicker to search.
        return self._is("token_tables", module.rpartition(".")[2])

    def may_be_zero(self, module: str) -> bool:
        return self._is("zero_initialised", module) or self._is("fixed_tables", module)

    def is_gate(self, module: str) -> bool:
        return self._is("gates", module)

    def is_norm_gain(self, tensor: str) -> bool:
        return self._is("norm_gains", tensor)

    def is_variance(self, tensor: str) -> bool:
        return self._is("variances", tensor)

    def is_attention(self, module: str) -> bool:
        return self._is("attention_modules", module)

    def is_optional_in_chat(self, text: str) -> bool:
        """For a token, or a word of a condition in a chat template."""
        return any(word in text.lower() for word in self.optional_in_chat)

    def _is(self, kind: str, name: str) -> bool:
        return _endings(kind).search(name) is not None


@cache
def _endings(kind: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|[./])(?:{'|'.join(getattr(names(), kind))})$")


def names() -> Names:
    return shipped_data("names.yaml", Names)
