"""Routers' biases that lose their digits, and the marks of broken packers. All damage here is synthetic."""

import numpy as np
import pytest

import dtype_lint
from tests.support.checkpoints import BF16, QUANTIZED, config_of, edited, load, noise, nvfp4_moe, save
from tests.support.running import only, serious

GATE = "model.layers.3.mlp.gate."
DOWN = "model.layers.1.mlp.down_proj"
# The range of GLM-5.2's biases.
CLOSE = np.random.default_rng(0).uniform(6.82, 7.06, 256).astype(np.float32)


def of_rule(rule, *arguments, **options):
    return [each for each in dtype_lint.check(*arguments, run=False, **options).findings if each.rule == rule]


def router(folder, bias, target="bf16", config=None, name="e_score_correction_bias", **options):
    save(folder, {f"{GATE}weight": noise(256, 64), GATE + name: bias}, config)
    return [(each.severity, each.outcome) for each in of_rule("router-bias-precision", folder, target, **options)]


def share_rerouted(bias, rounded):
    scores = 1 / (1 + np.exp(-np.random.default_rng(1).normal(-2, 1, (500, bias.size))))
    true, chosen = (np.sort(np.argsort(scores + each.astype(np.float32))[:, -8:]) for each in (bias, rounded))
    return (true != chosen).any(axis=1).mean()


@pytest.mark.parametrize(("offset", "is_reported"), [(-7, False), (-6, False), (0, True), (27, True), (-14, True)])
def test_a_rounded_bias_is_reported_where_it_reroutes_many_tokens(offset, is_reported, tmp_path):
    bias = CLOSE + offset
    assert (share_rerouted(bias, bias.astype(BF16)) > 0.3) == is_reported
    assert router(tmp_path, bias.astype(BF16), "fp32") == [("warning", "stored")] * is_reported


@pytest.mark.parametrize(
    ("bias", "expected"),
    [
        (CLOSE.astype(BF16).astype(np.float32), [("warning", "stored")]),
        (CLOSE.astype(BF16)[None], [("warning", "stored")]),
        (CLOSE, []),
        (CLOSE.astype(np.float16), []),
        (np.zeros(256, BF16), []),
        (np.linspace(2, 8, 256).astype(BF16), []),
    ],
)
def test_how_the_bias_is_stored(bias, expected, tmp_path):
    assert router(tmp_path, bias, "fp32", name="expert_bias") == expected


@pytest.mark.parametrize(
    ("model_type", "options", "expected"),
    [
        (None, {}, [("warning", "cast")]),
        (None, {"target": "fp16"}, []),
        (None, {"keep_fp32": "e_score_correction_bias"}, []),
        ("minimax_m2", {}, [("note", "usually-kept")]),
        ("minimax_m2", {"engine": "vllm"}, []),
        ("minimax_m2", {"engine": "transformers"}, [("warning", "cast")]),
        ("glm_moe_dsa", {"engine": "transformers"}, []),
        ("glm_moe_dsa", {"target": "fp8-unscaled"}, [("warning", "cast")]),
    ],
)
def test_a_target_rounds_the_bias_unless_the_engine_keeps_it(model_type, options, expected, tmp_path):
    assert router(tmp_path, CLOSE, config=model_type and {"model_type": model_type}, **options) == expected


@pytest.mark.parametrize(
    ("name", "role", "mask", "outcome"),
    [
        ("gptq", "qweight", 0x77, "one-sign"),
        ("awq", "qweight", 0x77, "few-codes"),
        ("ct-w4a16", "weight_packed", 0xEE, "few-codes"),
        ("ct-mxfp4", "weight_packed", 0x77, "one-sign"),
        ("bnb-nf4", "weight", 0xDD, "few-codes"),
    ],
)
def test_codes_that_lost_a_bit(name, role, mask, outcome, tmp_path):
    def lose(tensors):
        tensors[f"{DOWN}.{role}"].view(np.uint8)[...] &= mask

    finding = only(of_rule("broken-packing", edited(QUANTIZED / name, tmp_path, lose)))
    assert (finding.module, finding.outcome, finding.count) == (DOWN, outcome, 8)


def test_few_codes_at_the_start_of_a_weight_are_no_fault(tmp_path):
    def narrow(tensors):
        tensors[f"{DOWN}.qweight"][:-1] &= 0x77777777

    assert of_rule("broken-packing", edited(QUANTIZED / "gptq", tmp_path, narrow)) == []


def test_one_among_many_small_experts(tmp_path):
    tensors, config = nvfp4_moe(1, 16)
    tensors["model.layers.0.mlp.experts.11.up_proj.weight"] &= 0x77
    assert only(of_rule("broken-packing", save(tmp_path, tensors, config))).module.endswith("experts.11.up_proj")


@pytest.mark.parametrize(
    ("share", "masks", "severity"),
    [(0.05, False, "error"), (0.003, False, "warning"), (0.05, True, None), (0.5, True, None)],
)
def test_a_packer_that_does_not_mask_a_zero_point_of_0(share, masks, severity, tmp_path):
    tensors, config = load(QUANTIZED / "gptq"), config_of(QUANTIZED / "gptq")
    rng = np.random.default_rng(0)
    zeros = rng.integers(6, 10, tensors[f"{DOWN}.scales"].shape)
    zeros.flat[rng.choice(zeros.size, round(share * zeros.size), replace=False)] = 0
    fields = (zeros - 1).astype(np.uint32).reshape(len(zeros), -1, 8) & np.uint32(15 if masks else 2**32 - 1)
    words = np.bitwise_or.reduce(fields << np.arange(0, 32, 4, dtype=np.uint32), axis=-1)
    config["quantization_config"]["sym"] = False
    save(tmp_path, tensors | {f"{DOWN}.qzeros": words.view(np.int32)}, config)
    findings = serious(dtype_lint.check(tmp_path, run=False))
    assert [(each.severity, each.module) for each in findings] == ([(severity, DOWN)] if severity else [])
