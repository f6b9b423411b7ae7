"""Draft models, and layouts that are irregular by design. All checkpoints here are synthetic."""

import numpy as np
import pytest

import dtype_lint
from tests.support.checkpoints import E4M3, noise, save
from tests.support.headers import header_findings, of_shapes
from tests.support.running import serious

EAGLE3 = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLMEagle3"],
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "vocab_size": 100,
    "draft_vocab_size": 40,
}


def eagle3():
    layer = "midlayer"
    modules = [*(f"self_attn.{name}_proj" for name in "qkvo"), *(f"mlp.{name}_proj" for name in ("gate", "up", "down"))]
    tensors = {f"{layer}.{module}.weight": noise(16, 16) for module in modules}
    norms = (f"{layer}.{name}" for name in ("hidden_norm", "input_layernorm", "post_attention_layernorm"))
    tensors |= {f"{norm}.weight": np.ones(16, np.float32) for norm in (*norms, "norm")}
    return tensors | {"fc.weight": noise(16, 48), "lm_head.weight": noise(40, 16), "d2t": np.arange(40) + 21}


@pytest.mark.parametrize(
    ("changes", "config", "expected"),
    [
        ({}, {}, []),
        ({"d2t": None, "lm_head.weight": None}, {"draft_vocab_size": 100}, []),
        ({"d2t": None}, {}, ["d2t"]),
        ({"d2t": np.arange(40) + 22}, {}, ["d2t"]),
        ({"d2t": np.full(40, -1)}, {}, ["d2t"]),
        ({"d2t": np.arange(30)}, {}, ["d2t"]),
        ({"lm_head.weight": None}, {}, ["lm_head"]),
        ({"lm_head.weight": noise(100, 16)}, {}, ["lm_head"]),
        ({"fc.weight": None}, {}, ["fc"]),
        ({"midlayer.mlp.down_proj.weight": None}, {}, ["midlayer.mlp.down_proj"]),
        ({"midlayer.self_attn.o_proj.weight": None}, {}, ["midlayer.self_attn.o_proj"]),
    ],
)
def test_an_eagle3_head(changes, config, expected, tmp_path):
    tensors = {name: tensor for name, tensor in (eagle3() | changes).items() if tensor is not None}
    report = dtype_lint.check(save(tmp_path, tensors, EAGLE3 | config), "bf16")
    assert [(found.severity, found.module) for found in serious(report)] == [("error", name) for name in expected]


def layers(name, numbers, modules=("attention.wq", "feed_forward.expand")):
    return {f"{name}.{layer}.{module}.weight": (8, 8) for layer in numbers for module in modules}


def modules_found(shapes, config):
    return [found.module for found in header_findings(of_shapes(shapes, config))]


def test_a_tower_needs_no_layer_past_those_that_give_its_features():
    """As in Molmo2."""
    tower = "model.vision_backbone.image_vit.transformer.resblocks"
    config = {"vit_config": {"num_hidden_layers": 27}, "adapter_config": {"vit_layers": [-3, -9]}}
    assert modules_found(layers(tower, range(25)), config) == []
    assert modules_found(layers(tower, range(24)), config) == [f"{tower}.24"]


def test_a_block_that_every_other_layer_has():
    """As in InstructBLIP."""
    stack, block = "qformer.encoder.layer", ("crossattention.query", "crossattention.key")
    config = {"qformer_config": {"num_hidden_layers": 3, "cross_attention_frequency": 2}}
    shapes = layers(stack, range(3)) | layers(stack, (0, 2), block)
    assert modules_found(shapes, config) == []
    config["qformer_config"]["cross_attention_frequency"] = 1
    assert modules_found(shapes, config) == [f"{stack}.1.crossattention"]


@pytest.mark.parametrize("draft", ["mtp.0", "layers.1"])
def test_a_draft_layer_can_have_its_own_number_of_experts(draft):
    """As in DeepSeek-V4.1."""
    config = {"num_hidden_layers": 1, "num_nextn_predict_layers": 1, "n_routed_experts": 4}
    main = layers("layers.0.ffn.experts", range(4), ["w1"])
    for count, expected in ((3, []), (2, [f"{draft}.ffn.experts.2"])):
        shapes = main | layers(f"{draft}.ffn.experts", range(count), ["w1"])
        assert modules_found(shapes, config | {"dspark_n_routed_experts": 3}) == expected


@pytest.mark.parametrize("is_quantized", [True, False])
@pytest.mark.parametrize("rows", [slice(64, 128), slice(224, 256)], ids=["the keys", "the values"])
def test_one_of_the_fused_projections_is_zero(rows, is_quantized, tmp_path):
    module = "model.layers.0.linear_attn.in_proj_qkv"
    weight = noise(256, 128, scale=50, dtype=E4M3) if is_quantized else noise(256, 128)
    weight[rows] = 0
    scale = {f"{module}.weight_scale": np.float32(4e-4)} if is_quantized else {}
    report = dtype_lint.check(save(tmp_path, {f"{module}.weight": weight} | scale), "bf16")
    zeros = [found for found in serious(report) if found.rule.startswith("zero-")]
    assert [(found.severity, found.module) for found in zeros] == [("warning", module)]
