"""Awkward inputs for the kernels, and comparing their results."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dtype_lint.numerics.formats import E2M1, E5M2
from dtype_lint.numerics.kernels.columns import ColumnCodes
from dtype_lint.numerics.kernels.rows import Coding, decode_flat

SPECIALS = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1e-45, -1e-39, 1e-30, 3e38, -1], np.float32)
FLOATS = {Coding.F32: np.float32, Coding.BF16: ml_dtypes.bfloat16, Coding.F16: np.float16}
INTEGERS = np.arange(-8, 8, dtype=np.float32)
CURVED = np.sinh(np.linspace(-1, 1.1, 16, dtype=np.float32))
CODINGS = {
    **{coding.name: (coding, None) for coding in (*FLOATS, Coding.E4M3, Coding.I8)},
    "e5m2": (Coding.BYTES, E5M2.code_values),
    "e2m1": (Coding.NIBBLES_LOW_FIRST, E2M1.code_values),
    "int4": (Coding.NIBBLES_LOW_FIRST, INTEGERS),
    "curved": (Coding.NIBBLES_HIGH_FIRST, CURVED),
    "broken table": (Coding.NIBBLES_HIGH_FIRST, np.resize(SPECIALS, 16)),
}
each_coding = pytest.mark.parametrize(("coding", "table"), CODINGS.values(), ids=CODINGS)
each_layout = pytest.mark.parametrize(("is_awq", "bits"), [(True, 4), (False, 2), (False, 3), (False, 4), (False, 8)])


def unaligned(raw):
    """A copy at an odd address that ends where its allocation does, so that a sanitizer sees any read past it."""
    copy = np.empty(raw.size + 1, np.uint8)[1:].reshape(raw.shape)
    copy[:] = raw
    return copy


def gains(rng, cols):
    ordinary = rng.standard_normal(cols, np.float32)
    return None, ordinary, np.where(np.arange(cols) == cols // 2, np.float32(np.nan), ordinary)


def assert_same_values(ours, reference):
    assert (ours.dtype, ours.shape) == (np.float32, reference.shape)
    assert_array_equal(ours, reference)
    assert_array_equal(np.signbit(ours) | np.isnan(ours), np.signbit(reference) | np.isnan(reference))


def assert_same_statistics(ours, reference):
    """Sums differ in their rounding. Callers treat an energy of NaN as they treat one of Inf."""
    for mine, theirs in ((ours.energies, reference.energies), (ours.highest, reference.highest)):
        mine, theirs = (np.where(np.isnan(each), np.inf, each) for each in (mine, theirs))
        assert_allclose(mine, theirs, rtol=1e-5, atol=1e-37)
    assert_array_equal([ours.lowest, ours.highest], [ours.energies.min(), ours.energies.max()])
    assert ours.group_floor == reference.group_floor


def random_rows(rng, coding, table, rows, cols):
    """Bytes of finite codes."""
    if coding in FLOATS:
        return unaligned(rng.standard_normal((rows, cols)).astype(FLOATS[coding]).view(np.uint8))
    if coding >= Coding.NIBBLES_LOW_FIRST:
        return unaligned(rng.integers(0, 256, (rows, (cols + 1) // 2), np.uint8))
    codes = np.arange(256, dtype=np.uint8)
    return unaligned(rng.choice(codes[np.isfinite(decode_flat(coding, table, codes))], (rows, cols)))


def random_codes(rng, is_awq, bits, outputs, groups):
    raw = unaligned(rng.integers(0, 256, outputs * len(groups) * bits // 8, np.uint8))
    shape = groups.max() + 1, outputs
    scales, zeros = rng.standard_normal(shape, np.float32), rng.integers(0, 1 << bits, shape, np.uint8)
    return ColumnCodes(raw, is_awq, bits, scales, zeros, groups)
