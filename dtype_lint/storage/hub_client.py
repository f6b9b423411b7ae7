"""HTTP to the Hub: who gets the token, and what a refusal means.

huggingface_hub supplies the session, the token, the URLs and the settings. Its own download helpers
do not resume a byte range that breaks midway, and accept a reply that ignores Range.
"""

from contextlib import closing

from huggingface_hub import constants, get_token, hf_hub_url
from huggingface_hub.utils import get_session

from dtype_lint.errors import SourceError
from dtype_lint.storage.http_client import HttpClient, httpx, same_server
from dtype_lint.storage.retries import Outage
from dtype_lint.util.text import printable

LOG_IN = "log in with `hf auth login` or set HF_TOKEN"
_SHOWN_CHARACTERS = 200


class HubClient(HttpClient):
    """Requests for the files of one commit."""

    cannot_connect = "cannot connect to the Hub (HF_HUB_OFFLINE=1 uses the cache)"
    rate_limited = "rate limited; a token raises the quota"

    def __init__(self, repo: str, commit: str) -> None:
        self._repo = repo
        self._commit = commit
        self.outage = Outage(repo)
        token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()
        self._credentials = {"Authorization": f"Bearer {token}"} if token else {}

    def url(self, file: str) -> str:
        return hf_hub_url(self._repo, file, revision=self._commit)

    def link(self, file: str) -> str:
        """The Hub signs a link for the range that it was asked for, so it is asked for none."""
        # A renamed repo or a mirror leads to another address of this kind, and not yet to the link.
        with closing(self.open(self.url(file), {}, follows=lambda target: "/resolve/" in target.path)) as response:
            return str(response.url.join(response.headers["location"] if response.has_redirect_location else ""))

    def is_own_server(self, url: httpx.URL) -> bool:
        return same_server(url, httpx.URL(constants.ENDPOINT))

    def session(self) -> httpx.Client:
        return get_session()

    def credentials_for(self, url: httpx.URL) -> dict[str, str]:
        return self._credentials if self.is_own_server(url) else {}

    def refusal(self, response: httpx.Response, subject: str) -> SourceError:
        response.close()
        return named_refusal(response, self._repo) or other_refusal(response, subject)


def named_refusal(response: httpx.Response, repo: str) -> SourceError | None:
    """The error for a refusal whose cause the Hub names. huggingface_hub knows the same codes and messages."""
    causes = {
        "GatedRepo": f"this repo is gated; request access on its page, then {LOG_IN}",
        "EgressLimitReached": "your account has used up its download allowance on the Hub",
        "Access to this resource is disabled.": "the Hub has disabled this repo",
        "Invalid credentials in Authorization header": f"the Hub does not accept your token; for a new one, {LOG_IN}",
    }
    for header in ("x-error-code", "x-error-message"):
        if cause := causes.get(response.headers.get(header, "")):
            return SourceError(f"{repo}: {cause}")
    return None


def other_refusal(response: httpx.Response, subject: str) -> SourceError:
    message = printable(response.headers.get("x-error-message", "")[:_SHOWN_CHARACTERS])
    status = f"HTTP {response.status_code}" + (f": {message}" if message else "")
    hint = f"; {LOG_IN}" if response.status_code == 401 else ""
    return SourceError(f"{subject}: the Hub refused the request ({status}){hint}")
