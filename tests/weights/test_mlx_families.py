"""Models whose tensors mlx-lm renames, rearranges or rescales, beside the models that it converted."""

import shutil

import numpy as np
import pytest

import dtype_lint
from tests.support.adapters import merged_weights, save_adapter
from tests.support.checkpoints import FIXTURES, load, noise, save, save_file
from tests.support.running import only, serious, verdict_but_for_text

FAMILIES = FIXTURES / "mlx-families"
QWEN = FAMILIES / "qwen3.5-moe"


def save_as_mlx(folder, tensors, config):
    save_file(save(folder, tensors, config) / "model.safetensors", tensors, {"format": "mlx"})
    return folder


def lora(module, outputs, inputs):
    shapes = {"A": (8, inputs), "B": (outputs, 8)}
    return {f"{module}.lora_{side}.weight": noise(*shape, dtype=np.float32) for side, shape in shapes.items()}


@pytest.mark.parametrize(
    ("family", "not_compared"),
    [
        *((family, None) for family in ("qwen3.5-moe", "gemma4-moe", "gpt2")),
        ("deepseek-v3", "embed_q"),
        ("falcon-h1", "lm_head"),
        ("gpt-oss", "experts"),
    ],
)
def test_a_conversion_is_quiet_against_its_source(family, not_compared):
    report = dtype_lint.check(FAMILIES / family / "mlx", "bf16", reference=FAMILIES / family / "source")
    assert (serious(report), len(report.coverage.skipped)) == ([], 1 if not_compared else 0)
    assert not_compared is None or not_compared in only(report.coverage.skipped).reason


def test_gains_that_were_not_raised_are_found(tmp_path):
    tensors, name = load(QWEN / "mlx"), "language_model.model.layers.0.input_layernorm.weight"
    tensors[name] = load(QWEN / "source")["model.language_model.layers.0.input_layernorm.weight"]
    converted = save_as_mlx(shutil.copytree(QWEN / "mlx", tmp_path / "mlx"), tensors, None)
    report = dtype_lint.check(converted, reference=QWEN / "source")
    assert [(found.rule, found.tensor) for found in serious(report)] == [("weight-differs", name)]


def test_a_weight_that_the_conversion_lost_is_found(tmp_path):
    tensors = {name: tensor for name, tensor in load(QWEN / "mlx").items() if "A_log" not in name}
    converted = save_as_mlx(shutil.copytree(QWEN / "mlx", tmp_path / "mlx"), tensors, None)
    report = dtype_lint.check(converted, reference=QWEN / "source")
    assert (report.verdict, "A_log" in only(serious(report)).tensor) == ("fail", True)


def test_a_kernel_with_its_channels_last_is_not_compared(tmp_path):
    kernel, tensors = noise(8, 3, 4, 4), {"head.weight": noise(8, 8)}
    source = save(tmp_path / "source", tensors | {"conv.weight": kernel})
    converted = save_as_mlx(tmp_path / "mlx", tensors | {"conv.weight": np.moveaxis(kernel, 1, -1)}, None)
    report = dtype_lint.check(converted, "bf16", reference=source)
    assert (verdict_but_for_text(report), serious(report)) == ("unproven", [])


def test_a_lora_is_merged_into_a_transposed_conv1d(tmp_path):
    tensors = lora("transformer.h.0.attn.c_proj", 32, 32)
    adapter = save_adapter(tmp_path, tensors, target_modules=["0.attn.c_proj"], fan_in_fan_out=True)
    ours, theirs = (merged_weights(adapter, FAMILIES / "gpt2" / side) for side in ("mlx", "source"))
    np.testing.assert_allclose(ours["model.h.0.attn.c_proj.weight"], theirs["h.0.attn.c_proj.weight"].T, atol=1e-7)


@pytest.mark.parametrize(
    ("family", "module", "outputs", "verdict"),
    [
        ("deepseek-v3", "model.layers.0.self_attn.kv_b_proj", 192, "unproven"),
        ("falcon-h1", "model.layers.0.self_attn.q_proj", 32, "unproven"),
        ("deepseek-v3", "model.layers.9.self_attn.kv_b_proj", 192, "fail"),
    ],
)
def test_a_lora_for_a_rearranged_weight_is_not_merged(family, module, outputs, verdict, tmp_path):
    adapter = save_adapter(tmp_path, lora(module, outputs, 32), target_modules=[module])
    assert verdict_but_for_text(dtype_lint.check(adapter, "bf16", base=FAMILIES / family / "mlx")) == verdict
