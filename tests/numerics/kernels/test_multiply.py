"""The product of a tile and some tokens, against float64."""

import numpy as np
import pytest

from dtype_lint.numerics.kernels import backend
from dtype_lint.numerics.kernels.multiply import PackedTokens


def product(weights, inputs, first):
    outputs = np.ones((len(weights), len(inputs)), np.float32)
    with np.errstate(all="ignore"):
        PackedTokens(inputs).add_product(outputs, weights, slice(first, first + weights.shape[1]))
    return outputs


@pytest.mark.parametrize("tokens", [1, 7, 8, 9, 16, 17, 24, 25, 75, 256, 257])
def test_ragged_shapes(both, tokens):
    rng = np.random.default_rng(tokens)
    for rows, cols, first in [(1, 1, 0), (5, 7, 3), (6, 512, 0), (9, 513, 1), (23, 1100, 24)]:
        weights = rng.standard_normal((rows, cols), np.float32)
        inputs = rng.standard_normal((first + cols + 2, tokens), np.float32).T
        expected = 1 + weights.astype(float) @ inputs[:, first : first + cols].T
        for result in both(product, weights, inputs, first):
            np.testing.assert_allclose(result, expected, atol=1e-5 * cols**0.5)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e-40])
def test_an_odd_value_reaches_only_its_own_row_or_token(both, value):
    weights, inputs = np.ones((7, 400), np.float32), np.ones((11, 400), np.float32)
    weights[6, 399] = inputs[10, 0] = value
    np.testing.assert_array_equal(*both(product, weights, inputs, 0))


@pytest.mark.skipif(backend.name != "avx2", reason="only the AVX2 form multiplies in C")
@pytest.mark.parametrize(("cols", "first"), [(9, 0), (4, 5), (4, -1)])
def test_columns_outside_the_inputs_are_refused(cols, first):
    with pytest.raises(ValueError, match="not among the inputs"):
        product(np.ones((2, cols), np.float32), np.ones((8, 8), np.float32), first)
