"""Sketches of one input's values at each linear layer and norm, to compare with a pattern's run."""

import math

import numpy as np
import torch

from dtype_lint.observe.sketch import Side, Sketches, sketch


class Sketcher:
    def __init__(self, sketches: Sketches, tokens: int) -> None:
        self._sketches = sketches
        self._tokens = tokens
        self._has_heads_first: dict[str, bool] = {}

    def see(self, module: str, side: Side, values: torch.Tensor) -> None:
        """Only a module's first call counts, and only if it takes every token."""
        if (module, side) in self._sketches or not values.numel() or math.prod(values.shape[:-1]) % self._tokens:
            return
        if values.dim() == 4 and self._has_heads_first.setdefault(module, self._heads_come_first(values)):
            values = values.transpose(1, 2)
        with np.errstate(all="ignore"):
            self._sketches[module, side] = sketch(values.reshape(self._tokens, -1).float().numpy())

    def _heads_come_first(self, values: torch.Tensor) -> bool:
        """Whether the axes are [batch, heads, tokens, size], and not [batch, tokens, heads, size]."""
        if values.shape[1] == values.shape[2]:
            # A projection writes token by token, so the axis of tokens has the longer stride.
            return values.stride(1) < values.stride(2)
        return values.shape[2] == self._tokens
