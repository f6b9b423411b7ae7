"""How models name their parts and how configs count them, from `rules/anatomy.yaml`."""

import re
from collections.abc import Collection
from functools import cache

from msgspec import Struct

from dtype_lint.knowledge.names import names
from dtype_lint.knowledge.shipped import shipped_data


class TowerConfig(Struct, forbid_unknown_fields=True):
    config: str
    stack: str


class Towers(Struct, forbid_unknown_fields=True):
    """The parts of a multimodal model that take images or sound. The YAML file says why there are several tests."""

    modules: list[str]
    words: str
    hints: str
    vision_hints: str
    projectors: str
    configs: dict[str, TowerConfig]

    def tower_of(self, name: str) -> str | None:
        """The part of the name that is sure to be a tower, such as `vision_tower`."""
        return next((part for part in name.split(".") if part in self.modules), None)

    def is_in_tower(self, name: str) -> bool:
        return re.search(self.words, name) is not None or self.tower_of(name) is not None

    def may_be_tower(self, module: str) -> bool:
        return re.search(self.hints, module.rpartition(".")[2]) is not None

    def may_be_for_vision(self, name: str) -> bool:
        return re.search(self.vision_hints, name) is not None

    def is_projector(self, module: str) -> bool:
        return re.search(self.projectors, module) is not None

    def is_vision_stack(self, stack: str) -> bool:
        return has_part(stack, [self.configs["vision"].stack])


class Wrappers(Struct, forbid_unknown_fields=True):
    anywhere: list[str]
    outermost: list[str]
    in_stock_models: list[str]
    never_repeated: list[str]
    nested_model_types: list[str]


class NormFeed(Struct, forbid_unknown_fields=True):
    norms: list[str]
    feeds: str


class LayerCount(Struct, forbid_unknown_fields=True):
    stack: str
    keys: list[str]


class Anatomy(Struct, forbid_unknown_fields=True):
    """The YAML file explains each field."""

    layer_lists: list[str]
    towers: Towers
    layer_counts: list[LayerCount]
    stage_depths: list[str]
    any_layer_count: list[str]
    feature_layers: list[str]
    uncounted_model_types: list[str]
    draft_counts: list[str]
    draft_parts: list[str]
    draft_model_modules: list[str]
    expert_counts: list[str]
    draft_expert_counts: list[str]
    uncounted_experts: list[str]
    routers: list[str]
    other_routers: list[str]
    per_layer_settings: list[str]
    layer_periods: list[str]
    essential_modules: list[str]
    optional_parts: list[str]
    optional_in_first_layer: dict[str, list[str]]
    companions: list[list[str]]
    absent_companions: dict[str, list[str]]
    fused_attention: list[str]
    quantization_parts: list[str]
    markers: list[str]
    token_embeddings: list[str]
    heads: list[str]
    classes_with_head: list[str]
    vocabulary_sizes: list[str]
    vocabulary_padding: list[str]
    padding_model_types: list[str]
    embedding_widths: list[str]
    low_rank_pairs: list[tuple[str, str]]
    wrappers: Wrappers
    one_plus_gain: list[str]
    plain_gain: list[str]
    norm_feeds: list[NormFeed]
    norm_after_branch: list[str]
    norms_before_mixer: list[str]
    norms_before_mlp: list[str]
    mixer_blocks: list[str]
    mlp_blocks: list[str]
    kv_settings: list[str]
    mlp_settings: list[str]
    classes_with_task_head: list[str]
    task_heads: list[str]
    masked_head_model_types: list[str]
    task_head_modules: dict[str, list[str]]
    label_heads: list[str]
    table_rows: dict[str, list[str]]
    extra_table_rows: dict[str, int]
    exact_table_model_types: list[str]
    base_prefixes: dict[str, str]
    padding_index_model_types: list[str]
    never_tied: list[str]
    untied_by_default: list[str]

    def gain_offset(self, model_types: Collection[str]) -> int:
        """What a model's norms add to their stored weight before they multiply by it."""
        return int(any(name in self.one_plus_gain for name in model_types))

    def norms_feeding(self, role: str, model_types: Collection[str]) -> list[str]:
        """The norms whose output may be this module's input, likeliest first. All names are within one layer."""
        if any(name in self.norm_after_branch for name in model_types):
            return []
        return [norm for feed in self.norm_feeds if re.fullmatch(feed.feeds, role) for norm in feed.norms]


def anatomy() -> Anatomy:
    return shipped_data("anatomy.yaml", Anatomy)


def has_rows_by_head(module: str) -> bool:
    """Whether pruning attention heads leaves zero rows next to each other in this module."""
    is_input = names().is_attention(module) and not names().ends_a_branch(module)
    return is_input and not ends_in(module, anatomy().fused_attention)


def ends_in(name: str, patterns: list[str]) -> bool:
    """Whether one of the regular expressions matches the last parts of a name."""
    return _ending(*patterns).search(name) is not None


def has_part(name: str, patterns: list[str]) -> bool:
    """Whether one of the regular expressions matches whole parts anywhere in a name."""
    return _part(*patterns).search(name) is not None


@cache
def _ending(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|[./])(?:{'|'.join(patterns)})$")


@cache
def _part(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|[./])(?:{'|'.join(patterns)})(?:\.|$)")
