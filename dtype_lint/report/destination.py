"""Whether we may and can write to a path. Commands ask before they download or scan anything."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from dtype_lint.checkpoint.source import local_path
from dtype_lint.errors import SourceError, UsageError
from dtype_lint.settings.options import OPTIONS, listed_paths
from dtype_lint.storage.local import LocalStore
from dtype_lint.util.files import check_writable, real_path, same_file
from dtype_lint.util.urls import refuse_url_as_output

_WEIGHT_NAMES = ("*.safetensors", "*.safetensors.index*.json", "*.gguf", "*.onnx", "*.ckpt", "*.pt", "*.pth")
# Loaders and the Hub look for these names, so even creating one would change the model.
_LOADED_NAMES = (
    *("config*.json", "*_config.json", "*index.json", "modules.json", "params.json", "*.bin", "*.py"),
    *("tokenizer*.json", "tekken.json", "vocab.*", "merges.txt", "special_tokens_map.json", "added_tokens.json"),
    *("*.model", "*.tiktoken", "*.spm", "normalizer.json", "chat_template.*", "*.jinja", "*.h5", "*.msgpack"),
    *("*.onnx_data", "*.npz", "recipe.yaml", "readme.md", "license*", "notice", "use_policy.md", ".gitattributes"),
)
# These files list the parts of a model, which can be in subfolders.
_LISTS_OF_PARTS = ("*model_index.json", "modules.json", "*.safetensors.index*.json")
# A folder with one of these holds a model or a part of one.
_SIGNS_OF_A_MODEL = (
    *_LISTS_OF_PARTS,
    *("*.safetensors", "*.gguf", "*.onnx", "*model*.bin", "*model*.h5", "*model*.msgpack", "consolidated*.pth"),
    *("tokenizer*.json", "scheduler_config.json", "*processor_config.json", "generation_config.json"),
    "adapter_config.json",
)
_MODEL_CONFIG_KEY = re.compile(rb'"(model_type|architectures|_class_name)"\s*:')
_HUB_REPO_FOLDER = re.compile(r"(models|datasets|spaces)--.+")
# How a baseline and each of our formats begin. The text formats have no fixed start, but end with a verdict.
_OUR_START = re.compile(
    rb'\{\s*"(baseline_version"|schema_version": \d+,\s*"tool_version"|\$schema".*"name": "dtype-lint")'
    rb'|<\?xml[^>]*>\s*<testsuites name="dtype-lint"|<!doctype html>.*<title>dtype-lint: '
    rb"|# dtype-lint\s+\| Source \||::\w+ title=dtype-lint|\s*verdict +target +source"
    rb"|# dtype-lint\s+## [^\n]*: (fail|warn|unproven|pass)\b",
    re.DOTALL,
)
_OUR_VERDICT = re.compile(
    rb"^(fail|warn|unproven|pass): (.|\n ){0,2000}?(\d of [\d,]+ tensor|\n  values    \w)"
    rb"|^verdict  +(source|gpu|target)  .*why\n(fail|warn|unproven|pass|error)  "
    rb"|^## Verdicts\n\n\| verdict \| (source|gpu|target) \|",
    re.MULTILINE,
)
_COLOUR = re.compile(rb"\x1b\[[\d;]*m")
_START_BYTES, _END_BYTES = 1024, 1 << 18


def input_paths(options: Mapping[str, Any]) -> list[Path]:
    """The files and folders that these options make us read."""
    return [path for option in OPTIONS if option.is_path for path in listed_paths(options.get(option.name))]


def check_report_path(path: Path, sources: Iterable[str], inputs: Iterable[Path], *, append: bool = False) -> None:
    """Raise UsageError unless a report or a baseline can go to `path` without harm."""
    refuse_url_as_output(path)
    _refuse_hub_cache(path, "Choose a path outside it")
    _refuse_inputs(path, inputs)
    models = list(filter(None, map(local_path, sources)))
    if _has_a_models_name(path, models):
        raise UsageError(f"{path}: refusing to write here, because this is one of a model's own files")
    check_writable(path, append=append)
    names = list(_names_in_models(path, models)) if path.is_file() and not _is_replaceable(path) else []
    if append:
        # A step summary holds whatever earlier steps wrote, so its content cannot show that it is a model's file.
        names = [name for name in names if _has_name(name, (*_WEIGHT_NAMES, *_LOADED_NAMES))]
    if names:
        raise UsageError(
            f"{path}: refusing to write over this file, because it is among the model's own files "
            "and is not a dtype-lint report. Choose another name, or delete it first"
        )


def check_readme_path(readme: Path, inputs: Iterable[Path]) -> None:
    """Raise UsageError unless the card can be written to this README of a model's folder."""
    _refuse_hub_cache(readme, "Copy the folder first, or give the repo id to have the table printed")
    _refuse_inputs(readme, inputs)
    target = real_path(readme)
    if not target.is_relative_to(real_path(readme.parent)):
        raise UsageError(f"{readme}: refusing to write, because it is a link to {target}, outside the model's folder")
    if not _has_name(target, ("*.md", "*.markdown")):
        raise UsageError(f"{readme}: refusing to write, because it is a link to {target}, which is not Markdown")
    check_writable(readme)
    if readme.exists() and not readme.is_file():
        raise UsageError(f"{readme}: not a regular file")


