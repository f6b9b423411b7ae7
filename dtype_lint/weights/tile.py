"""A piece of a weight, small enough to stay in the CPU's cache."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from msgspec import Struct

from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels.columns import ColumnCodes, column_statistics, decode_columns
from dtype_lint.numerics.kernels.multiply import Matrix
from dtype_lint.numerics.kernels.rows import RowCodes, RowStatistics, decode_rows, row_statistics, statistics_of
from dtype_lint.numerics.kernels.searches import magnitude_range

TILE_VALUES = 1 << 19


class Gain(Struct, frozen=True):
    """A factor for each column, with the range of their magnitudes."""

    values: Array
    low: float
    high: float

    @classmethod
    def of(cls, values: Array) -> "Gain":
        magnitudes = np.abs(values)
        return cls(values.astype(np.float32), float(magnitudes.min()), float(magnitudes.max()))


class Tile:
    """Some rows and columns of a weight seen as a matrix, starting at `row` and `col`.

    A healthy tile is judged from its row energies alone, which a layout can compute without
    ever forming its values.
    """

    def __init__(self, row: int, col: int, shape: tuple[int, int], decode: Callable[[], Array]) -> None:
        self.row = row
        self.col = col
        self.shape = shape
        self._decode = decode
        self._values: Array | None = None
        self._statistics: RowStatistics | None = None
        # The gain that the statistics were gathered with.
        self._gain: Gain | None = None

    @property
    def rows(self) -> slice:
        return slice(self.row, self.row + self.shape[0])

    @property
    def cols(self) -> slice:
        return slice(self.col, self.col + self.shape[1])

    def values(self) -> Array:
        if self._values is None:
            self._values = self._decode().reshape(self.shape)
        return self._values

    def stored(self) -> Matrix:
        """Its codes, if the kernels can decode them, and otherwise its values."""
        return self.values()

    def by_expert(self, height: int) -> Iterator[tuple[int, int, slice]]:
        """For each expert of this height: its number, its first row that is here, and its rows within the tile."""
        for expert in range(self.row // height, (self.rows.stop - 1) // height + 1):
            first, last = max(self.row, expert * height), min(self.rows.stop, (expert + 1) * height)
            yield expert, first - expert * height, slice(first - self.row, last - self.row)

    def energy(self, gain: Gain | None = None) -> Array:
        """Each row's sum of squares, after multiplying its columns by `gain`."""
        return self._statistics_with(gain).energies

    def peak_range(self) -> tuple[float, float]:
        """A floor and a ceiling on the largest magnitude of every row. NaN if a value is NaN."""
        # Reuse the statistics that a bound gathered, unless its gain is so small in some column that it hides it.
        gain = self._gain if self._gain and self._gain.low > 1e-3 * self._gain.high else None
        statistics = self._statistics_with(gain)
        low, high = (gain.low, gain.high) if gain else (1.0, 1.0)
        floor = (statistics.lowest / self.shape[1]) ** 0.5 / high
        # The margins are far more than the rounding of a float32 sum.
        return floor * 0.99, statistics.highest**0.5 / low * 1.01

    def group_floor(self) -> float:
        """A floor on the largest magnitude of every group of columns that is not all zeros."""
        return self._statistics_with(self._gain).group_floor

    def wiped(self) -> bool:
        """Whether a zero scale erases codes that are not zero."""
        return False

    def _statistics_with(self, gain: Gain | None) -> RowStatistics:
        if self._statistics is None or self._gain is not gain:
            self._statistics, self._gain = self._gather(None if gain is None else gain.values[self.cols]), gain
        return self._statistics

    def _gather(self, gain: Array | None) -> RowStatistics:
        return statistics_of(self.values(), gain)


class RowTile(Tile):
    """A tile of a layout that is stored row by row. Its bytes are decoded only if the values are asked for."""

    def __init__(self, row: int, col: int, codes: RowCodes) -> None:
        super().__init__(row, col, (len(codes.raw), codes.cols), partial(decode_rows, codes))
        self.codes = codes

    def stored(self) -> Matrix:
        return self.codes

    def wiped(self) -> bool:
        codes = self.codes
        if codes.scales is None or magnitude_range(codes.scales)[0] > 0:
            return False
        is_zero = codes.scales == 0
        rows = is_zero.any(axis=1)
        zeros = None if codes.zeros is None else codes.zeros[rows]
        suspects = codes._replace(raw=codes.raw[rows], scales=np.ones_like(is_zero[rows]), zeros=zeros)
        return bool(decode_rows(suspects)[is_zero[rows][:, np.arange(codes.cols) // codes.block]].any())

    def _gather(self, gain: Array | None) -> RowStatistics:
        return row_statistics(self.codes, gain)


class OffsetTile(Tile):
    """Like RowTile, with a number added to each block of scaled codes."""

    def __init__(self, row: int, codes: RowCodes, offsets: Array) -> None:
        def decode() -> Array:
            values: Array = decode_rows(codes).reshape(*offsets.shape, codes.block)
            values += offsets[..., None]
            return values

        super().__init__(row, 0, (len(offsets), codes.cols), decode)
        self._codes, self._offsets = codes, offsets

    def wiped(self) -> bool:
        return RowTile(self.row, 0, self._codes).wiped()

    def _gather(self, gain: Array | None) -> RowStatistics:
        """The kernels subtract a zero point before they scale. Any offset can be written so, unless its scale is 0."""
        assert self._codes.scales is not None
        zeros = -self._offsets / self._codes.scales
        if not np.isfinite(zeros).all():
            return super()._gather(gain)
        return row_statistics(self._codes._replace(zeros=zeros), gain)


class ColumnTile(Tile):
    """Like RowTile, for a layout that is stored column by column. It has all of the weight's rows."""

    def __init__(self, col: int, codes: ColumnCodes) -> None:
        super().__init__(0, col, codes.shape, partial(decode_columns, codes))
        self.codes = codes

    def stored(self) -> Matrix:
        return self.codes

    def wiped(self) -> bool:
        scales = self.codes.scales
        return not magnitude_range(scales)[0] > 0 and bool(
            decode_columns(self.codes._replace(scales=scales == 0)).any()
        )

    def _gather(self, gain: Array | None) -> RowStatistics:
        return column_statistics(self.codes, gain)
