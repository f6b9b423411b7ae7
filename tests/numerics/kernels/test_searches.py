import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dtype_lint.numerics.kernels.searches import has_zero_block, magnitude_range
from tests.support.kernels import SPECIALS, unaligned


@pytest.mark.parametrize("size", [1, 7, 8, 37, 70_000])
def test_the_range_of_magnitudes(both, size):
    rng = np.random.default_rng(0)
    for special in SPECIALS:
        for place in (0, size // 2, -1):
            values = unaligned(rng.standard_normal(size, np.float32).view(np.uint8)).view(np.float32)
            values[place] = special
            assert_array_equal(*both(magnitude_range, values))


def test_the_range_of_nothing(both):
    assert both(magnitude_range, np.empty(0, np.float32)) == [(np.inf, 0, 0)] * 2


def test_only_a_whole_block_of_zeros_counts(both):
    for begin in range(70):
        for length in (15, 16, 31):
            raw = unaligned(np.ones(70, np.uint8))
            raw[begin : begin + length] = 0
            expected = any(not raw[start : start + 16].any() for start in range(0, 64, 16))
            assert both(has_zero_block, raw, 16) == [expected] * 2
