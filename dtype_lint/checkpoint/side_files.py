"""The files that a loader reads besides the weights and the tokenizer: are they there, and can they be used?"""

import posixpath
import re
from typing import get_args

from dtype_lint.checkpoint.checkpoint import Component, Config, Pooling
from dtype_lint.checkpoint.folder import Folder
from dtype_lint.checkpoint.index import stays_inside
from dtype_lint.checkpoint.vocabulary import PROCESSOR_FILES, vocabulary_in
from dtype_lint.knowledge.model_files import model_files
from dtype_lint.results.findings import Skipped
from dtype_lint.storage.local import LocalStore
from dtype_lint.storage.store import Store

_OPTIONAL_SETTINGS = (
    "video_preprocessor_config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)


def check_side_files(store: Store, component: Component) -> None:
    """Add the faults of the folder's small files to the component that config.json describes."""
    folder = Folder(store, component.folder)
    folder.check_byte_order_mark("config.json")
    if index := component.weight_set.index:
        folder.check_byte_order_mark(posixpath.basename(index))
    component.generation = folder.json("generation_config.json", dict, "ignored")
    _check_start_token(folder, component)
    if not component.is_adapter and "peft_type" in folder.json("adapter_config.json", dict, "adapter"):
        folder.require(["adapter_model.safetensors", "adapter_model.bin"], "adapter_config.json is there", "adapter")
    for name in _OPTIONAL_SETTINGS:
        folder.json(name, dict)
    # One processor file may be empty if the other is there, or if the model reads only text.
    is_text_only = "vocab_size" in component.config and component.config.keys().isdisjoint(model_files().media_settings)
    for name in PROCESSOR_FILES:
        folder.json(name, dict, may_be_empty=is_text_only or all(other in folder for other in PROCESSOR_FILES))
    if isinstance(named := component.config.get("transformers_weights"), str) and stays_inside(named):
        folder.require([named], "the config's transformers_weights names it")
    _check_modules(folder, component)
    component.file_faults += folder.faults
    component.skipped += folder.gaps


def _check_start_token(folder: Folder, component: Component) -> None:
    """Where there is a generation_config.json, transformers does not look in config.json for the start token."""
    config, generation = component.config, component.generation
    if config.get("is_encoder_decoder") and generation and generation.get("decoder_start_token_id") is None:
        taken = generation.get("bos_token_id")
        if taken is None or config.get("decoder_start_token_id") not in (None, taken):
            folder.report("start", "generation_config.json", "it has no decoder_start_token_id")


def _check_modules(folder: Folder, component: Component) -> None:
    """The steps that sentence-transformers runs after the model, such as pooling."""
    for module in folder.json("modules.json", list):
        path, kind = (module.get(key) if isinstance(module, dict) else None for key in ("path", "type"))
        if not (isinstance(path, str) and isinstance(kind, str) and stays_inside(path)):
            folder.report("damaged", "modules.json", "a module has no type, or no path inside the model's folder")
            return
        settings = _check_part(folder, path, kind.rpartition(".")[2], "modules.json")
        if kind.endswith("Pooling"):
            modes = str(settings.get("pooling_mode") or [key for key, value in settings.items() if value is True])
            component.pooling = next((mode for mode in get_args(Pooling) if mode in modes), component.pooling)


def _check_part(folder: Folder, path: str, class_name: str, listed_in: str) -> Config:
    """Returns the part's settings."""
    settings: Config = {}
    for classes, needs in model_files().needed_by_class.items():
        if not re.fullmatch(classes, class_name[:200]):
            continue
        for names in needs:
            files = [posixpath.normpath(posixpath.join(path, name)) for name in names]
            folder.require(files, f"{listed_in} lists a {class_name}, which is loaded from it")
            if files[0].endswith(".json"):
                settings |= folder.json(files[0], dict, may_be_empty=False)
    return settings


def check_pipeline_files(store: Store, root: str, component: Component) -> None:
    """Check the parts of a diffusers pipeline that have no weights. Their faults are added to `component`."""
    folder, parts = Folder(store, root), store.read_json(posixpath.join(root, "model_index.json"))
    folder.check_byte_order_mark("model_index.json")
    classes = {name: entry[-1] for name, entry in parts.items() if isinstance(entry, list) and entry}
    if not classes:
        folder.report("damaged", "model_index.json", "it lists no component")
    for name, class_name in classes.items():
        if not (isinstance(class_name, str) and stays_inside(name)):
            continue
        # diffusers loads a part that has no folder from the pipeline's own, as in the first DDPM repos.
        is_flat = not any(file.startswith(posixpath.join(root, name, "")) for file in store.files)
        _check_part(folder, "" if is_flat and component.folder == root else name, class_name, "model_index.json")
        if "Tokenizer" in class_name:
            vocabulary = vocabulary_in(store, posixpath.join(root, name))
            folder.faults += vocabulary.faults
            if not vocabulary.faults and (vocabulary.problem or not vocabulary.has_files):
                reason = vocabulary.problem or "model_index.json lists this tokenizer, and it has no files"
                folder.gaps.append(Skipped(posixpath.join(root, name, ""), reason))
    # People download only the parts of a pipeline that they need, and make the others in code.
    absent = [fault for fault in folder.faults if fault.kind == "absent"]
    component.file_faults += [fault for fault in folder.faults if fault.kind != "absent"]
    component.skipped += [*folder.gaps, *(Skipped(fault.file, f"it is absent, and {fault.cause}") for fault in absent)]


def _is_loaded(name: str) -> bool:
    known = model_files()
    return bool(re.fullmatch(f"{known.loaded_files}|{known.vocabularies}", name[:200]))


def check_downloads(store: Store, root: str, component: Component) -> None:
    """Look for downloads under `root` that did not finish. Their faults are added to `component`."""
    known, folder = model_files(), Folder(store, "")
    for file in (file for file in store.files if file.startswith(posixpath.join(root, ""))):
        for ending in (*known.unfinished_endings, *known.progress_endings):
            target = file.removesuffix(ending)
            is_unfinished = ending in known.progress_endings or target not in store.files
            if target != file and is_unfinished and _is_loaded(posixpath.basename(target)):
                folder.report("unfinished", target, f"the downloader left {file}")
    component.file_faults += folder.faults
    # `hf download --local-dir` keeps unfinished files here, under names that do not say what they are.
    staging = ".cache/huggingface/download"
    if isinstance(store, LocalStore) and any((store.root / root / staging).rglob("*.incomplete")):
        reason = "a download did not finish, so files may be missing; finish it, or delete its .incomplete files"
        component.skipped.append(Skipped(posixpath.join(root, staging, ""), reason))
