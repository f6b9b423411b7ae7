"""Rounding the input of a linear layer, or what enters the KV cache, as engines do while a model runs.

Every cast saturates, and ties go to the even code. docs/quantized.md has the formula of each format.
"""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from msgspec import Struct

from dtype_lint.numerics.formats import (
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    MX_BLOCK,
    NVFP4_BLOCK,
    NVFP4_MAX,
    Array,
    FloatFormat,
)
from dtype_lint.numerics.kernels.quantize import magnitudes
from dtype_lint.numerics.quantizers import in_blocks, round_scaled
from dtype_lint.weights.scheme import MX_FORMATS, PER_TENSOR, Format, Rounding
from dtype_lint.weights.weight import Scale

# What is rounded: the input of a linear layer, or the queries, keys or values of attention.
Kind = Literal["input", "q", "k", "v"]

_ELEMENTS = {
    Format.FP8: E4M3,
    Format.FP8_E5M2: E5M2,
    Format.MXFP8: E4M3,
    Format.MXFP6_E2M3: E2M3,
    Format.MXFP6_E3M2: E3M2,
    Format.NVFP4: E2M1,
    Format.MXFP4: E2M1,
}
_FIXED_BLOCKS = {Format.NVFP4: NVFP4_BLOCK, **dict.fromkeys(MX_FORMATS, MX_BLOCK)}
# Engines keep a scale that they work out from reaching zero.
_SMALLEST_TOKEN_SCALE, _SMALLEST_BLOCK_PEAK = 1 / (E4M3.max * 512), 1e-10
# So many values stay in the CPU's cache through all the steps of rounding.
_CHUNK_VALUES = 1 << 16


def can_round(rounding: Rounding) -> bool:
    return rounding.format in _ELEMENTS or (rounding.format is Format.INT and rounding.bits is not None)


