"""The index of a sharded checkpoint."""

import posixpath
from pathlib import PureWindowsPath
from typing import NamedTuple

from dtype_lint.storage.store import MalformedJson, Store


class Index(NamedTuple):
    # Each tensor's shard, as a path from the store's root.
    weight_map: dict[str, str]
    has_metadata: bool = True

    @property
    def shards(self) -> set[str]:
        return set(self.weight_map.values())


def read_index(store: Store, index: str | None) -> Index:
    """The result is empty for weights that have no index."""
    if index is None:
        return Index({})
    content = store.read_json(index)
    weight_map = content.get("weight_map")
    if not isinstance(weight_map, dict) or not all(isinstance(name, str) for name in weight_map.values()):
        raise MalformedJson(f"{store.describe(index)}: no weight_map from tensor names to shard files")
    if not weight_map:
        raise MalformedJson(f"{store.describe(index)}: its weight_map is empty")
    paths = {}
    for shard in set(weight_map.values()):
        if not stays_inside(shard):
            raise MalformedJson(f"{store.describe(index)}: shard {shard!r} leads outside the model's folder")
        paths[shard] = posixpath.join(posixpath.dirname(index), *PureWindowsPath(shard).parts)
    # In place, because a second table of a large model's names would raise the peak of memory.
    weight_map.update((name, paths[shard]) for name, shard in weight_map.items())
    return Index(weight_map, isinstance(content.get("metadata"), dict))


def stays_inside(name: str) -> bool:
    """Whether a path that a checkpoint gives is within its folder."""
    # Parsing it as a Windows path catches both kinds of slash, and drive letters.
    path = PureWindowsPath(name)
    return not (path.anchor or ".." in path.parts or "\0" in name)
