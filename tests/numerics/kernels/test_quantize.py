import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dtype_lint.numerics.kernels import backend
from dtype_lint.numerics.kernels.quantize import count_peaks, magnitudes, rounding_energy
from dtype_lint.numerics.targets import FP8, FP8_E5M2, MXFP4, NVFP4

each_target = pytest.mark.parametrize("target", [FP8, FP8_E5M2, NVFP4, MXFP4], ids=lambda target: target.name)
each_width = pytest.mark.parametrize("cols", [1, 7, 16, 31, 32, 33, 100, 1023, 1024, 1025, 2070])
each_type = pytest.mark.parametrize("dtype", [np.uint16, np.float32])
EVERY_CODE = np.arange(1 << 16, dtype=np.uint16)


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def floats(values):
    return values.view(ml_dtypes.bfloat16).astype(np.float32) if values.dtype == np.uint16 else values


def unaligned(values):
    moved = np.empty(values.nbytes + 1, np.uint8)[1:]
    moved[:] = values.reshape(-1).view(np.uint8)
    return moved.view(values.dtype).reshape(values.shape)


def awkward_rows(cols, dtype):
    """Rows from subnormal to nearly the largest float32, one of zeros, and at the end one with Inf and one with NaN."""
    rng = np.random.default_rng(cols)
    sizes = np.array([1e-43, 1e-39, 1e-30, 1e-16, 1e-7, 0.02, 1, 1e14, 1e19, 1e37, 0, 1, 1])[:, None]
    values = (rng.uniform(-1, 1, (len(sizes), cols)) ** 5 * sizes).astype(np.float32)
    values[-2, -1], values[-1, 0] = -np.inf, np.nan
    return unaligned(values.astype(ml_dtypes.bfloat16).view(np.uint16) if dtype == np.uint16 else values)


def assert_same_errors(ours, reference):
    finite = np.isfinite(reference)
    assert_array_equal(np.isfinite(ours), finite)
    assert_allclose(ours[finite], reference[finite], rtol=1e-5)


@each_width
@each_type
@pytest.mark.parametrize("block", [None, 16, 32])
def test_magnitudes_of_ragged_and_unaligned_rows(both, cols, dtype, block):
    ours, reference = both(magnitudes, awkward_rows(cols, dtype), block)
    assert_array_equal(ours.peaks, reference.peaks)
    assert_array_equal(ours.blocks, reference.blocks)
    assert_allclose(ours.energy, reference.energy, rtol=1e-5)


@pytest.mark.parametrize("cols", [1, 32])
def test_magnitudes_of_every_code(both, cols):
    values = np.zeros((EVERY_CODE.size, cols), np.uint16)
    values[EVERY_CODE, EVERY_CODE % cols] = EVERY_CODE
    for found in both(magnitudes, values, 32):
        assert_array_equal(found.peaks, np.abs(floats(EVERY_CODE)))
        assert_array_equal(found.blocks[:, 0], found.peaks)
        assert_allclose(found.energy, floats(EVERY_CODE).astype(np.float64) ** 2, rtol=1e-6)


@each_target
@each_width
@each_type
def test_rounding_ragged_and_unaligned_rows(both, target, cols, dtype):
    values = awkward_rows(cols, dtype)
    peaks = np.nan_to_num(np.abs(floats(values)).max(axis=1), nan=1, posinf=1).astype(np.float64)
    for outlier in (0, 0.5, 1, 3e4, 1e6):
        assert_same_errors(*both(rounding_energy, values, target, np.minimum(peaks * outlier, 3e38)))


@each_target
@pytest.mark.parametrize("amax", [1e-38, 0.1, 448, 2688, 57344, 3e38])
def test_rounding_every_code_alone_and_beside_a_larger_value(both, target, amax):
    for neighbour, cols in ((0, 2), (0, 32), (0x40C0, 2), (0x40C0, 32)):
        values = np.zeros((EVERY_CODE.size, cols), np.uint16)
        values[:, 0], values[EVERY_CODE, EVERY_CODE % (cols - 1) + 1] = neighbour, EVERY_CODE
        assert_same_errors(*both(rounding_energy, values, target, np.full(len(values), amax)))


def cast(values, scales, dtype):
    limit = float(ml_dtypes.finfo(dtype).max)
    return np.nan_to_num(values / scales).clip(-limit, limit).astype(dtype).astype(np.float32) * scales


@each_target
def test_rounding_matches_ml_dtypes(both, target):
    rng = np.random.default_rng(0)
    values = (rng.standard_normal((4000, 32)) * 10 ** rng.uniform(-11, 0, (4000, 1))).astype(np.float32)
    amax, blocks = np.abs(values).max(), values.reshape(-1, target.block or 32)
    peaks = np.abs(blocks).max(axis=1, keepdims=True)
    scales, dtype = {
        FP8: (amax / 448, ml_dtypes.float8_e4m3fn),
        FP8_E5M2: (amax / 57344, ml_dtypes.float8_e5m2),
        NVFP4: (cast(peaks / 6, amax / 2688, ml_dtypes.float8_e4m3fn), ml_dtypes.float4_e2m1fn),
        MXFP4: (np.exp2(np.floor(np.log2(peaks)) - 2), ml_dtypes.float4_e2m1fn),
    }[target]
    expected = np.square(cast(blocks, scales, dtype) - blocks, dtype=np.float64).reshape(values.shape).sum(axis=1)
    for found in both(rounding_energy, values, target, np.full(len(values), float(amax))):
        assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("shift", [13, 16])
def test_counting_peaks(both, shift):
    rng = np.random.default_rng(0)
    peaks = rng.choice(np.append(rng.uniform(1, 2, 999), [0] * 99), 5000).astype(np.float32)

    def count():
        bins = np.zeros((1 << 23 - shift, 2), np.uint64)
        for first in (1 << 40, 3):
            count_peaks(peaks, first, shift, 127 << 23 - shift, bins)
        return bins

    ours, reference = both(count)
    assert_array_equal(ours, reference)
    assert ours[:, 0].sum() == 2 * np.count_nonzero(peaks)


@pytest.mark.skipif(not backend.native, reason="the C kernels are not in use")
def test_arguments_that_do_not_fit_are_refused():
    values = np.ones((2, 16), np.float32)
    with pytest.raises(ValueError, match="scales has 4 bytes"):
        rounding_energy(values, FP8, np.ones(1))
    with pytest.raises(ValueError, match="a block of"):
        magnitudes(values, 8)
    with pytest.raises(ValueError, match="no bin"):
        count_peaks(values[0], 0, 16, 0, np.zeros((4, 2), np.uint64))
