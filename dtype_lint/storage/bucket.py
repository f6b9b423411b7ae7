"""A folder in S3, Google Cloud Storage or another object store, read through fsspec's driver for it.

The driver finds its own credentials. The text of its errors can quote them, so only the kind of error is shown.
"""

import posixpath
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from functools import cached_property
from typing import Any, TypeVar

import fsspec
from fsspec.registry import known_implementations
from msgspec import Struct

from dtype_lint.errors import SourceError
from dtype_lint.storage.range_reader import Stream
from dtype_lint.storage.remote import AccessDenied, FolderStore, RemoteFolder, Version
from dtype_lint.storage.retries import Outage, Transient, with_retries
from dtype_lint.storage.store import Store, changed
from dtype_lint.util.text import install_command

# Small neighbouring tensors share a request of this size.
_REQUEST_BYTES = 8 << 20
_EXTRAS = {"s3fs": "s3", "gcsfs": "gcs", "adlfs": "azure"}
# Object stores only. Some of fsspec's other drivers run programs, log in over SSH, or write a cache to disk.
_PROTOCOLS = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oci", "oss", "tos", "lakefs")

_Result = TypeVar("_Result")


class BucketFolder(RemoteFolder):
    def __init__(self, address: str) -> None:
        super().__init__(address)
        self._outage = Outage(self.name, "the storage service", has_answered=False)
        if "::" in address:
            raise SourceError(f"{self.name}: fsspec's chained URLs, with ::, are not supported")
        driver = _driver(self.name)
        try:
            # A shared instance would keep the credentials and the listings of an earlier check.
            self._system, self._path = fsspec.core.url_to_fs(address, skip_instance_cache=True)
            has_secret_in_path = self._path != driver._strip_protocol(self.name)
        except Exception as error:
            raise SourceError(f"{self.name}: {_cannot_reach(error)}") from None
        if has_secret_in_path:
            raise SourceError(
                f"{self.name}: this kind of URL takes no password or query. "
                "Give credentials as you do for the storage service's own tools, such as in the environment"
            )
        self._path = self._path.rstrip("/")
        if not self._path:
            raise SourceError(f"{self.name}: the name of a bucket must follow the two slashes")

    @cached_property
    def named_file(self) -> str:
        """Empty if the address names a folder."""
        try:
            version = None if self.name.endswith("/") else self._version_at(self._path, self.name)
        except AccessDenied:  # credentials that cover only what is inside a folder
            version = None
        # Some tools mark a folder with an empty file of the same name.
        is_file = version is not None and (version.size > 0 or self._path.endswith((".safetensors", ".json")))
        return posixpath.basename(self._path) if is_file else ""

    @property
    def _root(self) -> str:
        return str(posixpath.dirname(self._path) if self.named_file else self._path)

    def listing(self, folder: str = "") -> Iterator[tuple[str, Version]]:
        """As on disk, hidden files are left out, and so are the subfolders beside a named file."""
        # fsspec's own `find` would silently leave out a folder that it cannot list.
        prefix = posixpath.join(self._root, folder, "")
        entries = self._request(self.describe(folder), lambda: self._system.ls(prefix, detail=True)) or ()
        folders = {entry["name"].rstrip("/") for entry in entries if entry["type"] == "directory"}
        for entry in entries:
            name = entry["name"].lstrip("/").removeprefix(prefix.lstrip("/")).rstrip("/")
            # Some tools store a marker for a folder, which is listed under the folder's own name.
            if entry["name"].strip("/") == prefix.strip("/") or name[:1] in ".\\":
                continue
            file = posixpath.join(folder, name)
            if entry["type"] == "file" and (entry["size"] or entry["name"] not in folders):
                yield file, _version(entry)
            elif entry["type"] == "directory" and not self.named_file:
                yield from self.listing(file)

    def version_of(self, file: str) -> Version | None:
        return self._version_at(posixpath.join(self._root, file), self.describe(file))

    def forget_listings(self) -> None:
        self._system.invalidate_cache()

    def describe(self, file: str) -> str:
        return posixpath.join(self.name.removesuffix(self.named_file), file)

    def file(self, file: str, version: Version) -> "_BucketFile":
        return _BucketFile(self, file)

    def read(self, file: str, begin: int, end: int) -> bytes:
        path, name = posixpath.join(self._root, file), self.describe(file)
        data: bytes | None = self._request(name, lambda: self._system.cat_file(path, start=begin, end=end))
        if data is None or len(data) != end - begin:
            raise changed(name)
        return data

    def _version_at(self, path: str, name: str) -> Version | None:
        entry = self._request(name, lambda: self._system.info(path))
        return _version(entry) if entry and entry["type"] == "file" else None

    def _request(self, subject: str, request: Callable[[], _Result]) -> _Result | None:
        """None if there is no such file."""

        def attempt() -> _Result | None:
            try:
                return request()
            except FileNotFoundError:
                return None
            except Exception as error:
                if _is_denial(error):
                    raise AccessDenied(f"{subject}: access was denied. Check your credentials and the name") from None
                # Drivers retry by themselves, so a first request that fails points to a wrong setting.
                if not self._outage.has_answered:
                    raise SourceError(f"{subject}: {_cannot_reach(error)}") from None
                raise Transient(f"the request failed ({type(error).__name__})") from None

        return with_retries(attempt, subject, self._outage)


