"""Comparing outputs with --reference, on a synthetic Llama."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import dtype_lint
from dtype_lint.flow.forward import Forward
from dtype_lint.flow.rows import CannotRun
from tests.support import small_language_model as small
from tests.support.checkpoints import FIXTURES, QUANTIZED, noise, save
from tests.support.running import cli, only, serious, verdict_but_for_text


@pytest.fixture
def source(tmp_path):
    return small.write(tmp_path / "source", small.tensors())


def test_a_rotated_and_rescaled_stream_does_not_part(source, tmp_path):
    weights = small.rotated(small.tensors(), scale=4)
    report = dtype_lint.check(small.write(tmp_path / "out", weights), reference=source)
    outputs = report.reference.outputs
    assert (outputs.top_token_agreement, outputs.parts_at) == (1, None)
    assert max(outputs.kl_divergence, *outputs.layers.values()) < 1e-3


def test_an_unexplained_weight_is_an_error_where_the_outputs_differ(source, tmp_path):
    weights = small.tensors()
    weights["model.layers.1.mlp.down_proj.weight"] = noise(64, 96, scale=30, seed=99, dtype=np.float32)
    report = dtype_lint.check(
        small.write(tmp_path / "out", weights), reference=source, prompt=[" ".join(small.WORDS[:256])]
    )
    assert report.reference.outputs.parts_at == "model.layers.1"
    found = only([each for each in serious(report) if each.rule == "weight-differs"])
    assert found.severity == "error"
    assert "outputs-differ" in [each.rule for each in found.folded]


def test_the_references_tokenizer_is_used_where_the_export_has_none(source, tmp_path):
    out = small.write(tmp_path / "out", small.tensors())
    (out / "tokenizer.json").unlink()
    outputs = dtype_lint.check(out, reference=source, prompt=["bell " * 400]).reference.outputs
    assert (outputs.inputs, outputs.kl_divergence) == (["your --prompt number 1", "the built-in paragraph"], 0)


def test_a_fault_that_only_a_late_prompt_meets_is_seen(source, tmp_path):
    weights = small.tensors()
    weights["model.embed_tokens.weight"][small.WORDS.index("word7")] *= -1
    out = small.write(tmp_path / "out", weights)
    prompts = [*["bell " * 200] * 5, "bell " * 1500]
    without, with_fault = (
        dtype_lint.check(out, reference=source, prompt=[*prompts, last]).reference.outputs for last in ("bell", "word7")
    )
    assert (without.kl_divergence, without.left_out, len(without.inputs)) == (0, [], 8)
    assert without.tokens > 2500
    assert with_fault.kl_divergence > 0


def test_the_figures_do_not_depend_on_how_many_logits_are_held_at_once(source, tmp_path, monkeypatch):
    weights = small.tensors()
    weights["model.layers.0.mlp.down_proj.weight"] *= 100
    out = small.write(tmp_path / "out", weights)
    whole = dtype_lint.check(out, reference=source).reference.outputs
    monkeypatch.setattr("dtype_lint.observe.outputs.job.MAX_LOGITS", 7 * len(small.WORDS))
    sliced = dtype_lint.check(out, reference=source).reference.outputs
    assert (sliced.tokens, sliced.top_token_agreement) == (whole.tokens, whole.top_token_agreement)
    assert sliced.kl_divergence == pytest.approx(whole.kl_divergence, rel=1e-4)


def test_prompts_that_cannot_be_tokenized_are_named():
    report = dtype_lint.check(QUANTIZED / "ct-w4a16", reference=QUANTIZED / "llama-bf16", prompt=["Good morning"])
    assert report.reference.outputs.left_out == ["your --prompt number 1"]
    assert verdict_but_for_text(report) != "pass"


@pytest.mark.parametrize("error", [ValueError, IndexError, ZeroDivisionError])
def test_a_bug_in_the_comparison_is_not_blamed_on_the_checkpoint(source, monkeypatch, error):
    def broken(*_):
        raise error("injected")

    monkeypatch.setattr("dtype_lint.observe.outputs.distance._divergence", broken)
    with pytest.raises(error, match="injected"):
        dtype_lint.check(source, reference=source)


def test_a_checkpoint_that_cannot_run_where_its_reference_can_is_told_apart(source, tmp_path):
    weights = small.tensors()
    del weights["model.layers.1.mlp.up_proj.weight"]
    out = small.write(tmp_path / "out", weights)
    report = dtype_lint.check(out, reference=source, select=["outputs-differ"])
    assert report.reference.outputs.only_reference_runs
    assert [finding.outcome for finding in report.findings] == ["not-started"]
    reversed_outputs = dtype_lint.check(source, reference=out).reference.outputs
    assert reversed_outputs.not_compared
    assert not reversed_outputs.only_reference_runs


def test_a_failure_in_the_middle_of_the_checkpoints_run_is_an_error(source, tmp_path, monkeypatch):
    def refuse_the_export(forward, *arguments):
        if forward.instance.model.component.location.endswith("out"):
            raise CannotRun("injected")
        return look_up(forward, *arguments)

    look_up = Forward.table_rows
    monkeypatch.setattr(Forward, "table_rows", refuse_the_export)
    report = dtype_lint.check(small.write(tmp_path / "out", small.tensors()), reference=source)
    assert [(finding.outcome, finding.severity) for finding in serious(report)] == [("fails-to-run", "error")]


def test_a_model_that_rotates_its_activations_is_not_judged_by_a_run_without_that(source, tmp_path):
    transforms = {"config_groups": {"v": {"apply": [{"targets": ["Linear"], "location": "input"}]}}}
    config = {"quantization_config": {"quant_method": "compressed-tensors", "transform_config": transforms}}
    outputs = dtype_lint.check(
        small.write(tmp_path / "out", small.tensors(), config), reference=source
    ).reference.outputs
    assert "rotates activations" in outputs.not_compared
    assert not outputs.only_reference_runs


def test_without_a_head_the_hidden_states_are_compared(tmp_path):
    weights, config = small.tensors(), {"architectures": ["LlamaModel"]}
    del weights["lm_head.weight"]
    source = small.write(tmp_path / "source", weights, config)
    weights["model.norm.weight"] *= 1.25
    outputs = dtype_lint.check(small.write(tmp_path / "out", weights, config), reference=source).reference.outputs
    assert (outputs.kl_divergence, outputs.hidden_state_error) == (None, pytest.approx(0.25, rel=1e-3))


def test_reports_give_the_figures_or_the_reason():
    command = "check", QUANTIZED / "ct-nvfp4", "--reference", QUANTIZED / "llama-bf16"
    for format in ("full", "markdown", "html"):
        assert "KL divergence" in cli(*command, "--output-format", format).stdout
    assert "not compared: --no-run turns that off" in " ".join(cli(*command, "--no-run").stdout.split())


def test_the_relative_error_is_that_of_the_logits(source, tmp_path):
    weights = small.tensors()
    # The same vector added to every row of the head moves all logits of a token alike.
    weights["lm_head.weight"] = 1.25 * weights["lm_head.weight"] + noise(1, 64, dtype=np.float32)
    outputs = dtype_lint.check(small.write(tmp_path / "out", weights), reference=source).reference.outputs
    assert (outputs.compared_by, outputs.relative_error) == ("run", pytest.approx(0.25, rel=1e-3))
    weights["model.norm.weight"][3] = np.inf
    outputs = dtype_lint.check(small.write(tmp_path / "broken", weights), reference=source).reference.outputs
    assert outputs.relative_error == np.inf


@pytest.mark.parametrize(("module", "error"), [("patch_dense", 0), ("patch_ln2", 0.5)])
def test_a_patch_embedder_is_compared_on_pixels(tmp_path, module, error):
    source = FIXTURES / "gemma4-patch-embedder"
    out = shutil.copytree(source, tmp_path / "out")
    weights = load_file(source / "model.safetensors")
    halved = {name: values / values.dtype.type(2 if module in name else 1) for name, values in weights.items()}
    save_file(halved, out / "model.safetensors")
    outputs = dtype_lint.check(out, reference=source).reference.outputs
    assert outputs.compared_at == "model.vision_embedder.patch_ln2"
    assert outputs.relative_error == pytest.approx(error, abs=1e-3)


@pytest.mark.parametrize("is_broken", [False, True])
def test_a_rotated_model_with_no_head_is_judged_by_its_angles(tmp_path, is_broken):
    fault = {"model.layers.1.mlp.down_proj.weight": noise(64, 96, scale=30, seed=99, dtype=np.float32)}
    out, source = small.rotated_without_a_head(tmp_path, **(fault if is_broken else {}))
    # Several passes over the weights, so that the paragraph's unknown words are a small share of the tokens.
    prompts = [" ".join(small.WORDS[start : start + 256]) for start in range(0, 1024, 256)]
    report = dtype_lint.check(out, "bf16", reference=source, prompt=prompts)
    assert report.reference.outputs.relative_error > 1
    assert [each.rule for each in serious(report)] == ["outputs-differ"] * is_broken


@pytest.mark.parametrize("kind", ["pixels", "image", "any"])
def test_a_users_flow_from_an_input_is_compared(tmp_path, kind):
    flow = [{"input": kind}, {"affine": "{prefix}dense"}, {"rms_norm": "{prefix}norm"}]
    rule = tmp_path / "stem.yaml"
    rule.write_text(json.dumps({"id": "stem", "summary": "A stem", "explanation": "A stem.", "flow": flow}))
    dense, gain = noise(16, 48, scale=1, dtype=np.float32), np.ones(16, np.float32)
    for name, factor in (("source", 1), ("out", 1.25)):
        save(tmp_path / name, {"stem.dense.weight": dense * factor, "stem.norm.weight": gain * factor})
    outputs = dtype_lint.check(tmp_path / "out", reference=tmp_path / "source", rules=[rule]).reference.outputs
    assert (outputs.compared_at, outputs.relative_error) == ("stem.norm", pytest.approx(0.25, rel=1e-3))


def test_outputs_are_not_compared_if_tensors_are_left_out(source):
    outputs = dtype_lint.check(source, reference=source, exclude=["*.up_proj"]).reference.outputs
    assert "--exclude" in outputs.not_compared
