"""`fix` keeps an edit only if the run, the reference or the format confirms it. The faults are planted."""

import json

import numpy as np
import pytest

import dtype_lint
from dtype_lint.collect.reading import survey
from dtype_lint.judge.judgement import judge
from dtype_lint.numerics.targets import FP16
from dtype_lint.reference import open_reference
from dtype_lint.repair.verify import same_outputs
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.settings.options import Setup
from tests.repair.test_claims import LLAMA, words
from tests.repair.test_corrections import DOWN, INDEX, invert, planted, unquantize
from tests.repair.test_fix import PATCH_EMBEDDER, times, with_large_gain
from tests.support import small_language_model
from tests.support.checkpoints import BF16, E4M3, QUANTIZED, config_of, edited, load, noise, save
from tests.support.repairing import edit_json, refusal
from tests.support.running import cli, only, serious

MLP = "model.layers.0.mlp"
NO_CONFIG = {"ignore": "quantization-config-missing"}


def multiply(ending, factor):
    def change(tensors):
        for name in [name for name in tensors if name.endswith(ending)]:
            times(tensors, name, factor)

    return change


def rejection(source, target="bf16", **options):
    output = source.with_name("refused")
    result = dtype_lint.fix(source, output, target, **options)
    assert (result.outcome, result.fails(), output.exists()) == ("rejected", True, False)
    return result.rejected_because


@pytest.mark.parametrize(
    ("name", "ending", "factor"),
    [
        ("ct-w4a16", "weight_scale", 7000),
        ("ct-w8a8", f"{DOWN}.weight_scale", 3e6),
        ("ct-fp8-dynamic", "weight_scale", 5e7),
        ("awq", "scales", 7000),
    ],
)
def test_block_scales_that_are_only_too_large_are_not_inverted(name, ending, factor, tmp_path):
    assert "do not fit their codes" in rejection(planted(name, tmp_path, multiply(ending, factor)), unsafe_fixes=True)


@pytest.mark.parametrize(
    ("name", "ending", "factor"), [("modelopt-fp8", "weight_scale", 3.1e7), ("modelopt-nvfp4", "_scale_2", 1.1e9)]
)
def test_lone_scales_that_are_only_too_large_are_not_inverted(name, ending, factor, tmp_path):
    assert "Nothing confirms" in rejection(planted(name, tmp_path, multiply(ending, factor)))


def test_the_reference_confirms_a_scale_that_nothing_else_can(tmp_path):
    source = planted("ct-fp8-static-kv", tmp_path, invert(f"{DOWN}.weight_scale"))
    assert "--reference" in rejection(source)
    assert "the reference" in only(dtype_lint.fix(source, tmp_path / "out", reference=LLAMA).confirmed)


def test_a_correction_that_the_reference_contradicts_is_not_kept(tmp_path):
    def change(tensors):
        times(tensors, f"{DOWN}.weight_scale_2", 4)
        invert(f"{DOWN}.weight_scale_2")(tensors)

    assert "reference contradicts" in rejection(planted("modelopt-nvfp4", tmp_path, change), reference=LLAMA)


def test_a_list_is_not_made_to_cover_a_weight_that_the_reference_contradicts(tmp_path):
    def change(tensors):
        unquantize("ct-w4a16", DOWN)(tensors)
        times(tensors, f"{DOWN}.weight", 50)

    assert "reference contradicts" in rejection(planted("ct-w4a16", tmp_path, change), reference=LLAMA)


def language_model_in_fp8(folder, stored_scale):
    """Only the head is quantized, with one bf16 scale, so that neither the codes nor the digits show anything."""
    tensors = small_language_model.tensors()
    scale = np.abs(tensors["lm_head.weight"]).max() / 448
    tensors["lm_head.weight"] = (tensors["lm_head.weight"] / scale).astype(E4M3)
    tensors["lm_head.weight_scale"] = np.array([stored_scale(scale)], BF16)
    return small_language_model.write(folder, tensors)


def test_text_confirms_a_scale_only_if_the_source_could_not_predict_it(tmp_path):
    # A factor on the head changes no rank, so the source predicts text as well as the copy.
    assert "Nothing confirms" in rejection(language_model_in_fp8(tmp_path / "in", lambda scale: 1 / scale))


@pytest.mark.parametrize("is_inverted", [True, False])
def test_the_run_on_text_decides_whether_a_scale_was_inverted(is_inverted, tmp_path):
    tensors = small_language_model.tensors()
    name = f"{MLP}.down_proj.weight"
    scale = np.abs(tensors[name]).max() / 448
    tensors[name] = (tensors[name] / scale).astype(E4M3)
    # The reciprocal of 30 still makes the weights nearly 200 times too large.
    tensors[f"{name}_scale"] = np.array([1 / scale if is_inverted else 30], BF16)
    times(tensors, f"{MLP}.up_proj.weight", 32)
    source = small_language_model.write(tmp_path / "in", tensors)
    if is_inverted:
        assert "predicts text again" in only(dtype_lint.fix(source, tmp_path / "out", "bf16", **NO_CONFIG).confirmed)
    else:
        assert "run contradicts" in rejection(source, **NO_CONFIG)


