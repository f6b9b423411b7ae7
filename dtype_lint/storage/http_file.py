"""One file on an HTTP server, read by range requests that are checked, and resumed where they break."""

import threading
from collections.abc import Iterator
from time import monotonic

from huggingface_hub import constants

from dtype_lint.errors import SourceError
from dtype_lint.numerics.formats import Array
from dtype_lint.storage.http_client import HttpClient, httpx, range_headers, transient_network_errors, version_in
from dtype_lint.storage.range_reader import Stream
from dtype_lint.storage.remote import Version
from dtype_lint.storage.retries import Retries, Transient
from dtype_lint.storage.store import changed

# A connection counts as stalled if it takes longer than this many request timeouts to deliver this many bytes.
# With the default timeout, that is about 6.5 kB a second.
_PROGRESS_BYTES = 128 << 10
_PROGRESS_TIMEOUTS = 2


class HttpFile:
    def __init__(self, client: HttpClient, path: str, name: str, version: Version) -> None:
        """`name` is the file as messages name it. A reply of another version than `version` is an error."""
        self.client = client
        self.name = name
        self.was_read = False
        self._path = path
        self._version = version
        # Where the server last redirected to. Going there directly does not count against the Hub's request quota.
        self._link: str | None = None
        self._lock = threading.Lock()

    def stream(self, begin: int, end: int) -> Stream:
        self.was_read = True
        return _HttpStream(self, begin, end)

    def open(self, begin: int, end: int) -> httpx.Response:
        """A response whose body is checked to be bytes [begin, end) of this file."""
        headers, link = range_headers(begin, end), self._link
        response = self.client.open(link or self._link_in_place_of(None), headers)
        if link and response.is_client_error:
            response.close()
            response = self.client.open(self._link_in_place_of(link), headers)
        if response.is_client_error and not self.client.is_own_server(response.url):
            response.close()
            # A new link cures an expired one at once. If new links are refused too, waiting will not help.
            raise Transient(f"the download link expired or was refused (HTTP {response.status_code})", is_outage=False)
        if not response.is_success:
            raise self.client.refusal(response, self.name)
        if problem := self._mismatch(response, begin, end):
            response.close()
            raise SourceError(f"{self.name}: {problem}")
        if not self._version.is_same(version_in(response, self._version.size)):
            response.close()
            raise changed(self.name)
        self._link = str(response.url)
        return response

    def _link_in_place_of(self, refused: str | None) -> str:
        """Threads that meet one expired link together share the new one."""
        with self._lock:
            if self._link is None or self._link == refused:
                self._link = self.client.link(self._path)
            return self._link

    def _mismatch(self, response: httpx.Response, begin: int, end: int) -> str | None:
        headers = response.headers
        if headers.get("content-encoding", "identity") != "identity":
            return "the server compressed a byte range"
        if response.status_code != 206:
            if (begin, end) != (0, self._version.size):
                return "the server ignores Range requests; download the model and check it on disk"
        elif (sent := headers.get("content-range")) != f"bytes {begin}-{end - 1}/{self._version.size}":
            return f"asked for bytes {begin}-{end - 1}/{self._version.size}, got Content-Range {sent!r}"
        if headers.get("content-length", str(end - begin)) != str(end - begin):
            return f"asked for {end - begin} bytes, got Content-Length {headers['content-length']!r}"
        return None


class _HttpStream(Stream):
    """One request for the whole range. If the connection breaks, another asks for the rest."""

    def __init__(self, file: HttpFile, begin: int, end: int) -> None:
        super().__init__(begin, end)
        self._file = file
        self._response: httpx.Response | None = None
        self._pieces: Iterator[bytes] = iter(())
        self._retries = Retries(file.name, file.client.outage)
        # Bytes and seconds since the connection last showed progress. Our own work between reads is not counted.
        self._received = 0
        self._waited = 0.0

    def take(self, count: int) -> Array:
        data = super().take(count)
        if self.position == self.end:
            self._finish()
        return data

    def _receive(self) -> bytes:
        try:
            if self._response is None:
                self._received, self._waited = 0, 0.0
                self._response = self._file.open(self.position, self.end)
                self._pieces = self._response.iter_raw()
            return self._next_piece()
        except Transient as failure:
            self.close()
            self._retries.wait_after(failure)
            return b""

    def _next_piece(self) -> bytes:
        if self._waited > _PROGRESS_TIMEOUTS * constants.HF_HUB_DOWNLOAD_TIMEOUT:
            raise Transient(f"the download stalled, with only {self._received:,} bytes in {self._waited:.0f} s")
        started = monotonic()
        with transient_network_errors():
            piece = next(self._pieces, b"")
        if not piece:
            raise Transient("the reply was cut short")
        self._received += len(piece)
        self._waited += monotonic() - started
        if self._received >= _PROGRESS_BYTES:
            self._received, self._waited = 0, 0.0
            self._retries.succeeded()
        return piece

    def _finish(self) -> None:
        self._retries.succeeded()
        # Reading to the end of the body lets the connection be used again.
        try:
            with transient_network_errors():
                surplus = bytes(self._pending) or next(self._pieces, b"")
        except Transient:
            surplus = b""
        self.close()
        if surplus:
            raise SourceError(f"{self._file.name}: the server sent more bytes than were asked for")

    def close(self) -> None:
        super().close()
        if self._response is not None:
            self._response.close()
            self._response = None
