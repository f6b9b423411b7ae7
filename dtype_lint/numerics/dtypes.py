"""The safetensors dtypes, and decoding their bytes."""

from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec import Struct

from dtype_lint.numerics import formats
from dtype_lint.numerics.formats import Array, FloatFormat
from dtype_lint.numerics.kernels.rows import Coding, decode_flat


class StoredDtype(Struct, frozen=True):
    bits: int
    is_float: bool
    # From contiguous uint8 bytes to a flat array, which may be a view of them.
    # Floats narrower than 32 bits widen to float32.
    decode: Callable[[Array], Array]
    format: FloatFormat | None = None
    # How the kernels read its bytes, if they can.
    coding: Coding | None = None
    table: Array | None = None

    @property
    def is_wide_float(self) -> bool:
        return self.is_float and self.bits > 8


def unpack_bits(raw: Array, bits: int) -> Array:
    """Split the last axis of uint8 bytes into unsigned fields, lowest bits first."""
    lead = raw.shape[:-1]
    if 8 % bits == 0:
        fields = np.empty((*raw.shape, 8 // bits), np.uint8)
        for position in range(8 // bits):
            fields[..., position] = (raw >> (position * bits)) & ((1 << bits) - 1)
        return fields.reshape(*lead, -1)
    stream = np.unpackbits(raw, axis=-1, bitorder="little")
    whole = stream[..., : stream.shape[-1] // bits * bits].reshape(*lead, -1, bits)
    return np.packbits(whole, axis=-1, bitorder="little")[..., 0]


def _widened(format: FloatFormat, coding: Coding) -> StoredDtype:
    return StoredDtype(format.bits, True, partial(decode_flat, coding, None), format, coding)


def _by_table(table: Array, format: FloatFormat | None = None) -> StoredDtype:
    bits = format.bits if format else 8
    if bits == 6:
        return StoredDtype(bits, True, lambda raw: table.take(unpack_bits(raw, bits)), format)
    coding = Coding.BYTES if bits == 8 else Coding.NIBBLES_LOW_FIRST
    return StoredDtype(bits, True, partial(decode_flat, coding, table), format, coding, table)


def _small_float(format: FloatFormat) -> StoredDtype:
    return _by_table(format.code_values, format)


def _native(code: str, format: FloatFormat | None = None, coding: Coding | None = None) -> StoredDtype:
    dtype = np.dtype(code)
    return StoredDtype(dtype.itemsize * 8, dtype.kind == "f", lambda raw: raw.view(dtype), format, coding)


def _decode_c64(raw: Array) -> Array:
    """Each complex value as its part of larger magnitude, which is the part that a cast can break."""
    parts = raw.view("<f4")
    real, imaginary = parts[::2], parts[1::2]
    return np.where((np.abs(imaginary) > np.abs(real)) | np.isnan(imaginary), imaginary, real)


DTYPES: dict[str, StoredDtype] = {
    "BOOL": _native("u1"),
    **{f"U{bits}": _native(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"I{bits}": _native(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    "F64": _native("<f8"),
    "F32": _native("<f4", formats.FP32, Coding.F32),
    "C64": StoredDtype(64, True, _decode_c64),
    "BF16": _widened(formats.BF16, Coding.BF16),
    "F16": _widened(formats.FP16, Coding.F16),
    "F8_E4M3": _widened(formats.E4M3, Coding.E4M3),
    "F8_E4M3FNUZ": _small_float(formats.E4M3_FNUZ),
    "F8_E5M2": _small_float(formats.E5M2),
    "F8_E5M2FNUZ": _small_float(formats.E5M2_FNUZ),
    "F8_E8M0": _by_table(formats.E8M0_VALUES),
    # safetensors defines no bit order for sub-byte types. Low bits first is what transformers reads for
    # F4; every F6 code is finite and small, so the order cannot change a verdict.
    "F6_E2M3": _small_float(formats.E2M3),
    "F6_E3M2": _small_float(formats.E3M2),
    "F4": _small_float(formats.E2M1),
}
