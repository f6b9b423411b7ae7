"""What is particular to MLX, AutoRound and ComfyUI's tiled layouts, and the floats of layouts that are skipped."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dtype_lint
from tests.support.checkpoints import BF16, E4M3, FIXTURES, QUANTIZED, config_of, edited, load, noise, save
from tests.support.running import decoded, is_read_whole_and_quiet, only, serious, verdict_but_for_text

MLX, AUTO_ROUND, COMFYUI = QUANTIZED / "mlx-affine", QUANTIZED / "autoround-mixed", FIXTURES / "comfyui"
UP, DOWN = "model.layers.1.mlp.up_proj", "model.layers.1.mlp.down_proj"


def with_settings(source, folder, key, **changes):
    """A copy with these settings changed. None removes one."""
    config = config_of(source)
    config[key] = {name: value for name, value in (config[key] | changes).items() if value is not None}
    return save(folder, load(source), config)


def fault(folder, target="bf16"):
    return only(serious(dtype_lint.check(folder, target)))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("part", ["scales", "biases"])
def test_mlx_scales_and_biases_that_are_not_finite(part, value, tmp_path):
    found = fault(edited(MLX, tmp_path, lambda tensors: tensors[f"{UP}.{part}"].put(11, value)))
    assert (found.rule, found.severity, found.tensor, found.channel) == ("scale-unusable", "error", f"{UP}.{part}", 5)


@pytest.mark.parametrize("module", ["self_attn.q_proj", "self_attn.k_proj", "self_attn.o_proj"])
def test_a_nan_byte_among_the_scales_of_each_mlx_float_mode(module, tmp_path):
    name = f"model.layers.0.{module}.scales"
    found = fault(edited(QUANTIZED / "mlx-floats", tmp_path, lambda tensors: tensors[name].put(3, 255)))
    assert (found.rule, found.tensor) == ("scale-unusable", name)


def test_an_mlx_bias_that_fp16_cannot_hold(tmp_path):
    report = dtype_lint.check(edited(MLX, tmp_path, lambda tensors: tensors[f"{UP}.biases"].put(0, -1e5)), "fp16")
    assert ("scale-range", f"{UP}.biases") in [(found.rule, found.tensor) for found in serious(report)]


def test_mlx_scales_may_all_be_negative_and_a_constant_group_needs_none(tmp_path):
    def change(tensors):
        tensors[f"{UP}.scales"], tensors[f"{UP}.biases"] = -abs(tensors[f"{UP}.scales"]), abs(tensors[f"{UP}.biases"])
        tensors[f"{UP}.scales"][0, 0], tensors[f"{UP}.weight"][0, :8], tensors[f"{UP}.biases"][0, 0] = 0, 0, 0.125

    report = dtype_lint.check(edited(MLX, tmp_path, change), "fp16")
    assert (verdict_but_for_text(report), report.findings) == ("pass", [])
    assert np.all(decoded(tmp_path)[UP][0, :64] == 0.125)


@pytest.mark.parametrize("part", ["scales", "biases"])
def test_a_missing_mlx_tensor(part, tmp_path):
    found = fault(edited(MLX, tmp_path, lambda tensors: tensors.pop(f"{UP}.{part}")))
    assert (found.rule, found.tensor) == ("scale-missing", f"{UP}.{part}")


@pytest.mark.parametrize("entry", [False, {"bits": 8, "group_size": 64}, {"mode": "mxfp4"}])
def test_an_mlx_entry_that_contradicts_its_module(entry, tmp_path):
    found = fault(with_settings(MLX, tmp_path, "quantization", **{UP: entry}))
    assert (found.rule, found.module) == ("scale-shape", UP)


def test_an_unlisted_mlx_module_is_decoded_only_if_its_shapes_leave_no_doubt(tmp_path):
    module = "model.layers.0.self_attn.k_proj"
    floats = with_settings(QUANTIZED / "mlx-floats", tmp_path / "floats", "quantization", **{module: None})
    assert np.array_equal(decoded(floats)[module], np.load(QUANTIZED / "mlx-floats.expected.npz")[module])
    report = dtype_lint.check(with_settings(MLX, tmp_path / "affine", "quantization", **{module: None}), "bf16")
    assert (verdict_but_for_text(report), report.findings) == ("unproven", [])


def test_mlx_experts_run_as_the_same_experts_do_when_stored_one_by_one(tmp_path):
    source, tensors = QUANTIZED / "mlx-affine-moe", {}
    for module, values in decoded(source).items():
        experts = {module.replace("switch_mlp", f"experts.{number}"): each for number, each in enumerate(values)}
        tensors |= {
            f"{name}.weight": each for name, each in (experts if values.ndim == 3 else {module: values}).items()
        }
    config = {key: value for key, value in config_of(source).items() if "quantization" not in key}
    tensors = {name: values.squeeze() for name, values in tensors.items()}
    ours, theirs = (dtype_lint.check(each, "fp16") for each in (source, save(tmp_path, tensors, config)))
    assert (verdict_but_for_text(ours), ours.run.not_run) == ("pass", [])
    assert ours.run.headroom == pytest.approx(theirs.run.headroom, rel=1e-4)
    assert [layer.peak for layer in ours.layers] == pytest.approx([layer.peak for layer in theirs.layers], rel=1e-4)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("awq", {"packing_format": "auto_round:auto_awq", "bits": 4, "group_size": 32, "sym": False}),
        ("gptq", {"backend": "auto_round:gptq", "bits": 4, "group_size": 32, "sym": True}),
        ("modelopt-fp8", {"packing_format": "auto_round:fp8_static", "bits": 8, "data_type": "fp", "group_size": -1}),
    ],
)
def test_auto_round_names_the_packing_of_another_method(name, settings, tmp_path):
    config = config_of(QUANTIZED / name) | {"quantization_config": {"quant_method": "auto-round", **settings}}
    actual = decoded(save(tmp_path, load(QUANTIZED / name), config))
    for module, values in np.load(QUANTIZED / f"{name}.expected.npz").items():
        assert_allclose(actual[module], values, rtol=1e-6)
    assert verdict_but_for_text(dtype_lint.check(tmp_path, "bf16")) == "pass"


def with_extra_config(folder, change):
    entries = config_of(AUTO_ROUND)["quantization_config"]["extra_config"]
    return with_settings(AUTO_ROUND, folder, "quantization_config", extra_config=change(entries))


def test_auto_round_takes_a_key_as_a_regular_expression(tmp_path):
    with_extra_config(tmp_path, lambda old: {key: own for key, own in old.items() if "1.self_attn" not in key})
    assert verdict_but_for_text(dtype_lint.check(tmp_path, "bf16")) == "pass"


@pytest.mark.parametrize(
    ("entries", "rule", "module"),
    [
        ({DOWN: {}}, "ignore-list-mismatch", DOWN),
        ({UP: {"bits": 8}}, "scale-shape", UP),
        ({UP: {"bits": 16}}, "ignore-list-mismatch", UP),
    ],
)
def test_an_auto_round_entry_that_contradicts_its_module(entries, rule, module, tmp_path):
    found = fault(with_extra_config(tmp_path / "model", lambda old: old | entries))
    assert (found.rule, found.module) == (rule, module)
    assert dtype_lint.fix(tmp_path / "model", tmp_path / "out", "bf16").outcome != "written"


@pytest.mark.parametrize("settings", [{"packing_format": "auto_round:new"}, {"rotation_config": {"block_size": 32}}])
def test_auto_round_settings_that_are_not_known_never_pass(settings, tmp_path):
    report = dtype_lint.check(with_settings(AUTO_ROUND, tmp_path, "quantization_config", **settings), "bf16")
    assert (verdict_but_for_text(report), report.findings) == ("unproven", [])


@pytest.mark.parametrize("tiled", [False, True])
def test_comfyui_decodes_to_the_weights_of_its_own_library(tiled, request):
    if tiled:
        request.getfixturevalue("small_tiles")
    actual = decoded(COMFYUI)
    for module, values in np.load(COMFYUI / "expected.npz").items():
        assert_allclose(actual[module], values, rtol=1e-6)
    assert is_read_whole_and_quiet(dtype_lint.check(COMFYUI, "bf16"))


@pytest.mark.parametrize("part", ["weight_scale", "weight_scale_2"])
def test_a_nan_scale_in_comfyui_nvfp4(part, tmp_path):
    name = f"blocks.0.nvfp4.{part}"
    found = fault(edited(COMFYUI, tmp_path, lambda tensors: tensors[name].put(0, np.nan)))
    assert (found.rule, found.tensor) == ("scale-unusable", name)


CODES = np.arange(8192).reshape(64, 128).astype(np.uint8)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize(
    ("tensors", "damaged", "method"),
    [
        ({"m.W_q": CODES, "m.scale": noise(64, 1), "m.zero": noise(64, 1)}, "m.zero", "hqq"),
        ({"m.codes": CODES, "m.codebooks": noise(1, 256, 1, 8)}, "m.codebooks", "aqlm"),
        ({"m.weight": CODES.view(np.uint32), "m.scales": noise(64, 4), "m.biases": noise(64, 4)}, "m.biases", None),
        ({"m.weight": noise(64, 8, dtype=E4M3), "m.weight_scale": noise(64, 1)}, "m.weight", "w8a8_fp8"),
    ],
)
def test_the_floats_of_a_skipped_layout_are_searched(tensors, damaged, method, value, tmp_path):
    config = method and {"quantization_config": {"quant_method": method}}
    healthy = dtype_lint.check(save(tmp_path, tensors, config), "fp16")
    assert (verdict_but_for_text(healthy), healthy.findings) == ("unproven", [])
    tensors = {name: tensor.copy() for name, tensor in tensors.items()}
    tensors[damaged].put(7, value)
    found = fault(save(tmp_path, tensors, config))
    assert (found.rule, found.severity, found.tensor) == ("non-finite-value", "error", damaged)


def test_packed_codes_that_are_tagged_as_floats_are_not_searched(tmp_path):
    tensors = {"m.weight": np.full((64, 1), np.nan, BF16), "m.weight.absmax": noise(4, dtype=np.float32)}
    report = dtype_lint.check(save(tmp_path, tensors), "bf16")
    assert "non-finite-value" not in [found.rule for found in report.findings]
