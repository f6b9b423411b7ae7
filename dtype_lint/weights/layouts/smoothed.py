"""A quantized weight whose input is first multiplied by a factor for each channel, as AWQ and SmoothQuant have it.

The factors are multiplied into its columns, so that it stands for all that the module does to its input.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels.rows import RowStatistics
from dtype_lint.results.repairs import Edit, Stripes
from dtype_lint.storage.store import Span
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.tile import Tile
from dtype_lint.weights.weight import Scale, Undecodable, Weight, shape_fault


class _SmoothedTile(Tile):
    def __init__(self, base: Tile, factors: Array) -> None:
        super().__init__(base.row, base.col, base.shape, lambda: base.values() * factors)
        self._base, self._factors = base, factors

    def wiped(self) -> bool:
        return self._base.wiped()

    def _gather(self, gain: Array | None) -> RowStatistics:
        return self._base._gather(self._factors if gain is None else self._factors * gain)


@dataclass(eq=False, slots=True, kw_only=True)
class SmoothedWeight(Weight):
    base: Weight
    factors: Scale

    @property
    def as_stored(self) -> Weight:
        return self.base

    @property
    def rows_are_contiguous(self) -> bool:
        return self.base.rows_are_contiguous

    def scale_axis(self, axis: int) -> int | None:
        return self.base.scale_axis(axis)

    def multiplied(self, factor: float, stripes: Stripes | None = None) -> list[Edit]:
        return self.base.multiplied(factor, stripes)

    def spans(self, start: int, stop: int) -> Iterator[Span]:
        yield from self.base.spans(start, stop)
        yield self.factors.tensor.span

    def tiles(self, read: TensorReader, start: int, stop: int) -> Iterator[Tile]:
        factors = read.scale(self.factors)
        return (_SmoothedTile(tile, factors[tile.cols]) for tile in self.base.tiles(read, start, stop))


@dataclass(eq=False, slots=True, kw_only=True)
class _RescalableSmoothedWeight(SmoothedWeight):
    is_rescalable = True


def smoothed(base: Weight, tensor: Tensor) -> SmoothedWeight:
    """Raises Undecodable."""
    if len(base.shape) != 2:
        raise Undecodable("smoothing factors are not supported for stacked experts")
    if tensor.size != base.shape[1] or not DTYPES[tensor.dtype].is_float:
        raise shape_fault(tensor, f"the weight needs a float for each of its {base.shape[1]} inputs")
    factors = Scale(tensor, "smoothing", 1.0, tensor.dtype)
    shared = {field.name: getattr(base, field.name) for field in fields(Weight) if field.init}
    shared |= {"parts": (*base.parts, tensor), "scales": (*base.scales, factors)}
    return (_RescalableSmoothedWeight if base.is_rescalable else SmoothedWeight)(**shared, base=base, factors=factors)
