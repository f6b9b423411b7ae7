"""What engines do when they load a quantized checkpoint, from `rules/loaders.yaml`."""

from typing import Literal

from msgspec import Struct

from dtype_lint.knowledge.shipped import shipped_data

# A range of versions for each engine's id.
EngineVersions = dict[str, str]
Matching = Literal["whole-names", "endings", "dotted-parts", "substrings", "loaded-names", "nothing"]


class IgnoreMatching(Struct, forbid_unknown_fields=True):
    methods: list[str]
    matching: Matching
    versions: str = ""
    model_types: list[str] = []


class PrefixRenaming(Struct, forbid_unknown_fields=True):
    model_types: list[str]
    # A regular expression, and its replacement.
    stored: str
    loaded: str


class Loaders(Struct, forbid_unknown_fields=True):
    # By quantization method.
    finds_float_layers: dict[str, EngineVersions]
    ignores_symmetric_zero_points: EngineVersions
    matches_substrings: EngineVersions
    ignore_matching: dict[str, list[IgnoreMatching]]
    fused_names: dict[str, list[str]]
    renamed_by_transformers: list[PrefixRenaming]
    also_renamed_by_transformers: list[PrefixRenaming]
    casts_router_bias: dict[str, list[str]]
    quantizes_draft_layers: dict[str, list[str]]


def loaders() -> Loaders:
    return shipped_data("loaders.yaml", Loaders)
