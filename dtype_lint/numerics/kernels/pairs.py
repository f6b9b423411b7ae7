"""Sums over the same rows of two matrices, straight from their stored bytes."""

from typing import NamedTuple

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels import backend
from dtype_lint.numerics.kernels.rows import RowCodes, decode_rows


class PairEnergies(NamedTuple):
    """Each row's sum of squares."""

    ours: Array
    theirs: Array
    differences: Array


class RowFit(NamedTuple):
    # For each row, the factor that brings `theirs x column factors` closest to ours. 1 where any is as good.
    rows: Array
    # For each column, the sums of `ours x fitted` and of `fitted x fitted`, where `fitted` is `rows x theirs`.
    products: Array
    squares: Array


def pair_energies(ours: RowCodes, theirs: RowCodes) -> PairEnergies:
    if backend.native:
        energies = np.empty((3, len(ours.raw)), np.float32)
        backend.native.pair_energies(ours.for_c(), theirs.for_c(), energies)
        return PairEnergies(*energies)
    first, second = decode_rows(ours), decode_rows(theirs)
    return PairEnergies(*(np.vecdot(values, values) for values in (first, second, first - second)))


def fit_rows(ours: RowCodes, theirs: RowCodes, cols: Array) -> RowFit:
    """`cols` has a factor for each column."""
    if backend.native:
        rows, sums = np.empty(len(ours.raw), np.float32), np.empty((2, ours.cols), np.float32)
        backend.native.fit_rows(ours.for_c(), theirs.for_c(), backend.floats(cols), rows, sums)
        return RowFit(rows, *sums)
    second = decode_rows(theirs)
    products, squares = decode_rows(ours) * second, np.square(second)
    rows = quotient(products @ cols, squares @ np.square(cols))
    return RowFit(rows, rows @ products, np.square(rows) @ squares)


def quotient(top: Array, bottom: Array) -> Array:
    """`top / bottom`, and 1 where `bottom` is zero."""
    result: Array = np.divide(top, bottom, out=np.ones_like(top), where=bottom != 0)
    return result
