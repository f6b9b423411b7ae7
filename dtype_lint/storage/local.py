"""Checkpoint files on disk."""

import io
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from msgspec import Struct

from dtype_lint.errors import SourceError
from dtype_lint.numerics.formats import Array
from dtype_lint.storage.store import Reader, Span, Store, changed

_MAX_OPEN_FILES = 8
# What a file system keeps for itself at the top of a volume, which only its administrator may read.
SYSTEM_FOLDERS = ("lost+found", "System Volume Information", "$RECYCLE.BIN")
# A folder with one of these is loaded together with its subfolders.
_LISTS_OF_PARTS = ("model_index.json", "modules.json")


class LocalFile(Struct):
    path: Path
    # As it was when the folder was listed. None for a broken link, which is reported when it is read.
    status: os.stat_result | None
    was_read: bool = False

    @classmethod
    def at(cls, path: Path) -> "LocalFile":
        try:
            return cls(path, path.stat())
        except (OSError, ValueError):
            return cls(path, None)

    @property
    def size(self) -> int:
        """A broken link gets one byte, so that it is read, and is not taken for an empty file."""
        return self.status.st_size if self.status else 1

    def confirm_same(self, now: os.stat_result | None) -> None:
        then = self.status
        if then is None or now is None or _contents(then) != _contents(now):
            raise changed(self.path)
        # A writer can restore mtime, but not ctime. A new owner, mode or link also moves ctime, and is harmless.
        if then.st_ctime_ns != now.st_ctime_ns and _access(then) == _access(now):
            raise changed(self.path)


def _contents(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _access(status: os.stat_result) -> tuple[int, ...]:
    return status.st_mode, status.st_uid, status.st_gid, status.st_nlink


def confirm_files_unchanged(files: Iterable[LocalFile]) -> None:
    for file in files:
        if file.was_read:
            file.confirm_same(LocalFile.at(file.path).status)


class LocalReader(Reader):
    """Plain reads. With a memory map, the process would crash if a file shrank meanwhile."""

    def __init__(self, files: Mapping[str, LocalFile]) -> None:
        self._files = files
        self._open: dict[str, io.FileIO] = {}
        self._buffer: Array = np.empty(0, np.uint8)

    def read(self, file: str, begin: int, end: int) -> Array:
        return self._fill(np.empty(end - begin, np.uint8), file, begin)

    def borrow(self, file: str, begin: int, end: int) -> Array:
        """One buffer serves every read, so it stays in the CPU's cache."""
        if self._buffer.size < end - begin:
            self._buffer = np.empty(end - begin, np.uint8)
        return self._fill(self._buffer[: end - begin], file, begin)

    def _fill(self, data: Array, file: str, begin: int) -> Array:
        listed = self._files[file]
        try:
            handle = self._open.get(file) or self._open_file(file)
            handle.seek(begin)
            filled = 0
            while filled < data.size:
                count = handle.readinto(data.data[filled:])
                if not count:
                    raise changed(listed.path)
                filled += count
            listed.confirm_same(os.fstat(handle.fileno()))
        except OSError as cause:
            raise SourceError(f"{listed.path}: {cause.strerror}") from cause
        return data

    def _open_file(self, file: str) -> io.FileIO:
        if len(self._open) >= _MAX_OPEN_FILES:
            self._open.pop(next(iter(self._open))).close()
        self._open[file] = io.FileIO(self._files[file].path)
        self._files[file].was_read = True
        return self._open[file]

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()


class LocalStore(Store):
    def __init__(self, root: Path, *, recursive: bool = True, revision: str | None = None) -> None:
        self.root = root
        self.revision = revision
        self.is_cached_snapshot = revision is not None
        self.unreadable_folders: dict[str, str] = {}
        self._listed = dict(self._walk(root, "", set(), recursive))
        self.files = {name: file.size for name, file in self._listed.items()}

    def reader(self, plan: Iterable[Span] = ()) -> Reader:
        return LocalReader(self._listed)

    def describe(self, file: str) -> str:
        return str(self.root / file)

    def confirm_unchanged(self) -> None:
        confirm_files_unchanged(self._listed.values())

    def add(self, file: str) -> None:
        """Add a file that the user or an index named, even if it is hidden or in a folder that was not listed."""
        if file not in self._listed and os.path.isfile(self.root / file):  # noqa: PTH113 - Path.is_file can raise
            self._listed[file] = LocalFile.at(self.root / file)
            self.files = {**self.files, file: self._listed[file].size}

    def _walk(self, folder: Path, prefix: str, seen: set[Path], recursive: bool) -> Iterator[tuple[str, LocalFile]]:
        if folder.resolve() in seen:
            return
        seen.add(folder.resolve())
        try:
            names = sorted(entry.name for entry in os.scandir(folder))
        except OSError as cause:
            if not (prefix and _is_whole_model(self.root)):
                raise SourceError(f"{folder}: {cause.strerror}") from cause
            self.unreadable_folders[prefix] = str(cause.strerror)
            return
        for name in names:
            if name.startswith(".") or name in SYSTEM_FOLDERS:
                continue
            file = LocalFile.at(folder / name)
            if file.status is None or stat.S_ISREG(file.status.st_mode):
                yield prefix + name, file
            elif stat.S_ISDIR(file.status.st_mode) and recursive:
                yield from self._walk(file.path, f"{prefix}{name}/", seen, recursive)


def _is_whole_model(folder: Path) -> bool:
    """Whether a loader needs none of its subfolders."""
    return (folder / "config.json").exists() and not any((folder / name).exists() for name in _LISTS_OF_PARTS)
