"""The repo, revision and path that a repo id, a Hub URL or an hf:// address names."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from huggingface_hub import constants

from dtype_lint.errors import SourceError
from dtype_lint.util.urls import without_secrets

_HUB_HOST = re.compile(r"\w+://(?:www\.)?(?:huggingface|hf)\.co(?::\d+)?(?=/|$)", re.IGNORECASE)
_REVISION = r"(?P<revision>refs/pr/\d+|[^/]+)"
# org/repo/blob/main/model.safetensors
_WEB_PATH = re.compile(
    r"/?(?:models/)?(?P<repo>[\w.-]+(?:/(?!(?:tree|blob|resolve)/)[\w.-]+)?)"
    rf"(?:/(?:tree|blob|resolve|commit)/{_REVISION}(?:/(?P<path>.*?))?)?/?"
)
# org/repo@main/model.safetensors, or the same with no revision
_HF_PATH = re.compile(
    r"(?:models/)?(?!(?:datasets|spaces|buckets)/)(?P<repo>[\w.-]+(?:/[\w.-]+)?)"
    rf"(?:@{_REVISION})?(?:/(?P<path>.*?))?/?"
)


class RepoPath(NamedTuple):
    repo: str
    revision: str | None = None
    path: str = ""


def is_hub_address(source: str) -> bool:
    """Whether it names a Hub repo. The caller has ruled out a local path."""
    url, endpoint = without_secrets(source), without_secrets(constants.ENDPOINT)
    return "://" not in url or url.startswith((f"{endpoint}/", "hf://")) or bool(_HUB_HOST.match(url))


def parse_repo(source: str) -> RepoPath:
    if "://" not in source:
        return RepoPath(source)
    url, endpoint = without_secrets(source), without_secrets(constants.ENDPOINT)
    if url.startswith(f"{endpoint}/"):
        match = _WEB_PATH.fullmatch(url.removeprefix(endpoint))
    elif url.startswith("hf://"):
        path = url.removeprefix("hf://")
        match = _WEB_PATH.fullmatch(path) or _HF_PATH.fullmatch(path)
    else:
        match = _WEB_PATH.fullmatch(_HUB_HOST.sub("", url, count=1))
    if match is None:
        raise SourceError(f"{url}: not the URL of a model repo, or of a file or folder in one")
    revision = unquote(match["revision"]) if match["revision"] else None
    return RepoPath(match["repo"], revision, unquote(match["path"] or ""))
