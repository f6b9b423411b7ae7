"""The corrections that `fix` makes by default, on faults planted in the real quantizers' checkpoints."""

import fnmatch
import json
import re
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dtype_lint
from tests.support.checkpoints import BF16, QUANTIZED, config_of, edited, load, nvfp4_moe, save, save_file
from tests.support.repairing import edit_json, error_against_tool, refusal, repaired
from tests.support.running import decoded, only, serious

DOWN, QUERY = "model.layers.1.mlp.down_proj", "model.layers.0.self_attn.q_proj"
INDEX = "model.safetensors.index.json"
TO_COMPRESSED_TENSORS = {"weight_scale_2": "weight_global_scale", "input_scale": "input_global_scale"}
TO_MODELOPT = {new: old for old, new in TO_COMPRESSED_TENSORS.items()}


def planted(name, tmp_path, change=lambda _: None):
    return edited(QUANTIZED / name, tmp_path / "faulty", change)


def invert(pattern):
    def change(tensors):
        for name in fnmatch.filter(tensors, pattern):
            tensors[name] = (1 / tensors[name].astype(np.float64)).astype(tensors[name].dtype)

    return change


def fill(name, value):
    return lambda tensors: tensors[name].fill(value)


def assert_restored(folder, name, rtol=1e-6):
    actual, expected = load(folder), load(QUANTIZED / name)
    assert actual.keys() == expected.keys()
    for tensor, values in expected.items():
        assert_allclose(actual[tensor].astype(np.float64), values.astype(np.float64), rtol=rtol, err_msg=tensor)
    assert error_against_tool(folder, name) <= rtol


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("modelopt-nvfp4", f"{QUERY}.weight_scale_2"),
        ("modelopt-nvfp4", "*.weight_scale_2"),
        ("modelopt-nvfp4", f"{DOWN}.input_scale"),
        ("modelopt-nvfp4-moe", "*.input_scale"),
        ("modelopt-nvfp4-stacked", "*_scale_2"),
        ("ct-nvfp4", f"{DOWN}.weight_global_scale"),
        ("ct-nvfp4", f"{QUERY}.input_global_scale"),
        ("ct-nvfp4-moe", "*_global_scale"),
        ("modelopt-fp8", "*_scale"),
        ("modelopt-fp8", f"{QUERY}.input_scale"),
        ("ct-fp8-dynamic", f"{DOWN}.weight_scale"),
        ("ct-fp8-static-kv", "*.[kv]_scale"),
        ("ct-w8a8", "*.weight_scale"),
    ],
)
def test_inverted_scales_are_turned_back(name, pattern, tmp_path):
    output, repairs = repaired(planted(name, tmp_path, invert(pattern)))
    assert only(repairs).kind == "correction"
    is_bf16 = load(output)[fnmatch.filter(load(output), pattern)[0]].dtype == BF16
    assert_restored(output, name, rtol=2**-7 if is_bf16 else 1e-6)


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("with_value", [False, True])
@pytest.mark.parametrize("module", [QUERY, "model"])
@pytest.mark.parametrize(("name", "names"), [("modelopt-nvfp4", TO_COMPRESSED_TENSORS), ("ct-nvfp4", TO_MODELOPT)])
def test_scales_get_the_name_and_the_value_that_the_config_expects(name, names, module, with_value, shards, tmp_path):
    tensors = load(QUANTIZED / name)
    for tensor in list(tensors):
        owner, _, role = tensor.rpartition(".")
        if role in names and owner.startswith(module):
            value = tensors.pop(tensor)
            tensors[f"{owner}.{names[role]}"] = 1 / value if with_value else value
    output, _ = repaired(save(tmp_path / "faulty", tensors, config_of(QUANTIZED / name), shards))
    assert error_against_tool(output, name) < 1e-6
    if shards == 1:
        assert_restored(output, name)


def test_one_tools_weights_under_the_others_config_get_its_names_for_the_codes_too(tmp_path):
    source = save(tmp_path / "faulty", load(QUANTIZED / "modelopt-nvfp4"), config_of(QUANTIZED / "ct-nvfp4"))
    output, _ = repaired(source)
    assert load(output).keys() == load(QUANTIZED / "ct-nvfp4").keys()
    assert error_against_tool(output, "modelopt-nvfp4") < 1e-6


