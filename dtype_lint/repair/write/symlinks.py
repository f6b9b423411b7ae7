"""Links in a local source. One can lead to any file on the machine, and the copy may be published."""

import posixpath
import re
from collections.abc import Collection
from pathlib import Path, PurePath

from dtype_lint.storage.local import LocalStore
from dtype_lint.util.files import real_path

# Where the Hub cache keeps a file: with its repo, or shared between repos.
_HUB_BLOB = re.compile(
    r".*/(?:(?:models|datasets|spaces)--[^/]+/blobs/[^/]+|blobs/[0-9a-f]{2}/[0-9a-f]{64})", re.DOTALL
)


def foreign_links(store: LocalStore, root: str, files: Collection[str], weight_files: Collection[str]) -> set[str]:
    """The files that lead out of the model's folder, or to a hidden file in it.

    The weights are the model wherever they lie. So is a file that lies beside them there under its own name, as in a
    folder of links to another folder.
    """
    folder = real_path(store.root / root)
    homes = {
        (posixpath.join(posixpath.dirname(file), ""), real_path(store.root / file).parent) for file in weight_files
    }

    def belongs(file: str) -> bool:
        target = real_path(store.root / file)
        if file in weight_files or _HUB_BLOB.fullmatch(target.as_posix()):
            return True
        if any(file.startswith(prefix) and target == home / file.removeprefix(prefix) for prefix, home in homes):
            return True
        return target.is_relative_to(folder) and _is_visible(target.relative_to(folder))

    return {file for file in files if not belongs(file)}


def _is_visible(path: Path) -> bool:
    """git-annex keeps the content of a repo's visible files in a hidden folder."""
    return path.is_relative_to(".git/annex/objects") or not any(part.startswith(".") for part in path.parts)


def add_linked_folders(store: LocalStore) -> None:
    """A store lists a folder only once, even if links give it more names, as when tokenizer_2 leads to tokenizer."""
    listed = {parent.as_posix() for file in store.files for parent in PurePath(file).parents}
    for parent in listed:
        for path in (store.root / parent).iterdir():
            folder = path.relative_to(store.root).as_posix()
            is_unlisted = folder not in listed and not path.name.startswith(".") and path.is_symlink() and path.is_dir()
            # A link to a folder above it would repeat the whole source.
            if is_unlisted and not real_path(path.parent).is_relative_to(real_path(path)):
                add_folder(store, folder)


def add_folder(store: LocalStore, folder: str) -> None:
    for file in LocalStore(store.root / folder).files:
        store.add(f"{folder}/{file}")
