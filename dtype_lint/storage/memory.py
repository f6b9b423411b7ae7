"""Bytes that were read before anyone asked for them, and are held in memory."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter

from dtype_lint.numerics.formats import Array
from dtype_lint.storage.store import Reader, Span, Store

# Some bytes of a file, after the offset at which they start.
Stretch = tuple[int, Array]

_OFFSET = itemgetter(0)


def view_in(stretches: Sequence[Stretch], begin: int, end: int) -> Array | None:
    """Bytes [begin, end), if one of the stretches holds them all. The stretches are in the file's order."""
    index = bisect.bisect_right(stretches, begin, key=_OFFSET) - 1
    if index < 0:
        return None
    start, data = stretches[index]
    return data[begin - start : end - start] if end - start <= data.size else None


class MemoryReader(Reader):
    def __init__(self, stretches: Mapping[str, Sequence[Stretch]], fallback: Reader | None = None) -> None:
        """`stretches` are by file. `fallback` reads any other bytes, and is closed with this reader."""
        self._stretches = stretches
        self._fallback = fallback

    def view(self, file: str, begin: int, end: int) -> Array:
        """Bytes that are known to be held, without copying them."""
        data = view_in(self._stretches[file], begin, end)
        assert data is not None
        return data

    def read(self, file: str, begin: int, end: int) -> Array:
        data = view_in(self._stretches.get(file, ()), begin, end)
        if data is not None:
            return data.copy()
        assert self._fallback is not None
        return self._fallback.read(file, begin, end)

    def close(self) -> None:
        if self._fallback:
            self._fallback.close()


def read_stretches(reader: Reader, spans: Iterable[tuple[str, int, int]]) -> dict[str, list[Stretch]]:
    """The bytes of the spans, by file. Spans that touch each other take one read."""
    edges: dict[str, list[list[int]]] = defaultdict(list)
    for file, begin, end in sorted(spans):
        joined = edges[file]
        if joined and begin <= joined[-1][1]:
            joined[-1][1] = max(end, joined[-1][1])
        else:
            joined.append([begin, end])
    return {file: [(begin, reader.read(file, begin, end)) for begin, end in joined] for file, joined in edges.items()}


def prefetch(store: Store, spans: Iterable[Span]) -> MemoryReader:
    """Downloads the spans now. Any other bytes are fetched when they are read."""
    plan = sorted(set(spans))
    with store.reader(plan) as reader:
        return MemoryReader(read_stretches(reader, plan), fallback=store.reader())
