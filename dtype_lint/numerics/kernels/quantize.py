"""The loops of simulating a quantizer.

`values` are rows of floats, or rows of uint16 that hold the bits of bf16.
"""

from typing import NamedTuple

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels import backend
from dtype_lint.numerics.kernels.rows import Coding, decode_flat
from dtype_lint.numerics.quantizers import block_peaks, fake_quantize, global_scales
from dtype_lint.numerics.targets import Target

# `count_peaks` packs a block's number into this many bits.
NUMBER_BITS = 48
_NATIVE_TYPES = (np.dtype(np.uint16), np.dtype(np.float32))


class RowMagnitudes(NamedTuple):
    # Each row's largest magnitude, and its sum of squares.
    peaks: Array
    energy: Array
    # The largest magnitude in each block of each row, in float32. None if no blocks were asked for.
    blocks: Array | None


def magnitudes(values: Array, block: int | None) -> RowMagnitudes:
    """`block` is 16, 32 or None."""
    if backend.native and values.dtype in _NATIVE_TYPES:
        rows, cols = values.shape
        peaks, energy = np.empty(rows, np.float32), np.empty(rows)
        block_maxima = np.empty((rows, -(-cols // block) if block else 0), np.float32)
        backend.native.magnitudes(*_matrix(values), block or 0, peaks, energy, block_maxima)
        return RowMagnitudes(peaks, energy, block_maxima if block else None)
    values = as_floats(values)
    blocks = block_peaks(values.astype(np.float32, copy=False), block) if block else None
    return RowMagnitudes(np.maximum(values.max(axis=1), -values.min(axis=1)), row_energy(values), blocks)


def rounding_energy(values: Array, target: Target, amax: Array) -> Array:
    """Each row's sum of the squared changes that `fake_quantize` makes."""
    assert target.element is not None
    if values.dtype not in _NATIVE_TYPES:
        values = values.astype(np.float32)
    if backend.native:
        limits = target.element.max, target.element.min_normal, target.element.mantissa_bits
        scales, energy = global_scales(target, amax), np.empty(len(values))
        backend.native.rounding_energy(*_matrix(values), target.block or 0, *limits, scales, energy)
        return energy
    values = as_floats(values)
    return row_energy(fake_quantize(values, target, amax) - values)


def count_peaks(peaks: Array, first: int, shift: int, lowest: int, bins: Array) -> None:
    """Add the peaks of blocks, which are numbered from `first`, to a histogram. Zeros are passed over.

    A peak belongs to row `(its float32 bits >> shift) - lowest` of `bins`, which has two uint64 columns. The first is
    a count. The second names the bin's largest peak: that peak's low `shift` bits, then the complement of its block's
    number, so that the maximum prefers the first block of several equal ones.
    """
    if backend.native:
        backend.native.count_peaks(backend.floats(peaks), first, shift, lowest, bins)
        return
    numbers = np.flatnonzero(peaks)
    bits = peaks.view(np.uint32)[numbers].astype(np.int64)
    places = (bits >> shift) - lowest
    bins[:, 0] += np.bincount(places, minlength=len(bins)).astype(np.uint64)
    ranks = (bits & ((1 << shift) - 1)) << NUMBER_BITS | ((1 << NUMBER_BITS) - 1 - first - numbers)
    np.maximum.at(bins[:, 1], places, ranks.view(np.uint64))


def as_floats(values: Array) -> Array:
    if values.dtype != np.uint16:
        return values
    return decode_flat(Coding.BF16, None, values.ravel().view(np.uint8)).reshape(values.shape)


def _matrix(values: Array) -> tuple[Array, int, int, int]:
    return np.ascontiguousarray(values), len(values), values.shape[1], values.itemsize


def row_energy(values: Array) -> Array:
    energy: Array = np.vecdot(values, values)
    if not (energy.min() > 1e-30 and energy.max() < 1e30):  # float32 squares have left their range
        energy = np.square(values, dtype=np.float64).sum(axis=1)
    return energy
