"""Each way of rounding activations, against what compressed-tensors and ModelOpt give for the same values."""

import ml_dtypes
import numpy as np
import pytest

from dtype_lint.flow import rounding
from dtype_lint.flow.rounding import Rounder
from dtype_lint.numerics.formats import E2M1, E4M3, E5M2
from dtype_lint.weights.scheme import PER_ROW, PER_TENSOR, Format, Rounding
from tests.support.checkpoints import FIXTURES

EXPECTED = np.load(FIXTURES / "rounding/expected.npz")


def static(format, multiplier, zero_point=0):
    scheme = Rounding(format, 8, PER_TENSOR, symmetric=not zero_point)
    return Rounder(rounding=scheme, multipliers=np.array([multiplier]), zero_point=zero_point)


def dynamic(format, block=PER_ROW, symmetric=True, **options):
    return Rounder(rounding=Rounding(format, 8, block, symmetric, static=False), **options)


ROUNDERS = {
    "fp8 static 1": static(Format.FP8, 1),
    "fp8 static 0.013": static(Format.FP8, 0.013),
    "fp8 static 0.5 modelopt": static(Format.FP8, 0.5),
    "fp8 token": dynamic(Format.FP8),
    "fp8 block": dynamic(Format.FP8, (1, 128)),
    "int8 static 1": static(Format.INT, 1),
    "int8 static 0.013 zero 20": static(Format.INT, 0.013, 20),
    "int8 token": dynamic(Format.INT),
    "int8 token asymmetric": dynamic(Format.INT, symmetric=False),
    "nvfp4 448": static(Format.NVFP4, 1 / 448),
    "nvfp4 0.5": static(Format.NVFP4, 2),
    "mxfp8": dynamic(Format.MXFP8),
    "mxfp4": dynamic(Format.MXFP4),
}


def compared_rows(name, values):
    """ModelOpt rounds MXFP4's ties toward zero, which engines do not."""
    rows = np.ones(len(values), bool)
    rows[-2:] = name != "mxfp4"
    # Engines have a floor on the scale of a token, which compressed-tensors lacks.
    return rows & (np.abs(values).max(axis=1) > 1 / 512) if name == "fp8 token" else rows


@pytest.mark.parametrize("name", ROUNDERS)
def test_it_agrees_with_the_quantizers(name, monkeypatch):
    monkeypatch.setattr(rounding, "_CHUNK_VALUES", 1000)
    values = EXPECTED["inputs"]
    rows = compared_rows(name, values)
    np.testing.assert_allclose(ROUNDERS[name].round(values)[rows], EXPECTED[name][rows], rtol=1e-6)


def test_the_ties_of_mxfp4_go_to_the_even_code():
    ties = EXPECTED["inputs"][-1:]
    assert np.array_equal(ROUNDERS["mxfp4"].round(ties), ties.astype(ml_dtypes.float4_e2m1fn).astype(np.float32))


@pytest.mark.parametrize(
    ("format", "dtype"),
    [(E4M3, ml_dtypes.float8_e4m3fn), (E5M2, ml_dtypes.float8_e5m2), (E2M1, ml_dtypes.float4_e2m1fn)],
)
def test_a_saturating_cast_of_every_bf16_value(format, dtype):
    values = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
    values = values[~np.isnan(values)]
    expected = np.clip(values, -format.max, format.max).astype(dtype).astype(np.float32)
    assert np.array_equal(format.round_saturating(values), expected)


def test_a_scale_that_is_a_power_of_two_is_rounded_up():
    values = np.zeros((1, 128), np.float32)
    values[0, :2] = 449, 17
    # The scale is 2, so 224.5 becomes the code 224, and 8.5 the code 8.
    assert dynamic(Format.FP8, (1, 128), powers_of_two=True).round(values)[0, :2].tolist() == [448, 16]


def test_a_cap_on_a_dynamic_scale_clips():
    assert dynamic(Format.FP8, cap=896).round(np.float32([[5000, 2]])).tolist() == [[896, 2]]


def test_each_head_can_have_its_own_scale():
    rounder = Rounder(rounding=Rounding(Format.FP8, 8), kind="k", multipliers=np.array([1, 1 / 64]))
    assert rounder.round(np.full((1, 4), 96, np.float32)).tolist() == [[96, 96, 7, 7]]


@pytest.mark.parametrize("name", ROUNDERS)
def test_a_row_that_does_not_fill_its_last_block(name):
    values = EXPECTED["inputs"][:, :200]
    padded = np.pad(values, ((0, 0), (0, 56)))
    assert np.array_equal(ROUNDERS[name].round(values), ROUNDERS[name].round(padded)[:, :200])
