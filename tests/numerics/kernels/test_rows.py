"""The C kernels for row-major layouts against numpy. ../test_formats.py tests decoding against ml_dtypes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dtype_lint.numerics.formats import E2M1
from dtype_lint.numerics.kernels.rows import (
    GROUP,
    Coding,
    RowCodes,
    column_peaks,
    decode_flat,
    decode_rows,
    row_statistics,
)
from tests.support.kernels import (
    FLOATS,
    INTEGERS,
    SPECIALS,
    assert_same_statistics,
    assert_same_values,
    each_coding,
    gains,
    random_rows,
    unaligned,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def compare(both, codes, rng):
    assert_same_values(*both(decode_rows, codes))
    (peaks, rows), (expected_peaks, expected_rows) = both(column_peaks, codes)
    assert_array_equal(peaks, expected_peaks)
    assert_array_equal(rows[~np.isnan(peaks)], expected_rows[~np.isnan(peaks)])
    for gain in gains(rng, codes.cols):
        assert_same_statistics(*both(row_statistics, codes, gain))


@each_coding
@pytest.mark.parametrize("scaled", [False, True])
def test_every_code(both, coding, table, scaled):
    if coding == Coding.F32:
        codes = np.concatenate((SPECIALS, np.ldexp(np.float32(1.3), np.arange(-149, 128)))).astype("<f4")
    else:
        codes = np.arange(1 << 16, dtype="<u2") if coding in FLOATS else np.arange(256, dtype=np.uint8)
    # A row for each code, among zeros, and in a column that moves through the lanes.
    matrix = np.zeros((codes.size, 32), codes.dtype)
    matrix[np.arange(codes.size), np.arange(codes.size) % 29] = codes
    cols = 64 if coding >= Coding.NIBBLES_LOW_FIRST else 32
    scales = np.full((codes.size, 1), 0.5, np.float32) if scaled else None
    rows = RowCodes(unaligned(matrix.view(np.uint8)), cols, coding, table, scales, block=cols)
    assert_same_values(*both(decode_rows, rows))
    assert_same_statistics(*both(row_statistics, rows))


@each_coding
def test_ragged_and_unaligned_shapes(both, coding, table):
    rng = np.random.default_rng(0)
    for cols in (1, 7, 33, 64, 191, 192, 256, 2100):
        codes = RowCodes(random_rows(rng, coding, table, 3, cols), cols, coding, table)
        compare(both, codes, rng)
        for block in (1, 3, 16, 32, 64, 128, 1000):
            scales = rng.standard_normal((3, -(-cols // block)), np.float32)
            for zeros in (None, rng.integers(-8, 8, scales.shape), rng.uniform(-20, 20, scales.shape)):
                compare(both, codes._replace(scales=scales, zeros=zeros, block=block), rng)


@each_coding
@pytest.mark.parametrize("block", [16, 32, 128])
def test_scales_that_are_nan_inf_zero_or_subnormal(both, coding, table, block):
    rng = np.random.default_rng(0)
    scales = np.ones((SPECIALS.size, 256 // block), np.float32)
    scales[:, 1] = SPECIALS
    raw = random_rows(rng, coding, table, len(scales), 256)
    compare(both, RowCodes(raw, 256, coding, table, scales, block=block), rng)


def test_a_huge_scale_over_zeros_leaves_the_energy_zero(both):
    scales = np.full((1, 2), 2.0**127, np.float32)
    codes = RowCodes(np.zeros((1, 32), np.uint8), 64, Coding.NIBBLES_LOW_FIRST, E2M1.code_values, scales, block=32)
    for gain in (None, np.full(64, 1e30, np.float32)):
        assert [each.highest for each in both(row_statistics, codes, gain)] == [0, 0]


@pytest.mark.parametrize("coding", FLOATS)
@pytest.mark.parametrize("col", [0, 1, GROUP - 1])
def test_the_group_floor_passes_over_zeros_and_nan(both, coding, col):
    values = np.ones((3, 3, GROUP), np.float32)
    values[0, 0], values[0, 1], values[2, 2] = -0.0, np.nan, 0
    values[2, 2, col] = -(2.0**-24)
    codes = RowCodes(values.reshape(3, -1).astype(FLOATS[coding]).view(np.uint8), 3 * GROUP, coding)
    assert_array_equal([each.group_floor for each in both(row_statistics, codes)], 2.0**-24)


def test_no_bytes(both):
    assert [each.size for each in both(decode_flat, Coding.BF16, None, np.empty(0, np.uint8))] == [0, 0]


GOOD = RowCodes(np.zeros((2, 32), np.uint8), 64, Coding.NIBBLES_LOW_FIRST, INTEGERS, np.ones((2, 4)), block=16)


@pytest.mark.parametrize(
    "change",
    [
        {"cols": 65},
        {"coding": 8},
        {"coding": Coding.BYTES, "cols": 32},
        {"table": None},
        {"block": 0},
        {"block": 8},
        {"zeros": np.ones((2, 3))},
        {"scales": None, "zeros": np.ones((2, 1))},
        {"raw": np.zeros((2, 32), np.uint16)},
    ],
)
@pytest.mark.parametrize("kernel", [decode_rows, row_statistics, column_peaks])
def test_buffers_of_the_wrong_size_are_refused(both, kernel, change):
    with pytest.raises(ValueError, match=r"bytes|range"):
        both(kernel, GOOD._replace(**change))


def test_a_gain_of_the_wrong_size_is_refused(both):
    with pytest.raises(ValueError, match="gain has 252 bytes"):
        both(row_statistics, GOOD, np.ones(63))
