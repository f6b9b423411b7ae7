"""Reading the bytes, values and scales of tensors, for the layouts."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.numerics.formats import Array
from dtype_lint.storage.store import Reader, Store
from dtype_lint.weights.weight import LayoutFault, Scale, Weight, ceil_div

_SCALE_PAGE = 1 << 17
# Four values fill whole bytes in every dtype.
_BYTE_ALIGNED = 4


class TensorReader:
    """`on_scales` sees each scale value in `audited` once, in runs, with the index of a run's first value.

    `on_raw` sees the bytes of every read, with their offset in the tensor.
    `decodes` is False if most tiles will be asked only for their statistics, which come straight from their bytes.
    """

    def __init__(
        self,
        reader: Reader,
        on_bytes: Callable[[int], None] = lambda _: None,
        on_scales: Callable[[Scale, int, Array], None] = lambda *_: None,
        audited: Mapping[Scale, range] | None = None,
        on_raw: Callable[[Tensor, int, Array], None] = lambda *_: None,
        decodes: bool = True,
    ) -> None:
        self._decodes = decodes
        self._reader = reader
        self._on_bytes = on_bytes
        self._on_scales = on_scales
        self._on_raw = on_raw
        self._unseen = dict(audited or {})
        self._pages: dict[str, tuple[int, Array]] = {}
        # Set by a layout that finds something wrong in what it reads, and can still decode the weight.
        self.fault: LayoutFault | None = None

    def row_size(self, cols: int, stored_bytes: int) -> int:
        """The room that a row takes in a tile, in float32 values. A tile that is not decoded can have more rows."""
        return cols if self._decodes else stored_bytes // 4

    def expect_decoding(self) -> None:
        """For a weight whose statistics cannot be had from its stored bytes, so that its tiles must stay small."""
        self._decodes = True

    def unobserved(self) -> "TensorReader":
        """For tensors that are not the weight's own, and so are neither counted nor audited with it."""
        return TensorReader(self._reader)

    def raw(self, tensor: Tensor, begin: int = 0, end: int | None = None) -> Array:
        return self._read(self._reader.read, tensor, begin, end)

    def tile_bytes(self, tensor: Tensor, begin: int, end: int) -> Array:
        """Like `raw`. Unless `decodes` is set, the next tile overwrites these bytes."""
        return self._read(self._reader.read if self._decodes else self._reader.borrow, tensor, begin, end)

    def _read(self, read: Callable[[str, int, int], Array], tensor: Tensor, begin: int, end: int | None) -> Array:
        end = tensor.nbytes if end is None else min(end, tensor.nbytes)
        self._on_bytes(end - begin)
        raw = read(tensor.file, tensor.begin + begin, tensor.begin + end)
        self._on_raw(tensor, begin, raw)
        return raw

    def values(self, tensor: Tensor, start: int = 0, stop: int | None = None, dtype: str | None = None) -> Array:
        """Values [start, stop) of the flattened tensor."""
        stored = DTYPES[dtype or tensor.dtype]
        stop = tensor.size if stop is None else stop
        group = _BYTE_ALIGNED if stored.bits < 8 else 1
        first, last = start // group * group, ceil_div(stop, group) * group
        raw = self.raw(tensor, first * stored.bits // 8, last * stored.bits // 8)
        return stored.decode(raw)[start - first : stop - first]

    def scale(self, scale: Scale, start: int = 0, stop: int | None = None) -> Array:
        """Like `values`, in float32, but read ahead in pages: a tile needs only a few scales."""
        size = scale.tensor.size
        stop = size if stop is None else stop
        first, page = self._pages.get(scale.tensor.name) or (start, _NOTHING)
        if not first <= start <= first + page.size:
            first, page = start, _NOTHING
        end = first + page.size
        if stop > end:
            # Read ahead only within the range that this reader audits, since another one reads the rest.
            ahead = min(end + _SCALE_PAGE, self._unseen[scale].stop if scale in self._unseen else stop)
            fresh = self.values(scale.tensor, end, min(size, max(stop, ahead)), scale.dtype)
            fresh = fresh.astype(np.float32, copy=False)
            self._audit(scale, end, fresh)
            first, page = start, np.concatenate((page[start - first :], fresh)) if start < end else fresh
            self._pages[scale.tensor.name] = first, page
        return page[start - first : stop - first]

    def scale_pages(self, scale: Scale) -> Iterator[tuple[int, Array]]:
        """All of a scale's values, a piece at a time, each with the index of its first value."""
        for first in range(0, scale.tensor.size, _SCALE_PAGE):
            yield first, self.values(scale.tensor, first, min(first + _SCALE_PAGE, scale.tensor.size), scale.dtype)

    def finish(self) -> None:
        """Read the audited scale values that decoding did not need."""
        for scale in self._unseen:
            while unseen := self._unseen[scale]:
                values = self.values(scale.tensor, unseen.start, unseen[:_SCALE_PAGE].stop, scale.dtype)
                self._audit(scale, unseen.start, values.astype(np.float32, copy=False))

    def _audit(self, scale: Scale, first: int, values: Array) -> None:
        unseen = self._unseen.get(scale)
        if unseen and first <= unseen.start < first + values.size:
            fresh = values[unseen.start - first : unseen.stop - first]
            self._on_scales(scale, unseen.start, fresh)
            self._unseen[scale] = unseen[fresh.size :]


_NOTHING: Array = np.empty(0, np.float32)


def read_vectors(store: Store, weights: Iterable[Weight]) -> dict[Weight, Array]:
    """Small unquantized tensors, flattened, in float64."""
    wanted = sorted({weight for weight in weights if not weight.scheme}, key=lambda weight: weight.tensor.span)
    with store.reader(weight.tensor.span for weight in wanted) as reader, np.errstate(all="ignore"):
        read = TensorReader(reader)
        return {weight: weight.flattened(read).astype(np.float64) for weight in wanted}
