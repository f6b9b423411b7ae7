"""Rounding values as the quantizers for FP8, NVFP4 and MXFP4 do."""

import numpy as np

from dtype_lint.numerics.formats import E2M1, E4M3, NVFP4_MAX, Array, FloatFormat
from dtype_lint.numerics.targets import MXFP4, NVFP4, Target

_E8M0_MIN_EXPONENT = -127


def fake_quantize(values: Array, target: Target, amax: Array) -> Array:
    """Quantize and dequantize float32 rows. `amax` holds, for each row, the amax of its matrix."""
    assert target.element is not None
    if target.block is None:
        return round_scaled(values, global_scales(target, amax)[:, None], target.element)
    scales = _scales(block_peaks(values, target.block), target, amax[:, None])
    rounded = round_scaled(in_blocks(values, target.block), scales[..., None], target.element)
    return rounded.reshape(len(values), -1)[:, : values.shape[1]]


def becomes_zero(peaks: Array, target: Target, amax: Array) -> Array:
    """For rows or blocks with these largest magnitudes, whether every value rounds to zero."""
    assert target.element is not None
    peaks = peaks.astype(np.float32, copy=False)
    lost: Array = round_scaled(peaks, _scales(peaks, target, amax), target.element) == 0
    return lost


def largest_code(target: Target) -> float:
    """The value that a matrix's amax is scaled to."""
    assert target.element is not None
    return NVFP4_MAX if target == NVFP4 else target.element.max


def global_scales(target: Target, amax: Array) -> Array:
    return (amax / largest_code(target)).astype(np.float32)


def block_peaks(values: Array, block: int) -> Array:
    """The largest magnitude in each block of each row. A row's last block may be short."""
    blocks = in_blocks(values, block)
    # Halving is several times faster than reducing a short axis.
    peaks: Array = np.abs(blocks).reshape(-1)
    while peaks.size > blocks.size // block:
        peaks = np.maximum(peaks[::2], peaks[1::2])
    return peaks.reshape(blocks.shape[:2])


def _scales(peaks: Array, target: Target, amax: Array) -> Array:
    if target == MXFP4:
        exponents = np.maximum(np.frexp(peaks)[1] - 1 - E2M1.max_exponent, _E8M0_MIN_EXPONENT)
        powers: Array = np.ldexp(np.float32(1), exponents)
        return powers
    scales = global_scales(target, amax)
    return round_scaled(peaks / np.float32(E2M1.max), scales, E4M3) if target == NVFP4 else scales


def in_blocks(values: Array, block: int) -> Array:
    padding = -values.shape[1] % block
    return (np.pad(values, ((0, 0), (0, padding))) if padding else values).reshape(len(values), -1, block)


def round_scaled(values: Array, scales: Array, element: FloatFormat) -> Array:
    """A scale of zero gives zeros."""
    rounded = element.round_saturating(values / np.where(scales > 0, scales, np.inf))
    rounded *= scales
    return rounded
