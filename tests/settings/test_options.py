"""No option, config key or source is dropped without a word, and a typed flag beats a config."""

from pathlib import Path

import numpy as np
import pytest

import dtype_lint
from dtype_lint.settings.options import OPTIONS, OUTPUT_FORMATS, FixOptions, Options, Setup
from tests.support.checkpoints import noise, save, with_value
from tests.support.running import cli

WITH_VALUES = [option for option in OPTIONS if option.types not in ((bool,), (int,), (float,))]
FLAGS = [option for option in WITH_VALUES if not option.flag.positional]
SINGLE = [option for option in FLAGS if not option.takes_several and option.name != "output_format"]


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "model", {"a.weight": with_value(noise(4, 4), 1, np.nan)})


def refusal(*arguments):
    result = cli(*arguments)
    assert (result.exit_code, result.stdout, "crashed" in result.stderr) == (2, "", False), result.output
    return result.stderr


def commands_with(option):
    fix = ["fix", "model"] + ([] if option.name == "output_dir" else ["--output-dir", "out"])
    check = [] if option.name in FixOptions.__annotations__ else [["check", "model"]]
    return [fix, *check, *([["card", "model"]] if option.flag.for_card else [])]


@pytest.mark.parametrize("option", FLAGS, ids=lambda option: option.key)
def test_an_empty_value_is_refused_everywhere(option):
    for empty in ("", " "):
        for command in commands_with(option):
            assert f"the {option.key} is empty" in refusal(*command, f"--{option.key}", empty)
    value = '{ "a" = [""] }' if option.name == "per_module_ignores" else '""'
    Path("dtype-lint.toml").write_text(f"{option.key} = {value}")
    assert option.key in refusal("check", "model").partition("dtype-lint.toml: ")[2]
    if option.name in Options.__annotations__:
        with pytest.raises(dtype_lint.UsageError, match=f"the {option.key} is empty"):
            dtype_lint.check("model", **{option.name: ""})


@pytest.mark.parametrize("option", SINGLE, ids=lambda option: option.key)
def test_a_second_value_is_refused_everywhere(option):
    for command in commands_with(option):
        message = refusal(*command, f"--{option.key}", "a", f"--{option.key}", "b")
        assert f"--{option.key} is given more than once" in message
    if option.name in Options.__annotations__:
        with pytest.raises(dtype_lint.UsageError, match=f"{option.key} takes one value"):
            dtype_lint.check("model", **{option.name: ["a", "b"]})


def test_no_output_file_has_an_empty_name():
    assert "--output-file file is empty" in refusal("check", "model", "-o", "a", "-o", "")


@pytest.mark.parametrize("flag", ["--write-baseline", "--config"])
def test_a_file_is_named_once(flag):
    assert f"{flag} file is empty" in refusal("check", "model", flag, "")
    assert f"{flag} is given more than once" in refusal("check", "model", flag, "a", flag, "b")


def test_repeats_that_lose_no_check_are_accepted():
    repeats = "--gpu a100 --gpu a100 --output-format github --output-format json -j 1 -j 2"
    result = cli("check", "model", *repeats.split())
    assert (result.exit_code, result.stdout[0]) == (1, "{")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([""], "the source is empty"),
        (["-t", "bf16,"], "the target 'bf16,' has an empty entry"),
        (["-t", "bf16", "-t", ""], "the target is empty"),
        (["--select", ",cast"], "the select ',cast' has an empty entry"),
        (["--per-module-ignores", "a:,"], "takes GLOB:RULES"),
        (["--activation-amax", "=8"], "GLOB=NUMBER, not '=8'"),
        (["--activation-amax", "a=1,b=2"], "GLOB=NUMBER, not 'a=1,b=2'"),
        (["--activation-amax", "2", "--activation-amax", "8"], "both 2 and 8"),
        (["--revision", "v2"], "--revision v2 applies only to a source on the Hub"),
    ],
)
def test_a_value_that_would_be_lost(arguments, message):
    assert message in refusal("check", "model", *arguments)


