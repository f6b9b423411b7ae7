"""A checkpoint as an fp16 runtime holds it, so that verification sees what a rescale loses to rounding."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.numerics.formats import FP16, Array
from dtype_lint.storage.store import Reader, Span, Store


class Rounded(NamedTuple):
    tensor: Tensor
    # For a scale that divides, which the runtime turns into a multiplier before it rounds it.
    as_reciprocal: bool = False


class RoundedStore(Store):
    """The same files, with the values of some tensors rounded to fp16 and left in their stored dtype."""

    def __init__(self, store: Store, tensors: Iterable[Rounded]) -> None:
        self.files, self.revision = store.files, store.revision
        self._store = store
        self._tensors: dict[str, list[Rounded]] = defaultdict(list)
        for rounded in tensors:
            if rounded.tensor.dtype in ("F32", "BF16"):
                self._tensors[rounded.tensor.file].append(rounded)

    def reader(self, plan: Iterable[Span] = ()) -> Reader:
        return _RoundingReader(self._store.reader(plan), self._tensors)

    def describe(self, file: str) -> str:
        return self._store.describe(file)


class _RoundingReader(Reader):
    def __init__(self, reader: Reader, tensors: dict[str, list[Rounded]]) -> None:
        self._reader = reader
        self._tensors = tensors

    def read(self, file: str, begin: int, end: int) -> Array:
        data = self._reader.read(file, begin, end)
        for tensor, as_reciprocal in self._tensors.get(file, ()):
            if end <= tensor.begin or tensor.end <= begin:
                continue
            raw = data[max(tensor.begin - begin, 0) : tensor.end - begin]
            values = DTYPES[tensor.dtype].decode(raw)
            with np.errstate(divide="ignore"):
                rounded = (1 / FP16.round(1 / values) if as_reciprocal else FP16.round(values)).astype("<f4")
            # Rounding a bf16 value to fp16 only drops bits, so the result is a bf16 value too.
            raw[:] = (rounded if tensor.dtype == "F32" else rounded.view("<u2")[1::2].copy()).view(np.uint8)
        return data

    def close(self) -> None:
        self._reader.close()