def test_scales_under_the_limit_for_a_finding_are_inverted_with_the_rest(tmp_path):
    def shrink(tensors):
        tensors[f"{DOWN}.weight_scale"] /= BF16(4)

    healthy = edited(QUANTIZED / "ct-w4a16", tmp_path / "healthy", shrink)
    output, _ = repaired(edited(healthy, tmp_path / "faulty", invert("*.weight_scale")))
    for module, values in decoded(healthy).items():
        assert_allclose(decoded(output)[module], values, rtol=2**-7)


def test_a_silenced_scale_is_not_inverted_with_the_rest(tmp_path):
    source, scale = planted("modelopt-fp8", tmp_path, invert("*.input_scale")), f"{DOWN}.input_scale"
    result = dtype_lint.fix(source, tmp_path / "out", "bf16", per_module_ignores={DOWN: ["ALL"]})
    edited_scales = {edit.tensor for repair in result.repairs for edit in repair.edits}
    assert edited_scales == set(fnmatch.filter(load(source), "*.input_scale")) - {scale}


def test_a_layer_with_large_activations_is_inverted_with_the_rest(tmp_path):
    def change(tensors):
        tensors[f"{DOWN}.input_scale"].fill(7.1)  # SmolLM2 has such a layer, and its reciprocal looks healthy
        invert("*.input_scale")(tensors)

    output, repairs = repaired(planted("modelopt-fp8", tmp_path, change))
    assert load(output)[f"{DOWN}.input_scale"] == pytest.approx(7.1)
    assert DOWN in only(only(repairs).remarks)


@pytest.mark.parametrize(
    ("name", "change", "reason"),
    [
        ("modelopt-nvfp4", fill(f"{DOWN}.weight_scale_2", 1e9), "does not fit the model's other scales"),
        ("modelopt-nvfp4", fill(f"{QUERY}.weight_scale_2", 9000), "fused with"),
        ("modelopt-fp8", fill(f"{DOWN}.input_scale", 60), "may really be this large"),
    ],
)
def test_a_scale_that_may_not_be_inverted_is_left_alone(name, change, reason, tmp_path):
    assert reason in refusal(planted(name, tmp_path, change), "scale-inverted", run=False)


def unquantize(name, module):
    def change(tensors):
        for tensor in fnmatch.filter(list(tensors), f"{module}.*"):
            del tensors[tensor]
        tensors[f"{module}.weight"] = decoded(QUANTIZED / name)[module].astype(BF16)

    return change


def settings_of(folder):
    return config_of(folder)["quantization_config"]


def set_settings(folder, **settings):
    edit_json(folder / "config.json", lambda config: config["quantization_config"].update(settings))


def modelopt_lists(folder):
    side = json.loads((folder / "hf_quant_config.json").read_text())
    return settings_of(folder)["ignore"], side["quantization"]["exclude_modules"]


@pytest.mark.parametrize(
    ("name", "key", "expected"),
    [
        ("ct-nvfp4", "ignore", ["lm_head", DOWN]),
        ("ct-w4a16", "ignore", ["lm_head", DOWN]),
        ("awq", "modules_to_not_convert", ["lm_head", DOWN]),
        # A list replaces the default of transformers, which is to leave the head alone.
        ("bnb-nf4", "llm_int8_skip_modules", ["lm_head", DOWN]),
        ("gptq", "dynamic", [f"-:{re.escape(DOWN)}$"]),
    ],
)
def test_an_unquantized_layer_is_added_to_the_list(name, key, expected, tmp_path):
    source = planted(name, tmp_path, unquantize(name, DOWN))
    output, _ = repaired(source)
    assert sorted(settings_of(output)[key]) == expected
    assert (output / "model.safetensors").read_bytes() == (source / "model.safetensors").read_bytes()
    assert error_against_tool(output, name) < 2**-8


