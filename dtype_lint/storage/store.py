"""The byte-range interface that every kind of source provides."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from dtype_lint.errors import SourceError
from dtype_lint.numerics.formats import Array
from dtype_lint.util.text import decode_text

if TYPE_CHECKING:
    from dtype_lint.storage.spool import Spool

MAX_JSON_BYTES = 200_000_000


class MalformedJson(SourceError):
    """A JSON file was fetched, and its content cannot be used."""


def changed(name: object) -> SourceError:
    return SourceError(f"{name}: the file was changed or removed while it was being read. Try again when it is done")


class Span(NamedTuple):
    file: str
    begin: int
    end: int


class Reader(ABC):
    """Reads bytes for one thread."""

    @abstractmethod
    def read(self, file: str, begin: int, end: int) -> Array:
        """Exactly those bytes as a new uint8 array, or a SourceError."""

    def borrow(self, file: str, begin: int, end: int) -> Array:
        """Like `read`, but the next `borrow` may overwrite the array."""
        return self.read(file, begin, end)

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Store(ABC):
    # Sizes by path from the root, with forward slashes.
    files: Mapping[str, int]
    revision: str | None = None
    # A Hub repo read from the cache in offline mode, so a file that is absent here may still be on the Hub.
    is_cached_snapshot = False
    # Subfolders of a model that could not be listed, each with the cause.
    unreadable_folders: Mapping[str, str] = {}

    @abstractmethod
    def reader(self, plan: Iterable[Span] = ()) -> Reader:
        """`plan` lists what will be read, so that a remote store can merge neighbours into one request."""

    @abstractmethod
    def describe(self, file: str) -> str:
        """The file's name in a message."""

    def confirm_unchanged(self) -> None:
        """Raise a SourceError if a file that was read is no longer the one that was listed.

        Call it when the reading is over, since a result may otherwise mix two versions, or describe one that is gone.
        """
        raise NotImplementedError

    def add(self, file: str) -> None:  # noqa: B027 - a store that lists every file has nothing to add
        """Look for a file that the user or an index named, and that may exist although it was not listed."""

    def identity(self, file: str) -> str:
        """Equal in two stores only if both read the same file."""
        return f"{os.path.realpath(self.describe(file))}@{self.revision}"

    def remarks(self) -> list[str]:
        """What a report should say about how the files were reached."""
        return []

    def is_remote(self, file: str) -> bool:
        return False

    def keep_downloads_in(self, spool: "Spool") -> None:
        """Save remote bytes there as they are read, and serve later reads from it. Only for remote files."""
        raise NotImplementedError

    def known_sha256(self, file: str) -> str | None:
        return None

    def read_bytes(self, file: str, begin: int = 0, end: int | None = None) -> bytes:
        with self.reader() as reader:
            return reader.read(file, begin, self.files[file] if end is None else end).tobytes()

    def read_json(self, file: str) -> dict[str, Any]:
        """A JSON object, with Python's extensions such as `Infinity`, which real configs hold."""
        if self.files[file] > MAX_JSON_BYTES:
            raise MalformedJson(f"{self.describe(file)}: larger than the limit of {MAX_JSON_BYTES:,} bytes")
        try:
            content = json.loads(decode_text(self.read_bytes(file)))
        except RecursionError as cause:
            raise MalformedJson(f"{self.describe(file)}: the JSON is nested too deeply") from cause
        except ValueError as cause:
            raise MalformedJson(f"{self.describe(file)}: not valid JSON: {cause}") from cause
        if not isinstance(content, dict):
            raise MalformedJson(f"{self.describe(file)}: expected a JSON object")
        return content
