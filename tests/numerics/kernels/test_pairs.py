"""The C kernels that compare two matrices, against numpy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dtype_lint.numerics.kernels.pairs import fit_rows, pair_energies
from dtype_lint.numerics.kernels.rows import Coding, RowCodes, decode_rows
from tests.support.kernels import CODINGS, SPECIALS, random_rows, unaligned

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def floats(values):
    return RowCodes(unaligned(values.astype("<f4").view(np.uint8)), values.shape[1], Coding.F32)


@pytest.mark.parametrize("name", [name for name in CODINGS if name != "broken table"])
@pytest.mark.parametrize("cols", [1, 31, 32, 100, 1031])
def test_a_weight_against_its_noisy_copy(both, name, cols):
    rng, (coding, table) = np.random.default_rng(0), CODINGS[name]
    scales = rng.uniform(0.5, 2, (5, -(-cols // 16))).astype(np.float32)
    codes = RowCodes(random_rows(rng, coding, table, 5, cols), cols, coding, table, scales, block=16)
    copy = floats(decode_rows(codes) * rng.uniform(0.9, 1.1, (5, cols)))
    for pair in ((codes, copy), (copy, codes)):
        for results in (both(pair_energies, *pair), both(fit_rows, *pair, rng.uniform(0.5, 2, cols).astype("f4"))):
            for ours, expected in zip(*results, strict=True):
                assert_allclose(ours, expected, rtol=1e-5)


def test_planted_factors_are_found(both):
    rng = np.random.default_rng(0)
    theirs, rows, cols = rng.standard_normal((6, 70)), rng.uniform(0.5, 2, 6), rng.uniform(0.5, 2, 70)
    theirs[0], rows[0] = 0, 1
    for fit in both(fit_rows, floats(rows[:, None] * theirs * cols), floats(theirs), cols.astype(np.float32)):
        assert_allclose(fit.rows, rows, rtol=1e-5)
        assert_allclose(fit.products / fit.squares, cols, rtol=1e-5)


def test_equal_rows_differ_by_nothing_and_nan_or_inf_is_not_lost(both):
    values = np.ones((SPECIALS.size, 45), np.float32)
    values[:, -1] = SPECIALS
    for energies in both(pair_energies, floats(values), floats(values)):
        assert_array_equal(energies.ours, energies.theirs)
        assert_array_equal(energies.differences, np.where(np.isfinite(SPECIALS), 0, np.nan))


@pytest.mark.parametrize(("shape", "cols"), [((3, 8), 8), ((4, 9), 8), ((4, 8), 7)])
def test_matrices_that_do_not_fit_together_are_refused(both, shape, cols):
    ours, theirs = floats(np.ones((4, 8))), floats(np.ones(shape))
    with pytest.raises(ValueError, match=r"differ in shape|cols has"):
        both(fit_rows, ours, theirs, np.ones(cols, np.float32))
