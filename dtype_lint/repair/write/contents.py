"""Which of the source's files go into the output folder."""

import posixpath
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

import msgspec

from dtype_lint.checkpoint.checkpoint import Checkpoint
from dtype_lint.errors import SourceError
from dtype_lint.repair.write.symlinks import add_folder, add_linked_folders, foreign_links
from dtype_lint.repair.write.weight_copies import holds_weights, other_copies
from dtype_lint.results.fix import LeftOut
from dtype_lint.storage.local import LocalStore
from dtype_lint.storage.store import MAX_JSON_BYTES, Store

# What loaders look for beside a config.json.
_LOADER_FILE = re.compile(
    r"(generation|processor|\w*preprocessor|sentence_bert)_config\.json|config_sentence_transformers\.json"
    r"|modules\.json|tokenizer.*|vocab\.(json|txt)|merges\.txt|(special_tokens_map|added_tokens|normalizer|tekken)\.json"
    r"|(spiece|spm|sentencepiece.*)\.model|.*\.(spm|tiktoken)|chat_template\.(jinja|json)",
    re.IGNORECASE,
)
# The files that say what the model is and how it may be used.
_DOCUMENT = re.compile(r"readme\.md|(licen[sc]e|notice|use_policy)(\.(md|txt))?", re.IGNORECASE)


class Contents(NamedTuple):
    # Each file's name in the output, by its path in the store.
    names: dict[str, str]
    # Why each of the other files is not copied, by the name that it would have had.
    left_out: dict[str, LeftOut]
    # The files of weights that are copied although nothing checked them, by their paths in the store.
    unchecked: list[str]


class _Module(msgspec.Struct):
    path: str = ""


def root_of(checkpoint: Checkpoint) -> str:
    """The folder in the store that becomes the output."""
    path = checkpoint.path
    return posixpath.dirname(path) if path in checkpoint.store.files else path


def choose_contents(
    checkpoint: Checkpoint, weight_files: Collection[str], edited: Collection[str] = (), twins: Collection[str] = ()
) -> Contents:
    """`twins` are files of the checkpoint that are left out all the same."""
    store, root, is_one_file = checkpoint.store, root_of(checkpoint), checkpoint.path in checkpoint.store.files
    indexes = [index for component in checkpoint.components if (index := component.weight_set.index)]
    needed = {*weight_files, *edited, *indexes, *checkpoint.config_files}.difference(twins)
    prefix = posixpath.join(root, "")
    for file in needed:
        if not (file.startswith(prefix) and stays_inside(file.removeprefix(prefix))):
            raise SourceError(f"{store.describe(file)}: this name leads outside the model's folder")
    for folder, cause in store.unreadable_folders.items():
        raise SourceError(f"{store.describe(folder)}: {cause}, so it cannot be copied")
    if isinstance(store, LocalStore) and not is_one_file:
        add_linked_folders(store)
    files = _companions(checkpoint, root) if is_one_file else store.files
    others = {file for file in files if file.startswith(prefix)} - needed
    left_out: dict[str, LeftOut] = {file: "outside" for file in others if not stays_inside(file.removeprefix(prefix))}
    if isinstance(store, LocalStore):
        left_out |= _bad_links(store, root, needed, others, _main_weights(checkpoint, root, weight_files))
    left_out |= dict.fromkeys({*twins, *other_copies(checkpoint, others - left_out.keys())}, "copy")
    others -= left_out.keys()
    return Contents(
        {file: file.removeprefix(prefix) for file in sorted(needed | others)},
        {file.removeprefix(prefix): left_out[file] for file in sorted(left_out)},
        sorted(filter(holds_weights, others)),
    )


def _bad_links(
    store: LocalStore, root: str, needed: set[str], others: set[str], weight_files: Collection[str]
) -> dict[str, LeftOut]:
    broken = {file for file in others if not (store.root / file).exists()}
    foreign = foreign_links(store, root, (needed | others) - broken, weight_files)
    if file := min((file for file in foreign if file in needed or _is_for_loaders(file)), default=None):
        raise SourceError(
            f"{store.describe(file)}: the model needs this file, and it is a link to a file outside the model, which "
            "fix does not copy. Replace the link with the file itself"
        )
    return {file: "broken-link" if file in broken else "outside" for file in broken | foreign}


def _main_weights(checkpoint: Checkpoint, root: str, weight_files: Collection[str]) -> set[str]:
    """The weight files, less those of other models that merely lie beside the main model or below it."""
    parts = checkpoint.components
    main = [part for part in parts if part.folder == root and (part.config or part.weight_set.has_standard_name)]
    return set(weight_files).difference(file for part in parts if main and part not in main for file in part.files)


def _is_for_loaders(file: str) -> bool:
    return _LOADER_FILE.fullmatch(posixpath.basename(file)) is not None


def stays_inside(name: str) -> bool:
    """Whether a file of this name would lie inside the folder that it is written to."""
    path = PurePath(name)
    return bool(path.parts) and not path.anchor and ".." not in path.parts and "\0" not in name


def _companions(checkpoint: Checkpoint, root: str) -> list[str]:
    """The files that belong to a source that is one file. The rest of its folder may have nothing to do with it."""
    store, [component, *_] = checkpoint.store, checkpoint.components
    if not (component.config or any(component.side_configs.values())):
        return []
    has_code = any("auto_map" in config for config in component.sub_configs())
    files = [
        file
        for file in store.files
        if posixpath.dirname(file) == root
        and (
            _is_for_loaders(file)
            or _DOCUMENT.fullmatch(posixpath.basename(file))
            or (has_code and file.endswith(".py"))
        )
    ]
    for folder in filter(stays_inside, _module_folders(store, root)):
        # The store of one local file does not list subfolders.
        if isinstance(store, LocalStore) and (store.root / folder).is_dir():
            add_folder(store, folder)
        # Nor does that of a URL or of a file in a bucket.
        for name in ("config.json", "model.safetensors"):
            store.add(f"{folder}/{name}")
        files += [file for file in store.files if file.startswith(f"{folder}/")]
    return files


def _module_folders(store: Store, root: str) -> list[str]:
    """The subfolders that sentence-transformers loads, such as 2_Dense."""
    file = posixpath.join(root, "modules.json")
    if file in store.files and store.files[file] <= MAX_JSON_BYTES:
        with suppress(msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            modules = msgspec.json.decode(store.read_bytes(file), type=list[_Module])
            return [posixpath.normpath(posixpath.join(root, module.path)) for module in modules if module.path]
    return []
