"""The probe on models whose tensors mlx-lm renames, rearranges or rescales."""

import numpy as np
import pytest

import dtype_lint
from tests.support.checkpoints import FIXTURES, config_of, load, save
from tests.support.running import verdict_but_for_text

FAMILIES = FIXTURES / "mlx-families"


@pytest.mark.parametrize("family", ["qwen3.5-moe", "gemma4-moe", "gpt2"])
def test_a_conversion_computes_what_its_source_does(family):
    report = dtype_lint.check(FAMILIES / family / "mlx", "fp16", probe=True, reference=FAMILIES / family / "source")
    assert (verdict_but_for_text(report), report.reference.outputs.compared_by) == ("pass", "probe")
    assert report.reference.outputs.kl_divergence < 1e-5


@pytest.mark.parametrize("turned", [False, True])
def test_a_quantized_conv1d_is_run_whichever_way_round_it_is_stored(turned, tmp_path):
    """GPTQ, AWQ and bitsandbytes turn it, as MLX does. A plain conversion to INT8 or FP8 does not."""
    source = FAMILIES / "gpt2/source"
    tensors = load(source)
    for name in [name for name in tensors if ".c_" in name and name.endswith(".weight")]:
        values = tensors[name].astype(np.float32).T if turned else tensors[name].astype(np.float32)
        tensors[f"{name}_scale"] = scale = np.abs(values).max(axis=1, keepdims=True) / 127
        tensors[name] = np.round(values / scale).astype(np.int8)
    report = dtype_lint.check(save(tmp_path, tensors, config_of(source)), "fp16", probe=True, reference=source)
    assert report.reference.outputs.kl_divergence < 1e-5


def test_rescaled_weights_are_not_run():
    report = dtype_lint.check(FAMILIES / "falcon-h1/mlx", "fp16", probe=True)
    assert (verdict_but_for_text(report), report.findings) == ("unproven", [])
    assert "another scale" in report.coverage.skipped[0].reason
