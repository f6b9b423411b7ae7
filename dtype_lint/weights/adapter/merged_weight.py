"""A base model's weight with an adapter's changes, which are applied to each tile as it is decoded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import partial

import numpy as np
from msgspec import Struct

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.formats import Array
from dtype_lint.storage.store import Span
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.tile import Tile
from dtype_lint.weights.weight import Weight

# From a tile's values, rows and columns to its new values. The given array is left as it is.
TileStep = Callable[[Array, slice, slice], Array]


def _floats(read: TensorReader, tensor: Tensor, start: int = 0, stop: int | None = None) -> Array:
    return read.values(tensor, start, stop).astype(np.float32, copy=False)


class LowRank(Struct, frozen=True):
    """Adds `scaling * B @ A`, or its transpose.

    For a stack of experts, PEFT keeps A as [experts, rank, inputs] and B as [outputs, rank, experts].
    """

    a: Tensor
    b: Tensor
    scaling: float
    transposed: bool = False
    experts: int = 1
    # For a weight that is a part of one expert in the stack: that expert, and the row at which the part begins.
    expert: int | None = None
    first_row: int = 0

    @property
    def sources(self) -> tuple[Tensor, ...]:
        return self.a, self.b

    def step(self, read: TensorReader, start: int, stop: int) -> TileStep:
        height = self.a.size // self.a.shape[0] if self.transposed else self.b.shape[0]
        offset = (self.expert or 0) * height + self.first_row
        held: dict[int, tuple[int, Array, Array]] = {}

        def add(values: Array, rows: slice, cols: slice) -> Array:
            change = np.empty(values.shape, np.float32)
            top, bottom = rows.start + offset, rows.stop + offset
            for expert in range(top // height, (bottom - 1) // height + 1):
                begin = expert * height
                if expert not in held:
                    held.clear()
                    first, last = max(start + offset - begin, 0), min(stop + offset - begin, height)
                    held[expert] = begin + first, *self._factors(read, expert, first, last)
                first, left, right = held[expert]
                low, high = max(top, begin), min(bottom, begin + height)
                np.matmul(left[low - first : high - first], right[:, cols], out=change[low - top : high - top])
            change += values
            return change

        return add

    def _factors(self, read: TensorReader, expert: int, start: int, stop: int) -> tuple[Array, Array]:
        """Two matrices whose product is rows [start, stop) of one expert's change."""
        rank, inputs = self.a.shape[0] // self.experts, self.a.size // self.a.shape[0]
        a_start, width = expert * rank * inputs, rank * self.experts
        if self.transposed:
            # Looking up one token must not read the factor of the whole vocabulary.
            begins = range(a_start, a_start + rank * inputs, inputs)
            left = np.stack([_floats(read, self.a, begin + start, begin + stop) for begin in begins], axis=1)
            right = _floats(read, self.b).reshape(-1, rank, self.experts)[:, :, expert].T
        else:
            left = _floats(read, self.b, start * width, stop * width).reshape(-1, rank, self.experts)[:, :, expert]
            right = _floats(read, self.a, a_start, a_start + rank * inputs).reshape(rank, inputs)
        return left * np.float32(self.scaling), np.ascontiguousarray(right)


class DoraMagnitudes(Struct, frozen=True, eq=False):
    """DoRA gives each output channel a learnt length."""

    tensor: Tensor
    # Whether the output channels are the weight's columns, as in an embedding.
    transposed: bool
    # The learnt length over the present one. It takes a reading of the whole weight, so `measured` fills it in.
    factors: Array | None = None

    @property
    def sources(self) -> tuple[Tensor, ...]:
        return (self.tensor,)

    def measured(self, read: TensorReader, weight: Weight) -> "DoraMagnitudes":
        squares = np.zeros(self.tensor.size)
        for tile in weight.tiles(read, 0, weight.matrix[0]):
            channels, axis = (tile.cols, 0) if self.transposed else (tile.rows, 1)
            squares[channels] += np.square(tile.values(), dtype=np.float64).sum(axis)
        factors = _floats(read, self.tensor) / np.sqrt(squares)
        return DoraMagnitudes(self.tensor, self.transposed, factors.astype(np.float32))

    def step(self, read: TensorReader, start: int, stop: int) -> TileStep:
        factors = self.factors
        assert factors is not None
        return lambda values, rows, cols: values * (factors[cols] if self.transposed else factors[rows, None])


class AddedBias(Struct, frozen=True):
    tensor: Tensor
    scaling: float

    @property
    def sources(self) -> tuple[Tensor, ...]:
        return (self.tensor,)

    def step(self, read: TensorReader, start: int, stop: int) -> TileStep:
        added = _floats(read, self.tensor) * np.float32(self.scaling)
        return lambda values, _, cols: values + added[cols]


class TokenRows(Struct, frozen=True):
    """Replaces the rows of the tokens that were trained."""

    tensor: Tensor
    tokens: tuple[int, ...]

    @property
    def sources(self) -> tuple[Tensor, ...]:
        return (self.tensor,)

    def step(self, read: TensorReader, start: int, stop: int) -> TileStep:
        tokens, trained = np.array(self.tokens), _floats(read, self.tensor).reshape(self.tensor.shape)

        def put(values: Array, rows: slice, cols: slice) -> Array:
            inside = (rows.start <= tokens) & (tokens < rows.stop)
            values = values.copy()
            values[tokens[inside] - rows.start] = trained[inside, cols]
            return values

        return put


Update = LowRank | DoraMagnitudes | AddedBias | TokenRows


class _MergedTile(Tile):
    def __init__(self, base: Tile, steps: list[TileStep]) -> None:
        super().__init__(base.row, base.col, base.shape, partial(_merged_values, base, steps))
        self._base = base

    def wiped(self) -> bool:
        return self._base.wiped()


def _merged_values(base: Tile, steps: list[TileStep]) -> Array:
    values = base.values().astype(np.float32, copy=False)
    for step in steps:
        values = step(values, base.rows, base.cols)
    return values


@dataclass(eq=False, slots=True, kw_only=True)
class MergedWeight(Weight):
    """It keeps the base's tensors, layout and scales, so that those are checked as they would be with no adapter."""

    base: Weight
    updates: tuple[Update, ...]

    @property
    def as_stored(self) -> Weight:
        return self.base.as_stored

    @property
    def rows_are_contiguous(self) -> bool:
        return self.base.rows_are_contiguous

    def spans(self, start: int, stop: int) -> Iterator[Span]:
        return self.base.spans(start, stop)

    def tiles(self, read: TensorReader, start: int, stop: int) -> Iterator[Tile]:
        read.expect_decoding()
        steps = [update.step(read.unobserved(), start, stop) for update in self.updates]
        return (_MergedTile(tile, steps) for tile in self.base.tiles(read, start, stop))

    def flattened(self, read: TensorReader) -> Array:
        return self.dense(read).ravel()


def merged(base: Weight, updates: tuple[Update, ...]) -> MergedWeight:
    shared = {field.name: getattr(base, field.name) for field in fields(Weight) if field.init}
    return MergedWeight(**shared, base=base, updates=updates)