def test_the_copy_of_the_settings_that_auto_round_writes_is_kept_equal(tmp_path):
    output, _ = repaired(planted("awq", tmp_path, unquantize("awq", DOWN)))
    assert json.loads((output / "quantization_config.json").read_text()) == settings_of(output)


def test_both_of_modelopts_files_are_corrected(tmp_path):
    output, _ = repaired(planted("modelopt-fp8", tmp_path, unquantize("modelopt-fp8", DOWN)))
    assert modelopt_lists(output) == tuple([*old, DOWN] for old in modelopt_lists(QUANTIZED / "modelopt-fp8"))


def test_an_older_modelopt_export_has_only_the_side_file(tmp_path):
    source = planted("modelopt-fp8", tmp_path, unquantize("modelopt-fp8", DOWN))
    edit_json(source / "config.json", lambda config: config.pop("quantization_config"))
    output, _ = repaired(source)
    assert config_of(output) == config_of(source)
    assert DOWN in json.loads((output / "hf_quant_config.json").read_text())["quantization"]["exclude_modules"]


def test_settings_under_text_config_are_corrected_there(tmp_path):
    source = planted("ct-nvfp4", tmp_path, unquantize("ct-nvfp4", DOWN))
    edit_json(
        source / "config.json",
        lambda config: config.update(text_config={"quantization_config": config.pop("quantization_config")}),
    )
    assert DOWN in config_of(repaired(source)[0])["text_config"]["quantization_config"]["ignore"]


ROUTERS = ["model.layers.0.mlp.gate", "model.layers.1.mlp.gate"]


@pytest.mark.parametrize(
    ("name", "key", "wrong", "expected"),
    [
        ("ct-nvfp4", "ignore", ["lm_head", DOWN, "visual"], ["lm_head", "visual"]),
        ("ct-nvfp4-moe", "ignore", ["re:.*lm_head", "re:.*gate"], ["re:.*lm_head", *ROUTERS]),
        ("modelopt-nvfp4-moe", "ignore", ["lm_head", "*gate*"], ["lm_head", *ROUTERS]),
        ("awq", "modules_to_not_convert", ["lm_head", "down"], ["lm_head"]),
        ("gptq", "dynamic", {"+:.*q_proj": {"bits": 4}, "-:.*(down_proj|head)": {}}, ["-:lm_head$", "+:.*q_proj"]),
    ],
)
def test_an_entry_that_names_a_quantized_layer_gives_way_to_the_right_ones(name, key, wrong, expected, tmp_path):
    source = planted(name, tmp_path)
    set_settings(source, **{key: wrong})
    output, _ = repaired(source)
    assert list(settings_of(output)[key]) == expected
    assert error_against_tool(output, name) < 1e-6


def test_a_tied_head_stays_on_the_list(tmp_path):
    source = planted("ct-nvfp4", tmp_path, lambda tensors: tensors.pop("lm_head.weight"))
    edit_json(source / "config.json", lambda config: config.update(tie_word_embeddings=True))
    set_settings(source, ignore=["re:.*(lm_head|down_proj)"])
    assert settings_of(repaired(source)[0])["ignore"] == ["lm_head"]


@pytest.mark.parametrize("entry", ["model.layers.1*", "model.layers.1"])
def test_an_entry_for_layer_1_is_narrowed_so_that_it_leaves_out_layer_10(entry, tmp_path):
    tensors, config = nvfp4_moe(layers=11, experts=2)
    for name in fnmatch.filter(list(tensors), "model.layers.1.mlp.*"):
        del tensors[name]
        if name.endswith(".weight"):
            tensors[name] = np.full((32, 32), 0.01, BF16)
    config["quantization_config"]["ignore"] = [entry]
    output, _ = repaired(save(tmp_path / "synthetic", tensors, config))
    assert settings_of(output)["ignore"] == ["model.layers.1.*"]


def test_an_unquantized_layer_is_taken_out_of_quantized_layers(tmp_path):
    source = planted("modelopt-fp8", tmp_path, unquantize("modelopt-fp8", DOWN))
    modules = [name.removesuffix(".input_scale") for name in fnmatch.filter(load(source), "*.input_scale")]
    layers = {module: {"quant_algo": "FP8"} for module in [*modules, DOWN]}
    set_settings(source, quant_algo="MIXED_PRECISION", quantized_layers=layers)
    assert list(settings_of(repaired(source)[0])["quantized_layers"]) == modules


