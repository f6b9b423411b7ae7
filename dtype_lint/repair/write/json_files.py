"""Editing a config or an index, and keeping the rest of it as it was."""

import copy
import json
import posixpath
import re
from collections.abc import Mapping

from dtype_lint.errors import EditError
from dtype_lint.results.repairs import SetJson
from dtype_lint.storage.store import Store
from dtype_lint.util.text import decode_text

_FIRST_INDENT = re.compile(r"\s*\{\r?\n([ \t]*)")


class JsonFile:
    def __init__(self, store: Store, file: str) -> None:
        if file not in store.files:
            raise EditError(f"{store.describe(file)}: the repair edits this file, and it does not exist")
        self._store = store
        self._file = file
        self.content = store.read_json(file)

    def set(self, edit: SetJson) -> None:
        if not edit.path:
            raise EditError(f"{self._store.describe(self._file)}: the repair names no key to set")
        level = self.content
        for depth, key in enumerate(edit.path[:-1], 1):
            if level.get(key) is None:
                level[key] = {}
            level = level[key]
            if not isinstance(level, dict):
                raise EditError(
                    f"{self._store.describe(self._file)}: cannot set {'.'.join(edit.path)}, "
                    f"because {'.'.join(edit.path[:depth])} is not a JSON object"
                )
        # A later edit may change what is inside the value, and must not change this edit.
        level[edit.path[-1]] = copy.deepcopy(edit.value)

    def to_bytes(self) -> bytes:
        """With the source's indentation and line ends, so that a diff shows little but the edits."""
        source = decode_text(self._store.read_bytes(self._file))
        indent = _FIRST_INDENT.match(source)
        text = json.dumps(self.content, indent=indent[1] if indent else None, ensure_ascii=source.isascii())
        text += "\n" if source.endswith("\n") else ""
        # Half of a surrogate pair has no UTF-8 form. Python's escape for it is also JSON's.
        return text.replace("\n", "\r\n" if "\r\n" in source else "\n").encode(errors="backslashreplace")


class IndexFile(JsonFile):
    def __init__(self, store: Store, file: str) -> None:
        super().__init__(store, file)
        self._folder = posixpath.dirname(file)

    @property
    def _weight_map(self) -> dict[str, str]:
        weight_map = self.content.get("weight_map")
        if not isinstance(weight_map, dict) or not all(isinstance(shard, str) for shard in weight_map.values()):
            raise EditError(f"{self._store.describe(self._file)}: the repair would leave it with no valid weight_map")
        return weight_map

    def shards(self) -> list[str]:
        """As paths from the store's root."""
        named = {shard.replace("\\", "/") for shard in self._weight_map.values()}
        return sorted({posixpath.normpath(posixpath.join(self._folder, shard)) for shard in named})

    def rename(self, new_names: Mapping[str, str]) -> None:
        # An entry for a tensor that was absent gives way to the tensor that now gets its name.
        taken = {new for old, new in new_names.items() if old in self._weight_map}
        self.content["weight_map"] = {
            new_names.get(name, name): shard
            for name, shard in self._weight_map.items()
            if name in new_names or name not in taken
        }

    def add(self, files: Mapping[str, str]) -> None:
        """`files` gives each new tensor's file, as a path from the store's root."""
        self._weight_map.update({name: posixpath.relpath(file, self._folder or ".") for name, file in files.items()})

    @property
    def total_size(self) -> int | None:
        metadata = self.content.get("metadata")
        size = metadata.get("total_size") if isinstance(metadata, dict) else None
        return int(size) if isinstance(size, int) or (isinstance(size, str) and size.isdecimal()) else None

    def set_total_size(self, size: int) -> None:
        self.content["metadata"]["total_size"] = size
