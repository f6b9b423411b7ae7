"""What a user is told who does not know the options yet."""

import re
import shlex

import pytest

from tests.support.doc_examples import enter_stand_ins
from tests.support.running import cli


def flags_by_group(command):
    groups = re.findall(r"^(\w[\w ]+):\n((?:  .*\n)+)", cli(command, "--help").stdout, re.MULTILINE)
    return {title: re.findall(r"^  (?:-\w, )?(--[\w-]+)", rows, re.MULTILINE) for title, rows in groups}


def test_the_main_options_come_first_and_each_check_option_has_its_group():
    groups = flags_by_group("check")
    assert list(groups)[:3] == ["Examples", "Positional arguments", "Main options"]
    assert groups["Main options"][:2] == ["--target", "--reference"]
    assert set(groups["Other options"]) == {"--jobs", "--scheduler", "--config", "--isolated", "--help"}


def test_fix_lists_only_what_it_takes():
    assert re.findall(r"sarif|junit|html|--base |--output-file|--write-baseline", cli("fix", "--help").stdout) == []


@pytest.mark.parametrize("command", ["check", "fix", "card"])
def test_the_examples_run(command, tmp_path, monkeypatch):
    enter_stand_ins(tmp_path, monkeypatch)
    examples = re.findall(r"^    dtype-lint (.*)", cli(command, "--help").stdout, re.MULTILINE)
    assert {cli(*shlex.split(example)).exit_code for example in examples} == {0}


@pytest.mark.parametrize("words", [["--dtype", "fp16"], ["--dtype=fp16"], ["--torch_dtype", "half"]])
def test_another_programs_name_for_the_target(words):
    result = cli("check", "model", *words)
    assert (result.exit_code, "--target" in result.stderr, "--kv-cache" in result.stderr) == (2, True, False)


@pytest.mark.parametrize("engine", ["TEI", "TensorRT-LLM", "ONNX Runtime", "llama.cpp"])
def test_an_unknown_engine_is_answered_with_the_options_that_describe_one(engine):
    result = cli("check", "model", "--engine", engine)
    flags = {"--engine", "--target", "--attention", "--norms", "--keep-fp32", "--kv-cache-dtype"}
    assert (result.exit_code, set(re.findall(r"--[\w-]+", result.stderr))) == (2, flags)
    assert "Did you mean" not in result.stderr
