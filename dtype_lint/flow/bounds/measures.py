"""What the ops ask the scan to gather."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dtype_lint.flow.bounds.images import aimed_patches, input_range, ordinary_patches, run_patches
from dtype_lint.flow.bounds.value import Normalized, Pixels
from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels.rows import RowCodes, column_peaks
from dtype_lint.scan.measure import Measure
from dtype_lint.weights.tile import RowTile, Tile
from dtype_lint.weights.weight import Weight


class Lengths(NamedTuple):
    """For each row w of a weight that follows a norm with gain g and bias B."""

    # The length of w * g, less its mean where the norm centres its input.
    centred: Array
    plain: Array
    # w·B, and |w|·|B|.
    shift: Array
    shift_terms: Array


class Responses(NamedTuple):
    """For each row w of a weight that reads pixels."""

    # w·centre and |w|·radius, of the range of the input.
    centre: Array
    radius: Array
    # The outputs for the patches that are built to drive it highest and lowest.
    highest: Array
    lowest: Array
    # The outputs for the ordinary patches, as [patches, rows].
    ordinary: Array

    @classmethod
    def of(cls, statistics: Array) -> "Responses":
        return cls(statistics[0], statistics[1], statistics[2], statistics[3], statistics[4:])


class _Sums(NamedTuple):
    """What `Lengths` is made from."""

    squares: Array
    weighted: Array
    shift: Array
    shift_terms: Array


class _OfRows(Measure):
    def __init__(self, weights: Sequence[Weight], statistics: int, shape: tuple[int, int], transposed: bool) -> None:
        super().__init__(weights, statistics, shape[0])
        self._inputs = shape[1]
        self.is_by_rows = not transposed

    def add(self, total: Array, tile: Tile) -> None:
        if self.is_by_rows:
            self._add_rows(total[:, tile.rows], tile)
            return
        for expert, first, rows in tile.by_expert(self._inputs):
            values = tile.values()[rows]
            turned = Tile(expert * self.shape[1] + tile.col, first, values.T.shape, values.T.copy)
            self._add_rows(total[:, turned.rows], turned)

    def _add_rows(self, total: Array, tile: Tile) -> None:
        raise NotImplementedError


class RowLengths(_OfRows):
    """Each row's length after a norm's gain. After a norm that centres or has a bias, all of `Lengths`."""

    def __init__(
        self, weights: Sequence[Weight], shape: tuple[int, int], transposed: bool, norm: Normalized | None
    ) -> None:
        self._shifted = norm is not None and (norm.centred or norm.offset is not None)
        super().__init__(weights, len(Lengths._fields) if self._shifted else 1, shape, transposed)
        self.decodes = self._shifted or transposed
        self._norm = norm
        self._gain = norm.column_gain if norm else None
        self._offset = None if norm is None or norm.offset is None else norm.offset.astype(np.float32)

    def _add_rows(self, total: Array, tile: Tile) -> None:
        if not self._shifted or self._gain is None:
            total += tile.energy(self._gain)
            return
        sums, values = _Sums(*total), tile.values()
        sums.squares[:] += tile.energy(self._gain)
        sums.weighted[:] += np.vecdot(values, self._gain.values[tile.cols])
        if self._offset is not None:
            sums.shift[:] += np.vecdot(values, self._offset[tile.cols])
            sums.shift_terms[:] += np.vecdot(np.abs(values), np.abs(self._offset[tile.cols]))

    def finish(self, total: Array) -> Array:
        if not self._shifted or self._norm is None:
            return np.sqrt(total)
        sums = _Sums(*total)
        mean_part = np.square(sums.weighted) / self._inputs if self._norm.centred else 0
        centred = np.sqrt(np.maximum(sums.squares - mean_part, 0))
        return np.stack(Lengths(centred, np.sqrt(sums.squares), sums.shift, sums.shift_terms))


class ImageResponse(_OfRows):
    """Gathers `Responses`."""

    def __init__(self, weights: Sequence[Weight], shape: tuple[int, int], transposed: bool, pixels: Pixels) -> None:
        patches = ordinary_patches(pixels, shape[1])
        super().__init__(weights, len(Responses._fields) - 1 + len(patches), shape, transposed)
        self._pixels = pixels
        self._ordinary = run_patches(pixels, np.stack(list(patches.values()))).astype(np.float32)
        low, high = input_range(pixels, shape[1])
        if pixels.outer is not None:
            low, high = np.full_like(low, -pixels.outer), np.full_like(high, pixels.outer)
        self._centre, self._radius = (low + high) / 2, np.abs(high - low) / 2

    def _add_rows(self, total: Array, tile: Tile) -> None:
        rows, responses = tile.values(), Responses.of(total)
        responses.centre[:] += rows @ self._centre[tile.cols]
        responses.radius[:] += np.abs(rows) @ self._radius[tile.cols]
        responses.ordinary[:] += np.vecdot(rows, self._ordinary[:, None, tile.cols])
        for outputs, aim in ((responses.highest, rows), (responses.lowest, -rows)):
            if tile.shape[1] == self._inputs:
                outputs[:] = np.vecdot(rows, run_patches(self._pixels, aimed_patches(self._pixels, aim)))
            else:
                # Building a patch takes the whole row. An ordinary patch's output is still a real one.
                outputs[:] = responses.ordinary[0]


class ColumnPeaks(Measure):
    """Each column's largest magnitude over a table's rows, and the row that holds it."""

    decodes = False

    def __init__(self, weights: Sequence[Weight]) -> None:
        super().__init__(weights, 2, weights[0].shape[-1])

    def start(self, weight: Weight) -> Array:
        return np.zeros(self.shape)

    def add(self, total: Array, tile: Tile) -> None:
        width = total.shape[1]
        first = tile.col % width
        if first + tile.shape[1] > width:
            # Tables of three axes have several vectors to a row, and a tile can start within one.
            padded = np.pad(tile.values(), ((0, 0), (first, -(first + tile.shape[1]) % width)))
            codes, first = RowCodes.of(padded.reshape(-1, width)), 0
        else:
            codes = tile.codes if isinstance(tile, RowTile) else RowCodes.of(tile.values())
        known, rows = total[:, first : first + codes.cols]
        peaks, owners = column_peaks(codes)
        np.copyto(rows, tile.row + owners, where=peaks > known)
        np.maximum(known, peaks, out=known)

    def merge(self, total: Array, other: Array) -> None:
        total[:] = np.where((other[0] > total[0]) | np.isnan(other[0]), other, total)


class BiasValues(Measure):
    def __init__(self, weights: Sequence[Weight]) -> None:
        super().__init__(weights, 1, weights[0].shape[-1])
        self.folded |= len(weights[0].shape) > 1

    def start(self, weight: Weight) -> Array:
        return np.zeros(weight.matrix)

    def add(self, total: Array, tile: Tile) -> None:
        total[tile.rows, tile.cols] = tile.values()

    def finish(self, total: Array) -> Array:
        return total.reshape(1, -1)
