"""Noticing that a source is only some shards of a model whose index is in a folder above it."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dtype_lint.checkpoint.checkpoint import Checkpoint
from dtype_lint.checkpoint.index import read_index
from dtype_lint.checkpoint.read_component import mark_as_fragment
from dtype_lint.checkpoint.weight_sets import group_weight_files
from dtype_lint.errors import SourceError
from dtype_lint.storage.local import LocalStore
from dtype_lint.storage.store import Store


def mark_fragments(checkpoint: Checkpoint, folder: str) -> None:
    """Mark each component that is only some shards of a larger model. `folder` is the source's, in the store."""
    # A standard name with its own config.json is a model that can be loaded by itself.
    candidates = [
        component
        for component in checkpoint.components
        if not (component.config and component.weight_set.has_standard_name)
    ]
    if not candidates:
        return
    for shards in _outer_shards(checkpoint.store, folder):
        for component in candidates:
            if component.complete and set(component.files) < shards:
                mark_as_fragment(component, len(shards))


def _outer_shards(store: Store, folder: str) -> Iterator[set[str]]:
    """The shards of each index above the folder, as paths from the store's root."""
    for weights in group_weight_files(store.files):
        if folder and weights.index and folder.startswith(posixpath.join(weights.folder, "")):
            # An index that cannot be read may belong to something else, so it is no fault of this source.
            with suppress(SourceError):
                yield read_index(store, weights.index).shards
    if not isinstance(store, LocalStore):
        return
    # Links are not resolved, because in a Hub cache they lead away from the model's folder.
    root = Path(os.path.abspath(store.root))  # noqa: PTH100
    for parent in root.parents:
        for index in _indexes_in(parent):
            with suppress(SourceError):
                shards = read_index(LocalStore(parent, recursive=False), index).shards
                yield {Path(os.path.relpath(parent / shard, root)).as_posix() for shard in shards}


def _indexes_in(folder: Path) -> list[str]:
    with suppress(OSError):
        return [file.name for file in folder.glob("*.safetensors*.index*.json") if file.is_file()]
    return []
