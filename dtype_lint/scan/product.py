"""Multiplying a weight with some inputs, tile by tile, while the scan reads it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels.multiply import Tokens
from dtype_lint.weights.tile import Tile
from dtype_lint.weights.weight import Weight

_MAX_LOGITS = 1 << 20


@dataclass(frozen=True)
class Product:
    # An array of [tokens, inputs] for each matrix: one, or as many as there are stacked experts.
    inputs: tuple[Array, ...]
    transposed: bool = False
    # Logits are large. Of the tokens after this many, only each output's highest and lowest value are kept.
    kept: int | None = None

    @cached_property
    def tokens(self) -> tuple[Tokens, ...]:
        """The pieces of a weight share these."""
        return tuple(map(Tokens, self.inputs))


@dataclass
class Block:
    """A share of one matrix's result, to be added to its outputs from `first` on."""

    expert: int
    first: int
    # As [outputs, tokens].
    values: Array


class ProductTally:
    def __init__(self, product: Product, weight: Weight, start: int, stop: int) -> None:
        self._product = product
        self._width = weight.matrix[1]
        self._height = height = weight.matrix[0] // max(weight.experts, 1)
        # By expert: the first of its outputs that these rows add to, and how many.
        self._outputs: dict[int, tuple[int, int]] = {}
        for expert in range(start // height, (stop - 1) // height + 1):
            first, last = max(start - expert * height, 0), min(stop - expert * height, height)
            self._outputs[expert] = (0, self._width) if product.transposed else (first, last - first)
        self._sums: dict[int, Block] = {}
        self._finished: list[Block] = []

    def add(self, tile: Tile) -> None:
        product = self._product
        if not any(len(product.inputs[expert]) for expert in self._outputs):
            return  # an expert that no token reached need not be decoded
        for expert, row, values in tile.by_expert(self._height):
            if product.transposed:
                self._sum(expert).values[tile.cols] += values.T @ product.inputs[expert][:, row : row + len(values)].T
            elif product.kept is not None and tile.shape[1] == self._width:
                self._add_whole_rows(expert, row, values)
            else:
                block = self._sum(expert)
                product.tokens[expert].add_product(block.values[row - block.first :][: len(values)], values, tile.cols)

    def _sum(self, expert: int) -> Block:
        if expert not in self._sums:
            first, count = self._outputs[expert]
            self._sums[expert] = Block(expert, first, np.zeros((count, len(self._product.inputs[expert])), np.float32))
        return self._sums[expert]

    def _add_whole_rows(self, expert: int, row: int, values: Array) -> None:
        """Nothing more will be added to these logits, so only a few rows of them need exist at a time."""
        tokens = len(self._product.inputs[expert])
        step = max(_MAX_LOGITS // tokens, 1)
        for first in range(0, len(values), step):
            rows = values[first : first + step]
            logits = np.zeros((len(rows), tokens), np.float32)
            self._product.tokens[expert].add_product(logits, rows, slice(0, self._width))
            self._finished.append(self._reduced(Block(expert, row + first, logits)))

    def _reduced(self, block: Block) -> Block:
        kept = self._product.kept
        if kept is not None:
            rest = block.values[:, kept:]
            block.values = np.column_stack((block.values[:, :kept], rest.max(axis=1), rest.min(axis=1)))
        return block

    def finish(self) -> list[Block]:
        return [*self._finished, *map(self._reduced, self._sums.values())]