def with_large_activations(folder, factor):
    """The input scales are the true ones for an MLP whose input is this many times larger."""

    def change(tensors):
        times(tensors, "model.layers.0.post_attention_layernorm.weight", factor)
        for name, power in (("gate_proj", 1), ("up_proj", 1), ("down_proj", 2)):
            times(tensors, f"{MLP}.{name}.input_scale", factor**power)

    return edited(QUANTIZED / "modelopt-fp8", folder, change)


def test_an_input_scale_that_fits_the_run_is_not_called_inverted(tmp_path):
    result = dtype_lint.fix(with_large_activations(tmp_path / "in", 1024), tmp_path / "out", "bf16")
    assert (result.outcome, serious(result.before)) == ("unchanged", [])


def test_an_input_scale_is_not_inverted_when_no_run_can_tell(tmp_path):
    assert "Nothing confirms" in rejection(with_large_activations(tmp_path / "in", 1024), run=False)


@pytest.mark.parametrize("factor", [1e4, 1e7])
@pytest.mark.parametrize("ending", ["input_scale", ("k_scale", "v_scale")])
def test_scales_that_are_only_too_wide_are_not_inverted(ending, factor, tmp_path):
    source = planted("ct-fp8-static-kv", tmp_path, multiply(ending, factor))
    result = dtype_lint.fix(source, tmp_path / "out", "bf16")
    rules = {each.rule for finding in serious(result.before) for each in finding.with_folded()}
    assert (result.outcome, "scale-inverted" in rules, "calibration-error" in rules) == (
        "unchanged",
        False,
        factor > 1e4,
    )


def test_a_rescale_brings_no_warning_of_its_own(tmp_path):
    source = with_large_activations(tmp_path / "in", 4096)
    assert dtype_lint.fix(source, tmp_path / "out", "fp16").outcome == "written"
    assert not serious(dtype_lint.check(tmp_path / "out", "fp16"))
    (tmp_path / "out/dtype-lint-fix.json").unlink()
    assert only(serious(dtype_lint.check(tmp_path / "out", "fp16"))).rule == "scale-outlier"


STALE = {
    "another format's weight": {
        f"{DOWN}.weight": noise(128, 256, scale=50, dtype=E4M3),
        f"{DOWN}.weight_scale_inv": np.full((1, 2), 4e-4, np.float32),
    },
    "a layer past the last": {"model.layers.2.input_layernorm.weight": np.ones(128, BF16)},
    "a module that the model has not": {"v_head.summary.weight": noise(1, 128)},
}


@pytest.mark.parametrize("stale", STALE)
def test_stale_tensors_are_not_entered_in_the_index(stale, tmp_path):
    tensors = load(QUANTIZED / "awq")
    source = save(tmp_path / "in", tensors | STALE[stale], config_of(QUANTIZED / "awq"), shards=2)
    edit_json(source / INDEX, lambda index: [index["weight_map"].pop(name) for name in STALE[stale]])
    assert "earlier export" in refusal(source, "index-mismatch")


@pytest.mark.parametrize("ending", ["qzeros", "qweight", "scales", "norm.weight"])
def test_a_tensor_that_the_model_needs_is_entered_in_the_index(ending, tmp_path):
    source = save(tmp_path / "in", load(QUANTIZED / "awq"), config_of(QUANTIZED / "awq"), shards=2)
    right = json.loads((source / INDEX).read_text())["weight_map"]
    edit_json(
        source / INDEX, lambda index: index["weight_map"].pop(max(name for name in right if name.endswith(ending)))
    )
    assert not dtype_lint.fix(source, tmp_path / "out").fails("warning")
    assert json.loads((tmp_path / "out" / INDEX).read_text())["weight_map"] == right


def test_a_rescale_whose_outputs_cannot_be_compared_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(same_outputs, "outputs_apart", lambda *_, **__: OutputSummary(not_compared="it cannot be run"))
    assert "could not be compared" in rejection(with_large_gain("llama-bf16", tmp_path / "in"), "fp16")


def test_a_correction_is_not_kept_if_only_the_source_runs(tmp_path, monkeypatch):
    summary = OutputSummary(not_compared="it cannot be run", only_reference_runs=True)
    monkeypatch.setattr(same_outputs, "outputs_apart", lambda *_, **__: summary)
    assert "The source runs" in rejection(planted("ct-w4a16", tmp_path, unquantize("ct-w4a16", DOWN)))


def pipeline(folder):
    with_large_gain("llama-bf16", folder / "text_encoder")
    entry = ["transformers", "LlamaForCausalLM"]
    (folder / "model_index.json").write_text(json.dumps({"text_encoder": entry, "text_encoder_2": entry}))
    return folder


