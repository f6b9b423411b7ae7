"""Releases differ from what transformers saves: older configs, wrappers, draft layers, stacked or packed experts."""

import json

import numpy as np
import pytest
import torch
import transformers as tf
from safetensors.torch import load_file, save_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import dtype_lint
from tests.support import tiny_models
from tests.support.pattern_run import compared_rows, is_close, lively, pattern_run
from tests.support.running import verdict_but_for_text
from tests.with_torch.observe.run.test_against_transformers import IDS


def rewrite(folder, edit_config=lambda _: None, edit_tensors=lambda _: None):
    config, tensors = json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors")
    edit_config(config)
    edit_tensors(tensors)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def assert_same_logits(folder, model, monkeypatch):
    facts, computed = pattern_run(folder, IDS, monkeypatch)
    [instance] = [instance for instance in facts.instances if not instance.pattern.part]
    assert (instance.trust.obstacle, instance.trust.doubt, instance.misfits) == (None, None, [])
    with torch.no_grad():
        assert is_close(compared_rows(computed[-1].output), model(input_ids=torch.tensor([IDS])).logits)


def saved(name, folder):
    model = lively(tiny_models.build(name))
    tiny_models.save(name, model, folder)
    return model


@pytest.mark.parametrize("name", ["deepseek-v3", "kimi-k2", "glm4-moe", "qwen3-next", "gpt-oss", "minimax-m2"])
def test_a_config_with_rope_theta_and_rope_scaling(name, tmp_path, monkeypatch):
    def make_old(config):
        rope = config.pop("rope_parameters")
        config |= {key: rope.pop(key) for key in ("rope_theta", "partial_rotary_factor") if key in rope}
        rope["type"] = rope.pop("rope_type")
        config["rope_scaling"] = None if rope["type"] == "default" else rope
        if name == "kimi-k2":
            config["model_type"] = "kimi_k2"
        if name == "minimax-m2":
            del config["partial_rotary_factor"]
        if name == "qwen3-next":
            config |= {"layer_types": None, "full_attention_interval": 2}

    model = saved(name, tmp_path)
    rewrite(tmp_path, make_old)
    assert_same_logits(tmp_path, model, monkeypatch)


@pytest.mark.parametrize(
    ("name", "wrapper"),
    [
        ("qwen3.5", "Qwen3_5ForConditionalGeneration"),
        ("qwen3.5-moe", "Qwen3_5MoeForConditionalGeneration"),
        ("kimi-k2", "Kimi_K25ForConditionalGeneration"),
    ],
)
def test_text_inside_a_vision_wrapper(name, wrapper, tmp_path, monkeypatch):
    def name_as_released(tensors):
        # When it saves Kimi K2.5, transformers gives the text layers the name of the vision tower's.
        for key in list(tensors):
            tensors[key.replace("language_model.model.blocks.", "language_model.model.layers.")] = tensors.pop(key)

    vision = {"hidden_size": 16, "intermediate_size": 16}
    if name == "kimi-k2":
        own = {"vision_config": vision | {"num_hidden_layers": 1, "num_attention_heads": 2}}
        own |= {"projection_hidden_size": 16, "tie_word_embeddings": False}
    else:
        own = {"vision_config": vision | {"depth": 1, "num_heads": 2, "out_hidden_size": 32}}
    kind = getattr(tf, wrapper)
    config = kind.config_class(text_config=tiny_models.config_of(name).to_dict(), **own)
    model = lively(kind._from_config(config, experts_implementation="eager").eval())
    rewrite(tiny_models.save(name, model, tmp_path), edit_tensors=name_as_released)
    assert_same_logits(tmp_path, model, monkeypatch)


@pytest.mark.parametrize(("name", "draft"), [("deepseek-v3", "model.layers.2."), ("qwen3-next", "mtp.layers.0.")])
def test_stacked_experts_beside_a_draft_layer(name, draft, tmp_path, monkeypatch):
    def restack(tensors):
        tensors.clear()
        for key, values in model.state_dict().items():
            tensors[key] = values
            tensors[key.replace("model.layers.1.", draft)] = values.clone()
        if draft.startswith("mtp"):
            tensors["mtp.pre_fc_norm_hidden.weight"] = torch.ones(32)

    model = saved(name, tmp_path)
    rewrite(tmp_path, edit_tensors=restack)
    assert_same_logits(tmp_path, model, monkeypatch)


def test_gpt_oss_in_mxfp4_with_square_experts(tmp_path, monkeypatch):
    """The blocks hold each matrix the other way round, which a square shape does not show."""
    random = np.random.default_rng(0)

    def pack(tensors):
        for key in [key for key in tensors if key.endswith("_proj")]:
            count, inputs, outputs = tensors.pop(key).shape
            blocks = torch.tensor(random.integers(256, size=(count, outputs, inputs // 32, 16), dtype=np.uint8))
            scales = torch.tensor(random.integers(122, 125, blocks.shape[:-1], dtype=np.uint8))
            tensors |= {f"{key}_blocks": blocks, f"{key}_scales": scales}
            model.state_dict()[key].copy_(convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))

    model = saved("gpt-oss", tmp_path)
    rewrite(tmp_path, lambda config: config.update(quantization_config={"quant_method": "mxfp4"}), pack)
    assert_same_logits(tmp_path, model, monkeypatch)


def test_a_convolution_that_is_stored_the_other_way_round_is_not_run(tmp_path):
    def turn(tensors):
        tensors |= {key: values.mT.contiguous() for key, values in tensors.items() if "conv1d" in key}

    saved("qwen3.5", tmp_path)
    rewrite(tmp_path, edit_tensors=turn)
    report = dtype_lint.check(tmp_path, "fp16")
    assert "conv1d" in str(report.run.not_run)
    assert verdict_but_for_text(report) == "unproven"


@pytest.mark.parametrize("name", ["qwen3.5-moe", "glm5", "gpt-oss"])
def test_the_probe_agrees_with_the_pattern(name, tmp_path):
    saved(name, tmp_path)
    report = dtype_lint.check(tmp_path, "fp16", probe=True)
    assert report.probe.module_peaks
    assert not report.run.not_run
    assert [finding for finding in report.findings if finding.rule == "pattern-mismatch"] == []
