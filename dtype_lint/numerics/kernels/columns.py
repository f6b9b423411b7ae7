"""Matrices that are stored column by column, as AWQ and GPTQ do: their values, and their statistics."""

from typing import NamedTuple

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels import backend
from dtype_lint.numerics.kernels.rows import RowStatistics, statistics_of

# Output j of each eight sits in this nibble of its word.
_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]


class ColumnCodes(NamedTuple):
    """A matrix of [outputs, inputs]. Each value is (code - zero) * scale, with those of its input's group."""

    # Contiguous uint8 that holds 32-bit words. AWQ packs eight outputs into a word, as [inputs, outputs / 8].
    # GPTQ packs inputs, lowest bits first, as [inputs * bits / 32, outputs].
    raw: Array
    is_awq: bool
    bits: int
    # Both are [groups, outputs]. The zeros are codes, as uint8.
    scales: Array
    zeros: Array
    # The group of each input.
    groups: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.scales.shape[1], len(self.groups)

    def for_c(self) -> tuple[object, ...]:
        arrays = backend.floats(self.scales), np.ascontiguousarray(self.zeros, np.uint8), self.groups.astype(np.int32)
        return self.raw, self.is_awq, self.bits, *self.shape, len(self.scales), *arrays


def decode_columns(codes: ColumnCodes) -> Array:
    """A new float32 array of [outputs, inputs], in column-major order."""
    if backend.native:
        values = np.empty(codes.shape[::-1], np.float32)
        backend.native.decode_columns(codes.for_c(), values)
    else:
        values = np.subtract(_fields(codes), codes.zeros[codes.groups], dtype=np.float32) * codes.scales[codes.groups]
    return values.T


def column_statistics(codes: ColumnCodes, gain: Array | None = None) -> RowStatistics:
    """For each output, as `row_statistics` gives them."""
    if not backend.native:
        return statistics_of(decode_columns(codes), gain)
    energies = np.empty(codes.shape[0], np.float32)
    return RowStatistics(energies, *backend.native.column_statistics(codes.for_c(), backend.optional(gain), energies))


def _fields(codes: ColumnCodes) -> Array:
    """The unpacked codes, as [inputs, outputs]."""
    outputs, inputs = codes.shape
    words = codes.raw.view("<u4")
    if codes.is_awq:
        fields = (words[:, None] >> np.array(_AWQ_NIBBLES, np.uint32) * 4).reshape(inputs, outputs)
    else:
        words = words.reshape(-1, outputs)
        word, shift = np.divmod(np.arange(inputs, dtype=np.uint32) * codes.bits, 32)
        fields = words[word] >> shift[:, None]
        split = shift + codes.bits > 32
        fields[split] |= words[word[split] + 1] << 32 - shift[split, None]
    masked: Array = fields & (1 << codes.bits) - 1
    return masked
