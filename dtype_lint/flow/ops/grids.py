"""Ops of vision towers, whose rows are the patches of an image."""

import math
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from dtype_lint.flow.bounds.measures import ColumnPeaks
from dtype_lint.flow.bounds.value import SUM_ROUNDING, UNKNOWN, Value, unbounded
from dtype_lint.flow.graph import Node
from dtype_lint.flow.ops.base import (
    Absorbs,
    BoundContext,
    NeededShapes,
    Op,
    Passes,
    RunContext,
    ScalingRule,
    Width,
    needed_head_size,
)
from dtype_lint.flow.pattern.step import Count, Positive, TensorName, ValueName
from dtype_lint.flow.rows import Grid, Rows, Sample, require
from dtype_lint.numerics.formats import Array

_Side = Annotated[int, Meta(gt=0, le=256)]
# torch's bicubic filter has this parameter, and its four weights then add up to at most 1.375 in magnitude.
_CUBIC = -0.75
_MOST_GAIN = {"nearest": 1.0, "bilinear": 1.0, "bicubic": 1.375**2, "by_axis": 2.0}


class StoredRow(Op):
    """A stored vector, such as a class token, once for each input."""

    is_module = False

    stored_row: TensorName

    def tensor_names(self) -> list[str]:
        return [self.stored_row]

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        return Width(math.prod(node.weights[0].shape)) if node.weights else None

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """Its magnitudes."""
        stored = context.vector(node.weights)
        return UNKNOWN if stored is None else Value(np.abs(stored))

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        tokens = given[0].tokens.on_grids(lambda _: (1,))
        return Rows(np.tile(context.vector(node.weights[0]), (len(tokens.samples), 1)), tokens)

    def scaling(self, node: Node) -> ScalingRule:
        return Absorbs()


class _Rearrangement(Op, kw_only=True):
    @property
    def can_grow(self) -> bool:
        return False

    def scaling(self, node: Node) -> ScalingRule:
        return Passes(node.inputs)


class Prepend(_Rearrangement):
    """Given `[a stored_row, patches]`, the patches of each input with that row before them."""

    prepend: Annotated[list[ValueName], Meta(min_length=2, max_length=2)]

    def operands(self) -> list[str]:
        return self.prepend

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        return given[1]

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The larger of the bounds."""
        first, rest = (value.peak for value in given)
        if rest is None:
            return UNKNOWN
        return Value(np.maximum(first, rest)) if first is not None and first.size == rest.size else unbounded(rest.size)

    def check_rows(self, given: list[Rows]) -> None:
        first, rest = given
        require(
            first.values.shape == (len(rest.tokens.samples), rest.width), "it has no row of that width to put first"
        )

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        first, rest = given
        values = np.insert(rest.values, [span.start for span in rest.tokens.spans], first.values, axis=0)
        return Rows(values, rest.tokens.on_grids(leading=rest.tokens.samples[0].leading + 1))


class Take(_Rearrangement):
    """Of each input, its `first` or `last` row, the `mean` of its rows, or its `patches` without any class token."""

    take: Literal["first", "last", "mean", "patches"]

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The input's bound."""
        return given[0]

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        taken = [
            values.mean(axis=0, keepdims=True)
            if self.take == "mean"
            else {"first": values[:1], "last": values[-1:], "patches": values[sample.leading :]}[self.take]
            for sample, values in given[0].by_sample()
        ]
        return Rows(
            np.concatenate(taken), given[0].tokens.on_grids(lambda grid: grid if self.take == "patches" else (1,))
        )


class Pool(_Rearrangement):
    """The mean of each square of so many patches a side."""

    pool: _Side

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The input's bound."""
        return Value(given[0].peak)

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        return _by_squares(given[0], self.pool, lambda squares: squares.mean(axis=1))


class Merge(_Rearrangement):
    """One row for each square of so many patches a side, which holds theirs one after the other. With `by_channel` it
    holds the first channel of each patch, then the second, and so on."""

    merge: _Side
    by_channel: bool = False

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        return given[0] and Width(given[0].size * self.merge**2)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The input's bound."""
        peak = given[0].peak
        return UNKNOWN if peak is None else Value((np.repeat if self.by_channel else np.tile)(peak, self.merge**2))

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        return _by_squares(
            given[0], self.merge, lambda squares: (squares.mT if self.by_channel else squares).reshape(len(squares), -1)
        )


def _plane(sample: Sample) -> Grid:
    require(len(sample.grid) == 2, "its input is not the patches of an image")
    return sample.grid


