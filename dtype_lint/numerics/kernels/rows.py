"""Matrices that are stored row by row: their values, and their statistics straight from the stored bytes."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from dtype_lint.numerics.formats import E4M3, Array
from dtype_lint.numerics.kernels import backend
from dtype_lint.numerics.kernels.backend import optional

# The usual group of AWQ and GPTQ, which divide by its range.
GROUP = 128


class Coding(IntEnum):
    """How bytes become numbers. `c/rows.h` has the same list."""

    F32 = 0
    BF16 = 1
    F16 = 2
    E4M3 = 3
    I8 = 4
    # Looked up in a table of 256 values, or of 16.
    BYTES = 5
    NIBBLES_LOW_FIRST = 6
    NIBBLES_HIGH_FIRST = 7


_BITS = (32, 16, 16, 8, 8, 8, 4, 4)


class RowCodes(NamedTuple):
    """Each value is (code - zero) * scale, where `block` neighbouring columns share a scale and a zero."""

    # Contiguous uint8 of [rows, bytes], at any alignment. A row may end in padding.
    raw: Array
    cols: int
    coding: Coding
    table: Array | None = None
    # Both are [rows, blocks]. Zeros come only with scales.
    scales: Array | None = None
    zeros: Array | None = None
    block: int = 1

    @classmethod
    def of(cls, values: Array) -> "RowCodes":
        """A matrix that is decoded already."""
        return cls(backend.floats(values).view(np.uint8), values.shape[1], Coding.F32)

    def for_c(self) -> tuple[object, ...]:
        raw, cols, coding, table, scales, zeros, block = self
        table = E4M3.code_values if coding == Coding.E4M3 else table
        return raw, *raw.shape, cols, coding, optional(table), optional(scales), optional(zeros), block


class RowStatistics(NamedTuple):
    # Each row's sum of squares, after multiplying its columns by a gain.
    energies: Array
    # The range of the energies. NaN if one of them is.
    lowest: float
    highest: float
    # The smallest magnitude among the first values that are not zero in each GROUP of columns. Every group that is
    # not all zeros reaches it, or holds NaN. Only whole groups of unscaled floats are looked at; otherwise it is 0.
    group_floor: float = 0.0


def decode_rows(codes: RowCodes) -> Array:
    """A new float32 array of [rows, cols]."""
    if backend.native:
        values: Array = np.empty((len(codes.raw), codes.cols), np.float32)
        backend.native.decode_rows(codes.for_c(), values)
        return values
    values = _numbers(codes)[:, : codes.cols].astype(np.float32)
    if codes.zeros is not None:
        values -= _for_each_column(codes.zeros, codes)
    if codes.scales is not None:
        values *= _for_each_column(codes.scales, codes)
    return values


def decode_flat(coding: Coding, table: Array | None, raw: Array) -> Array:
    """The float32 values of a flat array of bytes."""
    values: Array = decode_rows(RowCodes(raw[None], raw.size * 8 // _BITS[coding], coding, table))[0]
    return values


def row_statistics(codes: RowCodes, gain: Array | None = None) -> RowStatistics:
    if backend.native:
        energies = np.empty(len(codes.raw), np.float32)
        return RowStatistics(energies, *backend.native.row_statistics(codes.for_c(), optional(gain), energies))
    values = decode_rows(codes)
    statistics = statistics_of(values, gain)
    if codes.coding > Coding.F16 or codes.scales is not None or codes.cols % GROUP:
        return statistics
    groups = values.reshape(-1, GROUP)
    firsts = np.abs(groups[np.arange(len(groups)), (groups != 0).argmax(axis=1)])
    return statistics._replace(group_floor=float(firsts.min(initial=np.inf, where=firsts > 0)))


def column_peaks(codes: RowCodes) -> tuple[Array, Array]:
    """Each column's largest magnitude, and the first row that has it. With a NaN, it is NaN and one of those rows."""
    if backend.native:
        peaks, rows = np.zeros(codes.cols, np.float32), np.zeros(codes.cols, np.int32)
        backend.native.column_peaks(codes.for_c(), peaks, rows)
        return peaks, rows
    magnitudes = np.abs(decode_rows(codes))
    return magnitudes.max(axis=0), magnitudes.argmax(axis=0)


def statistics_of(values: Array, gain: Array | None) -> RowStatistics:
    """The statistics of a matrix that is decoded already."""
    weighted = values if gain is None else values * gain
    energies = np.vecdot(weighted, weighted)
    return RowStatistics(energies, float(energies.min()), float(energies.max()))


def _numbers(codes: RowCodes) -> Array:
    raw = codes.raw
    match codes.coding:
        case Coding.F32:
            return raw.view("<f4")
        case Coding.BF16:
            return (raw.view("<u2").astype(np.uint32) << 16).view(np.float32)
        case Coding.F16:
            return raw.view("<f2")
        case Coding.E4M3:
            return E4M3.code_values.take(raw)
        case Coding.I8:
            return raw.view(np.int8)
    assert codes.table is not None
    table = codes.table
    if codes.coding != Coding.BYTES:
        # The two numbers in each possible byte.
        low, high = np.tile(table, 16), np.repeat(table, 16)
        table = np.column_stack((low, high) if codes.coding == Coding.NIBBLES_LOW_FIRST else (high, low))
    return table.take(raw, axis=0).reshape(len(raw), raw.shape[1] * 8 // _BITS[codes.coding])


def _for_each_column(per_block: Array, codes: RowCodes) -> Array:
    return np.repeat(per_block.astype(np.float32), min(codes.block, codes.cols), axis=1)[:, : codes.cols]
