"""From a store's files to a Checkpoint: which models are there, and which configs describe each."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import Executor

from dtype_lint.checkpoint.checkpoint import QUANTIZATION_FILES, Checkpoint, Component, Config
from dtype_lint.checkpoint.copies import drop_quantization_if_float
from dtype_lint.checkpoint.fix_record import RECORD_FILE, matching_record
from dtype_lint.checkpoint.index import Index, read_index
from dtype_lint.checkpoint.other_formats import PICKLED_MODEL, other_weights
from dtype_lint.checkpoint.outer_index import mark_fragments
from dtype_lint.checkpoint.read_component import loading_fault, mark_as_fragment, read_component
from dtype_lint.checkpoint.roles import has_adapter_tensors, is_training_state, main_models
from dtype_lint.checkpoint.side_files import check_downloads, check_pipeline_files, check_side_files
from dtype_lint.checkpoint.weight_sets import WeightSet, group_weight_files, split_copies, split_saved_twice
from dtype_lint.errors import SourceError
from dtype_lint.results.findings import Skipped
from dtype_lint.storage.store import MalformedJson, Store
from dtype_lint.util.urls import without_secrets

_SIDE_CONFIGS = (*QUANTIZATION_FILES, "preprocessor_config.json", "processor_config.json", RECORD_FILE)
_ADAPTER_CONFIG = "adapter_config.json"
_WEIGHTLESS_CLASS = re.compile("Scheduler|Tokenizer|Processor|Extractor|Guid")


def assemble(source: str, store: Store, path: str, executor: Executor) -> Checkpoint:
    """The weights that are loaded by default. `path` is a file or folder in the store, or empty for all of it."""
    checkpoint = Checkpoint(source, store, path)
    if path not in store.files:
        _add_folder(checkpoint, path, executor)
    elif path.endswith(".json"):
        _add_named_index(checkpoint, path, executor)
    else:
        _add_named_file(checkpoint, path, executor)
    if not any(component.tensors for component in checkpoint.components):
        raise SourceError(f"{store.describe(checkpoint.weight_files[0])}: holds no tensors")
    mark_fragments(checkpoint, posixpath.dirname(path) if path in store.files else path)
    return checkpoint


def _add_folder(checkpoint: Checkpoint, root: str, executor: Executor) -> None:
    store = checkpoint.store
    files = [file for file in store.files if not root or file.startswith(f"{root}/")]
    pipeline = posixpath.join(root, "model_index.json")
    sets, checkpoint.copies = split_copies(group_weight_files(files), store.files, is_pipeline=pipeline in store.files)
    if not sets:
        cached = " in the Hub cache, and offline mode is on" if store.is_cached_snapshot else ""
        raise SourceError(f"{checkpoint.source}: no safetensors weights{cached}{other_weights(store, files)}")
    with_weights = {weights.folder for weights in sets + checkpoint.copies}
    checkpoint.weightless_folders = sorted(_component_folders(store, files, pipeline) - with_weights)

    indexes = {weights.index: read_index(store, weights.index) for weights in sets} | {None: Index({})}
    sets = _loaded_by_default(checkpoint, _without_indexed_shards(sets, indexes.values()), indexes)
    per_folder = Counter(weights.folder for weights in sets)
    for weights in sets:
        parts = [posixpath.relpath(weights.folder or ".", root or ".")] if len(sets) > 1 else []
        if per_folder[weights.folder] > 1 and weights.stem != "model":
            parts.append(weights.stem)
        prefix = "".join(f"{part}/" for part in parts if part != ".")
        _add_component(checkpoint, weights, prefix, indexes[weights.index], executor)
    for folder in per_folder:
        components = [component for component in checkpoint.components if component.folder == folder]
        main = main_models([component.weight_set for component in components if not component.is_adapter], store.files)
        for component in components:
            _add_configs(checkpoint, component, component.weight_set, main)
            if component.config and (fault := loading_fault(component, indexes[component.weight_set.index])):
                component.index_faults.append(fault)
    _note_files_named_by_configs(checkpoint)
    check_downloads(store, root, checkpoint.components[0])
    if pipeline in store.files:
        check_pipeline_files(store, root, checkpoint.components[0])


def _loaded_by_default(
    checkpoint: Checkpoint, sets: list[WeightSet], indexes: dict[str | None, Index]
) -> list[WeightSet]:
    """The sets that are left out, as a trainer's state or a second copy, are noted on `checkpoint`."""
    store, loaded = checkpoint.store, []
    with_model = {weights.folder for weights in sets if weights.has_standard_name or weights.has_peft_name}
    for weights in sets:
        if weights.folder in with_model and is_training_state(store, weights):
            checkpoint.training_state.append(weights)
            continue
        default, *others = split_saved_twice(weights, indexes[weights.index].shards, store.files)
        loaded.append(default)
        checkpoint.copies += others
        checkpoint.alternatives += others
    return loaded


def _note_files_named_by_configs(checkpoint: Checkpoint) -> None:
    """transformers loads the file that a config's transformers_weights names, and engines load the usual one."""
    for default in list(checkpoint.components):
        if not isinstance(file := default.config.get("transformers_weights"), str):
            continue
        named = posixpath.join(default.folder, file)
        for extra in [part for part in checkpoint.components if part.weight_set.label == named and not part.config]:
            checkpoint.components.remove(extra)
            checkpoint.copies.append(extra.weight_set)
        checkpoint.alternatives += [weights for weights in checkpoint.copies if weights.label == named]


def _add_named_index(checkpoint: Checkpoint, index: str, executor: Executor) -> None:
    weights = WeightSet(*posixpath.split(index), index=index)
    component = _add_component(checkpoint, weights, "", read_index(checkpoint.store, index), executor)
    _add_configs(checkpoint, component, weights, [weights])
    _allow_for_second_copy(checkpoint.store, component, index)


