"""The piece of a weight that is compared as one: a whole tensor, one expert, or one projection of a fused matrix."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct

from dtype_lint.flow.rescale import Factor
from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels.rows import RowCodes, decode_rows
from dtype_lint.reference.weights.blocks import in_blocks, tiles_in_blocks
from dtype_lint.results.repairs import Stripes
from dtype_lint.storage.store import Span
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.tile import TILE_VALUES
from dtype_lint.weights.weight import Weight

# A matrix that is stored by columns is read once for each band of this many values.
_BAND_VALUES = 1 << 24


@dataclass(frozen=True, slots=True)
class Part:
    weight: Weight
    # Its rows. For a vector, its values.
    start: int
    stop: int
    # Its number in a stack of experts.
    expert: int | None = None
    # Whether it is stored as [inputs, outputs] and read as [outputs, inputs].
    turned: bool = False
    # 0 or 1 if it is only the even or the odd ones of these rows.
    parity: int | None = None
    # Added to a norm's gain, where the other side stores it with 1 added.
    offset: float = 0.0
    # The factors of a rescale, which are taken out of it as it is read.
    undone: tuple[Factor, ...] = field(default=(), compare=False)

    @classmethod
    def all_of(cls, weight: Weight, *, turned: bool = False) -> list["Part"]:
        if weight.experts:
            return [cls(weight, 0, weight.shape[2 if turned else 1], n, turned) for n in range(weight.experts)]
        return [cls(weight, 0, weight.matrix[1 if len(weight.shape) < 2 or turned else 0], None, turned)]

    @property
    def is_vector(self) -> bool:
        """Stacked biases are a vector for each expert."""
        return len(self.weight.shape) < (2 if self.expert is None else 3)

    @property
    def _rows(self) -> range:
        if self.parity is None:
            return range(self.start, self.stop)
        return range(self.start + self.parity, self.stop, 2)

    @property
    def shape(self) -> tuple[int, int]:
        width = 1 if self.is_vector else self.weight.shape[-2] if self.turned else self.weight.matrix[1]
        return len(self._rows), width

    @property
    def label(self) -> str:
        name = self.weight.name if self.weight.is_bias else self.weight.module
        return name if self.expert is None else f"{name}[{self.expert}]"

    @property
    def is_read_in_bands(self) -> bool:
        return self.turned or not self.weight.rows_are_contiguous

    @property
    def _is_as_stored(self) -> bool:
        return self.parity is None and not (self.turned or self.undone)

    @property
    def is_as_tiled(self) -> bool:
        """Whether the tiles of its weight are its whole rows, in order."""
        return self._is_as_stored and self.weight.rows_are_contiguous and self.shape[1] <= TILE_VALUES

    @property
    def _stored_rows(self) -> tuple[int, int]:
        if self.is_vector:
            return self.expert or 0, (self.expert or 0) + 1
        base = (self.expert or 0) * self.weight.shape[-2]
        return (base, base + self.weight.shape[-2]) if self.turned else (base + self.start, base + self.stop)

    def spans(self) -> Iterator[Span]:
        return self.weight.spans(*self._stored_rows)

    def in_stripes(self, stripes: Stripes | None) -> tuple[Array, Array]:
        """Which of its rows, and which of its columns, are in these stripes of its weight."""
        rows, columns = np.ones(self.shape[0], bool), np.ones(self.shape[1], bool)
        if stripes:
            is_on_rows = (stripes.axis == (self.expert is not None)) != self.turned
            places = (np.array(self._rows) if is_on_rows else np.arange(len(columns))) % stripes.period
            (rows if is_on_rows else columns)[:] = (stripes.start <= places) & (places < stripes.stop)
        return rows, columns

    def vector(self, read: TensorReader) -> Array:
        values: Array = self.weight.dense(read, *self._stored_rows)[
            0, self._rows.start : self.stop : self._rows.step
        ].astype(np.float64)
        for factor in self.undone:
            rows, _ = self.in_stripes(factor.stripes)
            values[rows] = (values[rows] + factor.offset) / factor.value - factor.offset
        return values + self.offset

    def blocks(self, read: TensorReader, width: int) -> Iterator[Array]:
        return map(decode_rows, self.coded_blocks(read, width))

    def coded_blocks(self, read: TensorReader, width: int) -> Iterator[RowCodes]:
        """Its rows, in blocks whose height depends only on `width`, so that any two layouts go in step."""
        if self.is_as_tiled:
            return tiles_in_blocks(self.weight.tiles(read, *self._stored_rows), width)
        codes = self.weight.turned_codes(read, *self._stored_rows) if self._is_as_stored else None
        if codes is None:
            values = self._bands(read) if self.parity is None else _every_other_row(self._bands(read), self.parity)
            codes = (
                RowCodes.of(band[:, :width]) for band in (self._without_rescale(values) if self.undone else values)
            )
        return in_blocks(codes, width)

    def _without_rescale(self, bands: Iterator[Array]) -> Iterator[Array]:
        stripes, first = [(factor.value, *self.in_stripes(factor.stripes)) for factor in self.undone], 0
        for band in bands:
            values = band.astype(np.float32)
            for factor, rows, columns in stripes:
                values[np.ix_(rows[first : first + len(band)], columns)] /= factor
            first += len(band)
            yield values

    def _bands(self, read: TensorReader) -> Iterator[Array]:
        width, (top, bottom) = self.shape[1], self._stored_rows
        if not self.is_read_in_bands and width <= TILE_VALUES:
            yield from (tile.values() for tile in self.weight.tiles(read, top, bottom))
            return
        height = max(TILE_VALUES // width, 1)
        step = height * (_BAND_VALUES // TILE_VALUES if self.is_read_in_bands else 1)
        for first in range(self.start, self.stop, step):
            last = min(first + step, self.stop)
            if self.turned:
                band = np.empty((last - first, width), np.float32)
                for tile in self.weight.tiles(read, top, bottom):
                    band[:, tile.row - top : tile.rows.stop - top] = tile.values()[:, first:last].T
                yield band
            else:
                yield self.weight.dense(read, top - self.start + first, top - self.start + last)


def _every_other_row(bands: Iterator[Array], first: int) -> Iterator[Array]:
    for band in bands:
        yield band[first::2]
        first = (first + len(band)) % 2


class PartPair(Struct, frozen=True, eq=False):
    ours: Part
    theirs: Part
