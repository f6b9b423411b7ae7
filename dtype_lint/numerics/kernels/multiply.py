"""Multiplying tiles with the same few tokens.

BLAS rearranges both matrices in every call, which for a few dozen tokens takes longer than the arithmetic. Here the
tokens are rearranged once, and a tile is used as it is.
"""

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels import backend

_PANEL = 16
# With fewer or more tokens than these, BLAS is as fast.
_TOKENS_FOR_C = range(7, 257)
_CACHE_LINE = 64


class PackedTokens:
    """The inputs of a linear layer, rearranged for the C kernel when it first needs them."""

    def __init__(self, values: Array) -> None:
        """`values` is [tokens, inputs]."""
        self._values = values
        self._panels: Array | None = None

    def add_product(self, outputs: Array, weights: Array, cols: slice) -> None:
        """Adds `weights @ values[:, cols].T` to `outputs`, which is contiguous float32."""
        # A tile that is stored by column has few columns, so BLAS rearranges little of the tokens for it.
        suits_c = weights.flags.c_contiguous and len(self._values) in _TOKENS_FOR_C
        if backend.native and backend.name == "avx2" and suits_c:
            if self._panels is None:
                self._panels = _panels(self._values)
            sizes = (*weights.shape, *self._values.shape, cols.start)
            backend.native.add_product(outputs, backend.floats(weights), self._panels, *sizes)
        else:
            outputs += weights @ self._values[:, cols].T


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