def test_a_linked_component_is_verified_under_both_names(tmp_path):
    (pipeline(tmp_path / "in") / "text_encoder_2").symlink_to("text_encoder")
    result = dtype_lint.fix(tmp_path / "in", tmp_path / "out", "fp16")
    assert [check.component for check in result.output_checks] == ["text_encoder", "text_encoder_2"]
    assert all(0 < check.outputs.relative_error < 0.01 for check in result.output_checks)


def test_a_component_that_is_compared_does_not_hide_one_that_is_not(tmp_path, monkeypatch):
    with_large_gain("llama-bf16", pipeline(tmp_path / "in") / "text_encoder_2")
    compare = same_outputs.outputs_apart

    def only_the_first(ours, *arguments, **options):
        is_first = ours.model.component.prefix == "text_encoder/"
        return compare(ours, *arguments, **options) if is_first else OutputSummary(not_compared="it cannot be run")

    monkeypatch.setattr(same_outputs, "outputs_apart", only_the_first)
    assert "text_encoder_2 could not be compared" in rejection(tmp_path / "in", "fp16")


def test_an_estimate_that_nothing_tested_is_not_called_repaired(tmp_path):
    def spoil(tensors):
        tensors[f"{DOWN}.weight_scale"][0, 0] = np.nan

    arguments = ("fix", planted("modelopt-nvfp4", tmp_path, spoil), "--unsafe-fixes", "--output-dir")
    assert "unverified: wrote" in cli(*arguments, tmp_path / "alone").output
    assert "repaired: wrote" in cli(*arguments, tmp_path / "compared", "--reference", LLAMA).output


@pytest.mark.parametrize(("name", "options"), [("modelopt-nvfp4", {"engine": "sglang"}), ("ct-nvfp4", {"gpu": "a100"})])
def test_block_scales_that_marlin_would_zero_are_not_rescaled(name, options, tmp_path):
    source = planted(name, tmp_path, multiply("0.post_attention_layernorm.weight", 2**14))
    result = dtype_lint.fix(source, tmp_path / "out", "fp16", ignore="scale-clips", **options)
    assert (result.outcome, result.fails()) == ("unchanged", True)
    assert "Marlin zeroes those" in result.remaining[0].not_repairable


def test_scales_that_marlin_holds_in_fp16_are_verified_in_fp16(tmp_path):
    source = planted("modelopt-fp8", tmp_path, multiply("0.post_attention_layernorm.weight", 2**14))
    ignored = ["scale-clips"]
    assert "on a GPU without" in rejection(source, "fp16", ignore=ignored, gpu="t4")
    assert not dtype_lint.fix(source, tmp_path / "native", "fp16", gpu="b200", ignore=ignored).unverified
    assert "Do not serve" in only(dtype_lint.fix(source, tmp_path / "unknown", "fp16", ignore=ignored).unverified)


def test_no_rescale_takes_block_scales_below_the_normal_numbers(tmp_path):
    def change(tensors):
        times(tensors, "model.layers.0.post_attention_layernorm.weight", 2048)
        tensors[f"{MLP}.up_proj.weight_scale"][0, 0] = 2**-5

    result = dtype_lint.fix(planted("modelopt-nvfp4", tmp_path, change), tmp_path / "out", "fp16", ignore="scale-clips")
    assert result.outcome == "unchanged"
    assert any("too small for their format" in (finding.not_repairable or "") for finding in result.remaining)


def test_a_stricter_threshold_for_headroom_is_met(tmp_path):
    dtype_lint.fix(with_large_gain("llama-bf16", tmp_path / "in"), tmp_path / "first", "fp16")
    (tmp_path / "rules.yaml").write_text("id: low-headroom\nthresholds: {headroom: 20}\n")
    result = dtype_lint.fix(tmp_path / "first", tmp_path / "second", "fp16", rules=tmp_path / "rules.yaml")
    assert (result.before.verdict, result.remaining) == ("warn", [])
    assert result.after.run.headroom > 20


def test_the_report_does_not_depend_on_the_disk_once_the_source_is_read(tmp_path):
    surveyed = survey(
        str(edited(PATCH_EMBEDDER, tmp_path / "model", lambda _: None)), [FP16], Setup({}), open_reference
    )
    first = judge(surveyed, surveyed.facts(FP16))
    (tmp_path / "model-fp16").mkdir()
    assert judge(surveyed, surveyed.facts(FP16)) == first


def test_a_tower_that_was_not_run_is_not_said_to_need_no_repair(tmp_path):
    tensors = load(LLAMA) | {"vision_tower.encoder.layers.0.mlp.fc1.weight": noise(64, 64)}
    config = {"model_type": "llava", "text_config": config_of(LLAMA), "vision_config": {"num_hidden_layers": 1}}
    printed = words(cli("fix", save(tmp_path / "in", tensors, config), "-t", "fp16", "--output-dir", tmp_path / "out"))
    assert "nothing needs repair" not in printed
    assert "Of the values that were measured" in printed
    assert "vision_tower" in printed
