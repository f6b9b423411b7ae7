"""What the stores of downloaded files have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from concurrent.futures import Executor
from typing import NamedTuple

from dtype_lint.errors import SourceError
from dtype_lint.storage.range_reader import RangeReader, RemoteFile
from dtype_lint.storage.spool import Spool, SpoolingReader
from dtype_lint.storage.store import Reader, Span, Store, changed
from dtype_lint.util.text import some
from dtype_lint.util.threads import workers
from dtype_lint.util.urls import without_secrets

_CONNECTIONS = 8


class Version(NamedTuple):
    """What a server says of a file's contents. The ETag and the time are empty if it gives none."""

    size: int
    tag: str = ""
    modified: str = ""

    def is_same(self, other: "Version") -> bool:
        """The tags decide if both have one, and else the times: mirrors of one file can differ in its time."""
        pairs = [pair for pair in ((self.tag, other.tag), (self.modified, other.modified)) if all(pair)]
        return self.size == other.size and (not pairs or pairs[0][0] == pairs[0][1])


class RemoteStore(Store):
    _spool: Spool | None = None

    @abstractmethod
    def downloader(self, plan: Iterable[Span]) -> Reader: ...

    def reader(self, plan: Iterable[Span] = ()) -> Reader:
        if self._spool is None:
            return self.downloader(plan)
        return SpoolingReader(self._spool, self.downloader(self._spool.worth_fetching(plan)))

    def keep_downloads_in(self, spool: Spool) -> None:
        self._spool = spool


class AccessDenied(SourceError):
    """The server denies access. Some servers, S3 among them, also say this of a file that does not exist."""


class RemoteFolder(ABC):
    """The folder on a server or in a bucket that an address names, or that holds the file that it names."""

    def __init__(self, address: str) -> None:
        self.name = without_secrets(address)
        self.has_secrets = self.name != address

    @abstractmethod
    def version_of(self, file: str) -> Version | None:
        """None if there is no such file. Raises AccessDenied if access is denied."""

    @abstractmethod
    def file(self, file: str, version: Version) -> RemoteFile: ...

    @abstractmethod
    def describe(self, file: str) -> str: ...

    def identity(self, file: str) -> str:
        return self.describe(file)

    def forget_listings(self) -> None:  # noqa: B027 - only a bucket's driver remembers any
        """Make `version_of` ask the server again."""


class FolderStore(RemoteStore):
    def __init__(self, folder: RemoteFolder, versions: dict[str, Version]) -> None:
        self.folder = folder
        self.versions = versions
        self.files = {file: version.size for file, version in sorted(versions.items())}
        self._remote = {file: folder.file(file, version) for file, version in versions.items()}
        self._refused: set[str] = set()

    def downloader(self, plan: Iterable[Span]) -> Reader:
        return RangeReader(self._remote, plan)

    def describe(self, file: str) -> str:
        return self.folder.describe(file)

    def identity(self, file: str) -> str:
        return self.folder.identity(file)

    def confirm_unchanged(self) -> None:
        read = [name for name, file in self._remote.items() if file.was_read]
        self.folder.forget_listings()
        with workers(_CONNECTIONS) as executor:
            for file, now in zip(read, executor.map(self.folder.version_of, read), strict=True):
                if now is None or not now.is_same(self.versions[file]):
                    raise changed(self.describe(file))

    def is_remote(self, file: str) -> bool:
        return True

    def add(self, file: str) -> None:
        if file not in self.files:
            self._record(file, self.folder.version_of(file))

    def add_those_found(self, names: Iterable[str], executor: Executor) -> None:
        """Ask for each name, for a folder that cannot be listed. A refusal is no error here."""

        def version_of(file: str) -> Version | None:
            try:
                return self.folder.version_of(file)
            except AccessDenied:
                self._refused.add(file)
                return None

        weight_sizes = {size for file, size in self.files.items() if not file.endswith(".json")}
        unknown = [name for name in names if name not in self.files]
        for file, version in zip(unknown, executor.map(version_of, unknown), strict=True):
            # Some download links give the same file whatever name they end in.
            self._record(file, None if version and version.size in weight_sizes else version)

    def remarks(self) -> list[str]:
        remarks = []
        if "config.json" in self._refused and "adapter_config.json" not in self.files:
            remarks.append(
                f"The server refused config.json beside {self.folder.name}, so those weights were checked without a "
                "config. A presigned URL covers only one file. If the model has a config, name its folder on disk or "
                "in its bucket (s3://, gs://)."
            )
        elif self._refused:
            remarks.append(
                f"The server refused some files that a model can have beside {self.folder.name}, so they were taken "
                f"to be absent: {some(sorted(self._refused), 6)}. Some servers refuse every file that does not exist."
            )
        if self.folder.has_secrets:
            remarks.append("A URL's query and password are not shown. Add them to any command that you copy.")
        return remarks

    def _record(self, file: str, version: Version | None) -> None:
        if version is not None:
            self.versions[file] = version
            self._remote[file] = self.folder.file(file, version)
            self.files = {**self.files, file: version.size}
