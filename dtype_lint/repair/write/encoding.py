"""Rounding float64 values to a safetensors dtype, as the bits that a file stores."""

import numpy as np

from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.numerics.formats import E8M0_VALUES, Array, FloatFormat

# The floats that take whole bytes. The others share a byte, in an order that safetensors does not define.
WRITABLE_FLOATS = frozenset(name for name, dtype in DTYPES.items() if dtype.is_float and dtype.bits >= 8) - {"C64"}
_NUMPY_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2"}
_E8M0_BIAS = 127
_E8M0_NAN = 255


def code_type(dtype: str) -> str:
    """The numpy type of an unsigned integer that holds one value's bits."""
    return f"<u{DTYPES[dtype].bits // 8}"


def decode(codes: Array, dtype: str) -> Array:
    with np.errstate(invalid="ignore"):  # widening a signalling NaN sets this flag
        return DTYPES[dtype].decode(codes.view(np.uint8)).astype(np.float64)


def encode(values: Array, dtype: str) -> Array:
    """The bits of the nearest values, with ties to even. Past the range they are Inf, or NaN where there is no Inf."""
    format = DTYPES[dtype].format
    with np.errstate(invalid="ignore", over="ignore"):
        if dtype in _NUMPY_FLOATS:
            return values.astype(_NUMPY_FLOATS[dtype]).view(code_type(dtype))
        if format is None:
            return _encode_e8m0(values)
        rounded = format.round(values)
        if dtype == "BF16":
            top_halves: Array = rounded.astype("<f4").view("<u4") >> 16
            return top_halves.astype("<u2")
        return _encode_fp8(rounded, format)


def _encode_fp8(rounded: Array, format: FloatFormat) -> Array:
    # The codes without a sign bit are in the order of their values, and numpy also sorts NaN after Inf.
    # Where NaN is the code of negative zero, searching for it gives 128, which is that code.
    codes = np.searchsorted(format.code_values[:128], np.abs(rounded)).astype(np.uint8)
    is_negative = rounded < 0 if format.specials == "zero-nan" else np.signbit(rounded)
    codes[is_negative] |= 0x80
    return codes


def _encode_e8m0(values: Array) -> Array:
    # E8M0 has no zero, so its smallest value is the nearest to anything below that.
    fraction, exponent = np.frexp(np.maximum(values, E8M0_VALUES[0]))
    codes = np.minimum(exponent - (fraction < 0.75) + _E8M0_BIAS, _E8M0_NAN)
    return np.where(np.isfinite(values) & (values > 0), codes, _E8M0_NAN).astype(np.uint8)
