"""A few numbers that stand for a large array, so that two forward passes can be compared without keeping either."""

from functools import cache
from typing import Literal

import numpy as np

from dtype_lint.numerics.formats import Array

_DIRECTIONS = 8

Side = Literal["input", "output"]
# By module and side, in the order of the forward pass.
Sketches = dict[tuple[str, Side], Array]


@cache
def _directions(width: int) -> Array:
    return np.random.default_rng(0).standard_normal((width, _DIRECTIONS), np.float32)


def sketch(values: Array) -> Array:
    """For each row of [tokens, width], its projections on fixed random directions. They keep distances, roughly."""
    projected: Array = values @ _directions(values.shape[1])
    return projected


def difference(ours: Array, theirs: Array) -> float:
    """The relative distance between two sketches, at the token where it is largest."""
    with np.errstate(all="ignore"):
        lengths = np.maximum(np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1))
        # A token whose values are nearly zero is measured against the typical one.
        relative = np.linalg.norm(ours - theirs, axis=1) / np.maximum(lengths, 0.01 * np.median(lengths) + 1e-30)
    return float(np.nan_to_num(relative, nan=np.inf).max())
