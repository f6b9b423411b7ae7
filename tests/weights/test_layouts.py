"""Quantized layouts: the real quantizers' checkpoints, and synthetic ones for the layouts that they do not write."""

import json

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

import dtype_lint
from tests.support.checkpoints import BF16, E4M3, QUANTIZED, config_of, edited, load, noise, nvfp4_moe, save, save_file
from tests.support.running import (
    cli,
    decoded,
    dequantized,
    is_read_whole_and_quiet,
    only,
    serious,
    verdict_but_for_text,
)

NAMES = sorted(path.name.removesuffix(".expected.npz") for path in QUANTIZED.glob("*.expected.npz"))
RNG = np.random.default_rng(0)


def fp4(packed):
    nibbles = np.stack([packed.view(np.uint8) & 15, packed.view(np.uint8) >> 4], axis=-1)
    return nibbles.view(ml_dtypes.float4_e2m1fn).astype(np.float32).reshape(*packed.shape[:-1], -1)


def quantized(method, **settings):
    return {"quantization_config": {"quant_method": method, **settings}}


def assert_decodes(folder, expected):
    actual = decoded(folder)
    for module, values in expected.items():
        assert_allclose(actual[module], values, rtol=1e-6)
    report = dtype_lint.check(folder, "bf16")
    assert is_read_whole_and_quiet(report), report


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_real_checkpoints_decode_to_the_tools_own_weights(name, tiled, request, monkeypatch):
    if tiled:
        request.getfixturevalue("small_tiles")
        monkeypatch.setattr("dtype_lint.weights.reader._SCALE_PAGE", 5)
    assert_decodes(QUANTIZED / name, np.load(QUANTIZED / f"{name}.expected.npz"))


@pytest.mark.parametrize("target", [None, "fp16", "fp8", "nvfp4", "fp8-unscaled"])
@pytest.mark.parametrize("name", NAMES)
def test_real_checkpoints_are_clean(name, target):
    report = dtype_lint.check(QUANTIZED / name, target)
    assert (verdict_but_for_text(report), serious(report), report.coverage.skipped) == ("pass", [], [])


@pytest.mark.parametrize("name", NAMES)
def test_bounds_are_those_of_the_dequantized_model(name, tmp_path):
    config = {key: value for key, value in config_of(QUANTIZED / name).items() if key != "quantization_config"}

    def vary_gains(tensors):
        for number, norm in enumerate(name for name in tensors if "layernorm" in name):
            tensors[norm] = noise(128, scale=[1, 100][number % 2], seed=number)

    varied = edited(QUANTIZED / name, tmp_path / "varied", vary_gains)
    twin = save(tmp_path / "twin", dequantized(varied), config)
    packed, plain = (
        [layer.peak for layer in dtype_lint.check(folder, "fp16", run=False).layers] for folder in (varied, twin)
    )
    assert len(packed) == 5
    assert packed == pytest.approx(plain, rel=1e-4)


@pytest.mark.parametrize("stack", [(), (3,)])
@pytest.mark.parametrize("exponents", [False, True])
def test_block_fp8_with_partial_edge_blocks(stack, exponents, tmp_path):
    codes = noise(*stack, 130, 200, scale=50, dtype=E4M3)
    powers = RNG.integers(110, 120, (*stack, 2, 2), dtype=np.uint8)
    scales = np.exp2(powers - 127.0).astype(np.float32)
    weight, scale = (
        ("experts.down_proj", "experts.down_proj_scale_inv") if stack else ("proj.weight", "proj.weight_scale_inv")
    )
    save(
        tmp_path,
        {weight: codes, scale: powers if exponents else scales},
        quantized("fp8", weight_block_size=[128, 128]),
    )
    spread = scales.repeat(128, -2).repeat(128, -1)[..., :130, :200]
    assert_decodes(tmp_path, {weight.removesuffix(".weight"): codes.astype(np.float32) * spread})


def test_per_tensor_fp8_with_static_inputs(tmp_path):
    codes = noise(8, 16, scale=50, dtype=E4M3)
    tensors = {"proj.weight": codes, "proj.weight_scale": np.float32(0.01), "proj.input_scale": np.float32([0.02])}
    assert_decodes(
        save(tmp_path, tensors, quantized("fp8", activation_scheme="static")), {"proj": codes.astype(np.float32) * 0.01}
    )


