"""How the tensors and the settings of two checkpoints are paired, from `rules/reference.yaml`."""

from typing import Any

from msgspec import Struct

from dtype_lint.knowledge.shipped import shipped_data


class Unused(Struct, forbid_unknown_fields=True):
    classes: str
    tensors: str


class ReferenceNames(Struct, forbid_unknown_fields=True):
    """The YAML file explains each field."""

    wrappers: list[str]
    synonyms: dict[str, str]
    renamed: dict[str, str]
    fused: dict[str, list[str]]
    interleaved: dict[str, list[str]]
    unused: list[Unused]
    ignored_settings: list[str]
    same_values: dict[str, str]
    derived_settings: dict[str, str]
    config_defaults: dict[str, Any]
    generation_defaults: dict[str, Any]
    tokenizer_settings: dict[str, Any]
    plain_tokenizers: list[str]
    same_tokenizers: dict[str, str]
    fed_by: dict[str, list[str]]
    stream_writers: list[str]


def reference_names() -> ReferenceNames:
    return shipped_data("reference.yaml", ReferenceNames)
