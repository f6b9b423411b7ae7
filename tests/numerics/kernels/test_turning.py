"""Turning the codes of AWQ and GPTQ into rows: the C against numpy, which decodes them column by column."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dtype_lint.numerics.kernels.turning import turn_nibbles
from tests.support.kernels import unaligned


def turned(raw, outputs, shape, first_output, first_input, is_awq):
    rows = unaligned(np.full(shape, 0xA5, np.uint8))
    turn_nibbles(raw, outputs, rows, first_output, first_input, is_awq=is_awq)
    return rows


@pytest.mark.parametrize("is_awq", [True, False])
def test_any_band_of_outputs_and_nothing_beside_it(both, is_awq):
    rng = np.random.default_rng(0)
    for outputs in (8, 256, 584) if is_awq else (1, 13, 256, 589):
        for inputs, first_input in ((8, 0), (128, 16), (296, 0)):
            raw = unaligned(rng.integers(0, 256, inputs * outputs // 2, np.uint8))
            for top, bottom in ((0, outputs), (outputs // 3, outputs), (outputs // 2, outputs // 2 + 1)):
                shape = bottom - top, inputs // 2 + first_input
                assert_array_equal(*both(turned, raw, outputs, shape, top, first_input, is_awq))


@pytest.mark.parametrize(
    ("size", "outputs", "shape", "first_output", "first_input"),
    [
        (64, 16, (17, 4), 0, 0),
        (64, 16, (16, 4), 1, 0),
        (64, 16, (8, 4), -1, 0),
        (64, 16, (16, 3), 0, 0),
        (64, 16, (16, 4), 0, 2),
        (64, 16, (16, 8), 0, -2),
        (64, 16, (16, 8), 0, 1),
        (65, 16, (16, 4), 0, 0),
        (32, 16, (16, 4), 0, 0),
        (48, 12, (12, 4), 0, 0),
    ],
)
def test_buffers_that_do_not_fit_together_are_refused(both, size, outputs, shape, first_output, first_input):
    with pytest.raises(ValueError, match=r"raw has|whole words"):
        both(turned, np.zeros(size, np.uint8), outputs, shape, first_output, first_input, True)