def test_gpt_oss_mxfp4(tmp_path):
    blocks, scales = (
        RNG.integers(256, size=(3, 8, 2, 16), dtype=np.uint8),
        RNG.integers(118, 124, (3, 8, 2), dtype=np.uint8),
    )
    module = "model.layers.0.mlp.experts.gate_up_proj"
    tensors = {f"{module}_blocks": blocks, f"{module}_scales": scales, f"{module}_bias": noise(3, 8)}
    save(tmp_path, tensors, quantized("mxfp4"))
    assert_decodes(tmp_path, {module: (fp4(blocks) * np.exp2(scales - 127.0)[..., None]).reshape(3, 8, 64)})
    scales[2, 5, 1] = 255
    found = only(serious(dtype_lint.check(save(tmp_path, tensors))))
    assert (found.module, found.channel, "[2, 5, 1]" in found.how) == (module, 5, True)


def test_stacked_nvfp4_experts_with_a_global_scale_each(tmp_path):
    packed, blocks = RNG.integers(256, size=(3, 8, 16), dtype=np.uint8), RNG.integers(1, 400, (3, 8, 2)).astype(E4M3)
    factors = np.float32([1e-4, 2e-4, 3e-4])
    parts = {"": packed, "_weight_scale": blocks, "_weight_scale_2": factors, "_input_scale": np.float32(0.002)}
    save(
        tmp_path,
        {f"experts.down_proj{role}": part for role, part in parts.items()},
        quantized("modelopt", quant_algo="NVFP4"),
    )
    assert_decodes(
        tmp_path, {"experts.down_proj": fp4(packed) * blocks.astype(np.float32).repeat(16, -1) * factors[:, None, None]}
    )


def test_fp4_experts_under_an_fp8_config(tmp_path):
    packed, scales = RNG.integers(-128, 128, (8, 32), dtype=np.int8), np.full((8, 2), 0.25, ml_dtypes.float8_e8m0fnu)
    save(
        tmp_path,
        {"experts.0.w1.weight": packed, "experts.0.w1.scale": scales},
        quantized("fp8", weight_block_size=[128, 128]),
    )
    assert_decodes(tmp_path, {"experts.0.w1": fp4(packed) * 0.25})


@pytest.mark.parametrize("new_form", [False, True])
def test_comfyui_scaled_fp8(new_form, tmp_path):
    codes = noise(8, 16, scale=50, dtype=E4M3)
    if new_form:
        metadata = {"_quantization_metadata": json.dumps({"layers": {"proj": {"format": "float8_e4m3fn"}}})}
        tensors = {"proj.weight_scale": np.float32(0.5)}
    else:
        metadata, tensors = (
            None,
            {"scaled_fp8": np.zeros(2, E4M3), "proj.scale_weight": np.float32(0.5), "proj.scale_input": np.float32(1)},
        )
    file = save_file(
        tmp_path / "flux_fp8_scaled.safetensors", tensors | {"proj.weight": codes, "embed.weight": codes}, metadata
    )
    assert_decodes(file, {"proj": codes.astype(np.float32) * 0.5})


