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
        (np.zeros(256, np.float32), []),
        ((CLOSE + 27).astype(np.float16).astype(np.float32), [("warning", "stored")]),
        *(
            (np.full(256, value, dtype), [("warning", "collapsed")])
            for value in (7, 6.93, 0.5, -34)
            for dtype in (np.float32, np.float16, BF16)
        ),
        (np.linspace(2, 8, 256).astype(BF16), []),
    ],
)
def test_how_the_bias_is_stored(bias, expected, tmp_path):
    assert router(tmp_path, bias, "fp32", name="expert_bias") == expected


@pytest.mark.parametrize(("zeroed", "reported"), [([], []), ([1], [1]), ([0, 1, 2], [])])
def test_a_bias_of_zeros_is_reported_only_among_trained_ones(zeroed, reported, tmp_path):
    gates = [f"model.layers.{layer}.mlp.gate" for layer in range(3)]
    tensors = {f"{gate}.weight": noise(256, 64) for gate in gates}
    tensors |= {f"{gate}.expert_bias": CLOSE * (layer not in zeroed) for layer, gate in enumerate(gates)}
    findings = of_rule("router-bias-precision", save(tmp_path, tensors), "fp32")
    assert [(each.outcome, each.tensor) for each in findings] == [
        ("collapsed", f"{gates[layer]}.expert_bias") for layer in reported
    ]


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


PACKED = [
    ("ct-mxfp4", "weight_packed"),
    ("ct-nvfp4", "weight_packed"),
    ("modelopt-nvfp4", "weight"),
    ("ct-w4a16-asym", "weight_packed"),
    ("gptq", "qweight"),
    ("awq", "qweight"),
    ("bnb-nf4", "weight"),
]


@pytest.mark.parametrize(("name", "role"), PACKED)
@pytest.mark.parametrize(
    ("lost", "becomes", "expected"),
    [
        (0xF0F0F0F0, 0, ("error", "lost-places", 4)),
        (0x0F0F0F0F, 0, ("error", "lost-places", 4)),
        (0xFFFF0000, 0xFFFF0000, ("error", "lost-places", 4)),
        (0xF0000000, 0x80000000, ("error", "lost-places", 1)),
        (0x80808080, 0, ("warning", "stuck-bits", 4)),
        (0x80000000, 0, ("warning", "stuck-bits", 1)),
    ],
)
def test_codes_that_were_lost_in_some_places_of_each_word(name, role, lost, becomes, expected, tmp_path):
    def lose(tensors):
        words = tensors[f"{DOWN}.{role}"].reshape(-1).view(np.uint32)
        words[...] = words & ~np.uint32(lost) | np.uint32(becomes)

    finding = only(of_rule("broken-packing", edited(QUANTIZED / name, tmp_path, lose)))
    assert (finding.module, finding.severity, finding.outcome, finding.count) == (DOWN, *expected)


@pytest.mark.parametrize(
    ("codes", "mask", "expected"),
    [([7, 8, 9], 0xFF, []), ([0, 1, 2, 3], 0xFF, []), ([0, 15], 0xFF, []), ([7, 8, 9], 0x0F, ["lost-places"])],
)
def test_weights_of_fewer_bits_in_a_4_bit_layout(codes, mask, expected, tmp_path):
    def narrow(tensors):
        raw = tensors[f"{DOWN}.qweight"].view(np.uint8)
        low, high = np.random.default_rng(0).choice(codes, (2, *raw.shape))
        raw[...] = (low | high << 4) & mask

    findings = of_rule("broken-packing", edited(QUANTIZED / "gptq", tmp_path, narrow))
    assert [each.outcome for each in findings] == expected


def test_a_lost_place_is_found_in_rows_that_are_no_whole_words(small_tiles, tmp_path):
    raw = np.random.default_rng(0).integers(256, size=(512, 9), dtype=np.uint8)
    raw.reshape(-1)[3::4] &= 0x0F
    tensors = {"m.weight_packed": raw, "m.weight_scale": np.full((512, 1), 120, np.uint8)}
    finding = only(of_rule("broken-packing", save(tmp_path, tensors, config_of(QUANTIZED / "ct-mxfp4"))))
    assert "0xF0000000" in finding.how


@pytest.mark.parametrize("mask", [0x77777777, 0x0F0F0F0F])
def test_few_codes_at_the_start_of_a_weight_are_no_fault(mask, tmp_path):
    def narrow(tensors):
        tensors[f"{DOWN}.qweight"][:-1] &= mask

    assert of_rule("broken-packing", edited(QUANTIZED / "gptq", tmp_path, narrow)) == []


@pytest.mark.parametrize("mask", [0x77, 0x0F, 0x7F])
def test_one_among_many_small_experts(mask, tmp_path):
    tensors, config = nvfp4_moe(1, 16)
    tensors["model.layers.0.mlp.experts.11.up_proj.weight"] &= mask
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
