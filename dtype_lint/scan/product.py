"""Multiplying a weight with some inputs, tile by tile, while the scan reads it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels.multiply import PackedTokens
from dtype_lint.numerics.quantizers import fake_quantize
from dtype_lint.numerics.targets import Target
from dtype_lint.weights.tile import Tile
from dtype_lint.weights.weight import Weight

_MAX_LOGITS = 1 << 20


@dataclass(frozen=True)
class Product:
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


class _Identity(Product):
    """Its input has only the right number of rows, since nothing needs to be multiplied."""


@dataclass
class OutputShare:
    """A share of one matrix's result, to be added to its outputs from `first` on."""

    expert: int
    first: int
    # An array of [outputs, tokens].
    values: Array


class ProductTally:
    def __init__(self, product: Product, weight: Weight, start: int, stop: int) -> None:
        self._product = product
        self._width = weight.matrix[1]
        self._height = height = weight.matrix[0] // len(product.inputs)
        # By expert: the first of its outputs that these rows add to, and how many.
        self._outputs: dict[int, tuple[int, int]] = {}
        for expert in range(start // height, (stop - 1) // height + 1):
            first, last = max(start - expert * height, 0), min(stop - expert * height, height)
            self._outputs[expert] = (0, self._width) if product.transposed else (first, last - first)
        self._sums: dict[int, OutputShare] = {}
        self._finished: list[OutputShare] = []

    def add(self, tile: Tile) -> None:
        product = self._product
        if not any(len(product.inputs[expert]) for expert in self._outputs):
            return  # an expert that no token reached need not be decoded
        for expert, row, values in tile.by_expert(self._height):
            if product.quantized_to:
                target, amax = product.quantized_to
                values = fake_quantize(values, target, np.full(len(values), amax))
            if isinstance(product, _Identity):
                share = self._sum(expert)
                share.values[row - share.first :][: len(values), tile.cols] = values
            elif product.transposed:
                self._sum(expert).values[tile.cols] += values.T @ product.inputs[expert][:, row : row + len(values)].T
            elif product.full_tokens is not None and tile.shape[1] == self._width:
                self._add_whole_rows(expert, row, values)
            else:
                share = self._sum(expert)
                product.tokens[expert].add_product(share.values[row - share.first :][: len(values)], values, tile.cols)

    def _sum(self, expert: int) -> OutputShare:
        if expert not in self._sums:
            first, count = self._outputs[expert]
            tokens = len(self._product.inputs[expert])
            self._sums[expert] = OutputShare(expert, first, np.zeros((count, tokens), np.float32))
        return self._sums[expert]

    def _add_whole_rows(self, expert: int, row: int, values: Array) -> None:
        """Nothing more will be added to these logits, so only a few rows of them need exist at a time."""
        tokens = len(self._product.inputs[expert])
        step = max(_MAX_LOGITS // tokens, 1)
        for first in range(0, len(values), step):
            rows = values[first : first + step]
            logits = np.zeros((len(rows), tokens), np.float32)
            self._product.tokens[expert].add_product(logits, rows, slice(0, self._width))
            self._finished.append(self._reduced(OutputShare(expert, row + first, logits)))

    def _reduced(self, share: OutputShare) -> OutputShare:
        full_tokens = self._product.full_tokens
        if full_tokens is not None:
            rest = share.values[:, full_tokens:]
            share.values = np.column_stack((share.values[:, :full_tokens], rest.max(axis=1), rest.min(axis=1)))
        return share

    def finish(self) -> list[OutputShare]:
        return [*self._finished, *map(self._reduced, self._sums.values())]
