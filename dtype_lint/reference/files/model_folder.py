"""Comparing the files that decide what a model does, besides its weights, with the reference's."""

import posixpath
import re
from contextlib import suppress
from typing import Any

from dtype_lint.checkpoint.checkpoint import Component, Config
from dtype_lint.checkpoint.folder import Folder
from dtype_lint.checkpoint.index import stays_inside
from dtype_lint.checkpoint.vocabulary import vocabulary_in
from dtype_lint.knowledge.reference_names import reference_names
from dtype_lint.reference.files.config import Flows, compare_config
from dtype_lint.reference.files.folder_pair import FolderPair
from dtype_lint.reference.files.settings import RULE, compare_settings, is_same, report_dropped, stated_keys
from dtype_lint.reference.files.tokenizers import compare_tokenizers
from dtype_lint.reference.weights.differences import WeightComparison
from dtype_lint.storage.remote import AccessDenied
from dtype_lint.weights.adapter.config import CONFIG_FILE as ADAPTER_CONFIG
from dtype_lint.weights.ends import has_language_head, text_config
from dtype_lint.weights.resolve import Model

_GENERATION = "generation_config.json"
_PROCESSOR, _PREPROCESSOR = "processor_config.json", "preprocessor_config.json"
_FOR_VIDEO = "video_preprocessor_config.json"
_PROCESSOR_PARTS = ("image_processor", "video_processor", "feature_extractor", "audio_processor")
# Older versions of sentence-transformers have a flag for each way of pooling, where newer ones give its name.
_POOLING_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_CODE_MODULE = re.compile(r"(\w+)\.\w+")


def compare_files(folders: FolderPair, model: Model, reference: Model, flows: Flows, weights: WeightComparison) -> None:
    ours, theirs = model.component, reference.component
    if ours.is_adapter and theirs.is_adapter:
        compare_settings(folders, ADAPTER_CONFIG, _adapter_settings(ours), _adapter_settings(theirs))
    if not (ours.config and theirs.config):
        if ours.config or theirs.config:
            side = "the reference" if ours.config else "this checkpoint"
            folders.skip("config.json", f"{side} has none, so neither the settings nor the tokenizer were compared")
        return
    compare_config(folders, model, reference, flows, weights)
    compare_tokenizers(folders, model.vocabulary, reference.vocabulary)
    if has_language_head(theirs):
        with folders.unless_damaged():
            _compare_generation(folders, ours, theirs)
    # A tower that is gone is reported with the weights, and needs no processor.
    if not any(part.weight.is_in_tower for part in weights.matching.lost):
        with folders.unless_damaged():
            _compare_processors(folders)
    with folders.unless_damaged():
        _compare_embedder(folders)
    # The first diffusers pipelines keep their scheduler beside the model.
    _compare_file(folders, "scheduler_config.json")
    _compare_code(folders, ours)


def compare_pipeline_files(of_model: FolderPair) -> None:
    """The schedulers, tokenizers and processors of the diffusers pipeline that a model is in."""
    root = of_model.at(*(posixpath.dirname(folder.path) for folder in of_model))
    with root.unless_damaged():
        ours, theirs = (_pipeline_classes(folder.json("model_index.json", dict)) for folder in root)
    if not ours:
        return
    for name, their_class in theirs.items():
        part = root.inside(name, name)
        if name not in ours or ("Scheduler" in their_class and ours[name] != their_class):
            root.report(RULE, "changed", "model_index.json", name, ours.get(name), their_class)
        elif "Tokenizer" in their_class:
            compare_tokenizers(part, *(vocabulary_in(folder.store, folder.path) for folder in part))
        elif "Scheduler" in their_class:
            _compare_file(part, "scheduler_config.json")
        elif re.search("Processor|Extractor", their_class):
            with part.unless_damaged():
                _compare_processors(part)


def _pipeline_classes(index: Config) -> dict[str, str]:
    entries = ((name, entry[-1]) for name, entry in index.items() if isinstance(entry, list) and entry)
    return {name: class_name for name, class_name in entries if isinstance(class_name, str) and stays_inside(name)}


