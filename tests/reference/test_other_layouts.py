"""Whole exports that are smoothed, rearranged or in a layout that is not known: run, and held against their source."""

import numpy as np
import pytest

import dtype_lint
from tests.support.checkpoints import FIXTURES, QUANTIZED, config_of, edited, load, noise, save
from tests.support.repairing import repaired
from tests.support.running import dequantized_twin, only, serious
from tests.support.static_export import with_ranges

SCHEMES, SOURCE = FIXTURES / "schemes", QUANTIZED / "llama-bf16"
SMOOTHED = SCHEMES / "modelopt-int8-smoothquant"
DOWN = "model.layers.0.mlp.down_proj"


def named(report):
    return [(found.rule, found.module) for found in serious(report)]


@pytest.mark.parametrize("name", ["ct-embed", "modelopt-int8-smoothquant", "quark-fp8-kv"])
def test_a_healthy_export_is_quiet_and_close_to_its_source(name):
    report = dtype_lint.check(SCHEMES / name, "fp16", reference=SOURCE, kv_cache_dtype="fp8")
    assert (serious(report), report.coverage.skipped) == ([], [])
    assert 0 < report.reference.outputs.kl_divergence < 0.003


def test_smoothing_acts_before_the_input_is_rounded(tmp_path):
    """Factors and an input scale that are both 64 times larger, over a weight that makes up for it, change nothing."""

    def change(tensors):
        for role, factor in (("pre_quant_scale", 64), ("input_scale", 64), ("weight_scale", 1 / 64)):
            tensor = tensors[f"{DOWN}.{role}"]
            tensors[f"{DOWN}.{role}"] = np.asarray(tensor.astype(np.float32) * factor).astype(tensor.dtype)

    report = dtype_lint.check(edited(SMOOTHED, tmp_path, change), "bf16", reference=SMOOTHED)
    assert (serious(report), report.run.rounded) == ([], ["INT8 inputs"])
    assert report.reference.outputs.kl_divergence < 1e-9


def test_a_starved_scale_of_a_smoothed_input_is_named_and_calibrated_again(tmp_path):
    name = f"{DOWN}.input_scale"
    source = with_ranges(SMOOTHED, tmp_path / "in", 1 / 8, name)
    assert named(dtype_lint.check(source, "bf16")) == [("calibration-error", DOWN)]
    fixed, _ = repaired(source, unsafe_fixes=True)
    assert 1 < load(fixed)[name] / load(SMOOTHED)[name] < 8


def test_smoothing_factors_that_were_lost_show_against_the_source(tmp_path):
    lost = edited(SMOOTHED, tmp_path, lambda tensors: tensors.pop(f"{DOWN}.pre_quant_scale"))
    assert ("weight-differs", DOWN) in named(dtype_lint.check(lost, "bf16", reference=SOURCE, run=False))


def test_an_overflow_in_a_smoothed_model_is_rescaled(tmp_path):
    def enlarge(tensors):
        """The inputs of down_proj grow, and its smoothing factors take that out again."""
        for leaf, factor in (("up_proj.weight_scale", 2**10), ("down_proj.pre_quant_scale", 2**-10)):
            tensors[f"model.layers.1.mlp.{leaf}"] *= factor
        tensors["model.layers.1.post_attention_layernorm.weight"] *= 32
        for leaf, factor in (("gate_proj", 32), ("up_proj", 32), ("down_proj", 2048)):
            tensors[f"model.layers.1.mlp.{leaf}.input_scale"] *= factor

    source = edited(SMOOTHED, tmp_path / "in", enlarge)
    result = dtype_lint.fix(source, tmp_path / "out", "fp16")
    assert (result.before.verdict, result.outcome) == ("fail", "written"), result.rejected_because
    assert serious(dtype_lint.check(tmp_path / "out", "fp16", reference=source)) == []


