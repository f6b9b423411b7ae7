"""Serving many small reads from a few long range requests."""

import bisect
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Protocol

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.storage.memory import Stretch, view_in
from dtype_lint.storage.store import Reader, Span

# To reach a later tensor, a stream reads past earlier ones. It keeps this much of them, for when they are asked for.
_MAX_HELD_BYTES = 32 << 20
_MAX_SIDE_STREAMS = 4


class Stream(ABC):
    """The bytes of one range in order. Nothing is requested before the first `take`, so `end` can still be moved."""

    def __init__(self, begin: int, end: int) -> None:
        self.position = begin
        self.end = end
        # Received, and not taken yet.
        self._pending = memoryview(b"")

    @abstractmethod
    def _receive(self) -> bytes:
        """Some bytes from `position` on. If there are none, it is called again."""

    def take(self, count: int) -> Array:
        data = np.empty(count, np.uint8)
        filled = 0
        while filled < count:
            if not self._pending:
                self._pending = memoryview(self._receive())
            piece = self._pending[: count - filled]
            data.data[filled : filled + len(piece)] = piece
            # An empty slice would keep the whole reply in memory.
            self._pending = self._pending[len(piece) :] or memoryview(b"")
            filled += len(piece)
            self.position += len(piece)
        return data

    def close(self) -> None:
        self._pending = memoryview(b"")


class RemoteFile(Protocol):
    was_read: bool

    def stream(self, begin: int, end: int) -> Stream: ...


class _PlannedRequest:
    """Neighbouring tensors that one request fetches. They may be read somewhat out of order."""

    def __init__(self, file: RemoteFile, begin: int, end: int) -> None:
        self.begin = begin
        self.stream = file.stream(begin, end)
        self._held: list[Stretch] = []
        self._held_bytes = 0

    def read(self, begin: int, end: int) -> Array | None:
        """None if the bytes were passed and are not held, or are too far ahead."""
        position = self.stream.position
        if begin < position:
            data = view_in(self._held, begin, end)
            return None if data is None else data.copy()
        if end > self.stream.end or begin - position > _MAX_HELD_BYTES:
            return None
        if begin > position:
            self._held_bytes += begin - position
            while self._held_bytes > _MAX_HELD_BYTES:
                self._held_bytes -= self._held.pop(0)[1].size
            self._held.append((position, self.stream.take(begin - position)))
        return self.stream.take(end - begin)


class RangeReader(Reader):
    def __init__(self, remote: Mapping[str, RemoteFile], plan: Iterable[Span], cached: Reader | None = None) -> None:
        """`cached` reads the files that are not remote."""
        self._remote = remote
        self._cached = cached
        self._spans: dict[str, list[Span]] = defaultdict(list)
        self._requests: dict[str, list[_PlannedRequest]] = defaultdict(list)
        self._side_streams: dict[tuple[str, int], Stream] = {}
        for span in sorted(span for span in plan if span.file in remote and span.end > span.begin):
            self._spans[span.file].append(span)
            requests = self._requests[span.file]
            if requests and span.begin <= requests[-1].stream.end:
                requests[-1].stream.end = max(requests[-1].stream.end, span.end)
            else:
                requests.append(_PlannedRequest(remote[span.file], span.begin, span.end))

    def read(self, file: str, begin: int, end: int) -> Array:
        if self._cached and file not in self._remote:
            return self._cached.read(file, begin, end)
        if begin == end:
            return np.empty(0, np.uint8)
        requests = self._requests[file]
        index = bisect.bisect_right(requests, begin, key=lambda request: request.begin) - 1
        data = requests[index].read(begin, end) if index >= 0 else None
        return self._read_aside(file, begin, end) if data is None else data

    def _read_aside(self, file: str, begin: int, end: int) -> Array:
        """Read bytes that no planned request can still give, with one more that goes on to the end of their tensor."""
        stream = self._side_streams.pop((file, begin), None)
        if stream is None or stream.end < end:
            if stream is not None:
                stream.close()
            spans = self._spans[file]
            index = bisect.bisect_right(spans, begin, key=lambda span: span.begin) - 1
            stream = self._remote[file].stream(begin, max(end, spans[index].end if index >= 0 else 0))
        if len(self._side_streams) >= _MAX_SIDE_STREAMS:
            self._side_streams.pop(next(iter(self._side_streams))).close()
        self._side_streams[file, end] = stream
        return stream.take(end - begin)

    def close(self) -> None:
        if self._cached:
            self._cached.close()
        for stream in self._side_streams.values():
            stream.close()
        for requests in self._requests.values():
            for request in requests:
                request.stream.close()
