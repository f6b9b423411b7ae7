"""Which of the sixteen codes a 4-bit weight uses. A broken packer leaves about half of them out."""

import math

import numpy as np

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.formats import Array
from dtype_lint.weights.weight import Weight

# A lost bit leaves 8 codes, and a lost sign 8 or 9. Healthy weights use 15 or 16, and ternary or 2-bit ones up to 4.
_SUSPECT_COUNTS = range(5, 10)
_FEWEST_VALUES = 1024
# So many bytes of a healthy weight hold more codes than a suspect has, so that the rest need not be looked at.
_SAMPLE_BYTES = 128
_BYTES = np.arange(256)
# A set of codes has a bit for each.
_ALL_CODES = 0xFFFF
_CODES_IN_BYTE: Array = (1 << (_BYTES & 15) | 1 << (_BYTES >> 4)).astype(np.uint16)
_CODE_OF_SIGNED_BYTE: Array = (1 << np.clip(_BYTES.astype(np.int8).astype(int) + 8, 0, 15)).astype(np.uint16)


def _codes_by_byte(weight: Weight) -> Array | None:
    """None unless it has 4-bit codes, and enough of them to judge."""
    values = math.prod(weight.shape)
    if weight.scheme is None or weight.scheme.weights.bits != 4 or values < _FEWEST_VALUES:
        return None
    if weight.tensor.dtype == "I8" and weight.tensor.nbytes == values:
        return _CODE_OF_SIGNED_BYTE
    return _CODES_IN_BYTE if 2 * weight.tensor.nbytes == values else None


def _codes_in(raw: Array, table: Array) -> Array:
    """The set of codes in each row of bytes."""
    codes: Array = np.bitwise_or.reduce(table[raw], axis=-1)
    return codes


def may_lack_codes(weight: Weight, raw: Array) -> bool:
    """`raw` has a row of bytes for each of several weights that are stored like this one."""
    if (table := _codes_by_byte(weight)) is None:
        return False
    unsure = raw[np.bitwise_count(_codes_in(raw[:, :_SAMPLE_BYTES], table)) < _SUSPECT_COUNTS.stop]
    return bool(len(unsure)) and any(each.bit_count() in _SUSPECT_COUNTS for each in _codes_in(unsure, table).tolist())


class CodeTally:
    def __init__(self, weight: Weight) -> None:
        self._tensor, self._table = weight.tensor.name, _codes_by_byte(weight)
        self._seen = 0

    def add(self, tensor: Tensor, raw: Array) -> None:
        if self._table is None or tensor.name != self._tensor:
            return
        # A hexadecimal digit is a packed code, and this is far quicker than numpy on so few bytes.
        digits = set(raw[:_SAMPLE_BYTES].tobytes().hex()) if self._table is _CODES_IN_BYTE else ()
        self._seen |= _ALL_CODES if len(digits) >= _SUSPECT_COUNTS.stop else int(_codes_in(raw, self._table))
        if self._seen.bit_count() >= _SUSPECT_COUNTS.stop:
            self._table = None

    def merge(self, other: "CodeTally") -> None:
        self._seen |= other._seen

    def finish(self) -> tuple[int, ...]:
        """The codes in use, if they are suspiciously few."""
        if self._seen.bit_count() not in _SUSPECT_COUNTS:
            return ()
        return tuple(code for code in range(16) if self._seen >> code & 1)
