"""A tensor that holds its values directly."""

from collections.abc import Iterator
from dataclasses import dataclass

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.numerics.kernels.rows import RowCodes
from dtype_lint.weights.place import module_of
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.tile import TILE_VALUES, RowTile, Tile
from dtype_lint.weights.weight import Weight, row_chunks


@dataclass(eq=False, slots=True, kw_only=True)
class PlainWeight(Weight):
    is_rescalable = True

    def scale_axis(self, axis: int) -> int:
        return axis

    def tiles(self, read: TensorReader, start: int, stop: int) -> Iterator[Tile]:
        cols, stored = self.matrix[1], DTYPES[self.tensor.dtype]
        for first, last in row_chunks(start, stop, read.row_size(cols, cols * stored.bits // 8)):
            # Only a row too long for one tile takes this loop more than once.
            for col in range(0, cols, TILE_VALUES):
                shape = (last - first, min(TILE_VALUES, cols - col))
                begin = first * cols + col
                end = begin + shape[0] * shape[1]
                if stored.coding is not None and stored.bits >= 8:
                    raw = read.tile_bytes(self.tensor, begin * stored.bits // 8, end * stored.bits // 8)
                    yield RowTile(
                        first, col, RowCodes(raw.reshape(shape[0], -1), shape[1], stored.coding, stored.table)
                    )
                else:
                    yield Tile(first, col, shape, read.values(self.tensor, begin, end).view)


def plain_weight(tensor: Tensor) -> Weight:
    module = module_of(tensor.name)
    return PlainWeight(name=tensor.name, module=module, tensor=tensor, parts=(tensor,), shape=tensor.shape)
