"""Multiplying tiles with the same few tokens.

BLAS needs a tile decoded, and rearranges both matrices in every call. For a few dozen tokens that takes longer than the
arithmetic. Here the tokens are rearranged once, and a tile is decoded a strip at a time as it is multiplied.
"""

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels import backend
from dtype_lint.numerics.kernels.columns import ColumnCodes, decode_columns
from dtype_lint.numerics.kernels.rows import RowCodes, decode_rows

# A matrix as it is stored, or its values.
Matrix = RowCodes | ColumnCodes | Array

_PANEL = 16
# With more tokens, a plain call of BLAS is as fast, and needs no second copy of them.
_FEW_TOKENS = 320
# With fewer, OpenBLAS can take three times as long unless it gets their values in slabs that stay in the cache.
_SLAB_VALUES, _LEAST_DEPTH = 20_480, 128
_CACHE_LINE = 64


class PackedTokens:
    """The inputs of a linear layer, rearranged for the C kernel when it first needs them."""

    def __init__(self, values: Array) -> None:
        """`values` is [tokens, inputs]."""
        self._values = values
        self._panels: Array | None = None

    @property
    def takes_codes(self) -> bool:
        """Whether it multiplies codes as they are stored. If not, values that are decoded already save it work."""
        return backend.name in ("avx2", "avx512") and len(self._values) <= _FEW_TOKENS

    def add_product(self, outputs: Array, weights: Matrix, first_row: int = 0, first_input: int = 0) -> None:
        """Adds to `outputs`, which is contiguous float32 of [rows, tokens], for so many rows from `first_row` on."""
        if not (backend.native and self.takes_codes):
            values = _values_of(weights)[first_row:][: len(outputs)]
            _add_by_blas(outputs, values, self._values[:, first_input:][:, : values.shape[1]])
            return
        if self._panels is None:
            self._panels = _panels(self._values)
        if isinstance(weights, np.ndarray):
            weights = RowCodes.of(weights)
        sizes = (first_row, len(outputs), first_input, *self._values.shape)
        backend.native.add_product(outputs, weights.for_c(), isinstance(weights, ColumnCodes), self._panels, *sizes)


def _add_by_blas(outputs: Array, weights: Array, tokens: Array) -> None:
    count, inputs = tokens.shape
    depth = max(_SLAB_VALUES // count if 0 < count <= _FEW_TOKENS else inputs, _LEAST_DEPTH)
    for first in range(0, inputs, depth):
        outputs += weights[:, first : first + depth] @ tokens[:, first : first + depth].T


def _values_of(weights: Matrix) -> Array:
    if isinstance(weights, np.ndarray):
        return weights
    return decode_rows(weights) if isinstance(weights, RowCodes) else decode_columns(weights)


def _panels(values: Array) -> Array:
    """As [groups of tokens, inputs, tokens in a group], starting on a cache line. Zeros fill the last group."""
    tokens, inputs = values.shape
    size = -(-tokens // _PANEL) * _PANEL * inputs
    room = np.zeros(size + _CACHE_LINE // 4, np.float32)
    panels = room[-room.ctypes.data % _CACHE_LINE // 4 :][:size].reshape(-1, inputs, _PANEL)
    for panel, first in zip(panels, range(0, tokens, _PANEL), strict=True):
        group = values[first : first + _PANEL]
        panel[:, : len(group)] = group.T
    return panels
