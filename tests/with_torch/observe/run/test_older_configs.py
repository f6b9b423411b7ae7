"""Configs and tensor layouts as releases wrote them, before transformers' present ones. All models are synthetic."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import tiny_models
from tests.support.pattern_run import compared_rows, is_close, lively, pattern_run, reference_run
from tests.support.reference_run import Reference
from tests.with_torch.observe.run.test_against_transformers import IDS

OLD_MROPE = {"rope_theta": 5e6, "rope_scaling": {"type": "mrope", "mrope_section": [2, 1, 1]}}
LINEAR = {"rope_type": "linear", "factor": 8.0}
# For each model, the keys that its text config then lacked, and those that it had.
OLDER = {
    "gemma": (["rope_parameters"], {"hidden_act": "gelu", "rope_theta": 500.0}),
    "gemma2": (["rope_parameters", "layer_types", "attn_logit_softcapping", "final_logit_softcapping"], {}),
    "gemma3-wrapped": (
        ["rope_parameters", "layer_types", "query_pre_attn_scalar", "rms_norm_eps", "hidden_activation"],
        {"sliding_window_pattern": 2, "rope_scaling": LINEAR, "rope_local_base_freq": 500.0},
    ),
    "gemma4": (["per_layer_config", "rope_parameters"], {"global_head_dim": 32, "num_global_key_value_heads": 1}),
    "gpt-neox": (["rope_parameters", "attention_bias"], {"rotary_pct": 0.5, "rotary_emb_base": 500}),
    "modernbert": (["rope_parameters", "layer_types"], {"global_rope_theta": 500.0, "local_rope_theta": 50.0}),
    "qwen2-vl": (["rope_parameters", "layer_types", "rms_norm_eps"], OLD_MROPE),
    "qwen2.5-vl": (["rope_parameters", "layer_types"], OLD_MROPE),
    "qwen3-vl-moe": (["rope_parameters"], {"rope_scaling": {"rope_type": "default", "mrope_section": [4, 2, 2]}}),
}


@pytest.mark.parametrize("name", OLDER)
def test_the_logits_match(name, tmp_path, monkeypatch):
    folder = tiny_models.save(name, lively(tiny_models.build(name)), tmp_path)
    config = json.loads((folder / "config.json").read_text())
    text, (lacked, had) = config.get("text_config", config), OLDER[name]
    for key in lacked:
        del text[key]
    text |= had
    if name.startswith("qwen"):
        config["vision_config"]["model_type"] = config["model_type"]
    if name.startswith("qwen2"):
        config = config.pop("text_config") | config
    (folder / "config.json").write_text(json.dumps(config))
    if name == "qwen3-vl-moe":
        tensors = load_file(folder / "model.safetensors")
        stacks = {key: tensor.mT.contiguous() for key, tensor in tensors.items() if ".experts." in key}
        assert {stack.dim() for stack in stacks.values()} == {3}
        save_file(tensors | stacks, folder / "model.safetensors", {"format": "pt"})

    facts, computed = pattern_run(folder, IDS, monkeypatch)
    [instance] = (each for each in facts.runs if not each.pattern.part)
    assert (instance.trust.doubt, instance.misfits) == (None, [])
    assert is_close(compared_rows(computed[-1].output), torch.tensor(reference_run(Reference(folder), IDS)[2]))


@pytest.mark.parametrize("name", tiny_models.WRAPPED_MODELS)
def test_nothing_bounds_a_residual_stream_that_images_or_sound_enter(name, tmp_path, monkeypatch):
    facts, _ = pattern_run(tiny_models.save(name, tiny_models.build(name), tmp_path), IDS, monkeypatch)
    texts = (each for each in facts.bounds if each.instance.pattern.exact and not each.instance.pattern.part)
    [evaluation] = (each for each in texts if each.instance.trust.can_prove)
    streams = [value.peak for node, value in evaluation.values() if node.op.name == "residual"]
    assert streams
    assert all(np.isinf(peak).all() for peak in streams)