def _compare_file(folders: FolderPair, name: str) -> None:
    with folders.unless_damaged():
        if name in folders.theirs and name not in folders.ours:
            folders.report_lost(RULE, "lost", name)
        else:
            ours, theirs = (_with_named_pooling(folder.json(name, dict)) for folder in folders)
            compare_settings(folders, name, ours, theirs)
            report_dropped(folders, name, ours, theirs)


def _adapter_settings(adapter: Component) -> Config:
    """PEFT keeps its lists of modules as sets, and so writes them in any order."""
    settings = adapter.side_configs[ADAPTER_CONFIG]
    return {key: sorted(value, key=str) if isinstance(value, list) else value for key, value in settings.items()}


def _compare_generation(folders: FolderPair, model: Component, reference: Component) -> None:
    ours, theirs = map(_generation_settings, folders, (model, reference))
    file = _GENERATION if any(_GENERATION in folder for folder in folders) else "config.json"
    our_ends, their_ends = (_listed(settings.get("eos_token_id")) for settings in (ours, theirs))
    if any(token not in our_ends for token in their_ends):
        folders.report(RULE, "end-token-lost", file, "eos_token_id", our_ends or None, their_ends)
    elif their_ends and any(token not in their_ends for token in our_ends):
        folders.report(RULE, "end-token-added", file, "eos_token_id", our_ends, their_ends)
    for key in stated_keys(theirs):
        value = reference_names().generation_defaults.get(key) if ours.get(key) is None else ours[key]
        is_off = theirs[key] is False or theirs[key] == []
        if not is_same(value, theirs[key]) and (value is not None or not is_off):
            folders.report(RULE, "changed", file, key, ours.get(key), theirs[key])


def _generation_settings(folder: Folder, component: Component) -> Config:
    """transformers takes them from config.json only where there is no generation_config.json."""
    if _GENERATION in folder:
        return folder.json(_GENERATION, dict)
    keys = {*reference_names().generation_defaults, "eos_token_id", "decoder_start_token_id"}
    configs = (text_config(component), component.config)
    return {key: value for config in configs for key, value in config.items() if key in keys and value is not None}


def _listed(tokens: Any) -> list[Any]:
    return [] if tokens is None else tokens if isinstance(tokens, list) else [tokens]


def _compare_processors(folders: FolderPair) -> None:
    """transformers 5 keeps each part in a section of processor_config.json, and older versions in a file of its own."""
    ours, theirs = (folder.json(_PROCESSOR, dict) for folder in folders)
    parts = [part for part in _PROCESSOR_PARTS if part in ours or part in theirs] or ["image_processor"]
    if _FOR_VIDEO in folders.theirs and "video_processor" not in parts:
        parts.append("video_processor")
    for part in parts:
        (our_file, our_part), (their_file, their_part) = (_processor_part(folder, part) for folder in folders)
        if their_part and not our_part:
            folders.report_lost(RULE, "lost", their_file)
        else:
            compare_settings(folders, our_file, _with_sizes_like(our_part, their_part), their_part)
            # One file can hold the settings of several parts, and each keeps only its own.
            if our_file == their_file or len(parts) == 1:
                report_dropped(folders, our_file, our_part, their_part)
    ours, theirs = ({key: value for key, value in whole.items() if key not in parts} for whole in (ours, theirs))
    compare_settings(folders, _PROCESSOR, ours, theirs)
    report_dropped(folders, _PROCESSOR, ours, theirs)


def _processor_part(folder: Folder, part: str) -> tuple[str, Config]:
    if isinstance(section := folder.json(_PROCESSOR, dict).get(part), dict):
        return _PROCESSOR, section
    file = _FOR_VIDEO if part == "video_processor" and _FOR_VIDEO in folder else _PREPROCESSOR
    return file, folder.json(file, dict)


def _with_sizes_like(ours: Config, theirs: Config) -> Config:
    """A size can be a number, a list or an object with several sets of keys. Across forms, only its numbers count."""

    def numbers(size: Any) -> set[int]:
        values = size.values() if isinstance(size, dict) else _listed(size)
        return {value for value in values if isinstance(value, int)}

    def form(size: Any) -> object:
        return {key for key, value in size.items() if value is not None} if isinstance(size, dict) else type(size)

    reformed = [
        key for key in ours.keys() & theirs.keys() if key.endswith("size") and form(ours[key]) != form(theirs[key])
    ]
    # A single number stands for one edge, and the class adds a limit for the other.
    return ours | {
        key: theirs[key] if numbers(theirs[key]) <= numbers(ours[key]) else sorted(numbers(ours[key]))
        for key in reformed
    }