def test_quarks_cache_scales_count_only_with_an_fp8_cache(tmp_path):
    source = with_ranges(SCHEMES / "quark-fp8-kv", tmp_path, 1 / 30, "1.self_attn.v_proj.output_scale")
    assert named(dtype_lint.check(source, "bf16")) == []
    found = only(serious(dtype_lint.check(source, "bf16", kv_cache_dtype="fp8")))
    assert (found.rule, found.tensor) == ("calibration-error", "model.layers.1.self_attn.v_proj.output_scale")


@pytest.fixture(scope="module")
def stacked(tmp_path_factory):
    """A gpt-oss whose experts have biases that differ."""

    def vary(tensors):
        for seed, name in enumerate(name for name in tensors if name.endswith("proj_bias")):
            tensors[name] = noise(*tensors[name].shape, seed=seed, dtype=np.float32)

    folder = tmp_path_factory.mktemp("gpt-oss")
    return edited(dequantized_twin(QUANTIZED / "modelopt-nvfp4-stacked", folder / "plain"), folder / "varied", vary)


def taken_apart(stacked, folder, **rows):
    """A synthetic copy with a linear layer for each expert. `rows` says which outputs of gate_up_proj each one gets."""
    tensors = load(stacked)
    for name in [name for name in tensors if name.endswith("_proj")]:
        holder, _, leaf = name.rpartition(".")
        for expert, (matrix, bias) in enumerate(zip(tensors.pop(name), tensors.pop(f"{name}_bias"), strict=True)):
            for part, chosen in (rows if leaf == "gate_up_proj" else {leaf: np.s_[:]}).items():
                tensors[f"{holder}.{expert}.{part}.weight"] = matrix.T[chosen]
                tensors[f"{holder}.{expert}.{part}.bias"] = bias[chosen]
    return save(folder, tensors, config_of(stacked))


@pytest.mark.parametrize("rows", [{"gate_proj": np.s_[::2], "up_proj": np.s_[1::2]}, {"gate_up_proj": np.s_[:]}])
@pytest.mark.parametrize("step", [1, -1])
def test_interleaved_experts_that_were_taken_apart_are_the_same_model(rows, step, stacked, monkeypatch, tmp_path):
    monkeypatch.setattr("dtype_lint.weights.weight.TILE_VALUES", 128 * 21)
    monkeypatch.setattr("dtype_lint.reference.weights.blocks.TILE_VALUES", 128 * 21)
    ours, theirs = (taken_apart(stacked, tmp_path, **rows), stacked)[::step]
    report = dtype_lint.check(ours, "bf16", reference=theirs)
    assert (serious(report), report.coverage.skipped) == ([], [])
    assert report.reference.weights.identical == report.reference.weights.compared
    assert report.reference.outputs.kl_divergence < 1e-9


def test_interleaved_experts_that_were_cut_in_halves(stacked, tmp_path):
    size = config_of(stacked)["intermediate_size"]
    halves = taken_apart(stacked, tmp_path, gate_proj=np.s_[:size], up_proj=np.s_[size:])
    assert "weight-differs" in dict(named(dtype_lint.check(halves, "bf16", reference=stacked, run=False)))


def in_unknown_layout(tensors, roles):
    for name in [name for name in tensors if name.endswith(("proj.weight", "_proj"))]:
        matrix = tensors.pop(name)
        codes = np.random.default_rng(0).integers(256, size=matrix.size // 2, dtype=np.uint8).reshape(len(matrix), -1)
        for role in roles:
            tensors[name.removesuffix(".weight") + role] = codes if role == roles[0] else noise(len(matrix), 1)


@pytest.mark.parametrize(
    "roles",
    [
        (".weight._data._data", ".weight._scale", ".weight._shift", ".input_scale", ".output_scale"),
        (".W_q", ".scale", ".zero"),
        (".packed.codes", ".packed.table", ".left.weight"),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_a_layout_that_is_not_known_raises_no_alarm(roles, step, stacked, tmp_path):
    unknown = edited(stacked, tmp_path, lambda tensors: in_unknown_layout(tensors, roles))
    ours, theirs = (unknown, stacked)[::step]
    report = dtype_lint.check(ours, "bf16", reference=theirs)
    assert [found for found in serious(report) if found.rule != "quantization-config-missing"] == []
    assert report.questions["reference"].state == "open"
