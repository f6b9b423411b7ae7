"""The rows of a matrix that are kept in memory, to be quantized once its largest value is known."""

from functools import cache
from typing import NamedTuple

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.weights.tile import Tile
from dtype_lint.weights.weight import ceil_div

_RANDOM_ROWS = 32
_SPREAD_VALUES = 1 << 21


@cache
def _random_rows(rows: int) -> Array:
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, _RANDOM_ROWS), replace=False))


@cache
def _sample_with_no_zero_rows(rows: int, band: int) -> Array:
    return np.union1d(np.arange(0, rows, band), _random_rows(rows))


class _SampledTile(NamedTuple):
    rows: Array
    cols: slice
    values: Array


class RowSample:
    """A few random rows, the row with the largest value, and the first row that is not zero in each band of rows.

    A small matrix has bands of one row, so all of it is kept.
    """

    def __init__(self, rows: int, cols: int) -> None:
        self._cols = cols
        # An odd height, so that both of two interleaved matrices are sampled.
        self._band = ceil_div(rows * cols, _SPREAD_VALUES) | 1
        self._usual = _sample_with_no_zero_rows(rows, self._band)
        self._parts: list[_SampledTile] = []
        self._peak = 0.0
        self._peak_row: list[_SampledTile] = []

    def add(self, tile: Tile, values: Array, peaks: Array) -> None:
        """`values` are the tile's, in any form. `peaks` holds every row's largest magnitude so far, with this tile."""
        chosen = self._chosen(peaks, tile.row, tile.rows.stop)
        if chosen.size:
            self._parts.append(_SampledTile(chosen, tile.cols, values[chosen - tile.row]))
        row = int(peaks[tile.rows].argmax())
        if peaks[tile.row + row] > self._peak and tile.shape[1] == self._cols:
            self._peak = peaks[tile.row + row]
            self._peak_row = [_SampledTile(np.array([tile.row + row]), tile.cols, values[[row]])]

    def merge(self, other: "RowSample") -> None:
        """Take in the sample of the rows that come next."""
        self._parts += other._parts
        if other._peak > self._peak:
            self._peak, self._peak_row = other._peak, other._peak_row

    def rows(self, peaks: Array) -> Array:
        """The numbers of the sampled rows. They do not depend on how the matrix was divided among tasks."""
        return np.unique(np.concatenate([self._chosen(peaks, 0, peaks.size), *(part.rows for part in self._peak_row)]))

    def few_rows(self, peaks: Array) -> Array:
        """A small part of the sample, with no row of zeros."""
        rows = _random_rows(peaks.size)
        if peaks[rows].all():
            return rows
        rows = self._chosen(peaks, 0, peaks.size)
        rows = rows[peaks[rows] > 0]
        return rows[:: ceil_div(rows.size, _RANDOM_ROWS)]

    def values(self, rows: Array) -> Array:
        """Some of the sampled rows, whose numbers are in rising order."""
        values = np.zeros((rows.size, self._cols), self._parts[0].values.dtype)
        for part in (*self._parts, *self._peak_row):
            places = np.searchsorted(rows, part.rows).clip(max=rows.size - 1)
            wanted = rows[places] == part.rows
            values[places[wanted], part.cols] = part.values if wanted.all() else part.values[wanted]
        return values

    def _chosen(self, peaks: Array, start: int, stop: int) -> Array:
        first = start - start % self._band
        if peaks[first:stop].all():
            rows = self._usual
        else:
            live = np.flatnonzero(peaks[first:stop]) + first
            rows = np.union1d(live[np.diff(live // self._band, prepend=-1) > 0], _random_rows(peaks.size))
        return rows[rows.searchsorted(start) : rows.searchsorted(stop)]
