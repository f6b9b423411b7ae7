"""Which of the sixteen codes a 4-bit weight uses, and which bits of its packed words ever change.

A broken packer leaves out about half of the codes, or loses some of the eight places in each word.
"""

import math
from typing import NamedTuple

import numpy as np

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.formats import Array
from dtype_lint.weights.weight import Weight

# A lost bit leaves 8 codes, and a lost sign 8 or 9. Healthy weights use 15 or 16, and ternary or 2-bit ones up to 4.
_SUSPECT_COUNTS = range(5, 10)
_TERNARY_COUNT = 3
_FEWEST_VALUES = 1024
# So many bytes of a healthy weight show that it is no suspect, so that the rest need not be looked at.
_SAMPLE_BYTES = 128
_BYTES = np.arange(256)
# A set of codes has a bit for each.
_ALL_CODES = 0xFFFF
_CODES_IN_BYTE: Array = (1 << (_BYTES & 15) | 1 << (_BYTES >> 4)).astype(np.uint16)
_CODE_OF_SIGNED_BYTE: Array = (1 << np.clip(_BYTES.astype(np.int8).astype(int) + 8, 0, 15)).astype(np.uint16)
_WORD_BYTES, _ALL_BITS = 4, 0xFFFFFFFF


class PackingFault(NamedTuple):
    # The codes in use, if they are only about half of all.
    few_codes: tuple[int, ...] = ()
    # Otherwise, the bits that are the same in all 32-bit words.
    stuck_bits: int = 0

    @property
    def lost_places(self) -> int:
        """How many of a word's eight codes never change."""
        return f"{self.stuck_bits:x}".count("f")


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


def _changing_bits(sample: Array) -> Array:
    """For each row of bytes, which must be whole words."""
    words = sample.view("<u4")
    bits: Array = np.bitwise_or.reduce(words, axis=-1) ^ np.bitwise_and.reduce(words, axis=-1)
    return bits


def _set_bits(offset: int, raw: Array) -> int:
    """The bits that are set in some word, for bytes that start at this offset in their tensor."""
    whole_words = np.pad(raw, (offset % _WORD_BYTES, -(offset + raw.size) % _WORD_BYTES))
    return int(np.bitwise_or.reduce(whole_words.view("<u4")))


def may_be_packed_wrongly(weight: Weight, raw: Array) -> bool:
    """`raw` has a row of bytes for each of several weights that are stored like this one."""
    if (table := _codes_by_byte(weight)) is None:
        return False
    sample = raw[:, :_SAMPLE_BYTES]
    is_healthy = np.bitwise_count(_codes_in(sample, table)) >= _SUSPECT_COUNTS.stop
    if table is _CODES_IN_BYTE:
        is_healthy &= _changing_bits(sample) == _ALL_BITS
    for row in raw[~is_healthy]:
        tally = CodeTally(weight)
        tally.add(weight.tensor, 0, row)
        if tally.finish():
            return True
    return False


class CodeTally:
    def __init__(self, weight: Weight) -> None:
        self._tensor, self._table = weight.tensor.name, _codes_by_byte(weight)
        self._seen = 0
        # The bits that were 1 in some word, and those that were 0. Codes that are not packed have no place to lose.
        self._ones = self._zeros = 0 if self._table is _CODES_IN_BYTE else _ALL_BITS

    def add(self, tensor: Tensor, offset: int, raw: Array) -> None:
        if self._table is None or tensor.name != self._tensor:
            return
        sample = raw[:_SAMPLE_BYTES]
        # A hexadecimal digit is a packed code, and this is far quicker than numpy on so few bytes.
        has_many_codes = self._table is _CODES_IN_BYTE and len(set(sample.tobytes().hex())) >= _SUSPECT_COUNTS.stop
        if has_many_codes and sample.size == _SAMPLE_BYTES and int(_changing_bits(sample)) == _ALL_BITS:
            self._seen, self._ones, self._zeros, self._table = _ALL_CODES, _ALL_BITS, _ALL_BITS, None
            return
        self._seen |= int(_codes_in(raw, self._table))
        if self._stuck_bits:
            self._ones |= _set_bits(offset, raw)
            self._zeros |= _set_bits(offset, ~raw)
        if self._seen.bit_count() >= _SUSPECT_COUNTS.stop and not self._stuck_bits:
            self._table = None

    @property
    def _stuck_bits(self) -> int:
        return _ALL_BITS & ~(self._ones & self._zeros)

    def merge(self, other: "CodeTally") -> None:
        self._seen |= other._seen
        self._ones |= other._ones
        self._zeros |= other._zeros

    def finish(self) -> PackingFault | None:
        count, stuck = self._seen.bit_count(), self._stuck_bits
        if count in _SUSPECT_COUNTS:
            return PackingFault(tuple(code for code in range(16) if self._seen >> code & 1))
        # Where all words are the same, no place stands out.
        if stuck in (0, _ALL_BITS) or count < _TERNARY_COUNT:
            return None
        fault = PackingFault(stuck_bits=stuck)
        # A 2-bit weight leaves some bits alone in every place, but no whole place.
        return fault if fault.lost_places or count >= _SUSPECT_COUNTS.stop else None
