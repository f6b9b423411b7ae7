"""Decoding and rounding against ml_dtypes, on every code."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dtype_lint.numerics import formats
from dtype_lint.numerics.dtypes import DTYPES, unpack_bits
from dtype_lint.numerics.quantizers import fake_quantize
from dtype_lint.numerics.targets import FP8, MXFP4, NVFP4, parse_target
from tests.support.checkpoints import NUMPY_TYPES, QUANTIZED, load

ORACLES = {
    formats.FP16: np.float16,
    formats.BF16: ml_dtypes.bfloat16,
    formats.E4M3: ml_dtypes.float8_e4m3fn,
    formats.E4M3_FNUZ: ml_dtypes.float8_e4m3fnuz,
    formats.E5M2: ml_dtypes.float8_e5m2,
    formats.E5M2_FNUZ: ml_dtypes.float8_e5m2fnuz,
    formats.E2M3: ml_dtypes.float6_e2m3fn,
    formats.E3M2: ml_dtypes.float6_e3m2fn,
    formats.E2M1: ml_dtypes.float4_e2m1fn,
}
every_format = pytest.mark.parametrize("format", ORACLES, ids=lambda format: format.name)


def cast(values, dtype):
    with np.errstate(all="ignore"):
        return values.astype(dtype).astype(np.float32)


def all_codes(bits):
    return np.arange(1 << bits, dtype=np.uint16 if bits > 8 else np.uint8)


@pytest.mark.parametrize("tag", [tag for tag in NUMPY_TYPES if tag.startswith(("F8", "F16", "BF16"))])
def test_every_code_decodes(tag):
    codes = all_codes(DTYPES[tag].bits)
    expected = cast(codes.view(NUMPY_TYPES[tag]), np.float32)
    assert_array_equal(DTYPES[tag].decode(codes.view(np.uint8)), expected)
    # Long runs of finite values take the fast paths.
    finite = np.tile(codes[np.isfinite(expected)], 32)
    decoded = DTYPES[tag].decode(finite.view(np.uint8))
    assert_array_equal(decoded.view(np.uint32), cast(finite.view(NUMPY_TYPES[tag]), np.float32).view(np.uint32))


@pytest.mark.parametrize("tag", ["F4", "F6_E2M3", "F6_E3M2"])
def test_sub_byte_codes_decode_lowest_bits_first(tag):
    bits = DTYPES[tag].bits
    packed = sum(code << (bits * code) for code in range(1 << bits)).to_bytes((bits << bits) // 8, "little")
    expected = all_codes(bits).view(ORACLES[DTYPES[tag].format]).astype(np.float32)
    assert_array_equal(DTYPES[tag].decode(np.frombuffer(packed, np.uint8)), expected)


@pytest.mark.parametrize("bits", range(2, 9))
def test_fields_of_any_width_unpack(bits):
    fields = np.random.default_rng(bits).integers(1 << bits, size=64)
    packed = sum(int(field) << (bits * place) for place, field in enumerate(fields)).to_bytes(8 * bits, "little")
    assert_array_equal(unpack_bits(np.frombuffer(packed, np.uint8), bits), fields)


@every_format
def test_limits(format):
    info = ml_dtypes.finfo(ORACLES[format])
    assert (format.max, format.min_normal, format.min_positive) == tuple(
        map(float, (info.max, info.tiny, info.smallest_subnormal))
    )


@every_format
def test_rounding_agrees_on_every_16_bit_value_and_around_every_tie(format):
    grid = np.unique(format.code_values[np.isfinite(format.code_values)]).astype(float)
    beyond = 2 * grid[-1] - grid[-2]
    ties = np.convolve([-beyond, *grid, beyond], [0.5, 0.5], "valid").astype(np.float32)
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    values = np.concatenate([ties, *near, formats.FP16.code_values, formats.BF16.code_values])
    values = values[np.isfinite(values)]
    expected = cast(values, ORACLES[format])
    assert_array_equal(format.round(values), expected)
    assert_array_equal(np.abs(values) <= format.flush_edge, expected == 0)
    if format.specials != "none":
        assert_array_equal(np.abs(values) >= format.overflow_edge, ~np.isfinite(expected))


@pytest.mark.parametrize(("target", "name"), [(FP8, "modelopt-fp8"), (NVFP4, "modelopt-nvfp4"), (NVFP4, "ct-nvfp4")])
def test_simulated_quantization_matches_the_real_quantizers(target, name):
    module = "model.layers.1.mlp.down_proj"
    original = load(QUANTIZED / "llama-bf16")[f"{module}.weight"].astype(np.float32)
    real = np.load(QUANTIZED / f"{name}.expected.npz")[module]
    ours = fake_quantize(original, target, np.full(len(original), np.abs(original).max()))
    # The tools round some intermediate values to bf16, which moves a few codes by one step.
    assert np.isclose(ours, real, rtol=0.01).mean() > 0.95
    assert np.linalg.norm(ours - original) == pytest.approx(np.linalg.norm(real - original), rel=0.02)


def test_mxfp4_scales_are_the_power_of_two_below_the_block_peak():
    block = np.array([[7.9, 3.2, 0.3, -0.2, *[0] * 28]], np.float32) * 2**-10
    assert_array_equal(fake_quantize(block, MXFP4, np.zeros(1))[0, :4] * 2**10, [6, 3, 0.5, 0])


@pytest.mark.parametrize(("alias", "name"), [("HALF", "fp16"), ("torch.bfloat16", "bf16"), ("float8_e4m3fn", "fp8")])
def test_target_aliases(alias, name):
    assert parse_target(alias).name == name
