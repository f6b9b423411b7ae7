"""The one table of number formats, and rounding to them."""

from functools import cached_property
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Array = NDArray[Any]

_FLOAT32_EXPONENT = np.uint32(0x7F800000)


class FloatFormat(Struct, frozen=True, dict=True):
    name: str
    exponent_bits: int
    mantissa_bits: int
    bias: int
    # ieee: the top exponent holds Inf and NaN. top-nan: only the all-ones magnitude is NaN.
    # zero-nan: the code of negative zero is NaN.
    specials: Literal["ieee", "top-nan", "zero-nan", "none"]

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits

    @cached_property
    def max_exponent(self) -> int:
        return (1 << self.exponent_bits) - 1 - self.bias - (self.specials == "ieee")

    @cached_property
    def _top_step(self) -> float:
        return 2.0 ** (self.max_exponent - self.mantissa_bits)

    @cached_property
    def max(self) -> float:
        return 2.0 ** (self.max_exponent + 1) - self._top_step * (2 if self.specials == "top-nan" else 1)

    @cached_property
    def min_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @cached_property
    def min_positive(self) -> float:
        return self.min_normal / (1 << self.mantissa_bits)

    @cached_property
    def overflow_edge(self) -> np.float64:
        """The smallest magnitude that rounds past `max`.

        A numpy scalar, so that comparing a float32 array with it happens in float64.
        """
        halfway = np.float64(self.max + self._top_step / 2)
        # Ties go to the even code, and only under top-nan is the largest finite code even.
        return np.nextafter(halfway, np.inf) if self.specials == "top-nan" else halfway

    @cached_property
    def flush_edge(self) -> np.float64:
        """The largest magnitude that rounds to zero."""
        return np.float64(self.min_positive / 2)

    @cached_property
    def code_values(self) -> Array:
        """The float32 value of every code. For formats of up to 16 bits."""
        codes = np.arange(1 << self.bits)
        sign_bit = 1 << (self.bits - 1)
        magnitude = codes & (sign_bit - 1)
        exponent, mantissa = np.divmod(magnitude, 1 << self.mantissa_bits)
        significand = mantissa / (1 << self.mantissa_bits) + (exponent > 0)
        values = np.ldexp(significand, np.maximum(exponent, 1) - self.bias)
        if self.specials == "ieee":
            top = exponent == (1 << self.exponent_bits) - 1
            values[top] = np.where(mantissa[top] == 0, np.inf, np.nan)
        elif self.specials == "top-nan":
            values[magnitude == sign_bit - 1] = np.nan
        elif self.specials == "zero-nan":
            values[sign_bit] = np.nan
        return np.array(np.where(codes & sign_bit, -values, values), np.float32)

    def round(self, values: Array) -> Array:
        """Round to the nearest value of this format, ties to even.

        NaN stays NaN. Past the range the result is Inf, or NaN in a format that has no Inf, or else `max`.
        """
        with np.errstate(invalid="ignore", over="ignore"):
            exponent = np.maximum(np.frexp(values)[1] - 1, 1 - self.bias) - self.mantissa_bits
            rounded: Array = np.ldexp(np.rint(np.ldexp(values, -exponent)), exponent)
            if self.specials == "none":
                np.clip(rounded, -self.max, self.max, out=rounded)
                return rounded
            beyond = np.copysign(np.inf, values) if self.specials == "ieee" else np.nan
            return np.where(np.abs(rounded) > self.max, beyond, rounded)

    def round_saturating(self, values: Array) -> Array:
        """Round to float32 values of an 8-bit or narrower format as GPUs do, which stop at `max`."""
        rounded: Array = np.clip(values, -self.max, self.max, dtype=np.float32)
        shifter = (rounded.view(np.uint32) & _FLOAT32_EXPONENT).view(np.float32)
        np.maximum(shifter, self.min_normal, out=shifter)
        # Beside this number, float32 has the same steps as this format has beside the value.
        shifter *= 1.5 * 2.0 ** (23 - self.mantissa_bits)
        rounded += shifter
        rounded -= shifter
        return rounded


FP32 = FloatFormat("fp32", 8, 23, 127, "ieee")
BF16 = FloatFormat("bf16", 8, 7, 127, "ieee")
FP16 = FloatFormat("fp16", 5, 10, 15, "ieee")
E4M3 = FloatFormat("E4M3", 4, 3, 7, "top-nan")
E4M3_FNUZ = FloatFormat("E4M3FNUZ", 4, 3, 8, "zero-nan")
E5M2 = FloatFormat("E5M2", 5, 2, 15, "ieee")
E5M2_FNUZ = FloatFormat("E5M2FNUZ", 5, 2, 16, "zero-nan")
E2M3 = FloatFormat("E2M3", 2, 3, 1, "none")
E3M2 = FloatFormat("E3M2", 3, 2, 3, "none")
E2M1 = FloatFormat("E2M1", 2, 1, 1, "none")

# E8M0 is a bare exponent, with no sign and no zero, so it is a table and not a FloatFormat.
E8M0_VALUES: Array = np.append(np.ldexp(1.0, np.arange(255) - 127), np.nan).astype(np.float32)

NVFP4_BLOCK = 16
MX_BLOCK = 32
# The largest NVFP4 value before its global scale: the top code under the top block scale.
NVFP4_MAX = E2M1.max * E4M3.max
# An E4M3 value or block scale this many times smaller than its scale's implied amax rounds to zero.
VANISHING_RATIO = float(E4M3.max / E4M3.flush_edge)