def _compare_embedder(folders: FolderPair) -> None:
    """What sentence-transformers runs around the model: its pooling and other modules, its prompts and its length."""
    if "modules.json" not in folders.theirs:
        return
    if "modules.json" not in folders.ours:
        folders.report_lost(RULE, "lost-modules", "modules.json")
        return
    ours, theirs = map(_modules, folders)
    our_classes, their_classes = ([class_name for class_name, _ in modules] for modules in (ours, theirs))
    if our_classes != their_classes:
        folders.report(RULE, "modules", "modules.json", "the list of modules", our_classes, their_classes)
        return
    for (_, our_path), (_, their_path) in zip(ours, theirs, strict=True):
        if their_path:
            _compare_file(folders.inside(our_path, their_path), "config.json")
    for file, (our_settings, their_settings) in (
        ("config_sentence_transformers.json", map(_prompt_settings, folders)),
        ("sentence_bert_config.json", map(_input_settings, folders)),
    ):
        compare_settings(folders, file, our_settings, their_settings)


def _modules(folder: Folder) -> list[tuple[str, str]]:
    """The class and the folder of each module. The class's package is left out, since it changes between versions."""
    modules = [module for module in folder.json("modules.json", list) if isinstance(module, dict)]
    paths = [path if isinstance(path := module.get("path"), str) and stays_inside(path) else "" for module in modules]
    return [(str(module.get("type")).rpartition(".")[2], path) for module, path in zip(modules, paths, strict=True)]


def _with_named_pooling(settings: Config) -> Config:
    flags = {f"pooling_mode_{flag}": mode for flag, mode in _POOLING_FLAGS.items()}
    if flags.keys().isdisjoint(settings) and "pooling_mode" not in settings:
        return settings
    modes = _listed(settings.get("pooling_mode")) or [mode for flag, mode in flags.items() if settings.get(flag)]
    others = {key: value for key, value in settings.items() if key not in flags}
    return {"include_prompt": True} | others | {"pooling_mode": modes}


def _prompt_settings(folder: Folder) -> Config:
    settings = _looked_for(folder, "config_sentence_transformers.json")
    prompts = settings.get("prompts")
    texts = [f"{name}: {text}" for name, text in sorted(prompts.items()) if text] if isinstance(prompts, dict) else []
    return {
        "prompts": texts,
        "default_prompt_name": settings.get("default_prompt_name") or "none",
        "similarity_fn_name": settings.get("similarity_fn_name") or "cosine",
    }


def _input_settings(folder: Folder) -> Config:
    """Newer versions of sentence-transformers keep the length with the tokenizer."""
    settings = _looked_for(folder, "sentence_bert_config.json")
    limits = (
        folder.json("tokenizer_config.json", dict).get("model_max_length"),
        folder.json("config.json", dict).get("max_position_embeddings"),
    )
    longest = settings.get("max_seq_length") or min((limit for limit in limits if isinstance(limit, int)), default=None)
    return {"max_seq_length": longest, "do_lower_case": settings.get("do_lower_case")}


def _looked_for(folder: Folder, name: str) -> Config:
    _look_for(folder, name)
    return folder.json(name, dict)


def _look_for(folder: Folder, name: str) -> None:
    """A server that cannot list a folder has to be asked for each file."""
    with suppress(AccessDenied):
        folder.store.add(posixpath.join(folder.path, name))


def _compare_code(folders: FolderPair, model: Component) -> None:
    """A repo's own code is never run, so only files that are the same are known to do the same."""
    maps = (config.get("auto_map") for config in model.sub_configs())
    classes = [name for named in maps if isinstance(named, dict) for name in named.values() if isinstance(name, str)]
    for file in dict.fromkeys(f"{match[1]}.py" for name in classes if (match := _CODE_MODULE.fullmatch(name))):
        for folder in folders:
            _look_for(folder, file)
        if file in folders.theirs and file not in folders.ours:
            folders.report_lost(RULE, "lost", file)
        elif folders.ours.read(file).splitlines() != folders.theirs.read(file).splitlines():
            folders.skip(file, "the code differs, and a repo's own code is never run")
