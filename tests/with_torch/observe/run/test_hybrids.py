"""The families with a scan, short convolutions or several streams: as released, on long inputs, and when repaired."""

import json
import re

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import dtype_lint
from dtype_lint.collect.reading import survey
from dtype_lint.numerics.targets import FP16
from dtype_lint.reference import open_reference
from dtype_lint.settings.options import Setup
from tests.support import tiny_models
from tests.support.pattern_run import compared_rows, is_close, lively, pattern_run
from tests.support.planting import plant
from tests.support.running import serious
from tests.with_torch.observe.run.test_released_forms import rewrite
from tests.with_torch.repair.test_in_true_fp16 import repaired

# More than two chunks of a scan, and more than DeepSeek-V4's largest group.
LONG_IDS = np.random.default_rng(0).integers(20, 260, 150).tolist()
OWN_CODE = {"auto_map": {"AutoModelForCausalLM": "modeling.Model"}}
KERNEL = "model.layers.0.conv.conv.weight"
V4_NAMES = {
    r"^model\.": "",
    "embed_tokens": "embed",
    r"hc_head\.hc_": "hc_head_",
    r"attn\.norm": "attn.kv_norm",
}
V4_CONFIG = {
    "compress_ratios": [0, 4, 128, 0],
    "num_hash_layers": 1,
    "rope_scaling": {"type": "yarn", "factor": 8, "original_max_position_embeddings": 64},
} | dict.fromkeys(("layer_types", "mlp_layer_types", "compress_rates", "rope_parameters", "partial_rotary_factor"))
# For each: what differs from the tiny model, how the release's config differs from a saved one, and how its names do.
RELEASES = {
    "mamba2": ({"n_groups": 1, "tie_word_embeddings": True}, {"time_step_limit": [0.0, float("inf")]}, {}),
    "nemotron-h": (
        {"moe_latent_size": None},
        OWN_CODE | {"layers_block_type": None, "hybrid_override_pattern": "M-*E", "time_step_limit": [0.0, 1e308]},
        {},
    ),
    "granite-hybrid": (
        {"num_local_experts": 0, "position_embedding_type": "rope", "mamba_n_groups": 2, "mamba_conv_bias": False},
        {"layer_types": ["mamba", "attention"]},
        {},
    ),
    "lfm2": ({}, {"layer_types": None, "full_attn_idxs": [1], "intermediate_size": None, "block_ff_dim": 48}, {}),
    "kimi-linear": (
        {"q_lora_rank": 12},
        OWN_CODE | dict.fromkeys(("layer_types", "mlp_layer_types", "linear_head_dim", "linear_num_heads")),
        {r"0\.block_sparse_moe": "0.mlp"},
    ),
    "deepseek-v4": ({"compress_rates": None}, V4_CONFIG, V4_NAMES),
}


def saved(name, folder):
    return tiny_models.save(name, tiny_models.build(name), folder)


def change_config(folder, changes):
    """None removes a key."""
    config = json.loads((folder / "config.json").read_text()) | changes
    kept = {key: value for key, value in config.items() if value is not None or key not in changes}
    (folder / "config.json").write_text(json.dumps(kept))


@pytest.mark.parametrize("name", RELEASES)
def test_a_long_input_through_the_released_form(name, tmp_path, monkeypatch):
    settings, changes, names = RELEASES[name]
    class_name, usual = tiny_models.MODELS[name]
    monkeypatch.setitem(tiny_models.MODELS, name, (class_name, usual | settings))
    model = lively(tiny_models.build(name))
    for key, parameter in model.named_parameters():
        if key.endswith("A_log"):
            parameter.data.view(-1)[0] = -6  # This head remembers the whole input.

    def rename(tensors):
        for old, new in names.items():
            for key in list(tensors):
                tensors[re.sub(old, new, key)] = tensors.pop(key)

    rewrite(tiny_models.save(name, model, tmp_path), edit_tensors=rename)
    change_config(tmp_path, changes)
    facts, computed = pattern_run(tmp_path, LONG_IDS, monkeypatch)
    [instance] = facts.instances
    assert (instance.trust.obstacle, instance.misfits) == (None, [])
    assert {weight.name for weight in instance.weights} == set(load_file(tmp_path / "model.safetensors"))
    with torch.no_grad():
        assert is_close(compared_rows(computed[-1].output), model(input_ids=torch.tensor([LONG_IDS])).logits)


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("mamba2", {"time_step_limit": [0.0, 0.1]}, "limits_time_step"),
        ("nemotron-h", {"sliding_window": 8}, "sliding_window"),
        ("kimi-linear", {"attn_res_block_size": 12}, "attn_res_block_size"),
        ("deepseek-v4", {"norm_topk_prob": False}, "norm_topk_prob"),
        ("deepseek-v4", {"compress_rope_theta": 900.0}, "compress_rope_theta"),
    ],
)
def test_what_engines_compute_differently_is_neither_proved_nor_run(name, changes, reason, tmp_path):
    change_config(saved(name, tmp_path), changes)
    report = dtype_lint.check(tmp_path, "fp16")
    assert reason in str(report.run.not_run)
    assert (report.verdict, report.coverage.sites.proved) == ("unproven", 0)


