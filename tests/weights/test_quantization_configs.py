"""Quantization settings in the forms that real releases use, on synthetic checkpoints."""

import json
import shutil

import numpy as np
import pytest

import dtype_lint
from tests.support.checkpoints import E4M3, QUANTIZED, config_of, load, noise, nvfp4_moe, save, save_file
from tests.support.running import is_read_whole_and_quiet, only, serious

MISSING = "quantization-config-missing"
NAMES = sorted(path.name.removesuffix(".expected.npz") for path in QUANTIZED.glob("*.expected.npz"))


def rules_found(source):
    return [finding.rule for finding in dtype_lint.check(source, "bf16").findings]


def without_settings(name, folder, **changes):
    config = config_of(QUANTIZED / name)
    settings = config.pop("quantization_config")
    config.pop("quantization", None)
    save(folder, load(QUANTIZED / name), config | changes)
    return settings


@pytest.mark.parametrize("name", NAMES)
def test_a_dropped_quantization_config_is_the_one_error_in_every_layout(name, tmp_path):
    without_settings(name, tmp_path)
    found = only(serious(dtype_lint.check(tmp_path, "bf16")))
    assert (found.rule, found.severity, "quantization_config" in found.message) == (MISSING, "error", True)


def test_settings_in_a_file_of_their_own_are_enough(tmp_path):
    settings = without_settings("gptq", tmp_path)
    (tmp_path / "quantize_config.json").write_text(json.dumps(settings))
    assert rules_found(tmp_path) == []


def test_quantized_weights_need_no_settings_without_a_whole_model_and_its_config(tmp_path):
    tensors = load(QUANTIZED / "ct-fp8-dynamic")
    assert rules_found(save(tmp_path / "bare", tensors)) == []
    without_settings("ct-fp8-dynamic", tmp_path / "whole")
    shutil.copy(tmp_path / "whole/config.json", save(tmp_path / "shards", tensors, shards=2))
    assert rules_found(tmp_path / "shards/model-00001-of-00002.safetensors") == []
    assert rules_found(tmp_path / "shards") == [MISSING]


def test_mlx_and_comfyui_keep_their_settings_elsewhere(tmp_path):
    config = {"architectures": ["SyntheticModel"]}
    mlx = {"m.weight": np.ones((8, 8), np.uint32), "m.scales": noise(8, 1), "m.biases": noise(8, 1)}
    assert rules_found(save(tmp_path, mlx, config)) == [MISSING]
    assert rules_found(save(tmp_path, mlx, config | {"quantization": {"bits": 4, "group_size": 64}})) == []
    fp8 = {"m.weight": noise(8, 8, scale=50, dtype=E4M3), "m.weight_scale": np.float32(0.01)}
    assert rules_found(save(tmp_path, fp8, config)) == [MISSING]
    save_file(tmp_path / "model.safetensors", fp8, {"_quantization_metadata": json.dumps({"layers": {"m": {}}})})
    assert rules_found(tmp_path) == []


@pytest.mark.parametrize(
    ("entry", "engine", "severities"),
    [
        ("model.layers.1*", None, ["error"] * 6),
        ("model.layers.1*", "sglang", ["error"] * 6),
        ("model.layers.1.*", "vllm", []),
        ("model.layers.1", "vllm", ["error"] * 6),
        ("model.layers.1", None, ["warning"] * 6),
        ("model.layers.1", "sglang", []),
    ],
)
def test_an_entry_for_layer_1_can_match_layers_10_and_11(entry, engine, severities, tmp_path):
    tensors, config = nvfp4_moe(layers=12, experts=1)
    for name in [name for name in tensors if name.startswith("model.layers.1.mlp")]:
        del tensors[name]
        if name.endswith(".weight"):
            tensors[name] = noise(32, 32)
    config["quantization_config"]["ignore"] = [entry]
    report = dtype_lint.check(save(tmp_path, tensors, config), engine=engine)
    found = [finding for finding in report.findings if finding.rule == "ignore-list-mismatch"]
    assert [finding.severity for finding in found] == severities
    assert {finding.module.split(".")[2] for finding in found} == ({"10", "11"} if severities else set())


def test_an_entry_for_the_inside_of_layer_1_does_not_excuse_layer_10(tmp_path):
    tensors, config = nvfp4_moe(layers=11, experts=1)
    module = "model.layers.10.mlp.experts.0.down_proj"
    tensors = {name: value for name, value in tensors.items() if not name.startswith(module)}
    config["quantization_config"]["ignore"] = ["language_model.layers.1.*"]
    report = dtype_lint.check(save(tmp_path, tensors | {f"{module}.weight": noise(32, 32)}, config))
    assert only(serious(report)).module == module


@pytest.mark.parametrize(
    "settings",
    [
        {"quantized_layers": {"model.layers.0.mlp.experts": {"quant_algo": "NVFP4", "group_size": 16}}},
        {"quantized_layers": {"layers.0.mlp.experts": {"quant_algo": "NVFP4"}}},
        {"moe_quant_algo": "NVFP4"},
    ],
)
def test_nvfp4_experts_in_a_model_that_is_otherwise_block_fp8(settings, tmp_path):
    tensors, _ = nvfp4_moe(layers=1, experts=2)
    for module in ("model.layers.0.attn.wo_b", "mtp.0.mlp.experts.0.down_proj"):
        tensors[f"{module}.weight"] = noise(32, 32, scale=50, dtype=E4M3)
        tensors[f"{module}.scale"] = np.float32([[1e-3]])
    fp8 = {"quant_method": "fp8", "weight_block_size": [128, 128], "ignore": ["*.attn.*", "mtp.*"]}
    save(tmp_path, tensors, {"quantization_config": fp8 | {"quant_algo": "MIXED_PRECISION"} | settings})
    report = dtype_lint.check(tmp_path, "bf16")
    assert (is_read_whole_and_quiet(report), report.quantized_as) == (True, ["fp8", "nvfp4"])
    del tensors["model.layers.0.mlp.experts.1.up_proj.weight_scale_2"]
    assert only(serious(dtype_lint.check(save(tmp_path, tensors), "bf16"))).rule == "scale-missing"


@pytest.mark.parametrize(
    ("removed", "changes", "missing"),
    [
        (["v_proj.v_scale"], {}, True),
        (["v_proj.v_scale", "v_proj.weight"], {}, False),
        (["k_proj.k_scale", "v_proj.v_scale"], {}, True),
        (["k_proj.k_scale", "v_proj.v_scale"], {"num_hidden_layers": 1}, False),
        (["k_proj.k_scale", "v_proj.v_scale"], {"ignore": ["model.layers.1.self_attn*"]}, False),
    ],
)
def test_cache_scales_are_expected_only_where_a_quantizer_writes_them(removed, changes, missing, tmp_path):
    tensors, config = nvfp4_moe(layers=2, experts=1)
    for layer in range(2):
        for kind in "kv":
            module = f"model.layers.{layer}.self_attn.{kind}_proj"
            tensors |= {f"{module}.weight": noise(32, 32), f"{module}.{kind}_scale": np.float32(1)}
    for name in removed:
        del tensors[f"model.layers.1.self_attn.{name}"]
    config["quantization_config"] |= {"kv_cache_quant_algo": "FP8"} | changes
    assert ("scale-missing" in rules_found(save(tmp_path, tensors, config | changes))) == missing
