"""Row-major codes under a grid of scales: the shape that FP8, FP4 and most integer layouts share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels.rows import Coding, RowCodes
from dtype_lint.storage.store import Span
from dtype_lint.weights.layouts.quantized import QuantizedWeight
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.scheme import Block, ScaleOrder
from dtype_lint.weights.tile import RowTile, Tile
from dtype_lint.weights.weight import Scale, ScaleMap, Undecodable, ceil_div, row_chunks, shape_fault

# Tiled scales are padded to whole tiles of this many rows and columns. In a tile, rows r, r + 32, r + 64 and r + 96 are
# neighbours. See `to_blocked` in torchao 0.18.0's mx_formats/utils.py, and in comfy-kitchen 0.2.44's float_utils.py.
_TILE_ROWS, _TILE_COLS, _ROW_STRIDE = 128, 4, 32


class Grid(NamedTuple):
    """How many rows and columns share a scale, and how many scales that makes for one matrix."""

    block_rows: int
    block_cols: int
    rows: int
    cols: int
    # The blocks start afresh after this many rows of the weight. 0 if they run through the whole matrix.
    chunk_rows: int = 0
    order: ScaleOrder = "rows"

    @property
    def block(self) -> Block:
        return self.block_rows if self.rows > 1 else 0, self.block_cols if self.cols > 1 else 0

    def scale_rows(self, first: int, last: int) -> Array:
        """The row of scales for each of the weight's rows [first, last)."""
        rows = np.arange(first, last)
        if not self.chunk_rows:
            return rows // self.block_rows
        chunk, within = np.divmod(rows, self.chunk_rows)
        indices: Array = chunk * ceil_div(self.chunk_rows, self.block_rows) + within // self.block_rows
        return indices


def fit_grid(scale: Tensor, shape: tuple[int, ...], block: Block | None, order: ScaleOrder = "rows") -> Grid:
    """The grid that the config asks for, or else the one that the shapes imply."""
    if order != "rows":
        return _rearranged_grid(scale, shape, block, order)
    *stack, rows, cols = shape
    stored = [size for size in scale.shape if size != 1]
    blocks = [block] if block else [(0, 0), (1, 0), (128, 128), *_dividing_block(scale.shape, rows, cols)]
    for block_rows, block_cols in blocks:
        block_rows, block_cols = min(block_rows or rows, rows), min(block_cols or cols, cols)
        grid = Grid(block_rows, block_cols, ceil_div(rows, block_rows), ceil_div(cols, block_cols))
        expected = [*stack, grid.rows, grid.cols]
        if stored == [size for size in expected if size != 1] or scale.size == grid.rows * grid.cols == 1:
            return grid
    if block is None:
        raise shape_fault(scale, f"that is no grid of scales over a {list(shape)} weight")
    raise shape_fault(scale, f"a {list(shape)} weight in blocks of {block_rows} x {block_cols} needs {expected}")


def _rearranged_grid(scale: Tensor, shape: tuple[int, ...], block: Block | None, order: ScaleOrder) -> Grid:
    if len(shape) != 2 or block is None or block[0] != 1:
        raise Undecodable(f"scales that are stored in {order} are supported only along the rows of one matrix")
    width = block[1] or shape[1]
    grid = Grid(1, width, shape[0], ceil_div(shape[1], width), order=order)
    if order == "columns":
        if scale.shape != (grid.cols, grid.rows):
            raise shape_fault(scale, f"a {list(shape)} weight in groups of {width} needs {[grid.cols, grid.rows]}")
        return grid
    padded = [ceil_div(grid.rows, _TILE_ROWS) * _TILE_ROWS, ceil_div(grid.cols, _TILE_COLS) * _TILE_COLS]
    if scale.size != padded[0] * padded[1]:
        raise shape_fault(scale, f"a {list(shape)} weight with tiled scales needs {padded}")
    return grid


def chunked_grid(scale: Tensor, shape: tuple[int, ...], block: Block | None, chunks: int) -> Grid | None:
    """The grid of a matrix that was quantized in equal chunks of rows, if the scales have that shape."""
    if chunks == 1 or block is None or min(block) <= 1 or len(shape) != 2 or shape[0] % chunks:
        return None
    chunk_rows = shape[0] // chunks
    grid = Grid(*block, chunks * ceil_div(chunk_rows, block[0]), ceil_div(shape[1], block[1]), chunk_rows)
    return grid if scale.shape == (grid.rows, grid.cols) else None