def _add_named_file(checkpoint: Checkpoint, file: str, executor: Executor) -> None:
    """Only this file's tensors are read. The files beside it say whether it is a whole model, and which."""
    store, (folder, name) = checkpoint.store, posixpath.split(file)
    file_alone = next(iter(group_weight_files([file])), WeightSet(folder, name, files=[file]))
    component = _add_component(checkpoint, file_alone, "", Index({}), executor)
    neighbours = group_weight_files([other for other in store.files if posixpath.dirname(other) == folder])
    whole = next((weights for weights in neighbours if file in weights.files), file_alone)
    indexes = []
    for weights in neighbours:
        try:
            indexes.append(read_index(store, weights.index))
        except MalformedJson:
            component.complete = False
            reason = f"this index is malformed, so it is not known whether {name} is a whole model"
            component.skipped.append(Skipped(weights.label, reason))
            continue
        shards = indexes[-1].shards
        if file in shards:
            whole = weights
            if len(shards) > 1 and component.complete:
                mark_as_fragment(component, len(shards))
    others = [
        weights
        for weights in _without_indexed_shards(neighbours, indexes)
        if weights.stem != whole.stem and not weights.has_peft_name
    ]
    _add_configs(checkpoint, component, whole, main_models([whole, *others], store.files))
    _allow_for_second_copy(store, component, whole.index or file)


def _allow_for_second_copy(store: Store, component: Component, file: str) -> None:
    """The user may have named an unquantized copy, which the folder's quantization settings do not describe."""
    sets = group_weight_files([other for other in store.files if posixpath.dirname(other) == component.folder])
    _, copies = split_copies(sets, store.files, is_pipeline=False)
    if any(file in (weights.index, *weights.files) for weights in copies):
        drop_quantization_if_float(component)


def _without_indexed_shards(sets: list[WeightSet], indexes: Iterable[Index]) -> list[WeightSet]:
    """A shard with an unusual name looks like a set of its own, until an index names it."""
    indexed = {file for index in indexes for file in index.shards}
    return [weights for weights in sets if weights.index or not indexed.issuperset(weights.files)]


def _component_folders(store: Store, files: list[str], pipeline: str) -> set[str]:
    """The folders that hold a pickled model, or that a diffusers pipeline loads a model from."""
    folders = {posixpath.dirname(file) for file in files if PICKLED_MODEL.fullmatch(posixpath.basename(file))}
    if pipeline in store.files:
        root = posixpath.dirname(pipeline)
        # diffusers loads a component from the root if its folder is absent. Early repos, such as DDPM's, rely on that.
        config = posixpath.join(root, "config.json")
        at_root = store.read_json(config).get("_class_name") if config in store.files else None
        for name, entry in store.read_json(pipeline).items():
            class_name = entry[-1] if isinstance(entry, list) and entry else None
            if isinstance(class_name, str) and not _WEIGHTLESS_CLASS.search(class_name):
                folder = posixpath.join(root, name)
                is_at_root = class_name == at_root and not any(file.startswith(f"{folder}/") for file in files)
                folders.add(root if is_at_root else folder)
    return folders


def pipeline_index(store: Store, folder: str) -> Config:
    """The model_index.json that lists this folder. Empty if there is none."""
    parent, name = posixpath.split(folder)
    file = posixpath.join(parent, "model_index.json")
    index = store.read_json(file) if name and file in store.files else {}
    return index if name in index else {}


def _add_component(
    checkpoint: Checkpoint, weights: WeightSet, prefix: str, index: Index, executor: Executor
) -> Component:
    store = checkpoint.store
    component = read_component(store, weights, prefix, index, executor)
    is_peft = weights.has_peft_name and posixpath.join(weights.folder, _ADAPTER_CONFIG) in store.files
    component.is_adapter = is_peft or has_adapter_tensors(component.tensors)
    checkpoint.components.append(component)
    return component


def _add_configs(checkpoint: Checkpoint, component: Component, whole: WeightSet, main: list[WeightSet]) -> None:
    """`whole` is the set that the component is, or is a shard of. `main` is what `main_models` gave for its folder."""

    def read(name: str, applies: bool) -> Config:
        file = posixpath.join(component.folder, name)
        if not applies or file not in checkpoint.store.files:
            return {}
        try:
            content = checkpoint.store.read_json(file)
        except MalformedJson:
            if name != RECORD_FILE:
                raise
            component.remarks.append(f"{file} is malformed, so it was ignored.")
            return {}
        checkpoint.config_files.append(file)
        return content

    is_main = whole in main and not component.is_adapter
    component.side_configs = {name: read(name, is_main) for name in _SIDE_CONFIGS}
    component.side_configs[_ADAPTER_CONFIG] = read(_ADAPTER_CONFIG, component.is_adapter)
    if isinstance(base := component.side_configs[_ADAPTER_CONFIG].get("base_model_name_or_path"), str):
        component.base_name = without_secrets(base)
    component.config = read("config.json", is_main)
    component.side_configs[RECORD_FILE] = matching_record(checkpoint.store, component)
    if component.config:
        check_side_files(checkpoint.store, component)
    if component.diffusers_class:
        component.pipeline = pipeline_index(checkpoint.store, component.folder)
    component.is_for_embeddings = posixpath.join(component.folder, "modules.json") in checkpoint.store.files
    stands_alone = len(main) == 1 or whole.has_standard_name or whole.has_mistral_name or whole.index
    if component.config and component.complete and not (stands_alone or whole.declared_shards):
        component.complete = False
        reason = "no index says whether this file is the whole model of config.json, so missing tensors are not noticed"
        component.skipped.append(Skipped(whole.label, reason))
