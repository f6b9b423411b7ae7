"""HTTP requests: redirects, which failures are worth a retry, and keeping signed links out of logs."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from re import search

from huggingface_hub import constants

# huggingface_hub 1.x is built on httpx and 2.x on httpx2. It exports the one in use under this name.
from huggingface_hub.utils import httpx as httpx

from dtype_lint.errors import SourceError
from dtype_lint.storage.remote import Version
from dtype_lint.storage.retries import Outage, Transient
from dtype_lint.version import __version__

_MAX_REDIRECTS = 8
CANNOT_CONNECT = "cannot connect to the server, or its certificate is not trusted"

# httpx logs each URL, and httpcore each redirect, with its signature. Only the records of our requests are dropped.
_is_requesting = ContextVar("is_requesting", default=False)
for _logger in ("httpx", "httpx2", "httpcore.http11", "httpcore2.http11"):
    logging.getLogger(_logger).addFilter(lambda _: not _is_requesting.get())


@contextmanager
def transient_network_errors(cannot_connect: str = CANNOT_CONNECT) -> Iterator[None]:
    # Only the kind of error is kept: its text can quote a signed URL or a header.
    previous = _is_requesting.set(True)
    try:
        yield
    except httpx.TimeoutException:
        raise Transient(f"timed out after {constants.HF_HUB_DOWNLOAD_TIMEOUT} s with no reply") from None
    except httpx.ConnectError:
        raise Transient(cannot_connect) from None
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:  # a malformed host name gives UnicodeError
        raise Transient(f"the connection broke ({type(error).__name__})") from None
    finally:
        _is_requesting.reset(previous)


class HttpClient(ABC):
    """Requests for the files of one source."""

    outage: Outage
    cannot_connect = CANNOT_CONNECT
    rate_limited = "rate limited"

    @abstractmethod
    def url(self, file: str) -> str: ...

    @abstractmethod
    def is_own_server(self, url: httpx.URL) -> bool:
        """False for another server, to which the source's own has redirected."""

    @abstractmethod
    def refusal(self, response: httpx.Response, subject: str) -> SourceError:
        """Closes the response."""

    @abstractmethod
    def session(self) -> httpx.Client: ...

    def credentials_for(self, url: httpx.URL) -> dict[str, str]:
        return {}

    def link(self, file: str) -> str:
        """Where to send the requests for ranges of the file."""
        return self.url(file)

    def open(
        self, url: str, headers: dict[str, str], follows: Callable[[httpx.URL], bool] = lambda _: True
    ) -> httpx.Response:
        """GET through the redirects that it `follows`, leaving the body unread. The caller closes the response."""
        session = self.session()
        with transient_network_errors(self.cannot_connect):
            target = httpx.URL(url)
            for _ in range(_MAX_REDIRECTS):
                identity = {"User-Agent": f"dtype-lint/{__version__}"} | self.credentials_for(target)
                request = session.build_request(
                    "GET", target, headers=identity | headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
                )
                response = session.send(request, stream=True, follow_redirects=False)
                if not response.has_redirect_location:
                    break
                response.close()
                target = target.join(response.headers["location"])
                if not follows(target):
                    break
        raise_if_transient(response, self.rate_limited)
        return response


def range_headers(begin: int, end: int) -> dict[str, str]:
    return {"Range": f"bytes={begin}-{end - 1}", "Accept-Encoding": "identity"}


def version_in(response: httpx.Response, size: int) -> Version:
    headers = response.headers
    # A server that can compress a file may mark the same tag as weak in some replies.
    return Version(size, headers.get("etag", "").removeprefix("W/"), headers.get("last-modified", ""))


def same_server(first: httpx.URL, second: httpx.URL) -> bool:
    return (first.scheme, first.host, first.port) == (second.scheme, second.host, second.port)


def raise_if_transient(response: httpx.Response, rate_limited: str) -> None:
    if response.status_code in (408, 429) or response.is_server_error:
        response.close()
        limited = f" ({rate_limited})" if response.status_code == 429 else ""
        raise Transient(f"HTTP {response.status_code}{limited}", _requested_wait(response)) from None


def _requested_wait(response: httpx.Response) -> float | None:
    retry_after = response.headers.get("retry-after", "").strip()
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    except ValueError:
        reset = search(r"\bt=(\d+)", response.headers.get("ratelimit", ""))
        return float(reset[1]) + 1 if reset and response.status_code == 429 else None