def _by_squares(given: Rows, side: int, reduce: Callable[[Array], Array]) -> Rows:
    """`reduce` is given [squares, patches, channels]."""
    reduced = []
    for sample, values in given.by_sample():
        rows, columns = _plane(sample)
        require(not (rows % side or columns % side), f"{rows} by {columns} patches do not form squares of {side}")
        squares = values[sample.leading :].reshape(rows // side, side, columns // side, side, -1).swapaxes(1, 2)
        reduced.append(reduce(squares.reshape(-1, side**2, given.width)))
    return Rows(np.concatenate(reduced), given.tokens.on_grids(lambda grid: tuple(count // side for count in grid)))


class GridPositions(Op):
    """For each row of its input, the vector of its place in a square table, whose first rows are for any class token.
    On another grid than the table's, `resample` takes the `nearest` before it, or interpolates: `bicubic`, or
    `bilinear` from corner to corner. `by_axis` adds the vectors of its column and its row, from a pair of tables.
    `side` is the side of the square that the config promises."""

    noun = "embedding"
    streams_weights = True

    grid_positions: TensorName
    resample: Literal["nearest", "bicubic", "bilinear", "by_axis"] = "nearest"
    side: Count | None = None

    @property
    def mixes_tokens(self) -> bool:
        return True

    def tensor_names(self) -> list[str]:
        return [self.grid_positions]

    def needed_shapes(self, node: Node, given: Width | None, output: Width | None) -> NeededShapes:
        for table in node.weights:
            if output and table.shape:
                yield table, (*map(Width, table.shape[:-1]), output)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The column's largest magnitude; 1.9 times that for `bicubic`, and twice for `by_axis`."""
        if len(node.weights[0].shape) < 2:
            return UNKNOWN
        peak = context.measure(node, "columns", node.weights, lambda: ColumnPeaks(node.weights))[0]
        return Value(peak * _MOST_GAIN[self.resample] * SUM_ROUNDING)

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        (source,), table = given, node.weights[0]
        require(len(table.shape) >= 2 and table.shape[-1] == source.width, f"it has no vectors of {source.width}")
        samples = source.tokens.samples
        if self.resample == "by_axis":
            longest = max(max(_plane(sample)) for sample in samples)
            require(
                len(table.shape) == 3 and table.shape[0] == 2 and longest <= table.shape[1], "it has too few vectors"
            )
            columns, rows = (
                context.table(table, axis, axis + 1).reshape(-1, source.width)[:longest].copy() for axis in (0, 1)
            )
            planes = (rows[: sample.grid[0], None] + columns[: sample.grid[1]] for sample in samples)
            return source.holding(np.concatenate([plane.reshape(-1, source.width) for plane in planes]))
        vectors = context.table(table, 0, table.matrix[0]).reshape(-1, source.width)
        return source.holding(np.concatenate([self._resampled(vectors, sample) for sample in samples]))

    def _resampled(self, vectors: Array, sample: Sample) -> Array:
        side = math.isqrt(max(len(vectors) - sample.leading, 0))
        require(side and side**2 + sample.leading == len(vectors), f"{len(vectors)} vectors form no square")
        require(self.side in (None, side), f"it has {side} places a side, and the config gives {self.side}")
        if _plane(sample) == (side, side):
            return vectors
        down, across = (self._shares(count, side) for count in sample.grid)
        plane = across @ (down @ vectors[sample.leading :].reshape(side, -1)).reshape(len(down), side, -1)
        return np.concatenate([vectors[: sample.leading], plane.reshape(-1, vectors.shape[1])])

    def _shares(self, count: int, side: int) -> Array:
        """How much each of `count` places along an axis takes from each of the table's."""
        places, shares = np.arange(count), np.zeros((count, side), np.float32)
        if self.resample == "nearest":
            shares[places, places * side // count] = 1
            return shares
        is_cubic = self.resample == "bicubic"
        centres = (places + 0.5) * side / count - 0.5 if is_cubic else np.linspace(0, side - 1, count)
        for step in range(-1, 3):
            taps = np.floor(centres).astype(int) + step
            far = np.abs(centres - taps)
            cubic = np.where(
                far <= 1, ((_CUBIC + 2) * far - _CUBIC - 3) * far**2 + 1, _CUBIC * (far - 1) * (far - 2) ** 2
            )
            shares[places, taps.clip(0, side - 1)] += cubic if is_cubic else np.maximum(1 - far, 0)
        return shares

    def scaling(self, node: Node) -> ScalingRule:
        return Absorbs()


class GridRope(Op):
    """Rotary embedding of a named value by the row and the column of each patch, in heads of `head_size` and with base
    `theta`. In the `layout` of `halves`, the first half of the pairs turn with the row and the rest with the column.
    With `alternating`, those two take turns at the frequencies. With `separate`, the first half of a head is rotated by
    the column as if it were a head, and the second by the row."""

    noun = "rotary embedding"

    grid_rope: ValueName
    head_size: Count | None = None
    theta: Positive = 10_000.0
    layout: Literal["halves", "alternating", "separate"] = "halves"

    @property
    def mixes_tokens(self) -> bool:
        return True

    def operands(self) -> list[str]:
        return [self.grid_rope]

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The hypotenuse with the largest channel."""
        peak = given[0].peak
        return UNKNOWN if peak is None else Value(np.hypot(peak, peak.max()))

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        size, samples = needed_head_size(node, self.head_size), given[0].tokens.samples
        heads = given[0].in_heads(size)
        require(size % 4 == 0 and not samples[0].leading, "its heads or its rows cannot be rotated along two axes")
        rows, columns = np.concatenate([np.indices(_plane(sample)).reshape(2, -1) for sample in samples], axis=1)
        frequencies = self.theta ** -(np.arange(0, size, 2) / size)
        by_row = np.outer(rows, frequencies[::2])
        by_column = np.outer(columns, frequencies[1::2] if self.layout == "alternating" else frequencies[::2])
        # The axes are tokens, heads, groups that are rotated by themselves, the two values of a pair, and pairs.
        angles = (
            np.stack([by_column, by_row], 1) if self.layout == "separate" else np.hstack([by_row, by_column])[:, None]
        )
        cosine, sine = (wave(angles[:, None]).astype(np.float32) for wave in (np.cos, np.sin))
        first, second = np.moveaxis(heads.reshape(*heads.shape[:2], angles.shape[1], 2, -1), 3, 0)
        turned = np.stack([first * cosine - second * sine, second * cosine + first * sine], axis=3)
        return given[0].holding(turned.reshape(len(heads), -1))

    def scaling(self, node: Node) -> ScalingRule:
        return Passes(node.inputs)