def test_each_module_of_a_list_gets_the_activation_limit():
    limits = Setup({"activation_amax": [2, "q_proj,k_proj=8"]}).activation_amax
    assert [(globs.patterns, amax) for globs, amax in limits] == [(("q_proj",), 8), (("k_proj",), 8), (("*",), 2)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dtype_lint.check_all([]), "nothing would be checked"),
        (lambda: dtype_lint.check(""), "the source is empty"),
        (lambda: dtype_lint.check("model", ["fp16", "bf16"]), "check_all takes several"),
        (lambda: dtype_lint.check("model", run="false"), "run is True or False"),
        (lambda: dtype_lint.fix("model", "out", unsafe_fixes="no"), "unsafe-fixes is True or False"),
    ],
)
def test_python_refuses_the_same(call, message):
    with pytest.raises(dtype_lint.UsageError, match=message):
        call()


def test_check_all_takes_one_path():
    assert [report.source for report in dtype_lint.check_all(Path("model")).reports] == ["model"]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("dtype-lint.toml", 'target = "fp16"\n[tool.dtype-lint]', "`target` is outside [tool.dtype-lint]"),
        ("dtype-lint.toml", 'tagret = "fp16"\n[tool.dtype-lint]', "`tagret` is outside"),
        ("dtype-lint.toml", '[tool.dtype-lint]\n[per-module-ignores]\na = "cast"', "`per-module-ignores` is outside"),
        ("dtype-lint.toml", "sources = []", "nothing would be checked"),
        ("pyproject.toml", 'target = "fp16"\n[tool.dtype-lint]', "`target` is outside"),
        ("pyproject.toml", "[tool.dtype-lint]\n[tool.dtype_lint]", "[tool.dtype_lint] would not be read"),
        ("pyproject.toml", '[dtype-lint]\ntarget = "fp16"', "[dtype-lint] would not be read"),
        ("pyproject.toml", '[tools.dtype-lint]\ntarget = "fp16"', "[tools.dtype-lint] would not be read"),
        ("pyproject.toml", '[tool.DTypeLint]\ntarget = "fp16"', "[tool.DTypeLint] would not be read"),
    ],
)
def test_config_keys_that_would_not_be_read(file, text, message):
    Path(file).write_text(text)
    assert message in refusal("check")


def test_other_tables_may_mention_us():
    text = '[dependency-groups]\ndtype-lint = ["dtype-lint"]\n[tool.uv.sources]\ndtype-lint = { path = "." }\n'
    Path("pyproject.toml").write_text(text + '[tool.dtype-lint]\nignore = "non-finite"')
    assert cli("check", "model").exit_code == 0


def test_a_config_that_cannot_be_read_is_never_passed_over():
    assert "absent.toml" in refusal("rules", "--rules", "model", "--config", "absent.toml")
    Path("dtype-lint.toml").symlink_to("moved.toml")
    assert "dtype-lint.toml: No such file" in refusal("check", "model")


@pytest.mark.parametrize("command", [["check", "model"], ["fix", "model", "--output-dir", "out"]])
def test_a_typed_gate_beats_the_configs_exit_zero(command):
    Path("dtype-lint.toml").write_text("exit-zero = true")
    lenient = cli(*command)
    assert (lenient.exit_code, "dtype-lint.toml sets exit-zero" in lenient.stderr) == (0, True)
    flags = (["--fail-on", "error"], ["--no-exit-zero"], ["--fail-on", "error", "--exit-zero"])
    assert [cli(*command, *words).exit_code for words in flags] == [1, 1, 0]


def test_a_config_neither_undoes_a_flag_nor_makes_it_an_error():
    Path("dtype-lint.toml").write_text('prompt = "Hello"\nrevision = "v2"')
    assert cli("check", "model", "--no-run").exit_code == 1
    Path("dtype-lint.toml").write_text("probe = false")
    assert "add --probe" in refusal("check", "model", "--image", "cat.png", "--no-run")


def test_an_input_that_a_flag_turns_off_is_mentioned():
    assert "--image was not used" in cli("check", "model", "--image", "cat.png", "--no-probe", "--no-run").stdout


@pytest.mark.parametrize("format", OUTPUT_FORMATS)
def test_a_config_that_came_with_the_model_is_named(format, monkeypatch):
    monkeypatch.chdir("model")
    Path("dtype-lint.toml").write_text('ignore = "ALL"')
    assert "dtype-lint.toml" in cli("check", "--output-format", format).stdout.replace("\\", "")


@pytest.mark.parametrize("format", ["full", "json"])
def test_fix_names_its_config(format):
    Path("dtype-lint.toml").write_text('ignore = "ALL"')
    assert "dtype-lint.toml" in cli("fix", "model", "--output-dir", "out", "--output-format", format).stdout
