"""Multiplying a weight with some inputs, tile by tile, while the scan reads it."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels.multiply import Matrix, PackedTokens
from dtype_lint.numerics.quantizers import fake_quantize
from dtype_lint.numerics.targets import Target
from dtype_lint.util.threads import share_out
from dtype_lint.weights.tile import TILE_VALUES, Tile
from dtype_lint.weights.weight import Weight, ceil_div

_MAX_LOGITS = 1 << 20
_SHARES = 4


class Product(Struct, frozen=True, dict=True):
    """What to multiply a weight with."""

    # An array of [tokens, inputs] for each matrix: one, or as many as the weight stacks, for experts or for groups.
    inputs: tuple[Array, ...]
    transposed: bool = False
    # Logits are large. Past this many tokens, only each output's highest and lowest value are kept.
    full_tokens: int | None = None
    # To predict what quantizing would do: the format that the weight is rounded to first, and the weight's amax.
    quantized_to: tuple[Target, float] | None = None

    @classmethod
    def identity(cls, weight: Weight) -> "Product":
        """Its result is the matrix itself."""
        return _Identity((np.empty((weight.matrix[1], 0), np.float32),))

    @cached_property
    def tokens(self) -> tuple[PackedTokens, ...]:
        """Cached, so that all the pieces of a weight share one rearranged copy."""
        return tuple(map(PackedTokens, self.inputs))


class _Identity(Product, frozen=True):
    """Its input has only the right number of rows, since nothing needs to be multiplied."""


class OutputShare(Struct):
    """A share of one matrix's result, to be added to its outputs from `first` on."""

    expert: int
    first: int
    # An array of [outputs, tokens].
    values: Array


class ProductTally:
    def __init__(self, product: Product, weight: Weight, start: int, stop: int) -> None:
        self._product = product
        self._weight = weight
        self._width = weight.matrix[1]
        self._height = height = weight.matrix[0] // len(product.inputs)
        # By expert: the first of its outputs that these rows add to, and how many.
        self._outputs: dict[int, tuple[int, int]] = {}
        for expert in range(start // height, (stop - 1) // height + 1):
            first, last = max(start - expert * height, 0), min(stop - expert * height, height)
            self._outputs[expert] = (0, self._width) if product.transposed else (first, last - first)
        # An expert that no token reached need not be decoded.
        self._reached = {expert for expert in self._outputs if len(product.inputs[expert])}
        self._sums: dict[int, OutputShare] = {}
        self._finished: list[OutputShare] = []

    @property
    def decodes(self) -> bool:
        """Whether it needs the values of each tile, and not only the stored codes."""
        product, is_changed = self._product, self._weight.as_stored is not self._weight
        is_plain = not (is_changed or product.quantized_to or product.transposed or isinstance(product, _Identity))
        return any(not (is_plain and product.tokens[expert].takes_codes) for expert in self._reached)

    def add(self, tile: Tile) -> None:
        product = self._product
        for expert, row, rows in tile.by_expert(self._height):
            if expert not in self._reached:
                continue
            if isinstance(product, _Identity):
                share = self._sum(expert)
                share.values[row - share.first :][: rows.stop - rows.start, tile.cols] = tile.values()[rows]
            elif product.transposed:
                values = self._values(tile, rows)
                self._sum(expert).values[tile.cols] += values.T @ product.inputs[expert][:, row : row + len(values)].T
            elif product.tokens[expert].takes_codes and not product.quantized_to:
                self._multiply(tile, expert, row, tile.stored(), rows)
            else:
                self._multiply(tile, expert, row, self._values(tile, rows), slice(0, rows.stop - rows.start))

    def _values(self, tile: Tile, rows: slice) -> Array:
        values = tile.values()[rows]
        if not self._product.quantized_to:
            return values
        target, amax = self._product.quantized_to
        return fake_quantize(values, target, np.full(len(values), amax))

    def _multiply(self, tile: Tile, expert: int, row: int, weights: Matrix, rows: slice) -> None:
        """These `rows` of `weights` are the expert's from `row` on."""
        tokens, count = self._product.tokens[expert], rows.stop - rows.start
        if self._product.full_tokens is not None and tile.shape[1] == self._width:
            # Nothing more will be added to these logits, so only a few rows of them need exist at a time.
            width = len(self._product.inputs[expert])
            step = max(_MAX_LOGITS // width, 1)
            for first in range(0, count, step):
                logits = np.zeros((min(step, count - first), width), np.float32)
                tokens.add_product(logits, weights, rows.start + first)
                self._finished.append(self._reduced(OutputShare(expert, row + first, logits)))
            return
        share = self._sum(expert)
        outputs = share.values[row - share.first :][:count]

        def add_rows(first: int) -> None:
            tokens.add_product(outputs[first : first + step], weights, rows.start + first, tile.col)

        # One thread reads all of a weight that is stored by column, so the others help to multiply it.
        is_shared = not self._weight.rows_are_contiguous and count * tile.shape[1] >= TILE_VALUES // 2
        step = ceil_div(count, _SHARES) if is_shared else count
        share_out(add_rows, range(0, count, step))

    def _sum(self, expert: int) -> OutputShare:
        if expert not in self._sums:
            first, count = self._outputs[expert]
            tokens = len(self._product.inputs[expert])
            self._sums[expert] = OutputShare(expert, first, np.zeros((count, tokens), np.float32))
        return self._sums[expert]

    def _reduced(self, share: OutputShare) -> OutputShare:
        full_tokens = self._product.full_tokens
        if full_tokens is not None:
            rest = share.values[:, full_tokens:]
            share.values = np.column_stack((share.values[:, :full_tokens], rest.max(axis=1), rest.min(axis=1)))
        return share

    def finish(self) -> list[OutputShare]:
        return [*self._finished, *map(self._reduced, self._sums.values())]
