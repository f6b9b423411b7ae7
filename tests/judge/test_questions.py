"""Each of the five questions stays open until a check closes it. All checkpoints here are synthetic."""

import json
import shlex

import numpy as np
import pytest

import dtype_lint
from tests.support import small_language_model as small
from tests.support.checkpoints import FIXTURES, config_of, load, noise, save
from tests.support.running import cli

UNKNOWN = {"model_type": "olmo", "architectures": ["OlmoForCausalLM"]}


def states(report):
    return {name: question.state for name, question in report.questions.items() if question.state != "not-asked"}


def still_open(report):
    return [name for name, state in states(report).items() if state == "open"]


def gibberish():
    weights = small.tensors()
    return weights | {"lm_head.weight": weights["lm_head.weight"][::-1].copy()}


def test_a_whole_language_model_closes_what_applies_to_it(tmp_path):
    folder = small.write(tmp_path, small.tensors())
    closed = dict.fromkeys(("files", "values", "output"), "closed")
    assert [(report.verdict, states(report)) for report in dtype_lint.check_all([folder], "bf16,fp16").reports] == [
        ("pass", closed),
        ("pass", closed | {"overflow": "closed"}),
    ]
    assert states(dtype_lint.check(folder, "bf16", run=False)) == {"files": "closed", "values": "closed"}


@pytest.mark.parametrize("target", ["bf16", "fp32", "fp8", "fp16"])
@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("tokenizer.json", None),
        ("tokenizer.json", ""),
        ("config.json", None),
        ("config.json", "{}"),
        ("config.json", json.dumps(small.CONFIG | UNKNOWN)),
    ],
)
def test_gibberish_does_not_pass_once_it_cannot_be_tested(file, content, target, tmp_path):
    folder = small.write(tmp_path, gibberish())
    found = dtype_lint.check(folder, target)
    assert (found.verdict, found.questions["output"].faults) == ("fail", 1)
    (folder / file).unlink()
    if content is not None:
        (folder / file).write_text(content)
    report = dtype_lint.check(folder, target)
    assert (report.verdict != "pass", "output" in still_open(report)) == (True, True)


@pytest.mark.parametrize("name", ["mtp.layers.0.mlp.up_proj.weight", "v_head.weight"])
def test_a_tensor_that_no_pattern_has_a_place_for_leaves_files_open(name, tmp_path):
    report = dtype_lint.check(small.write(tmp_path, small.tensors() | {name: noise(8, 64)}), "bf16")
    assert (report.verdict, still_open(report)) == ("unproven", ["files"])
    assert name in report.questions["files"].reason


@pytest.mark.parametrize("size", ["intermediate_size", "num_hidden_layers", "hidden_size"])
def test_a_size_that_the_config_leaves_to_the_loader_keeps_files_open(size, tmp_path):
    folder = small.write(tmp_path, small.tensors())
    config = {key: value for key, value in small.CONFIG.items() if key != size}
    (folder / "config.json").write_text(json.dumps(config))
    assert "files" in still_open(dtype_lint.check(folder, "bf16", run=False))


def test_a_part_of_the_model_that_the_config_names_is_not_whole(tmp_path):
    source = FIXTURES / "gemma4-patch-embedder"
    config = config_of(source) | {"architectures": ["Gemma4UnifiedForConditionalGeneration"]}
    assert "files" in still_open(dtype_lint.check(save(tmp_path, load(source), config), "bf16", run=False))


def test_loose_tensors_are_asked_only_about_their_values(tmp_path):
    folder = save(tmp_path, {"steering.weight": noise(8, 8)})
    assert states(dtype_lint.check(folder, "bf16")) == {"values": "closed"}
    assert "no known model" in " ".join(cli("check", folder, "-t", "bf16").stdout.split())


def test_an_adapter_is_no_whole_model(tmp_path):
    folder = save(tmp_path, {"q_proj.lora_A.weight": noise(2, 8), "q_proj.lora_B.weight": noise(8, 2)})
    report = dtype_lint.check(folder, "bf16")
    assert (report.verdict, "--base" in report.questions["files"].reason) == ("unproven", True)


def test_a_reference_is_open_until_the_outputs_were_compared(tmp_path):
    ours, theirs = (small.write(tmp_path / name, small.tensors()) for name in "ab")
    assert dtype_lint.check(ours, "bf16", reference=theirs).questions["reference"].state == "closed"
    report = dtype_lint.check(ours, "bf16", reference=theirs, run=False)
    assert (report.verdict, still_open(report)) == ("unproven", ["reference"])


def test_an_open_question_gives_a_command_that_keeps_the_options(tmp_path):
    folder = small.write(tmp_path / "a model", small.tensors(), UNKNOWN)
    result = cli("check", folder, "-t", "bf16", "--gpu", "h100", "--output-format", "json")
    files = json.loads(result.stdout)["reports"][0]["questions"]["files"]
    assert (result.exit_code, files["state"]) == (0, "open")
    words = ["dtype-lint", "check", str(folder), "--target", "bf16", "--probe", "--gpu", "h100"]
    assert shlex.split(files["command"]) == words


@pytest.mark.parametrize("format", ["full", "concise", "markdown", "html", "junit", "github", "sarif"])
def test_every_format_says_why_a_question_is_open(format, tmp_path):
    result = cli("check", small.write(tmp_path, small.tensors(), UNKNOWN), "-t", "bf16", "--output-format", format)
    assert "no pattern describes this architecture" in " ".join(result.stdout.split())


@pytest.mark.parametrize(("key", "is_run"), [("attention_multiplier", False), ("embedding_multiplier", True)])
def test_a_setting_of_one_is_neutral_only_where_it_is_a_further_factor(key, is_run, tmp_path):
    report = dtype_lint.check(small.write(tmp_path, small.tensors(), {key: 1}), "bf16")
    assert (bool(report.run.inputs), report.verdict == "pass") == (is_run, is_run)


def test_a_fault_is_counted_under_its_question_even_if_it_is_silenced(tmp_path):
    weights = small.tensors()
    weights["model.norm.weight"][0] = np.nan
    report = dtype_lint.check(small.write(tmp_path, weights), "bf16", ignore="ALL", run=False)
    assert (report.verdict, report.questions["values"].faults, report.questions["files"].faults) == ("unproven", 1, 0)


def test_a_chat_template_that_cannot_be_tried_leaves_the_output_open(tmp_path):
    report = dtype_lint.check(small.write(tmp_path, small.tensors(), template="{{ raise_exception('no') }}"), "bf16")
    assert (still_open(report), "chat template" in report.questions["output"].reason) == (["output"], True)
