"""Decoders as their makers publish them, and configs on which engines disagree. All models are tiny and synthetic."""

import pytest
import torch

import dtype_lint
from tests.support import tiny_models
from tests.support.checkpoints import config_of, edited
from tests.support.planting import FIRST_MLP_END, load, plant, with_live_values
from tests.with_torch.observe.run.test_released_forms import assert_same_logits, rewrite, saved

YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
MIMO = {"hybrid_layer_pattern": [0, 1], "moe_layer_freq": [0, 1], "rope_theta": 5e6, "swa_rope_theta": 1e4}
MIMO |= {"partial_rotary_factor": 0.334, "swa_num_key_value_heads": 2, "routed_scaling_factor": None}
STEP = {"num_attention_groups": 2, "moe_num_experts": 4, "moe_top_k": 2, "moe_layers_enum": "1"}
STEP |= {"attention_other_setting": {"num_attention_heads": 6}, "rope_theta": [500.0, 5e4]}
STEP |= {"partial_rotary_factors": [1.0, 0.5], "rope_scaling": YARN, "yarn_only_types": ["full_attention"]}
# For each model, the keys that its published text config lacks, and those that it has.
PUBLISHED = {
    "deepseek-v2": ([], {"topk_method": "greedy", "n_group": 1, "topk_group": 1, "scoring_func": "softmax"}),
    "olmo3": (["rope_parameters"], {"rope_theta": 5e5, "rope_scaling": YARN}),
    "cohere2": (["rope_parameters", "layer_types"], {"rope_theta": 5e4, "sliding_window_pattern": 2}),
    "exaone4": ([], {"sliding_window": None, "sliding_window_pattern": None, "layer_types": ["full_attention"] * 2}),
    "phi": (["rope_parameters"], {"rope_theta": 1e4, "partial_rotary_factor": 0.25}),
    "hunyuan": (["rope_parameters"], {"rope_scaling": {"type": "dynamic", "alpha": 1e3, "factor": 1.0}}),
    "mimo-v2": (["rope_parameters", "layer_types", "mlp_layer_types", "rms_norm_eps"], MIMO),
    "step3.7": (
        [
            *("rope_parameters", "num_key_value_heads", "n_routed_experts", "num_experts_per_tok"),
            *("mlp_layer_types", "num_sliding_attention_heads", "per_layer_config"),
        ],
        STEP,
    ),
}


def change_config(folder, had, lacked=()):
    def change(config):
        text = config.get("text_config", config)
        for key in lacked:
            text.pop(key, None)
        text |= had

    rewrite(folder, change)


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_published_keys_give_the_same_logits(name, tmp_path, monkeypatch):
    saved(name, tmp_path)
    lacked, had = PUBLISHED[name]
    change_config(tmp_path, had, lacked)
    assert_same_logits(tmp_path, load(name, tmp_path), monkeypatch)


def test_mimo_runs_as_the_qwen2_that_engines_take_it_for(tmp_path, monkeypatch):
    def add_draft(tensors):
        first = {key: values.clone() for key, values in tensors.items() if ".layers.0." in key}
        tensors |= {key.replace(".layers.", ".mtp_layers."): values for key, values in first.items()}

    saved("qwen2", tmp_path)
    change_config(tmp_path, {"use_sliding_window": False}, ["layer_types"])
    model = load("qwen2", tmp_path)
    mimo = {"model_type": "mimo", "architectures": ["MiMoForCausalLM"], "num_nextn_predict_layers": 1}
    rewrite(tmp_path, lambda config: config.update(mimo), add_draft)
    assert_same_logits(tmp_path, model, monkeypatch)


def test_llama_4_with_its_experts_stored_apart(tmp_path, monkeypatch):
    def unstack(tensors):
        for key in [key for key in tensors if ".experts." in key]:
            module, _, leaf = key.rpartition(".")
            leaves = ["gate_proj", "up_proj"] if leaf == "gate_up_proj" else [leaf]
            for number, matrix in enumerate(tensors.pop(key)):
                for part, values in zip(leaves, torch.chunk(matrix.T, len(leaves)), strict=True):
                    tensors[f"{module}.{number}.{part}.weight"] = values.contiguous().clone()

    model = saved("llama4", tmp_path)
    rewrite(tmp_path, edit_tensors=unstack)
    assert_same_logits(tmp_path, model, monkeypatch)


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("deepseek-v2", {"norm_topk_prob": True}, "norm_topk_prob"),
        ("deepseek-v2", {"topk_method": "greedy"}, "topk_method"),
        ("granite", {"layer_types": ["full_attention"] * 2}, "layer_types"),
        ("hunyuan", {"use_qk_norm": False}, "use_qk_norm"),
        ("olmoe", {"clip_qkv": 8.0}, "clip_qkv"),
        ("olmo3", {"rope_theta": 1e4}, "rope_theta"),
        ("exaone4", {"layer_types": ["full_attention"] * 2}, "layer_types"),
        ("cohere2", {"rms_norm_eps": 1e-6}, "rms_norm_eps"),
        ("falcon", {"alibi": True}, "alibi"),
        ("mimo-v2", {"swa_rope_theta": 500.0}, "swa_rope_theta"),
        ("step3.7", {"rope_scaling": YARN}, "rope_scaling"),
    ],
)
def test_what_the_pattern_does_not_describe_is_neither_proved_nor_run(name, changes, named, tmp_path):
    change_config(tiny_models.save(name, tiny_models.build(name), tmp_path), changes)
    report = dtype_lint.check(tmp_path, "fp16")
    assert named in str(report.run.not_run)
    assert (report.verdict, report.coverage.sites.proved) == ("unproven", 0)


def test_a_rescale_changes_the_epsilon_under_both_of_its_keys(tmp_path):
    model = plant(with_live_values(tiny_models.build("mimo-v2")), FIRST_MLP_END)
    dtype_lint.fix(tiny_models.save("mimo-v2", model, tmp_path / "source"), tmp_path / "fixed", "fp16")
    config = config_of(tmp_path / "fixed")
    assert config["layernorm_epsilon"] == config["rms_norm_eps"] < 1e-5


@pytest.mark.parametrize("name", ["granite", "ernie4.5"])
def test_a_bias_that_the_output_of_attention_lost_is_named(name, tmp_path):
    source = tiny_models.save(name, tiny_models.build(name), tmp_path / "source")

    def lose(tensors):
        for key in [key for key in tensors if key.endswith("o_proj.bias")]:
            del tensors[key]

    report = dtype_lint.check(edited(source, tmp_path / "copy", lose), "bf16", run=False)
    assert {finding.rule for finding in report.findings} == {"missing-weight"}