def _dividing_block(grid: tuple[int, ...], rows: int, cols: int) -> list[tuple[int, int]]:
    if len(grid) < 2 or 0 in grid or rows % grid[-2] or cols % grid[-1]:
        return []
    return [(rows // grid[-2], cols // grid[-1])]


def matrix_shape(codes: Tensor, values_per_item: float = 1) -> tuple[int, ...]:
    if len(codes.shape) not in (2, 3) or 0 in codes.shape:
        raise Undecodable(f"quantized weights of shape {list(codes.shape)} are not supported")
    return (*codes.shape[:-1], math.floor(codes.shape[-1] * values_per_item))


@dataclass(eq=False, slots=True, kw_only=True)
class GridWeight(QuantizedWeight):
    """A subclass overrides `_codes` if its codes are packed."""

    # Whether the scan may put the codes and scales of several weights one under the other, and read them as one.
    is_stackable: ClassVar[bool] = False

    grid: Grid
    block_scale: Scale
    global_scale: Scale | None = None

    @property
    def scale_map(self) -> ScaleMap | None:
        if not self.is_rescalable or self.scale("offset") or self.grid.order != "rows":
            return None
        grid, height = self.grid, self.shape[-2]

        def positions(rows: Array, groups: Array) -> Array:
            expert, within = np.divmod(rows, height)
            scale_rows = expert * grid.rows + grid.scale_rows(0, height)[within]
            # A stack of experts can share one scale.
            return np.asarray((scale_rows * grid.cols + groups) % self.block_scale.tensor.size)

        return ScaleMap(positions, lambda positions: positions // grid.cols, grid.block_cols, self._column_groups)

    def scale_axis(self, axis: int) -> int | None:
        if self.grid.order == "rows":
            return QuantizedWeight.scale_axis(self, axis)
        return 1 if (self.grid.order, axis) == ("columns", 0) else None

    def channel_of_scale(self, scale: Scale, position: int) -> int | None:
        if self.grid.order == "rows":
            return QuantizedWeight.channel_of_scale(self, scale, position)
        return position % self.grid.rows if self.grid.order == "columns" else None

    def spans(self, start: int, stop: int) -> Iterator[Span]:
        yield from QuantizedWeight.spans(self, start, stop)
        if self.grid.order != "rows" and stop - start < self.matrix[0]:
            yield from (scale.tensor.span for scale in self.scales if scale.role in ("weight", "offset"))

    @property
    def _column_groups(self) -> Tensor | None:
        return None

    def tiles(self, read: TensorReader, start: int, stop: int) -> Iterator[Tile]:
        height = self.shape[-2]
        row_bytes = self.tensor.nbytes // self.matrix[0]
        row_size = read.row_size(self.shape[-1], row_bytes)
        for expert in range(start // height, ceil_div(stop, height)):
            base = expert * height
            for first, last in row_chunks(max(start, base), min(stop, base + height), row_size):
                scales = self._row_scales(read, expert, first - base, last - base)
                raw = read.tile_bytes(self.tensor, first * row_bytes, last * row_bytes)
                yield RowTile(first, 0, self._codes(raw.reshape(last - first, row_bytes), scales))

    def _row_scales(self, read: TensorReader, expert: int, first: int, last: int) -> Array:
        """The multipliers for rows [first, last) of one expert, with a column for each block of columns."""
        scales = self._rows_of(self.block_scale, read, expert, first, last)
        if self.global_scale is None:
            return scales
        factors = read.scale(self.global_scale)
        factor = factors[expert if factors.size > 1 else 0]
        multipliers: Array = scales / factor if self.global_scale.divides else scales * factor
        return multipliers

    def _rows_of(self, scale: Scale, read: TensorReader, expert: int, first: int, last: int) -> Array:
        grid = self.grid
        if grid.order == "columns":
            return np.ascontiguousarray(read.scale(scale).reshape(grid.cols, grid.rows)[:, first:last].T)
        if grid.order == "tiles":
            across = ceil_div(grid.cols, _TILE_COLS)
            width = across * _TILE_COLS
            top, bottom = first // _TILE_ROWS * _TILE_ROWS, ceil_div(last, _TILE_ROWS) * _TILE_ROWS
            tiles = read.scale(scale, top * width, bottom * width)
            tiles = tiles.reshape(-1, across, _ROW_STRIDE, _TILE_ROWS // _ROW_STRIDE, _TILE_COLS)
            return tiles.transpose(0, 3, 2, 1, 4).reshape(-1, width)[first - top : last - top, : grid.cols]
        rows = None if grid.block_rows == 1 else grid.scale_rows(first, last)
        top, bottom = (first, last) if rows is None else (int(rows[0]), int(rows[-1]) + 1)
        base = expert * grid.rows if scale.tensor.size > 1 else 0
        scales = read.scale(scale, (base + top) * grid.cols, (base + bottom) * grid.cols).reshape(-1, grid.cols)
        return scales if rows is None else scales[rows - top]

    def _codes(self, raw: Array, scales: Array) -> RowCodes:
        """How the kernels are to read these rows of stored bytes. By default, as the tensor's dtype says."""
        stored = DTYPES[self.tensor.dtype]
        if stored.coding is None:
            raw = stored.decode(raw.reshape(-1)).astype("<f4").view(np.uint8).reshape(len(raw), -1)
        coding = Coding.F32 if stored.coding is None else stored.coding
        return RowCodes(raw, self.shape[-1], coding, stored.table, scales, block=self.grid.block_cols)