class _BucketFile(Struct):
    folder: BucketFolder
    path: str
    was_read: bool = False

    def stream(self, begin: int, end: int) -> Stream:
        self.was_read = True
        return _BucketStream(self, begin, end)


class _BucketStream(Stream):
    """Unlike a file from fsspec's `open`, it reads nothing past its range, and never asks for the file's size."""

    def __init__(self, file: _BucketFile, begin: int, end: int) -> None:
        super().__init__(begin, end)
        self._file = file

    def _receive(self) -> bytes:
        return self._file.folder.read(self._file.path, self.position, min(self.position + _REQUEST_BYTES, self.end))


def open_bucket(address: str, usual_files: Iterable[str], executor: Executor) -> tuple[Store, str]:
    """The store, and the file in it that the address names, which is empty for a folder."""
    folder = BucketFolder(address)
    named = folder.named_file
    try:
        store = FolderStore(folder, dict(folder.listing()))
        is_listed = True
    except AccessDenied:
        if not named:
            raise
        # The credentials allow reading files, but not listing them.
        store, is_listed = FolderStore(folder, {}), False
    if named:
        store.add(named)
    if not is_listed:
        store.add_those_found(usual_files, executor)
    if not store.files:
        raise SourceError(f"{folder.name}: no such file or folder")
    return store, named


def _driver(name: str) -> Any:
    protocol = name.partition("://")[0]
    if protocol in ("file", "local"):
        raise SourceError(f"{name}: give a local file or folder as a plain path, without {protocol}://")
    if protocol not in _PROTOCOLS:
        supported = ", ".join(f"{scheme}://" for scheme in ("https", "http", "hf", *_PROTOCOLS))
        raise SourceError(f"{name}: {protocol}:// is not supported. A URL can start with {supported}")
    try:
        return fsspec.get_filesystem_class(protocol)
    except ImportError:
        known = known_implementations[protocol]
        package = known["class"].partition(".")[0]
        advice = install_command(_EXTRAS[package]) if package in _EXTRAS else known.get("err", f"install {package}")
        raise SourceError(f"{name}: fsspec's driver for {protocol}:// is not installed; {advice}") from None
    except ValueError:
        raise SourceError(f"{name}: this version of fsspec has no driver for {protocol}://; upgrade it") from None


def _version(entry: dict[str, Any]) -> Version:
    """Each driver has its own keys. Google's ETag also changes with a file's metadata, so its generation is better."""
    tag = entry.get("generation") or entry.get("ETag") or entry.get("etag") or ""
    return Version(int(entry["size"]), str(tag).strip('"'), str(entry.get("LastModified") or entry.get("mtime") or ""))


def _is_denial(error: Exception) -> bool:
    """gcsfs gives HTTP 403 as a plain OSError and 401 with a `code`. Azure's errors have a `status_code`."""
    if isinstance(error, PermissionError) or (isinstance(error, OSError) and str(error).startswith("Forbidden")):
        return True
    return any(getattr(error, name, None) in (401, 403) for name in ("code", "status_code"))


def _cannot_reach(error: Exception) -> str:
    return f"it cannot be reached ({type(error).__name__}). Check the name, your credentials and the endpoint"
