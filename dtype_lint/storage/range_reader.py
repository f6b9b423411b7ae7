"""Serving many small reads from a few long range requests."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Protocol

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.storage.store import Reader, Span

# To reach a later tensor, a stream reads past earlier ones. It keeps this much of them, for when they are asked for.
_MAX_HELD_BYTES = 32 << 20
_MAX_SIDE_STREAMS = 4


class Stream(Protocol):
    """The bytes of one range in order. Nothing is requested before the first `take`, so `end` can still be moved."""

    position: int
    end: int

    def take(self, count: int) -> Array: ...

    def close(self) -> None: ...


class RemoteFile(Protocol):
    was_read: bool

    def stream(self, begin: int, end: int) -> Stream: ...


class _Run:
    """Neighbouring tensors that one request fetches. They may be read somewhat out of order."""

    def __init__(self, file: RemoteFile, begin: int, end: int) -> None:
        self.begin = begin
        self.stream = file.stream(begin, end)
        self._held: list[tuple[int, Array]] = []
        self._held_bytes = 0

    def read(self, begin: int, end: int) -> Array | None:
        position = self.stream.position
        if begin < position:
            index = bisect.bisect_right(self._held, begin, key=lambda held: held[0]) - 1
            if index < 0 or end > self._held[index][0] + self._held[index][1].size:
                return None
            start, data = self._held[index]
            return data[begin - start : end - start].copy()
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
        self._runs: dict[str, list[_Run]] = defaultdict(list)
        self._side_streams: dict[tuple[str, int], Stream] = {}
        for span in sorted(span for span in plan if span.file in remote and span.end > span.begin):
            self._spans[span.file].append(span)
            runs = self._runs[span.file]
            if runs and span.begin <= runs[-1].stream.end:
                runs[-1].stream.end = max(runs[-1].stream.end, span.end)
            else:
                runs.append(_Run(remote[span.file], span.begin, span.end))

    def read(self, file: str, begin: int, end: int) -> Array:
        if self._cached and file not in self._remote:
            return self._cached.read(file, begin, end)
        if begin == end:
            return np.empty(0, np.uint8)
        runs = self._runs[file]
        index = bisect.bisect_right(runs, begin, key=lambda run: run.begin) - 1
        data = runs[index].read(begin, end) if index >= 0 else None
        return self._read_aside(file, begin, end) if data is None else data

    def _read_aside(self, file: str, begin: int, end: int) -> Array:
        """Read bytes that no run can still give, with a further request that goes on to the end of their tensor."""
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
        for runs in self._runs.values():
            for run in runs:
                run.stream.close()