def row_pieces(values: Array) -> Iterator[slice]:
    step = max(_CHUNK_VALUES // max(values.shape[1], 1), 1)
    return (slice(first, first + step) for first in range(0, len(values), step))


class Rounder(Struct, frozen=True, eq=False, kw_only=True):
    """One rounding step. Modules whose scales the engine merges share one."""

    rounding: Rounding
    kind: Kind = "input"
    # The module whose scale the engine takes.
    module: str = ""
    # The stored scales that it stands for, with that module's first.
    scales: tuple[Scale, ...] = ()
    # What a code is multiplied by: one number, or one for each head. None if that is worked out from the values,
    # as a dynamic scale is. A static scale that is lost is then taken to fit them.
    multipliers: Array | None = None
    zero_point: float = 0.0
    # Whether a dynamic scale is rounded up to a power of two, and the largest value that it may be made for.
    powers_of_two: bool = False
    cap: float = math.inf
    # A factor for each channel, which the values are multiplied by before they meet the scale.
    smoothing: Array | None = None

    @property
    def largest_code(self) -> float:
        format = self.rounding.format
        if format is Format.INT:
            return self._integer_codes[1]
        return NVFP4_MAX if format is Format.NVFP4 else self._element.max

    @property
    def is_shared(self) -> bool:
        """Whether its scale is worked out from all the tokens of a batch."""
        return self.multipliers is None and bool(self.rounding.static or self.rounding.block == PER_TENSOR)

    def limits(self, width: int) -> tuple[Array, Array]:
        """The lowest and the highest value that a stored scale allows, for all channels or for each."""
        scale = self._stored_scale(width)
        low, high = (
            self._integer_codes if self.rounding.format is Format.INT else (-self.largest_code, self.largest_code)
        )
        return scale * (low - self.zero_point), scale * (high - self.zero_point)

    def smoothed(self, values: Array) -> Array:
        """The values as the scale sees them."""
        fits = self.smoothing is not None and self.smoothing.size == values.shape[1]
        return values * self.smoothing if fits else values

    def round(self, values: Array) -> Array:
        """`values` has a row for each token. The weight holds the smoothing factors too, so the result does not."""
        seen = self.smoothed(values)
        rounded = self._round_all(seen)
        return rounded if seen is values else rounded / self.smoothing

    def _round_all(self, values: Array) -> Array:
        rounded = np.empty(values.shape, np.float32)
        if not values.size:
            return rounded
        ends = (values.min(keepdims=True), values.max(keepdims=True)) if self.is_shared else None
        for rows in row_pieces(values):
            rounded[rows] = self._round_rows(values[rows], ends)
        return rounded

    def _round_rows(self, values: Array, ends: tuple[Array, Array] | None) -> Array:
        """`ends` are the lowest and highest value of the whole batch, if the scale is worked out from those."""
        format, width = self.rounding.format, values.shape[1]
        if format in _FIXED_BLOCKS:
            blocks = in_blocks(values, _FIXED_BLOCKS[format])
            peaks = magnitudes(values, _FIXED_BLOCKS[format]).blocks
            assert peaks is not None
            rounded = round_scaled(blocks, self._block_scales(peaks, ends)[..., None], self._element)
        elif self.multipliers is not None:
            rounded = self._round_with(values, self._stored_scale(width), self.zero_point)
        else:
            blocks = in_blocks(values, min((self.rounding.block or PER_TENSOR)[1] or width, width))
            low, high = ends or (blocks.min(axis=-1, keepdims=True), blocks.max(axis=-1, keepdims=True))
            rounded = self._round_with(blocks, *self._dynamic_scales(low, high))
        return rounded.reshape(len(values), -1)[:, :width]

    def _round_with(self, values: Array, scales: Array, zero_points: Array | float) -> Array:
        if self.rounding.format is not Format.INT:
            return round_scaled(values, scales, self._element)
        codes = np.rint(values / np.where(scales > 0, scales, np.inf)) + zero_points
        rounded: Array = (np.clip(codes, *self._integer_codes) - zero_points) * scales
        return rounded

    def _block_scales(self, peaks: Array, ends: tuple[Array, Array] | None) -> Array:
        scales: Array = peaks / np.float32(self._element.max)
        if self.rounding.format is not Format.NVFP4:
            return _next_powers_of_two(scales)
        if self.multipliers is not None:
            amax = float(self.multipliers[0]) * NVFP4_MAX
        else:
            amax = float(np.abs(ends or peaks).max()) or 1.0
        global_scale = np.float32(NVFP4_MAX / amax)
        return E4M3.round_saturating(scales * global_scale) / global_scale

    def _dynamic_scales(self, low: Array, high: Array) -> tuple[Array, Array | float]:
        """With their zero points."""
        if self.rounding.format is Format.INT and self.rounding.symmetric is False:
            first, last = self._integer_codes
            scales = np.maximum(high - low, _SMALLEST_BLOCK_PEAK) / (last - first)
            return scales, np.rint(first - low / scales)
        scales = np.clip(np.maximum(high, -low), _SMALLEST_BLOCK_PEAK, self.cap) / self.largest_code
        if self.rounding.format is Format.FP8 and not (self.rounding.block or PER_TENSOR)[1]:
            scales = np.maximum(scales, _SMALLEST_TOKEN_SCALE)
        return _next_powers_of_two(scales) if self.powers_of_two else scales, 0.0

    def _stored_scale(self, width: int) -> Array:
        """Scales that are not one for each head have a finding of their own, and the widest stands in for them."""
        assert self.multipliers is not None
        scales = self.multipliers.astype(np.float32)
        if scales.size > 1 and width % scales.size == 0:
            return np.repeat(scales, width // scales.size)
        widest: Array = scales.max(keepdims=True)
        return widest

    @property
    def _element(self) -> FloatFormat:
        assert self.rounding.format is not None
        return _ELEMENTS[self.rounding.format]

    @property
    def _integer_codes(self) -> tuple[float, float]:
        half = 2.0 ** ((self.rounding.bits or 8) - 1)
        return -half, half - 1


def _next_powers_of_two(scales: Array) -> Array:
    fractions, exponents = np.frexp(scales)
    powers: Array = np.ldexp(np.float32(1), np.maximum(exponents - (fractions == 0.5), -127))
    return powers
