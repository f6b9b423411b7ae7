"""One store's files laid over another's, as an adapter's are over those of its base model."""

from collections.abc import Callable, Collection, Iterable, Mapping

from dtype_lint.numerics.formats import Array
from dtype_lint.storage.store import Reader, Span, Store

OpenReader = Callable[[Iterable[Span]], Reader]


class OverlayReader(Reader):
    def __init__(self, lower: OpenReader, upper: OpenReader, in_upper: Mapping[str, str], plan: Iterable[Span]) -> None:
        spans = list(plan)
        self._in_upper = in_upper
        self._lower = lower([span for span in spans if span.file not in in_upper])
        self._upper = upper([span._replace(file=in_upper[span.file]) for span in spans if span.file in in_upper])

    def read(self, file: str, begin: int, end: int) -> Array:
        if file in self._in_upper:
            return self._upper.read(self._in_upper[file], begin, end)
        return self._lower.read(file, begin, end)

    def close(self) -> None:
        self._lower.close()
        self._upper.close()


class OverlayStore(Store):
    def __init__(self, lower: Store, upper: Store, in_upper: Mapping[str, str], hidden: Collection[str]) -> None:
        """`in_upper` has the upper store's name for each file taken from it. `hidden` lists files of the lower."""
        self.lower, self.upper, self.in_upper = lower, upper, in_upper
        self.revision = upper.revision
        shown = {file: size for file, size in lower.files.items() if file not in hidden}
        self.files = shown | {file: upper.files[name] for file, name in in_upper.items()}

    def reader(self, plan: Iterable[Span] = ()) -> Reader:
        return OverlayReader(self.lower.reader, self.upper.reader, self.in_upper, plan)

    def describe(self, file: str) -> str:
        return self._store_of(file).describe(self.in_upper.get(file, file))

    def confirm_unchanged(self) -> None:
        self.upper.confirm_unchanged()
        self.lower.confirm_unchanged()

    def identity(self, file: str) -> str:
        return self._store_of(file).identity(self.in_upper.get(file, file))

    def remarks(self) -> list[str]:
        return list(dict.fromkeys([*self.upper.remarks(), *self.lower.remarks()]))

    def is_remote(self, file: str) -> bool:
        return self._store_of(file).is_remote(self.in_upper.get(file, file))

    def known_sha256(self, file: str) -> str | None:
        return self._store_of(file).known_sha256(self.in_upper.get(file, file))

    def _store_of(self, file: str) -> Store:
        return self.upper if file in self.in_upper else self.lower