def test_comfyui_old_form_with_a_linear_layer_left_unscaled(tmp_path):
    codes = noise(8, 16, scale=50, dtype=E4M3)
    tensors = {"scaled_fp8": np.zeros(2, E4M3), "blocks.0.proj.scale_weight": np.float32(0.5)}
    tensors |= {"blocks.0.proj.weight": codes, "final.linear.weight": noise(8, 16, dtype=E4M3)}
    file = save_file(tmp_path / "flux_fp8_scaled.safetensors", tensors)
    assert_decodes(file, {"blocks.0.proj": codes.astype(np.float32) * 0.5})


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize(("rows", "cols"), [(128, 128), (32, 64), (288, 224)])
def test_comfyui_mxfp8_with_padded_and_tiled_scales(rows, cols, tiled, tmp_path, request):
    if tiled:
        request.getfixturevalue("small_tiles")
    codes, powers = noise(rows, cols, scale=50, dtype=E4M3), RNG.integers(112, 118, (rows, cols // 32), dtype=np.uint8)
    codes[-20:], powers[-20:] = 0, 0  # as ComfyUI pads a weight whose rows are no multiple of 32
    stored = np.zeros((-(-rows // 128) * 128, -(-cols // 128) * 4), np.uint8)
    row, col = np.indices(powers.shape)
    tile = row // 128 * (stored.shape[1] // 4) + col // 4
    stored.reshape(-1)[tile * 512 + row % 32 * 16 + row % 128 // 32 * 4 + col % 4] = powers
    tensors = {"proj.weight": codes, "proj.weight_scale": stored}
    tensors["proj.comfy_quant"] = np.frombuffer(b'{"format": "mxfp8"}', np.uint8)
    file = save_file(tmp_path / "flux_mxfp8.safetensors", tensors)
    assert_decodes(file, {"proj": codes.astype(np.float32) * np.exp2(powers - 127.0).repeat(32, 1)})
    stored.reshape(-1)[4] = 255  # the first scale of row 32, which a row-major reading would put in row 0 or 1
    found = only(serious(dtype_lint.check(save_file(file, tensors), "bf16")))
    assert (found.rule, found.channel) == ("scale-unusable", None)


@pytest.mark.parametrize("chunk_rows", [192, 250, 256])
def test_block_fp8_with_scales_for_each_chunk_of_qkv(chunk_rows, tmp_path, small_tiles):
    codes = noise(4 * chunk_rows, 130, scale=50, dtype=E4M3)
    scales = RNG.uniform(1e-4, 1e-3, (4, 2, 2)).astype(np.float32)
    spread = np.concatenate([chunk.repeat(128, 0).repeat(128, 1)[:chunk_rows, :130] for chunk in scales])
    tensors = {"self_attn.qkv_proj.weight": codes, "self_attn.qkv_proj.weight_scale_inv": scales.reshape(8, 2)}
    config = quantized("fp8", weight_block_size=[128, 128]) | {"num_key_value_heads": 4}
    save(tmp_path, tensors, config | {"model_type": "mimo_v2"})
    assert_decodes(tmp_path, {"self_attn.qkv_proj": codes.astype(np.float32) * spread})
    if chunk_rows == 192:
        assert only(serious(dtype_lint.check(save(tmp_path, tensors, config)))).rule == "scale-shape"


def test_symmetric_gptq_is_decoded_from_the_middle_code_whatever_is_stored(tmp_path):
    def store_eights(tensors):
        for name in (name for name in tensors if name.endswith("qzeros")):
            tensors[name].view(np.uint8)[:] = 0x88

    actual = decoded(edited(QUANTIZED / "gptq", tmp_path, store_eights))
    for module, values in np.load(QUANTIZED / "gptq.expected.npz").items():
        assert_allclose(actual[module], values, rtol=1e-6)


def test_modelopt_mixed_precision(tmp_path):
    four, eight = (load(QUANTIZED / name) for name in ("modelopt-nvfp4", "modelopt-fp8"))
    tensors = {name: value for name, value in four.items() if ".mlp." in name}
    tensors |= {name: value for name, value in eight.items() if ".mlp." not in name}
    modules = [name.removesuffix(".input_scale") for name in tensors if name.endswith("input_scale")]
    layers = {module: {"quant_algo": "NVFP4" if ".mlp." in module else "FP8"} for module in modules}
    save(tmp_path, tensors, {"model_type": "llama"})
    (tmp_path / "hf_quant_config.json").write_text(
        json.dumps({"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}})
    )
    expected = {
        module: np.load(QUANTIZED / f"modelopt-{kind}.expected.npz")[module]
        for kind, module in (("fp8", "model.layers.0.self_attn.q_proj"), ("nvfp4", "model.layers.1.mlp.down_proj"))
    }
    assert_decodes(tmp_path, expected)


def test_bitsandbytes_int8_and_float_containers(tmp_path):
    codes, maxima = RNG.integers(-127, 128, (8, 16), dtype=np.int8), np.linspace(0.1, 1, 8, dtype=np.float32)
    tensors = {"proj.weight": codes, "proj.SCB": maxima, "proj.weight_format": np.uint8(0)}
    assert_decodes(save(tmp_path / "int8", tensors, quantized("bitsandbytes")), {"proj": codes * maxima[:, None] / 127})

    def relabel(tensors):
        tensors.update(
            {name: value.reshape(-1, 2).view(BF16) for name, value in tensors.items() if name.endswith("proj.weight")}
        )

    assert_decodes(
        edited(QUANTIZED / "bnb-nf4", tmp_path / "nf4", relabel), np.load(QUANTIZED / "bnb-nf4.expected.npz")
    )


def test_gptq_with_reordered_groups(tmp_path):
    module, order = "model.layers.1.mlp.down_proj", RNG.permutation(8)

    def reorder(tensors):
        tensors[f"{module}.g_idx"] = np.argsort(order)[tensors[f"{module}.g_idx"]].astype(np.int32)
        tensors.update({f"{module}.{role}": tensors[f"{module}.{role}"][order] for role in ("scales", "qzeros")})

    assert_decodes(edited(QUANTIZED / "gptq", tmp_path, reorder), np.load(QUANTIZED / "gptq.expected.npz"))


PACKED = RNG.integers(256, size=(8, 16), dtype=np.uint8)
NVFP4 = {"m.weight": PACKED, "m.weight_scale": np.ones((8, 2), E4M3), "m.weight_scale_2": np.float32(1e-3)}


@pytest.mark.parametrize(
    ("tensors", "config", "reason"),
    [
        ({"m.weight": PACKED}, None, "not known"),
        ({"m.weight": noise(8, 8, dtype=E4M3), "m.qscale_weight": np.float32(0)}, None, "not known"),
        ({"m.weight._data": noise(8, 8, dtype=E4M3), "m.weight._scale": np.float32(0)}, None, "not known"),
        (
            {"m.weight": noise(8, 8), "m.weight_scale": np.float32(0)},
            quantized("fp8", ignored_layers=["m"]),
            "no quantized weight",
        ),
        ({f"mlp.experts.{number}.w1.weight": noise(8, 8) for number in (0, 2)}, None, "lacks 1 expert"),
        ({"m.weight": PACKED.view(np.uint32), "m.scales": noise(8, 1), "m.biases": noise(8, 1)}, None, "biases"),
        ({"m.W_q": np.tile(PACKED, 64), "m.scale": noise(8, 1)}, quantized("hqq"), "'hqq' is not supported"),
        ({"m.weight": noise(8, 8)}, quantized("future"), "'future' is not supported"),
        (NVFP4, quantized("modelopt", quant_algo="NVFP4_SVD"), "NVFP4_SVD"),
        (NVFP4 | {"m.pre_quant_scale": noise(32)}, None, "pre_quant_scale"),
        ({"m.weight": PACKED, "m.comfy_quant": np.zeros(9, np.uint8)}, None, "ComfyUI"),
        (
            {"m.qweight": PACKED.view(np.int32), "m.scales": noise(1, 32)},
            quantized("awq", bits=4, version="gemv"),
            "gemv",
        ),
    ],
)
def test_an_unknown_layout_is_skipped_and_never_passed(tensors, config, reason, tmp_path):
    report = dtype_lint.check(save(tmp_path, tensors, config), "bf16")
    assert (verdict_but_for_text(report), report.findings) == ("unproven", [])
    assert reason in report.coverage.skipped[0].reason


def test_a_lone_shard_does_not_blame_the_file_for_scales_that_are_elsewhere(tmp_path):
    config = quantized("modelopt", quant_algo="NVFP4")
    save(tmp_path, NVFP4 | {"m.input_scale": np.float32(1e-3)}, config, shards=4)
    report = dtype_lint.check(tmp_path / "model-00001-of-00004.safetensors")
    assert (verdict_but_for_text(report), serious(report)) == ("unproven", [])
    assert is_read_whole_and_quiet(dtype_lint.check(tmp_path))


def test_a_fault_in_thousands_of_experts_reads_as_one_finding(tmp_path):
    tensors, config = nvfp4_moe(layers=4, experts=500, width=16)
    tensors.update({name: np.float32(np.inf) for name in tensors if name.endswith("down_proj.input_scale")})
    save(tmp_path, tensors, config)
    text = cli("check", tmp_path).stdout
    assert text.count("error:") == 1
    assert "model.layers.{0..3}.mlp.experts.{0..499}.down_proj" in text
    assert "1,999 more like it" in text
    assert len(serious(dtype_lint.check(tmp_path))) == 2000
