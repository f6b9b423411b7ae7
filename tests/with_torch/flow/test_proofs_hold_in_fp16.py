"""A proved pass against a true fp16 run, on synthetic models that are pushed to either side of the limit."""

import copy
import random

import pytest
import torch

import dtype_lint
from tests.support import tiny_models
from tests.support.running import verdict_but_for_text

FAMILIES = ["llama", "qwen3-moe", "qwen2-moe", "phi3", "gemma3", "gemma4-moe", "t5-gated", "gpt2", "bert", "vit"]


def is_finite_in_fp16(model):
    """Every module's output and every linear layer's input, so gated products and sums are seen too."""
    half, finite = copy.deepcopy(model).half(), []

    def see(_, inputs, output):
        values = [*inputs, *(output if isinstance(output, tuple) else [output])]
        finite.extend(bool(value.isfinite().all()) for value in values if torch.is_tensor(value))

    for module in half.modules():
        if any(True for _ in module.parameters(recurse=False)):
            module.register_forward_hook(see)
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(3, 300, (24, 12), generator=generator)
    inputs = {"input_ids": ids} | ({"decoder_input_ids": ids} if half.config.is_encoder_decoder else {})
    if half.main_input_name == "pixel_values":
        inputs = {"pixel_values": torch.randn(24, 3, 16, 16, generator=generator).sign().half()}
    with torch.no_grad():
        half(**inputs)
    return all(finite)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("seed", range(2))
def test_the_largest_weights_that_are_proved_are_finite_and_those_that_are_not_finite_never_pass(name, seed, tmp_path):
    model = tiny_models.build(name)
    # Attention scores are assumed to be fp32, so Q and K are left as they are.
    scored = ("q_", "k_", "qkv", ".q.", ".k.", "query", "key", "c_attn", "relative")
    feeds_scores = ("input_layernorm", "ln_1", "layernorm_before", "layer.0.layer_norm")
    candidates = [
        key for key, _ in model.named_parameters() if not any(part in key for part in (*scored, *feeds_scores))
    ]
    pushed = random.Random(f"{name} {seed}").sample([key for key in candidates if key.endswith(("weight", "_proj"))], 3)
    original = {key: model.get_parameter(key).data + 0.01 for key in pushed}

    def passes_at(power):
        for key, values in original.items():
            model.get_parameter(key).data = values * 2.0**power
        model.save_pretrained(tmp_path)
        return verdict_but_for_text(dtype_lint.check(tmp_path, "fp16")) == "pass"

    low, high = 0.0, 24.0
    assert passes_at(low)
    assert not passes_at(high)
    assert not is_finite_in_fp16(model)
    for _ in range(7):
        middle = (low + high) / 2
        low, high = (middle, high) if passes_at(middle) else (low, middle)
    assert passes_at(low)
    assert is_finite_in_fp16(model), pushed
