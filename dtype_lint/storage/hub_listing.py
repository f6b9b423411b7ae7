"""The commit that a revision points to, and the files in it, from huggingface_hub's API client."""

import re
from contextlib import closing
from typing import NamedTuple

from huggingface_hub import HfApi, RepoFile, constants
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError, RevisionNotFoundError
from huggingface_hub.hf_api import BlobLfsInfo
from huggingface_hub.utils import hf_raise_for_status

from dtype_lint.errors import SourceError
from dtype_lint.storage.http_client import httpx, raise_if_transient, transient_network_errors
from dtype_lint.storage.hub_client import LOG_IN, HubClient, named_refusal, other_refusal
from dtype_lint.storage.retries import Outage, with_retries
from dtype_lint.version import __version__

COMMIT = re.compile(r"[0-9a-f]{40}")
# So that a server which never stops naming a next page cannot hold up the check.
_MAX_PAGES = 1000


class ListedFile(NamedTuple):
    path: str
    size: int
    sha256: str | None


def list_repo(repo: str, revision: str) -> tuple[str, list[ListedFile]]:
    """The commit, and its files apart from hidden ones."""
    outage = Outage(repo, has_answered=False)
    commit, files = with_retries(lambda: _list_once(repo, revision, outage), repo, outage)
    return commit, [file for file in files if not any(part[:1] in ".\\" for part in file.path.split("/"))]


def _list_once(repo: str, revision: str, outage: Outage) -> tuple[str, list[ListedFile]]:
    api = HfApi(library_name="dtype-lint", library_version=__version__)
    try:
        with transient_network_errors(HubClient.cannot_connect):
            try:
                timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
                info = api.model_info(repo, revision=revision, files_metadata=True, timeout=timeout)
                outage.has_answered = True
                if not info.sha or not COMMIT.fullmatch(info.sha):
                    raise SourceError(f"{repo}: the Hub named no commit for revision {revision!r}")
                siblings = info.siblings or []
                files = [_listed(file.rfilename, file.size, file.lfs) for file in siblings if file.size is not None]
                # Some mirrors leave the sizes out of this reply.
                if not files or len(files) < len(siblings):
                    files = _list_tree(repo, info.sha)
                return info.sha, files
            except HfHubHTTPError as error:
                outage.has_answered = True
                raise_if_transient(error.response, HubClient.rate_limited)
                raise _explained(error, repo, revision) from None
    except (ValueError, TypeError, KeyError, AttributeError):
        raise SourceError(f"{repo}: the server's reply is not that of the Hub's API; check HF_ENDPOINT") from None


def _list_tree(repo: str, commit: str) -> list[ListedFile]:
    """Not the library's `list_repo_tree`, which sends the token to whichever server a reply names for its next page."""
    client, files = HubClient(repo, commit), []
    url = httpx.URL(f"{constants.ENDPOINT}/api/models/{repo}/tree/{commit}?recursive=true")
    for _ in range(_MAX_PAGES):
        with closing(client.open(str(url), {})) as response:
            response.read()
        hf_raise_for_status(response)
        page = [RepoFile(**entry) for entry in response.json() if entry["type"] == "file"]  # type: ignore[no-untyped-call]
        files += [_listed(file.path, file.size, file.lfs) for file in page]
        if "next" not in response.links:
            return files
        url = url.copy_with(query=httpx.URL(response.links["next"]["url"]).query)
    raise SourceError(f"{repo}: its list of files has more than {_MAX_PAGES:,} pages")


def _listed(path: str, size: int, lfs: BlobLfsInfo | None) -> ListedFile:
    if not isinstance(path, str) or not isinstance(size, int) or size < 0:
        raise ValueError("not a path and a size")
    return ListedFile(path, size, lfs.sha256 if lfs else None)


def _explained(error: HfHubHTTPError, repo: str, revision: str) -> SourceError:
    """The library's own messages run over several lines and quote the URL."""
    status = error.response.status_code
    if refusal := named_refusal(error.response, repo):
        return refusal
    if isinstance(error, RevisionNotFoundError):
        return SourceError(f"{repo}: revision {revision!r} not found")
    # A mirror may say 403 of a repo that it does not have. The Hub gives a reason, such as the token's permissions.
    is_unexplained = status == 403 and "x-error-message" not in error.response.headers
    if isinstance(error, RepositoryNotFoundError) or status in (401, 404) or is_unexplained:
        at = "" if revision == "main" else f" at revision {revision!r}"
        return SourceError(
            f"{repo}: no such folder, and the repo was not found on the Hub{at} (HTTP {status}). "
            f"If it is private, {LOG_IN}"
        )
    return other_refusal(error.response, repo)
