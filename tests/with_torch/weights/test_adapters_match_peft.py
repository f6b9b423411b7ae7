"""Adapters that PEFT wrote for tiny seeded models, merged by --base and by PEFT's merge_and_unload."""

import numpy as np
import peft
import pytest
import torch
import transformers

import dtype_lint
from tests.support.adapters import merged_weights, save_adapter
from tests.support.checkpoints import QUANTIZED, load, noise
from tests.support.running import serious, verdict_but_for_text

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SIZES = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
DECODER = SIZES | {"num_key_value_heads": 2, "head_dim": 8}
MODELS = {
    "llama": ("llama", DECODER | {"tie_word_embeddings": False, "attention_bias": True}),
    "tied": ("llama", DECODER | {"tie_word_embeddings": True}),
    "gpt2": ("gpt2", {"vocab_size": 96, "n_embd": 32, "n_layer": 2, "n_head": 4}),
    "qwen3-moe": ("qwen3_moe", DECODER | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
    "mixtral": ("mixtral", DECODER | {"num_local_experts": 4}),
    "gpt-oss": ("gpt_oss", DECODER | {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 32}),
    "bert": ("bert", SIZES),
    "neox": ("gpt_neox", SIZES),
    "vit": ("vit", SIZES | {"image_size": 16, "patch_size": 8}),
    "convnext": ("convnext", {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2}),
}
ENDS = ["embed_tokens", "lm_head"]
EXPERTS = {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
CASES = {
    "every linear layer": ("llama", {"target_modules": "all-linear"}),
    "rsLoRA and patterns": (
        "llama",
        {"use_rslora": True, "rank_pattern": {r"1\..*q_proj": 2}, "alpha_pattern": {"v_proj": 3, r"0.*proj": 9}},
    ),
    "chosen layers": ("llama", {"layers_to_transform": [1], "layers_pattern": "layers"}),
    "a regular expression": ("llama", {"target_modules": r".*\.[qk]_proj", "exclude_modules": r".*0.*k_proj"}),
    "DoRA": ("llama", {"use_dora": True, "target_modules": ["q_proj", "down_proj", *ENDS]}),
    "trained biases": ("llama", {"bias": "all"}),
    "a bias in the LoRA": ("llama", {"lora_bias": True}),
    "saved modules": ("llama", {"modules_to_save": ["lm_head", "input_layernorm"]}),
    "a saved module whose name ends others": ("llama", {"modules_to_save": ["norm"]}),
    "trained tokens": ("llama", {"trainable_token_indices": [90, 3]}),
    "resized and saved": ("llama", {"modules_to_save": ENDS, "resize": 104}),
    "resized": ("llama", {"target_modules": ["q_proj", *ENDS], "resize": 104}),
    "classifier": ("llama", {"task_type": "SEQ_CLS"}),
    "tied, LoRA on the head": ("tied", {"target_modules": ["lm_head"]}),
    "tied, LoRA on both": ("tied", {"target_modules": ENDS}),
    "tied, one LoRA for both": ("tied", {"target_modules": ENDS, "ensure_weight_tying": True}),
    "tied, head saved": ("tied", {"modules_to_save": ["lm_head"]}),
    "tied, embedding saved": ("tied", {"modules_to_save": ["embed_tokens"]}),
    "tied, resized and saved": ("tied", {"modules_to_save": ENDS, "resize": 104}),
    "tied, resized and head saved": ("tied", {"modules_to_save": ["lm_head"], "resize": 104}),
    "tied, saved as one": ("tied", {"modules_to_save": ENDS, "ensure_weight_tying": True}),
    "tied, resized with trained tokens": ("tied", {"trainable_token_indices": [100], "resize": 104}),
    "Conv1D": ("gpt2", {"target_modules": ["c_attn", "c_proj"]}),
    "Conv1D, DoRA and a linear head": ("gpt2", {"target_modules": ["c_proj", "lm_head"], "use_dora": True}),
    "experts stored apart": ("qwen3-moe", EXPERTS | {"rank_pattern": {"experts.down_proj": 2}}),
    "renamed experts": ("mixtral", {"target_parameters": [*EXPERTS["target_parameters"], "gate.weight"]}),
    "stacked experts": ("gpt-oss", EXPERTS),
    "encoder with a new head": ("bert", {"target_modules": ["query", "value"], "task_type": "SEQ_CLS"}),
    "a renamed head": ("neox", {"target_modules": ["query_key_value"], "modules_to_save": ["lm_head"]}),
    "renamed layers": ("vit", {"target_modules": "all-linear", "modules_to_save": ["classifier"], "labels": 5}),
    "convolutions": ("convnext", {"target_modules": ["patch_embeddings", "downsampling_layer.1"], "use_dora": True}),
}


def write(folder, family, settings):
    """Saves `base` and `adapter`, and returns the model that PEFT merges from those files."""
    torch.manual_seed(0)
    settings = {"r": 4, "lora_alpha": 12, "target_modules": ["q_proj", "v_proj"]} | settings
    resize, (model_type, sizes) = settings.pop("resize", None), MODELS[family]
    others = {"bert": transformers.AutoModelForMaskedLM, "convnext": transformers.AutoModel}
    others["vit"] = transformers.AutoModelForImageClassification
    loader = others.get(family, transformers.AutoModelForCausalLM)
    loader.from_config(transformers.AutoConfig.for_model(model_type, **sizes)).save_pretrained(folder / "base")
    if settings.get("task_type"):
        loader = transformers.AutoModelForSequenceClassification

    labels = {"num_labels": settings.pop("labels"), "ignore_mismatched_sizes": True} if "labels" in settings else {}

    def load_base():
        model = loader.from_pretrained(folder / "base", **labels)
        if resize:
            model.resize_token_embeddings(resize, mean_resizing=False)
        return model

    trained = peft.get_peft_model(load_base(), peft.LoraConfig(**settings))
    for parameter in trained.parameters():
        if parameter.requires_grad:
            parameter.data += 0.03 * torch.randn_like(parameter)
    trained.save_pretrained(folder / "adapter")
    return peft.PeftModel.from_pretrained(load_base(), folder / "adapter").merge_and_unload()


@pytest.mark.parametrize("case", CASES)
def test_merged_weights_equal_those_of_peft(case, tmp_path):
    write(tmp_path, *CASES[case]).save_pretrained(tmp_path / "merged")
    ours, theirs = merged_weights(tmp_path / "adapter", tmp_path / "base"), load(tmp_path / "merged")
    # The base class of BERT starts a pooler from random values, and PEFT does not save it.
    assert ours.keys() == {name for name in theirs if "pooler" not in name}
    for name, values in ours.items():
        np.testing.assert_allclose(values, theirs[name], rtol=1e-5, atol=1e-6, err_msg=name)
    found = serious(dtype_lint.check(tmp_path / "adapter", "fp16", base=tmp_path / "base"))
    assert [finding.tensor for finding in found] == ["pooler.dense.weight"] * (ours.keys() != theirs.keys())


def test_a_resized_head_that_peft_did_not_save_is_not_checked(tmp_path):
    write(tmp_path, "llama", {"target_modules": ["embed_tokens"], "resize": 104})
    report = dtype_lint.check(tmp_path / "adapter", "bf16", base=tmp_path / "base")
    assert (verdict_but_for_text(report), serious(report)) == ("unproven", [])


@pytest.mark.parametrize("case", ["tied, resized and saved", "classifier", "experts stored apart"])
def test_the_probe_measures_what_it_does_on_the_model_that_peft_merged(case, tmp_path):
    write(tmp_path, *CASES[case]).save_pretrained(tmp_path / "merged")
    ours = dtype_lint.check(tmp_path / "adapter", "fp16", base=tmp_path / "base", probe=True)
    theirs = dtype_lint.check(tmp_path / "merged", "fp16", probe=True)
    assert ours.probe.inputs
    assert ours.verdict == theirs.verdict
    assert [layer.peak for layer in ours.layers] == pytest.approx([layer.peak for layer in theirs.layers], rel=1e-3)


@pytest.mark.parametrize("start", ["model.", "", "model.model.", "base_model.model.model.", "_orig_mod.model."])
def test_a_prefix_is_an_error_where_peft_loads_nothing(start, tmp_path):
    name, base = f"{start}layers.0.mlp.down_proj.lora_", QUANTIZED / "llama-bf16"
    tensors = {f"{name}A.weight": noise(8, 256), f"{name}B.weight": noise(128, 8)}
    save_adapter(tmp_path, tensors, r=8, target_modules=["layers.0.mlp.down_proj"], task_type="CAUSAL_LM")
    model = peft.PeftModel.from_pretrained(transformers.AutoModelForCausalLM.from_pretrained(base), tmp_path)
    is_loaded = any(values.any() for key, values in model.named_parameters() if "lora_B" in key)
    report = dtype_lint.check(tmp_path, "bf16", base=base, run=False)
    assert [finding.outcome for finding in serious(report)] == ([] if is_loaded else ["prefix"])
