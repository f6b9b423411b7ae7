"""What a worker does for one task. It is told where the files are, and reads them with its own settings and token."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from dtype_lint.errors import SourceError
from dtype_lint.scan.task import ScanResult, ScanTask
from dtype_lint.storage.local import LocalFile, LocalReader, LocalStore
from dtype_lint.storage.overlay import OverlayReader, OverlayStore
from dtype_lint.storage.range_reader import RangeReader
from dtype_lint.storage.remote import FolderStore, RemoteFolder, Version
from dtype_lint.storage.store import Reader, Span, Store

if TYPE_CHECKING:
    from dtype_lint.storage.http_file import HttpFile
    from dtype_lint.storage.hub_client import HubClient

# The caches below take `check_id` only as part of their key, so that one check never uses what another found.
_REMEMBERED_FILES = 1024


class FolderFiles(Struct, frozen=True):
    # Absolute, since a worker has its own current folder.
    root: str
    sizes: dict[str, int]
    check_id: str

    def reader(self, plan: Iterable[Span]) -> Reader:
        files = {file: _as_first_seen(Path(self.root, file), size, self.check_id) for file, size in self.sizes.items()}
        return LocalReader(files)


class RepoFiles(Struct, frozen=True):
    """The Hub's address is left out, so that a worker sends its token only to the Hub that it was set up for."""

    repo: str
    commit: str
    sizes: dict[str, int]
    check_id: str

    def reader(self, plan: Iterable[Span]) -> Reader:
        from dtype_lint.storage.http_file import HttpFile

        places = {file: _locate(self.repo, self.commit, file, size, self.check_id) for file, size in self.sizes.items()}
        remote = {file: place for file, place in places.items() if isinstance(place, HttpFile)}
        cached = {file: place for file, place in places.items() if isinstance(place, LocalFile)}
        return RangeReader(remote, plan, LocalReader(cached))


class RemoteFolderFiles(Struct, frozen=True):
    """Files at a URL or in a bucket. The address holds no secret, and a worker finds its own credentials."""

    kind: Callable[[str], RemoteFolder]
    address: str
    versions: dict[str, Version]
    check_id: str

    def reader(self, plan: Iterable[Span]) -> Reader:
        folder = _folder(self.kind, self.address, self.check_id)
        return RangeReader({file: folder.file(file, version) for file, version in self.versions.items()}, plan)


class OverlayFiles(Struct, frozen=True):
    lower: "WorkerFiles"
    upper: "WorkerFiles"
    in_upper: dict[str, str]

    def reader(self, plan: Iterable[Span]) -> Reader:
        return OverlayReader(self.lower.reader, self.upper.reader, self.in_upper, plan)


WorkerFiles = FolderFiles | RepoFiles | RemoteFolderFiles | OverlayFiles


def files_for_workers(store: Store, files: Collection[str], check_id: str) -> WorkerFiles:
    if isinstance(store, OverlayStore):
        # A merged weight names only the base's files, and reads the adapter's too.
        in_upper = {
            file: name for file, name in store.in_upper.items() if file.endswith(".safetensors") or file in files
        }
        lower = files_for_workers(store.lower, [file for file in files if file not in in_upper], check_id)
        return OverlayFiles(lower, files_for_workers(store.upper, list(in_upper.values()), check_id), in_upper)
    sizes = {file: store.files[file] for file in files}
    if isinstance(store, LocalStore):
        return FolderFiles(str(store.root.absolute()), sizes, check_id)
    if isinstance(store, FolderStore):
        versions = {file: store.versions[file] for file in files}
        return RemoteFolderFiles(type(store.folder), store.folder.name, versions, check_id)
    from dtype_lint.storage.hub import HubStore

    assert isinstance(store, HubStore)
    assert store.revision is not None
    return RepoFiles(store.repo, store.revision, sizes, check_id)


@lru_cache(_REMEMBERED_FILES)
def _as_first_seen(path: Path, size: int, check_id: str) -> LocalFile:
    """A worker's copy can have other times than ours, so a change is judged against what its first task saw."""
    try:
        file = LocalFile(path, path.stat())
    except OSError as cause:
        raise SourceError(f"{path}: {cause.strerror}; every worker must see the folder at this same path") from None
    if file.size != size:
        raise SourceError(f"{path}: the worker sees {file.size:,} bytes, but there were {size:,} when checking began")
    return file


@lru_cache(_REMEMBERED_FILES)
def _locate(repo: str, commit: str, file: str, size: int, check_id: str) -> "LocalFile | HttpFile":
    """The tasks of one check share each file's download link, because asking for one counts against the Hub's quota."""
    from huggingface_hub import constants

    from dtype_lint.storage.http_file import HttpFile
    from dtype_lint.storage.hub import cached_file

    if cached := cached_file(repo, commit, file, size):
        return cached
    if constants.HF_HUB_OFFLINE:
        raise SourceError(f"{repo}/{file}: not in the worker's Hub cache, and its offline mode is on (HF_HUB_OFFLINE)")
    return HttpFile(_client(repo, commit, check_id), file, f"{repo}/{file}", Version(size))


@lru_cache
def _client(repo: str, commit: str, check_id: str) -> "HubClient":
    """Once one task has given up waiting for the Hub, the others that share this client do not wait again."""
    from dtype_lint.storage.hub_client import HubClient

    return HubClient(repo, commit)


@lru_cache
def _folder(kind: Callable[[str], RemoteFolder], address: str, check_id: str) -> RemoteFolder:
    """The tasks of one check share their connections."""
    return kind(address)


class WorkerJob(Struct, frozen=True):
    files: WorkerFiles
    task: ScanTask

    def __call__(self) -> tuple[ScanResult, int]:
        """The result, and the number of bytes read."""
        counts: list[int] = []
        spans = (span for piece in self.task.pieces for span in piece.spans())
        with _blas.one_thread(), self.files.reader(spans) as reader:
            return self.task.run_on(reader, counts.append), sum(counts)


class _Blas:
    """The executor's own threads or processes already use every core, and BLAS's would compete with them.

    The limit applies to the whole process, so the first job to start sets it, and the last to finish lifts it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._jobs = 0
        self._limit = ExitStack()

    @contextmanager
    def one_thread(self) -> Iterator[None]:
        from threadpoolctl import threadpool_limits

        with self._lock:
            if not self._jobs:
                self._limit.enter_context(threadpool_limits(1, "blas"))
            self._jobs += 1
        try:
            yield
        finally:
            with self._lock:
                self._jobs -= 1
                if not self._jobs:
                    self._limit.close()


_blas = _Blas()