def _spellings(path: Path) -> tuple[Path, Path]:
    """Where the name itself is, and where it leads if it is a link."""
    return real_path(path.parent) / path.name, real_path(path)


def _has_name(path: Path, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(path.name.lower(), pattern) for pattern in patterns)


def _refuse_hub_cache(path: Path, advice: str) -> None:
    # A cache can be anywhere, so it is recognized by its layout.
    for folder in (folder for spelling in _spellings(path) for folder in spelling.parents):
        if _HUB_REPO_FOLDER.fullmatch(folder.name) and os.path.lexists(folder / "snapshots"):
            raise UsageError(f"{path}: refusing to write into the Hugging Face Hub cache. {advice}")


def _refuse_inputs(path: Path, inputs: Iterable[Path]) -> None:
    for given in inputs:
        files = [given]
        with suppress(OSError):
            files += given.rglob("*.y*ml")  # a folder of rules
        if any(same_file(path, file) for file in files):
            raise UsageError(f"{path}: refusing to write over a file that this command also uses")


def _has_a_models_name(path: Path, models: list[Path]) -> bool:
    def is_in_a_model(file: Path) -> bool:
        if any(model.is_dir() and file.is_relative_to(real_path(model)) for model in models):
            return True
        folder = file.parent
        is_a_part = _has_model_config(folder.parent) or _holds_file_named(folder.parent, _LISTS_OF_PARTS)
        return is_a_part or _has_model_config(folder) or _holds_file_named(folder, _SIGNS_OF_A_MODEL)

    # A folder that writing would create counts too, since a loader would take it for the file of that name.
    new_folders = (folder for folder in real_path(path).parents if not os.path.lexists(folder))
    return any(_has_name(file, _WEIGHT_NAMES) for file in _spellings(path)) or any(
        _has_name(file, _LOADED_NAMES) and is_in_a_model(file) for file in (*_spellings(path), *new_folders)
    )


def _holds_file_named(folder: Path, patterns: Collection[str]) -> bool:
    with suppress(OSError):
        return any(_has_name(file, patterns) for file in folder.iterdir())
    return False


def _has_model_config(folder: Path) -> bool:
    """Many programs have a config.json, so its keys must show it to be a model's."""
    config = folder / "config.json"
    with suppress(OSError):
        if config.is_file():
            with config.open("rb") as file:
                return bool(_MODEL_CONFIG_KEY.search(file.read(_END_BYTES)))
    return False


def _names_in_models(path: Path, models: list[Path]) -> Iterator[Path]:
    """Every name under which the models' folders hold this file."""
    for model in models:
        folder = model if model.is_dir() else model.parent
        # The listing leaves out hidden files, such as .gitattributes.
        yield from (file for file in _spellings(path) if file.parent == real_path(folder))
        # A source that cannot be listed is reported when it is checked.
        with suppress(SourceError):
            files = (folder / name for name in LocalStore(folder, recursive=model.is_dir()).files)
            yield from (file for file in files if same_file(path, file))


def _is_replaceable(path: Path) -> bool:
    """Whether the file is empty, or is a report or a baseline that we wrote.

    In a model's folder only such a file is replaced, so a command can be run twice and never harms the user's own.
    """
    try:
        with path.open("rb") as file:
            start = file.read(_START_BYTES)
            file.seek(max(path.stat().st_size - _END_BYTES, 0))
            end = file.read()
    except OSError:
        return False
    return bool(not start or _OUR_START.match(_COLOUR.sub(b"", start)) or _OUR_VERDICT.search(_COLOUR.sub(b"", end)))
