"""A tiny synthetic Gemma 4 whose stream was rescaled by hand is quiet against the original."""

import pytest
import torch

import dtype_lint
from tests.support import tiny_models

RESCALED = ("embed_tokens", "post_attention_layernorm", "post_feedforward_layernorm", "k_proj")


@pytest.mark.parametrize("name", ["gemma4", "gemma4-moe"])
def test_a_rescaled_stream_with_shared_keys_or_experts_is_quiet(name, tmp_path):
    model = tiny_models.build(name)
    model.save_pretrained(tmp_path / "original")
    with torch.no_grad():
        model.model.norm.weight *= 16
        for path, module in model.named_modules():
            if path.endswith(RESCALED):
                module.weight /= 16
    model.save_pretrained(tmp_path / "rescaled")
    report = dtype_lint.check(tmp_path / "rescaled", "bf16", reference=tmp_path / "original", run=False)
    assert [each.message for each in report.findings if each.rule == "weight-differs"] == []
    assert report.reference.weights.stream_factor == pytest.approx(1 / 16)
