"""The C kernels for AWQ and GPTQ against numpy. tests/weights/test_layouts.py tests decoding against the real tools."""

import numpy as np
import pytest

from dtype_lint.numerics.kernels.columns import column_statistics, decode_columns
from tests.support.kernels import (
    SPECIALS,
    assert_same_statistics,
    assert_same_values,
    each_layout,
    gains,
    random_codes,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def compare(both, codes, rng):
    assert_same_values(*both(decode_columns, codes))
    for gain in gains(rng, codes.shape[1]):
        assert_same_statistics(*both(column_statistics, codes, gain))


@each_layout
def test_ragged_shapes_and_reordered_groups(both, is_awq, bits):
    rng = np.random.default_rng(0)
    for outputs in (8, 48, 64, 72, 192) if is_awq else (1, 8, 13, 48, 192):
        for inputs, group in ((37 if is_awq else 32, 12), (96, 32), (320, 128), (320, 320)):
            groups = np.arange(inputs) // group
            for order in (groups, rng.permutation(groups)):
                compare(both, random_codes(rng, is_awq, bits, outputs, order), rng)


@each_layout
def test_every_code_with_every_zero_point(both, is_awq, bits):
    rng = np.random.default_rng(0)
    codes = random_codes(rng, is_awq, bits, 256, np.zeros(32, int))
    codes.zeros[0] = np.arange(256) % (1 << bits)
    for byte in range(256):
        codes.raw[:] = byte
        assert_same_values(*both(decode_columns, codes))
        assert_same_statistics(*both(column_statistics, codes))


@each_layout
def test_scales_that_are_nan_inf_zero_or_subnormal(both, is_awq, bits):
    rng = np.random.default_rng(0)
    codes = random_codes(rng, is_awq, bits, 64, np.arange(64) // 32)
    codes.scales[1, : SPECIALS.size] = SPECIALS
    compare(both, codes, rng)


@pytest.mark.parametrize("is_awq", [True, False])
@pytest.mark.parametrize("kernel", [decode_columns, column_statistics])
def test_buffers_that_do_not_fit_together_are_refused(both, kernel, is_awq):
    good = random_codes(np.random.default_rng(0), is_awq, 4, 64, np.arange(64) // 32)
    changes = {"raw": good.raw[4:], "bits": 9, "zeros": good.zeros[1:], "groups": good.groups + 1}
    for field, value in (*changes.items(), ("groups", good.groups - 1), ("groups", good.groups[1:])):
        with pytest.raises(ValueError, match=r"bytes|group"):
            both(kernel, good._replace(**{field: value}))
