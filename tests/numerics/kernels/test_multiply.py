"""The product of a tile and some tokens, against float64."""

import numpy as np
import pytest

from dtype_lint.numerics.kernels import backend
from dtype_lint.numerics.kernels.columns import decode_columns
from dtype_lint.numerics.kernels.multiply import PackedTokens
from dtype_lint.numerics.kernels.rows import RowCodes, decode_rows
from tests.support.kernels import each_coding, each_layout, random_codes, random_rows

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def product(weights, inputs, rows, first_input):
    outputs = np.ones((len(rows), len(inputs)), np.float32)
    PackedTokens(inputs).add_product(outputs, weights, rows.start, first_input)
    return outputs


@pytest.mark.parametrize("tokens", [1, 7, 8, 9, 16, 17, 24, 25, 33, 49, 64, 75, 320, 321])
def test_ragged_shapes(both, tokens):
    rng = np.random.default_rng(tokens)
    for rows, cols, first in [(1, 1, 0), (5, 7, 3), (6, 512, 0), (9, 513, 1), (23, 1100, 24)]:
        weights = rng.standard_normal((rows, cols), np.float32)
        inputs = rng.standard_normal((first + cols + 2, tokens), np.float32).T
        expected = 1 + weights.astype(float) @ inputs[:, first : first + cols].T
        for result in both(product, weights, inputs, range(rows), first):
            np.testing.assert_allclose(result, expected, atol=1e-5 * cols**0.5)


def assert_multiplies_its_values(both, codes, values, rows, rng):
    inputs = rng.standard_normal((19, values.shape[1] + 5), np.float32)
    wide = values[rows.start : rows.stop].astype(float)
    expected, size_of_terms = 1 + wide @ inputs[:, 5:].T, 1 + np.abs(wide) @ np.abs(inputs[:, 5:].T)
    for result in both(product, codes, inputs, rows, 5):
        assert (np.abs(result - expected) <= 1e-5 * size_of_terms)[size_of_terms < 1e38].all()
        assert not np.isfinite(result[~np.isfinite(expected)]).any()


@each_coding
def test_codes_that_are_stored_by_row(both, coding, table):
    rng = np.random.default_rng(0)
    for cols in (7, 512, 1100):
        plain = RowCodes(random_rows(rng, coding, table, 21, cols), cols, coding, table)
        assert_multiplies_its_values(both, plain, both(decode_rows, plain)[1], range(21), rng)
        # Some of these blocks cross from one strip of columns into the next.
        for block in (1, 3, 16, 48, 100, 128, 1024, 2000):
            scales = rng.standard_normal((21, -(-cols // block)), np.float32)
            for zeros in (None, rng.integers(-8, 8, scales.shape)):
                codes = plain._replace(scales=scales, zeros=zeros, block=block)
                assert_multiplies_its_values(both, codes, both(decode_rows, codes)[1], range(2, 19), rng)


@each_layout
def test_codes_that_are_stored_by_column(both, is_awq, bits):
    rng = np.random.default_rng(0)
    for outputs in (8, 48, 120) if is_awq else (3, 48, 117):
        for inputs in (32, 672):
            groups = np.arange(inputs) // 24
            for order in (groups, rng.permutation(groups)):
                codes = random_codes(rng, is_awq, bits, outputs, order)
                for rows in (range(outputs), range(outputs // 3, outputs - 1)):
                    assert_multiplies_its_values(both, codes, both(decode_columns, codes)[1], rows, rng)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e-40])
def test_an_odd_value_reaches_only_its_own_row_or_token(both, value):
    weights, inputs = np.ones((7, 400), np.float32), np.ones((11, 400), np.float32)
    weights[6, 399] = inputs[10, 0] = value
    np.testing.assert_array_equal(*both(product, weights, inputs, range(7), 0))


@pytest.mark.skipif(not backend.name.startswith("avx"), reason="only the forms for x86 multiply in C")
@pytest.mark.parametrize(
    ("cols", "rows", "first"),
    [(9, range(2), 0), (4, range(2), 5), (4, range(2), -1), (4, range(1, 3), 0), (4, range(-1, 1), 0)],
)
def test_rows_and_inputs_that_do_not_exist_are_refused(cols, rows, first):
    with pytest.raises(ValueError, match="do not exist"):
        product(np.ones((2, cols), np.float32), np.ones((8, 8), np.float32), rows, first)
