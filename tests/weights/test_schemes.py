"""The schemes of Quark, torchao, ModelOpt and others: single modules from the real tools, and a few synthetic ones."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import dtype_lint
from dtype_lint.checkpoint.source import open_checkpoint
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.resolve import resolve
from dtype_lint.weights.scheme import PER_ROW, PER_TENSOR, UNROUNDED, Format, Rounding
from tests.support.checkpoints import BF16, E4M3, FIXTURES, edited, load, noise, save, save_file
from tests.support.repairing import distance
from tests.support.running import decoded, is_read_whole_and_quiet, only, serious

SCHEMES = FIXTURES / "schemes"
SMOOTHED = SCHEMES / "modelopt-int8-smoothquant"
CONFIGS = json.loads((SCHEMES / "configs.json").read_text())
EXPECTED = np.load(SCHEMES / "expected.npz")
# The tools dequantize in bf16. The folder's README says why these two differ by more.
TOLERANCES = {"modelopt-int4-awq": 0.012, "modelopt-w4a8-awq": 0.03}
RNG = np.random.default_rng(0)

STATIC_FP8 = Rounding(Format.FP8, 8, PER_TENSOR)
STATIC_NVFP4 = Rounding(Format.NVFP4, 4, (1, 16))
INPUTS = {
    "ct-w4a8": Rounding(Format.INT, 8, PER_ROW, symmetric=True, static=False),
    "ct-mxfp6": Rounding(Format.MXFP8, 8, (1, 32), symmetric=True, static=False),
    **dict.fromkeys(("modelopt-w4a8-awq", "modelopt-w4a8-mxfp4-fp8", "modelopt-w4a8-nvfp4"), STATIC_FP8),
    **dict.fromkeys(("modelopt-nvfp4-awq", "quark-nvfp4"), STATIC_NVFP4),
    **dict.fromkeys(
        ("modelopt-mxfp4", "quark-mxfp4", "torchao-mxfp4"), Rounding(Format.MXFP4, 4, (1, 32), static=False)
    ),
    **dict.fromkeys(("quark-int4-fp8", "torchao-fp8-tensor"), Rounding(Format.FP8, 8, PER_TENSOR, static=False)),
    "quark-ptpc-fp8": Rounding(Format.FP8, 8, PER_ROW, static=False),
    "quark-int8-asym": Rounding(Format.INT, 8, PER_TENSOR, symmetric=False),
    "quark-mxfp4-fp8": STATIC_FP8,
    "quark-mxfp6-e3m2": Rounding(Format.MXFP6_E3M2, 6, (1, 32), static=False),
    "quark-mxfp4-mxfp6-e2m3": Rounding(Format.MXFP6_E2M3, 6, (1, 32), static=False),
    "torchao-int8-smooth-static": Rounding(Format.INT, 8, PER_TENSOR, symmetric=True),
    "torchao-8da4w": Rounding(Format.INT, 8, PER_ROW, symmetric=False, static=False),
    "torchao-mxfp8": Rounding(Format.MXFP8, 8, (1, 32), static=False),
    "torchao-nvfp4-dyn": Rounding(Format.NVFP4, 4, (1, 16), static=False),
}


def export(name, folder, change=None):
    (folder / "config.json").write_text(json.dumps({"quantization_config": CONFIGS[name]}))
    stored = shutil.copy(SCHEMES / f"{name}.safetensors", folder / "model.safetensors")
    if change:
        raw, tensors = stored.read_bytes(), load(folder)
        change(tensors)
        save_file(stored, tensors, json.loads(raw[8 : 8 + int.from_bytes(raw[:8], "little")]).get("__metadata__"))
    return folder


def ending_in(tensors, ending):
    return only([name for name in tensors if name.endswith(ending)])


@pytest.mark.parametrize("name", CONFIGS)
def test_a_module_decodes_to_the_tools_own_weights_and_declares_its_inputs(name, small_tiles, tmp_path):
    with ThreadPoolExecutor(1) as executor:
        checkpoint = open_checkpoint(str(export(name, tmp_path)), None, executor)
    weight = only(resolve(checkpoint.components[0], checkpoint.store).weights)
    with checkpoint.store.reader() as reader:
        whole = weight.dense(TensorReader(reader))
        assert np.array_equal(weight.dense(TensorReader(reader), 5, 38), whole[5:38])
    assert distance(whole[::3], EXPECTED[name]) < TOLERANCES.get(name, 0.003)
    inputs = INPUTS.get(name, UNROUNDED)
    assert weight.scheme.inputs == inputs
    largest_code = {Format.FP8: 448, Format.INT: 127, Format.NVFP4: 2688}[inputs.format] if inputs.static else None
    assert getattr(weight.scale("input"), "code_max", None) == largest_code
    assert is_read_whole_and_quiet(dtype_lint.check(tmp_path, "fp16"))


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("modelopt-int4-awq", "weight_scale"),
        ("modelopt-w4a8-mxfp4-fp8", "input_scale"),
        ("quark-uint4-wo-32", "weight_zero_point"),
        ("quark-int4-fp8", "weight_scale_2"),
        ("quark-nvfp4", "input_scale_2"),
        ("torchao-fp8wo", "_weight_scale"),
        ("torchao-nvfp4-dyn", "_weight_per_tensor_scale"),
        ("torchao-int8-smooth-static", "_weight_act_quant_scale"),
        ("modelopt-w4a8-awq", "weight_scale_2"),
    ],
)
def test_a_lost_scale_is_named_as_its_tool_names_it(name, ending, tmp_path):
    lost = ending_in(load(export(name, tmp_path)), ending)
    found = only(serious(dtype_lint.check(export(name, tmp_path, lambda tensors: tensors.pop(lost)), "bf16")))
    assert (found.rule, found.tensor) == ("scale-missing", lost)


@pytest.mark.parametrize(
    ("name", "ending", "value"),
    [
        ("modelopt-int4-awq", "pre_quant_scale", np.nan),
        ("modelopt-int4-awq", "pre_quant_scale", 0),
        ("torchao-int8-smooth-static", "act_pre_scale", np.inf),
        ("torchao-nvfp4-dyn", "_weight_scale", np.nan),
        ("quark-mxfp6-e3m2", "weight_scale", 255),
        ("quark-int4-order", "weight_scale", np.inf),
    ],
)
def test_an_unusable_scale_is_named(name, ending, value, tmp_path):
    folder = export(name, tmp_path, lambda tensors: tensors[ending_in(tensors, ending)].put(1, value))
    found = only(serious(dtype_lint.check(folder, "bf16")))
    assert (found.rule, found.severity, found.tensor.endswith(ending)) == ("scale-unusable", "error", True)


@pytest.mark.parametrize("factor", [0, -1])
def test_the_fp8_scale_of_w4a8_is_audited(factor, tmp_path):
    def change(tensors):
        tensors[ending_in(tensors, "weight_scale_2")] *= factor

    assert only(serious(dtype_lint.check(export("modelopt-w4a8-awq", tmp_path, change), "bf16"))).severity == "error"


@pytest.mark.parametrize("mask", [7, 15])
def test_codes_that_lost_their_sign_in_a_byte_each(mask, tmp_path):
    def change(tensors):
        tensors[ending_in(tensors, ".weight")] &= mask

    assert only(serious(dtype_lint.check(export("ct-w4a8", tmp_path, change), "bf16"))).rule == "broken-packing"


def test_smoothing_factors_that_one_layer_lost(tmp_path):
    module = "model.layers.1.mlp.down_proj"
    copy = edited(SMOOTHED, tmp_path, lambda tensors: tensors.pop(f"{module}.pre_quant_scale"))
    found = only(serious(dtype_lint.check(copy, "bf16", run=False)))
    assert (found.rule, found.module) == ("scale-missing", module)


def test_smoothing_factors_that_torchao_lists_and_does_not_store(tmp_path):
    folder = export("torchao-int8-smooth-static", tmp_path, lambda each: each.pop(ending_in(each, "act_pre_scale")))
    found = only(serious(dtype_lint.check(folder, "bf16")))
    assert (found.rule, found.severity) == ("scale-missing", "error")


def test_an_input_that_its_smoothing_factors_may_take_past_fp16_is_not_proved(tmp_path):
    module = "model.layers.1.mlp.down_proj"

    def enlarge(tensors):
        tensors[f"{module}.pre_quant_scale"] *= 2**14
        tensors[f"{module}.weight_scale"] /= 2**14

    def open_sites(source):
        return str(dtype_lint.check(source, "fp16", run=False).coverage.unproven_sites)

    assert f"{module} (smoothed input)" not in open_sites(SMOOTHED)
    assert f"{module} (smoothed input)" in open_sites(edited(SMOOTHED, tmp_path, enlarge))


def test_smoothing_factors_for_another_width(tmp_path):
    def shorten(tensors):
        name = ending_in(tensors, "pre_quant_scale")
        tensors[name] = tensors[name][1:]

    assert only(serious(dtype_lint.check(export("modelopt-int4-awq", tmp_path, shorten), "bf16"))).rule == "scale-shape"


@pytest.mark.parametrize(
    ("name", "refusing"),
    [("modelopt-int4-awq", ["vllm", "sglang"]), ("modelopt-nvfp4-awq", ["vllm"]), ("quark-nvfp4", [])],
)
def test_an_algorithm_that_an_engine_refuses(name, refusing, tmp_path):
    reports = {engine: dtype_lint.check(export(name, tmp_path), "bf16", engine=engine) for engine in ("vllm", "sglang")}
    rules = {
        engine: [found.rule for found in report.findings if found.severity != "note"]
        for engine, report in reports.items()
    }
    assert rules == {engine: ["engine-support"] * (engine in refusing) for engine in reports}


def assert_decodes(folder, expected):
    assert distance(only(list(decoded(folder).values())), expected) < 1e-6
    assert is_read_whole_and_quiet(dtype_lint.check(folder, "bf16"))


def save_for_torchao(folder, description, **parts):
    (folder / "config.json").write_text(json.dumps({"quantization_config": {"quant_method": "torchao"}}))
    tensors = {f"m._weight_{part}": tensor for part, tensor in parts.items()}
    save_file(folder / "model.safetensors", tensors, {"m.weight": description})
    return folder


def test_synthetic_int4_of_torchao(small_tiles, tmp_path):
    codes = RNG.integers(-8, 8, (6, 64), dtype=np.int8)
    scales, offsets = np.abs(noise(2, 6)), noise(2, 6, seed=1)
    description = {"_type": "Int4Tensor", "_data": {"block_size": [1, 32], "shape": [6, 64]}}
    packed = (codes[:, ::2] & 15) | (codes[:, 1::2] << 4)
    save_for_torchao(tmp_path, json.dumps(description), qdata=packed, scale=scales, zero_point=offsets)
    spread = [values.astype(np.float32).T.repeat(32, 1) for values in (scales, offsets)]
    assert_decodes(tmp_path, codes * spread[0] + spread[1])


@pytest.mark.parametrize(
    "description",
    ['{"_type": "Int4TilePackedTo4dTensor"}', '{"_type": "Int8Tensor", "_data": {"block_size": "x"}}', "[" * 5000, ""],
    ids=["unknown", "malformed", "nested", "empty"],
)
def test_what_torchao_does_not_describe_in_a_known_way_is_skipped(description, tmp_path):
    save_for_torchao(tmp_path, description, qdata=RNG.integers(-8, 8, (8, 8), dtype=np.int8), scale=noise(8, 1))
    report = dtype_lint.check(tmp_path, "bf16")
    assert (report.verdict, report.findings) == ("unproven", [])
    assert "torchao" in only(report.coverage.skipped).reason


MX_STAGE = {"dtype": "fp8_e4m3", "qscheme": "per_group", "group_size": 32, "ch_axis": -1, "scale_format": "e8m0"}


@pytest.mark.parametrize(
    ("settings", "role"),
    [
        ({"quant_method": "mxfp8", "activation_scheme": "dynamic"}, "weight_scale_inv"),
        ({"quant_method": "quark", "global_quant_config": {"weight": MX_STAGE}}, "weight_scale"),
    ],
)
def test_synthetic_mxfp8(settings, role, tmp_path):
    codes, powers = noise(8, 64, scale=50, dtype=E4M3), RNG.integers(110, 120, (8, 2), dtype=np.uint8)
    save(tmp_path, {"m.weight": codes, f"m.{role}": powers}, {"quantization_config": settings})
    assert_decodes(tmp_path, codes.astype(np.float32) * np.exp2(powers - 127.0).repeat(32, 1))


def test_synthetic_mxfp4_experts_in_an_fp8_model(tmp_path):
    fields, powers = RNG.integers(16, size=(8, 64), dtype=np.uint8), RNG.integers(118, 122, (8, 2), dtype=np.uint8)
    module = "model.layers.0.mlp.experts.0.down_proj"
    settings = {"quant_method": "fp8", "weight_block_size": [128, 128], "store_dtype": "mxfp4"}
    tensors = {f"{module}.weight": fields[:, ::2] | fields[:, 1::2] << 4, f"{module}.weight_scale": powers}
    save(tmp_path, tensors, {"quantization_config": settings})
    values = fields.view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    assert_decodes(tmp_path, values * np.exp2(powers - 127.0).repeat(32, 1))


def test_synthetic_int8_blocks_of_modelopt(tmp_path):
    codes, scales = RNG.integers(-127, 128, (8, 64), dtype=np.int8), np.abs(noise(8, 4, scale=1e-3, dtype=BF16))
    settings = {"quant_method": "modelopt", "quant_algo": "INT8_PB_WO", "group_size": 16}
    save(tmp_path, {"m.weight": codes, "m.weight_scale": scales}, {"quantization_config": settings})
    assert_decodes(tmp_path, codes * scales.astype(np.float32).repeat(16, 1))
