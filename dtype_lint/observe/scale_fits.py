"""How well each static scale of an input or of the cache fits the values that reach it."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from dtype_lint.flow.rounding import Rounder, row_pieces
from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels.quantize import row_energy
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.weight import Weight

# As multiples of the peak. A float keeps its precision over a wide range, and an integer loses it at once.
_WIDEST_RANGE, _WIDEST_INTEGER_RANGE = 16, 2


class FitLimits(NamedTuple):
    """From these errors on, a scale is a suspect."""

    error: float
    typical_clipping: float


class ScaleFit(Struct):
    rounder: Rounder
    # The largest magnitude that reached it, or one for each head that has a scale of its own.
    peaks: Array
    # Sums of squares: of the values, of what clipping takes from them, and of what rounding then changes.
    energy: float = 0.0
    clipped: float = 0.0
    lost: float = 0.0
    # The sums of the same two errors, each relative to its own token.
    tokens: int = 0
    token_clipping: float = 0.0
    token_rounding: float = 0.0

    @property
    def clipping(self) -> float:
        """The relative L2 error. The few largest tokens can make all of it."""
        return math.sqrt(self.clipped / self.energy) if self.energy else 0.0

    @property
    def rounding(self) -> float:
        return math.sqrt(self.lost / self.energy) if self.energy else 0.0

    @property
    def typical_clipping(self) -> float:
        return self.token_clipping / max(self.tokens, 1)

    @property
    def typical_rounding(self) -> float:
        return self.token_rounding / max(self.tokens, 1)

    @property
    def error(self) -> float:
        return max(self.clipping, self.typical_rounding)

    @property
    def clips(self) -> bool:
        """Whether it does more harm by being too narrow than by being too wide."""
        return self.clipping > self.typical_rounding

    def is_suspect(self, limits: FitLimits) -> bool:
        return self.error > limits.error or self.typical_clipping > limits.typical_clipping

    @property
    def range_and_peak(self) -> tuple[float, float]:
        """The largest value that the scale is meant for and the largest that came, for the head that fits worst."""
        assert self.rounder.multipliers is not None
        ranges = np.resize(self.rounder.multipliers, self.peaks.size) * self.rounder.largest_code
        shares = self.peaks / ranges
        head = shares.argmax() if self.clips else shares.argmin()
        return float(ranges[head]), float(self.peaks[head])

    @property
    def is_too_wide(self) -> bool:
        """Whether a narrower range would still cover the values with room to spare."""
        covered, peak = self.range_and_peak
        return covered > peak * (_WIDEST_INTEGER_RANGE if self.rounder.rounding.format is Format.INT else _WIDEST_RANGE)

    def __add__(self, other: "ScaleFit") -> "ScaleFit":
        return ScaleFit(
            self.rounder,
            np.maximum(self.peaks, other.peaks),
            self.energy + other.energy,
            self.clipped + other.clipped,
            self.lost + other.lost,
            self.tokens + other.tokens,
            self.token_clipping + other.token_clipping,
            self.token_rounding + other.token_rounding,
        )


class ScaleMeter:
    def __init__(self, limits: FitLimits) -> None:
        self.fits: dict[Rounder, ScaleFit] = {}
        # The largest value that reached each stored scale, by its name. An expert's is that of its own tokens.
        self.peaks: dict[str, float] = {}
        self._limits = limits

    def measure(self, rounder: Rounder, values: Array, rounded: Array) -> bool:
        """Returns whether the scale is a suspect, by these values alone."""
        if not values.size:
            return False
        values, rounded = rounder.smoothed(values), rounder.smoothed(rounded)
        channels = np.maximum(values.max(axis=0), -values.min(axis=0)).astype(np.float64)
        if not np.isfinite(channels).all():
            return False
        heads = (
            1 if rounder.multipliers is None or channels.size % rounder.multipliers.size else rounder.multipliers.size
        )
        fit = ScaleFit(rounder, channels.reshape(heads, -1).max(axis=1))
        if rounder.multipliers is not None:
            low, high = rounder.limits(channels.size)
            may_clip = bool((channels > np.minimum(high, -low)).any())
            for rows in row_pieces(values):
                _add_errors(fit, values[rows], np.clip(values[rows], low, high) if may_clip else None, rounded[rows])
        self.fits[rounder] = self.fits[rounder] + fit if rounder in self.fits else fit
        if rounder.kind != "input" or rounder.smoothing is not None:
            for scale in rounder.scales:
                self._keep_peak(scale.tensor.name, float(channels.max()))
        return fit.is_suspect(self._limits)

    def see_input(self, weight: Weight, values: Array) -> None:
        """Where the input is smoothed first, `measure` keeps the peak."""
        if values.size and (scale := weight.scale("input")) and not weight.scale("smoothing"):
            self._keep_peak(scale.tensor.name, max(float(values.max()), -float(values.min())))

    def _keep_peak(self, name: str, peak: float) -> None:
        if 0 < peak < math.inf:
            self.peaks[name] = max(peak, self.peaks.get(name, 0))


def _add_errors(fit: ScaleFit, values: Array, in_range: Array | None, rounded: Array) -> None:
    energy = _energy(values)
    clipped = np.zeros_like(energy) if in_range is None else _energy(values - in_range)
    lost = _energy(rounded - (values if in_range is None else in_range))
    live = energy > 0
    fit.energy += float(energy.sum())
    fit.clipped += float(clipped.sum())
    fit.lost += float(lost.sum())
    fit.tokens += int(live.sum())
    fit.token_clipping += float(np.sqrt(clipped[live] / energy[live]).sum())
    fit.token_rounding += float(np.sqrt(lost[live] / energy[live]).sum())


def _energy(values: Array) -> Array:
    return row_energy(values).astype(np.float64)
