"""The files beside the weights that loaders read, from `rules/model_files.yaml`."""

from msgspec import Struct

from dtype_lint.knowledge.shipped import shipped_data


class ModelFiles(Struct, forbid_unknown_fields=True):
    """The YAML file explains each field."""

    training_state_files: str
    training_state_tensors: list[str]
    unfinished_endings: list[str]
    progress_endings: list[str]
    loaded_files: str
    tokenizer_kinds: dict[str, str]
    unaffected_engines: dict[str, list[str]]
    prefer_consolidated: list[str]
    vocabularies: str
    tokenizers_without_vocabulary: str
    media_settings: list[str]
    needed_by_class: dict[str, list[list[str]]]


def model_files() -> ModelFiles:
    return shipped_data("model_files.yaml", ModelFiles)
