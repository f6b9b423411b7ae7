"""One store's files laid over another's, as an adapter's are over those of its base model."""

from collections.abc import Callable, Collection, Iterable, Mapping

from dtype_lint.numerics.formats import Array
from dtype_lint.storage.store import Reader, Span, Store

OpenReader = Callable[[Iterable[Span]], Reader]


class OverlayReader(Reader):
    def __init__(self, lower: OpenReader, upper: OpenReader, laid: Mapping[str, str], plan: Iterable[Span]) -> None:
        spans = list(plan)
        self._laid = laid
        self._lower = lower([span for span in spans if span.file not in laid])
        self._upper = upper([span._replace(file=laid[span.file]) for span in spans if span.file in laid])

    def read(self, file: str, begin: int, end: int) -> Array:
        if file in self._laid:
            return self._upper.read(self._laid[file], begin, end)
        return self._lower.read(file, begin, end)

    def close(self) -> None:
        self._lower.close()
        self._upper.close()


class OverlayStore(Store):
    def __init__(self, lower: Store, upper: Store, laid: Mapping[str, str], hidden: Collection[str]) -> None:
        """`laid` gives the upper store's name for each file that is taken from it. `hidden` are of the lower store."""
        self.lower, self.upper, self.laid = lower, upper, laid
        self.revision = upper.revision
        shown = {file: size for file, size in lower.files.items() if file not in hidden}
        self.files = shown | {file: upper.files[own] for file, own in laid.items()}

    def reader(self, plan: Iterable[Span] = ()) -> Reader:
        return OverlayReader(self.lower.reader, self.upper.reader, self.laid, plan)

    def describe(self, file: str) -> str:
        return self._store_of(file).describe(self.laid.get(file, file))

    def confirm_unchanged(self) -> None:
        self.upper.confirm_unchanged()
        self.lower.confirm_unchanged()

    def identity(self, file: str) -> str:
        return self._store_of(file).identity(self.laid.get(file, file))

    def remarks(self) -> list[str]:
        return list(dict.fromkeys([*self.upper.remarks(), *self.lower.remarks()]))

    def is_remote(self, file: str) -> bool:
        return self._store_of(file).is_remote(self.laid.get(file, file))

    def known_sha256(self, file: str) -> str | None:
        return self._store_of(file).known_sha256(self.laid.get(file, file))

    def _store_of(self, file: str) -> Store:
        return self.upper if file in self.laid else self.lower
