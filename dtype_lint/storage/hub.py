"""A Hub repo at one commit. Weights are streamed by range, and are never put in the Hub cache."""

from collections.abc import Iterable
from pathlib import Path

from huggingface_hub import constants, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from dtype_lint.errors import SourceError
from dtype_lint.storage.http_file import HttpFile
from dtype_lint.storage.hub_address import parse_repo
from dtype_lint.storage.hub_client import HubClient
from dtype_lint.storage.hub_listing import COMMIT, list_repo
from dtype_lint.storage.local import LocalFile, LocalReader, LocalStore, confirm_files_unchanged
from dtype_lint.storage.range_reader import RangeReader
from dtype_lint.storage.remote import RemoteStore, Version
from dtype_lint.storage.store import Reader, Span, Store


class HubStore(RemoteStore):
    def __init__(self, repo: str, revision: str) -> None:
        self.repo = repo
        commit, listed = list_repo(repo, revision)
        self.revision = commit
        self.files = {file.path: file.size for file in listed}
        self._digests = {file.path: file.sha256 for file in listed}
        self._cached: dict[str, LocalFile] = {}
        self._remote: dict[str, HttpFile] = {}
        client = HubClient(repo, commit)
        for file, size in self.files.items():
            if cached := cached_file(repo, commit, file, size):
                self._cached[file] = cached
            else:
                self._remote[file] = HttpFile(client, file, self.describe(file), Version(size))

    def downloader(self, plan: Iterable[Span]) -> Reader:
        return RangeReader(self._remote, plan, LocalReader(self._cached))

    def describe(self, file: str) -> str:
        return f"{self.repo}/{file}"

    def confirm_unchanged(self) -> None:
        """Only cached files are looked at, since the files of a commit cannot change on the Hub."""
        confirm_files_unchanged(self._cached.values())

    def is_remote(self, file: str) -> bool:
        return file in self._remote

    def known_sha256(self, file: str) -> str | None:
        return self._digests.get(file)


def open_repo(source: str, revision: str | None) -> tuple[Store, str]:
    """The repo's store, and the path within it that the source names."""
    named = parse_repo(source)
    try:
        validate_repo_id(named.repo)
    except HFValidationError:
        raise SourceError(f"{named.repo}: no such folder, and not a valid Hub repo id") from None
    revision = revision or named.revision or "main"
    offline = constants.HF_HUB_OFFLINE
    return (_cached_snapshot if offline else HubStore)(named.repo, revision), named.path


def cached_file(repo: str, commit: str, file: str, size: int) -> LocalFile | None:
    try:
        cached = try_to_load_from_cache(repo, file, revision=commit)
    except ValueError:  # a file name that the cache cannot hold
        return None
    local = LocalFile.at(Path(cached)) if isinstance(cached, str) else None
    return local if local and local.size == size else None


def _cached_snapshot(repo: str, revision: str) -> Store:
    try:
        # Few people download every file of a repo. Ignoring them all asks for the folder, whatever it holds.
        folder = Path(snapshot_download(repo, revision=revision, local_files_only=True, ignore_patterns="*"))
    except (OSError, ValueError):
        folder = None
    if folder is None or not COMMIT.fullmatch(folder.name):
        raise SourceError(
            f"{repo}: no such folder, and revision {revision!r} is not in the Hub cache "
            "(offline mode is on: HF_HUB_OFFLINE)"
        )
    return LocalStore(folder, revision=folder.name)