def test_a_list_is_not_changed_to_hide_a_fault_in_the_tensors(tmp_path):
    def widen(tensors):
        tensors[f"{DOWN}.weight"] = tensors[f"{DOWN}.weight"].astype(BF16)

    assert "may be codes" in refusal(planted("modelopt-fp8", tmp_path / "a", widen), "ignore-list-mismatch")
    expert = unquantize("ct-nvfp4-moe", "model.layers.0.mlp.experts.2.down_proj")
    assert "one format" in refusal(planted("ct-nvfp4-moe", tmp_path / "b", expert), "ignore-list-mismatch")
    plain = save(tmp_path / "plain", load(QUANTIZED / "llama-bf16"), config_of(QUANTIZED / "ct-nvfp4"))
    assert "No weight is quantized" in refusal(plain, "ignore-list-mismatch")


@pytest.fixture
def sharded(tmp_path):
    return save(tmp_path / "faulty", load(QUANTIZED / "ct-nvfp4"), config_of(QUANTIZED / "ct-nvfp4"), shards=3)


def weight_map(folder):
    return json.loads((folder / INDEX).read_text())["weight_map"]


def misplace_and_omit(shards):
    first, *_, last = shards
    shards[first] = shards.pop(last)


def from_another_sharding(shards):
    shards.update(dict.fromkeys(shards, "model-00001-of-00001.safetensors"))


def from_before_quantization(shards):
    shards.clear()
    shards.update(dict.fromkeys(load(QUANTIZED / "llama-bf16"), "model-00001-of-00002.safetensors"))


@pytest.mark.parametrize("change", [misplace_and_omit, from_another_sharding, from_before_quantization])
def test_an_index_is_made_to_agree_with_its_shards(change, sharded):
    right = weight_map(sharded)
    edit_json(sharded / INDEX, lambda index: change(index["weight_map"]))
    output, _ = repaired(sharded)
    assert weight_map(output) == right
    assert error_against_tool(output, "ct-nvfp4") < 1e-6


def test_an_absent_shard_stays_in_the_index(sharded):
    (sharded / "model-00002-of-00003.safetensors").unlink()
    assert "hide that they are missing" in refusal(sharded, "index-mismatch")


def test_an_absent_tensor_stays_in_the_index_while_the_rest_is_corrected(sharded, tmp_path):
    right = weight_map(sharded) | {"model.mtp.weight": "model-00001-of-00003.safetensors"}
    wrong = {name: shard for name, shard in right.items() if name != f"{DOWN}.weight_scale"}
    edit_json(sharded / INDEX, lambda index: index.update(weight_map=wrong))
    result = dtype_lint.fix(sharded, tmp_path / "out", "bf16", unsafe_fixes=True)
    assert weight_map(tmp_path / "out") == right
    assert result.fails()
    assert only(serious(result.after)).tensor == "model.mtp.weight"


def test_a_tensor_in_two_shards_is_left_alone(sharded, tmp_path):
    save_file(tmp_path / "extra.safetensors", {"model.norm.weight": np.ones(128, BF16), "extra": np.ones(2, BF16)})
    shutil.move(tmp_path / "extra.safetensors", sharded / "extra.safetensors")
    edit_json(sharded / INDEX, lambda index: index["weight_map"].update(extra="extra.safetensors"))
    assert "two copies" in refusal(sharded, "index-mismatch")


def test_the_block_scales_of_mlx_nvfp4_are_not_inverted_with_the_rest(tmp_path):
    def change(tensors):
        for name in [name for name in tensors if "scale" in name and tensors[name].dtype != np.uint8]:
            invert(name)(tensors)

    output, _ = repaired(planted("mlx-nvfp4-moe", tmp_path, change), reference=QUANTIZED / "qwen3moe-bf16")
    assert_restored(output, "mlx-nvfp4-moe", rtol=2**-6)