@pytest.mark.parametrize(
    ("options", "is_fp8"),
    [
        ({}, True),
        ({"kv_cache_dtype": "fp8"}, True),
        ({"kv_cache_dtype": "bfloat16"}, False),
        ({"engine": "transformers"}, False),
    ],
)
def test_the_fp8_cache_of_deepseek_v4_leaves_the_output_open(options, is_fp8, tmp_path):
    setup = Setup(options)
    facts = survey(str(saved("deepseek-v4", tmp_path)), [FP16], setup, open_reference).facts(FP16)
    [serving] = facts.servings.values()
    assert ("layout of its own" in (serving.unknown or ""), serving.cached) == (is_fp8, ())


def test_a_kernel_with_no_axes_stops_the_run(tmp_path):
    rewrite(saved("lfm2", tmp_path), edit_tensors=lambda tensors: tensors.update({KERNEL: torch.tensor(1.0)}))
    report = dtype_lint.check(tmp_path, "fp16")
    assert report.verdict != "pass"
    assert "kernel does not fit" in str(report.coverage.skipped) or KERNEL in str(report.run.not_run)


def test_a_table_of_experts_is_held_against_the_router(tmp_path):
    def name_a_fifth(tensors):
        tensors["model.layers.0.ffn.gate.tid2eid"][7, 1] = 4

    rewrite(saved("deepseek-v4", tmp_path), edit_tensors=name_a_fifth)
    report = dtype_lint.check(tmp_path, "fp16")
    assert any("not among the 4" in skipped.reason for skipped in report.coverage.skipped)


@pytest.mark.parametrize(
    ("name", "planted", "undone", "rows"),
    [
        ("mamba2", r"0\.mixer\.out_proj", None, slice(None)),
        ("nemotron-h", r"1\.mixer\.down_proj", None, slice(None)),
        ("granite-hybrid", r"0\.shared_mlp\.output_linear", None, slice(None)),
        ("lfm2", r"0\.conv\.in_proj", r"0\.conv\.out_proj", slice(64, None)),
        ("lfm2-moe", r"1\.feed_forward\.experts\.down_proj", None, slice(None)),
        ("kimi-linear", r"0\.mlp\.down_proj", None, slice(None)),
        ("deepseek-v4", r"0\.mlp\.shared_experts\.down_proj", None, slice(None)),
    ],
)
def test_a_planted_overflow_is_repaired(name, planted, undone, rows, tmp_path):
    model = plant(lively(tiny_models.build(name)), planted, undone, rows)
    if name == "kimi-linear":
        # Untrained linear attention gives tiny values, and the usual epsilon would then rule a rescale out.
        model.config.rms_norm_eps = 1e-14
    repaired(name, model, tmp_path)
    assert serious(dtype_lint.check(tmp_path / "fixed", "fp32", reference=tmp_path / "source")) == []


def test_a_rescale_is_not_kept_if_the_norm_after_a_scan_cannot_follow_the_epsilon(tmp_path):
    """An untrained scan gives values that are far smaller than that epsilon."""
    model = plant(tiny_models.build("nemotron-h"), r"0\.mixer\.out_proj")
    result = dtype_lint.fix(tiny_models.save("nemotron-h", model, tmp_path / "source"), tmp_path / "fixed", "fp16")
    assert result.outcome == "rejected"
    assert "The epsilon of backbone.layers." in result.repairs[0].remarks[-1]


def test_an_overflow_in_a_scan_is_named_and_cannot_be_repaired(tmp_path):
    model = tiny_models.build("mamba2")
    model.backbone.layers[1].mixer.D.data[2] = 60_000
    model.backbone.layers[1].mixer.conv1d.bias.data += 4
    result = dtype_lint.fix(tiny_models.save("mamba2", model, tmp_path / "source"), tmp_path / "fixed", "fp16")
    [finding] = [finding for finding in result.remaining if finding.rule == "activation-overflow"]
    assert (result.outcome, finding.module) == ("unchanged", "backbone.layers.1.mixer")
    assert "scan" in finding.not_repairable
