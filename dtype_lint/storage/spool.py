"""Keeping downloaded bytes in a temporary file, so that reading them again needs no second download."""

import bisect
import tempfile
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.storage.store import Reader, Span
from dtype_lint.util.progress import notices

# Downloading less than this again costs less than splitting a request around it.
_WORTH_SKIPPING_BYTES = 16 << 10


class Spool:
    """The file has no name, so the system removes it however the process ends. Any thread may use it.

    It is only a cache: if the disk fails or fills up, the spool empties itself and the bytes are downloaded again.
    """

    def __init__(self, folder: Path, sizes: Mapping[str, int]) -> None:
        """`sizes` names the files whose bytes it keeps."""
        self._folder = folder
        self._sizes = sizes
        self._file = tempfile.TemporaryFile(prefix="dtype-lint-", dir=folder)  # noqa: SIM115 - `close` closes it
        self._lock = threading.Lock()
        # Each file gets a region of its own size when its first bytes arrive.
        self._offsets: dict[str, int] = {}
        self._end = 0
        # The first and the end position of each stretch that is held, in order.
        self._edges: list[int] = []

    def worth_fetching(self, plan: Iterable[Span]) -> list[Span]:
        with self._lock:
            return [span for span in plan if span.end - span.begin < _WORTH_SKIPPING_BYTES or not self._holds(span)]

    def get(self, span: Span) -> Array | None:
        with self._lock:
            if not self._holds(span):
                return None
            data = np.empty(span.end - span.begin, np.uint8)
            try:
                self._file.seek(self._offsets[span.file] + span.begin)
                return data if self._file.readinto(data.data) == data.size else None
            except OSError as cause:
                self._give_up(cause)
                return None

    def put(self, span: Span, data: Array) -> None:
        with self._lock:
            if self._file.closed or span.file not in self._sizes or not data.size:
                return
            if span.file not in self._offsets:
                self._offsets[span.file] = self._end
                self._end += self._sizes[span.file]
            begin = self._offsets[span.file] + span.begin
            try:
                self._file.seek(begin)
                self._file.write(data.data)
                self._file.flush()
            except OSError as cause:
                self._give_up(cause)
            else:
                self._add_stretch(begin, begin + data.size)

    def close(self) -> None:
        with self._lock:
            self._discard()

    def _holds(self, span: Span) -> bool:
        if span.file not in self._offsets:
            return False
        offset = self._offsets[span.file]
        index = bisect.bisect_right(self._edges, offset + span.begin)
        # An odd number of edges lies before a position that is inside a stretch.
        return index % 2 == 1 and offset + span.end <= self._edges[index]

    def _add_stretch(self, begin: int, end: int) -> None:
        """It is joined with the stretches that it touches, so the list stays short."""
        first, last = bisect.bisect_left(self._edges, begin), bisect.bisect_right(self._edges, end)
        self._edges[first:last] = [edge for edge, index in ((begin, first), (end, last)) if index % 2 == 0]

    def _give_up(self, cause: OSError) -> None:
        self._discard()
        notices.warning(
            "The temporary copy of the download in %s failed (%s), so weights will be downloaded more than once.",
            self._folder,
            cause.strerror,
        )

    def _discard(self) -> None:
        self._edges.clear()
        with suppress(OSError):  # closing tries once more to write what a full disk refused
            self._file.close()


class SpoolingReader(Reader):
    def __init__(self, spool: Spool, downloader: Reader) -> None:
        self._spool = spool
        self._downloader = downloader

    def read(self, file: str, begin: int, end: int) -> Array:
        span = Span(file, begin, end)
        data = self._spool.get(span)
        if data is None:
            data = self._downloader.read(*span)
            self._spool.put(span, data)
        return data

    def close(self) -> None:
        self._downloader.close()
