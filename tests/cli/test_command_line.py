"""Flags and exported names, which scripts depend on."""

import json
import subprocess
import sys
from typing import Annotated, TypedDict

import click
import pytest
from click.testing import CliRunner

import dtype_lint
from dtype_lint.cli import options
from dtype_lint.settings.flags import Flag, options_of
from dtype_lint.settings.options import Paths
from tests.support.checkpoints import FIXTURES
from tests.support.running import cli

MODEL = FIXTURES / "gemma4-standardize"
CONFIG_FLAGS = ["--rules rules.yaml", "--config config.toml", "--isolated"]
# --no-probe lets the probe's inputs be given without torch.
SHARED_FLAGS = ["--revision main", "--no-probe", "--jobs 2", "-j 2"]
SHARED_FLAGS += [f"--no-probe {flag} a {flag} b" for flag in ("--prompt", "--prompts")]
SHARED_FLAGS += ["--no-probe --image a.ppm --image b.ppm"]
# Every flag of commit 5d4e961.
FIRST_RELEASE = {
    ("check", MODEL): [
        *CONFIG_FLAGS,
        *SHARED_FLAGS,
        "--target bf16 --target fp32",
        "-t bf16",
        "--gpu a100",
        "--engine vllm",
        "--kv-cache-dtype fp8",
        "--keep-fp32 a --keep-fp32 b",
        "--activation-amax 8 --activation-amax a=2",
        "--probe --no-probe",
        "--include * --include a",
        "--exclude a --exclude b",
        "--select cast --select scale",
        "--extend-select cast --extend-select scale",
        "--ignore cast --ignore scale",
        "--per-module-ignores a:cast --per-module-ignores b:cast",
        "--baseline baseline.json",
        "--write-baseline new.json",
        "--output-format JSON",
        "--output-file report.txt",
        "-o report.txt",
        "--color never",
        "--fail-on Warning",
        "--exit-zero",
    ],
    ("card", MODEL / "model.safetensors"): [*SHARED_FLAGS, "--rules rules.yaml", "--probe --no-probe"],
    ("rules",): CONFIG_FLAGS,
    ("explain", "cast-overflow"): CONFIG_FLAGS,
    ("schema",): ["report", "rules"],
    (): ["--version", "-V"],
}


@pytest.mark.parametrize("command", FIRST_RELEASE, ids=lambda command: command[0] if command else "top")
def test_every_flag_of_the_first_release_is_accepted(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        (tmp_path / name).write_text("A prompt.")
        (tmp_path / f"{name}.ppm").write_text("P3 1 1 255 0 0 0\n")
    (tmp_path / "rules.yaml").write_text("id: mine\nflow:\n  - rms_norm: a\n")
    (tmp_path / "config.toml").write_text("jobs = 1")
    (tmp_path / "baseline.json").write_text('{"baseline_version": 1, "sources": {}}')
    for flags in [*FIRST_RELEASE[command], "--help", "-h"]:
        result = cli(*command, *flags.split())
        assert result.exit_code == 0, (flags, result.output)


def test_every_name_of_the_first_release_is_exported():
    names = "Coverage DtypeLintError Finding Options Report RuleError Run SourceError UsageError __version__"
    for name in [*names.split(), "check", "check_all"]:
        assert (name in dtype_lint.__all__, hasattr(dtype_lint, name)) == (True, True), name
    keywords = """revision gpu engine kv_cache_dtype keep_fp32 activation_amax include exclude rules select
        extend_select ignore per_module_ignores baseline probe prompt prompts image jobs progress"""
    assert set(keywords.split()) <= dtype_lint.Options.__optional_keys__


def test_the_version_and_usage_errors():
    assert cli("--version").stdout.startswith(f"dtype-lint {dtype_lint.__version__}\nkernels: ")
    assert [cli(*words).exit_code for words in ([], ["chek"], ["check", "--absent"], ["schema", "x"])] == [2] * 4


def test_the_output_format_comes_from_the_flag_then_the_environment():
    env = {"DTYPE_LINT_OUTPUT_FORMAT": "json"}
    assert json.loads(cli("check", MODEL, env=env).stdout)["schema_version"] == 1
    assert cli("check", MODEL, "--output-format", "junit", env=env).stdout.startswith("<?xml")


def test_ctrl_c_exits_130(monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("dtype_lint.api.check_with", interrupt)
    assert cli("check", MODEL).exit_code == 130


def test_the_library_does_not_import_the_command_lines_packages():
    script = "from dtype_lint import *; import sys; print('numpy' in sys.modules, 'click' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True False\n"


def test_one_declaration_gives_a_flag_and_a_config_key(monkeypatch):
    class More(TypedDict):
        dry_run: Annotated[bool, Flag("Do nothing.", negatable=True)]
        audio: Annotated[Paths, Flag("Sounds.", "FILE", short="-a")]

    declared, seen = options_of(More), []
    monkeypatch.setattr(options, "OPTIONS", declared)
    app = click.command("more")(options.with_options(lambda _: True)(lambda **typed: seen.append(typed)))
    for words in ([], ["--no-dry-run", "-a", "x", "--audio", "y"]):
        CliRunner().invoke(app, words, catch_exceptions=False)
    assert seen == [{}, {"dry_run": False, "audio": ["x", "y"]}]
    assert [(each.key, each.config_type) for each in declared] == [("dry-run", bool), ("audio", str | list[str])]


def test_a_config_that_was_found_cannot_name_another_machines_scheduler(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dtype_lint.api.check_with", lambda *_, **__: pytest.fail("the check started"))
    (tmp_path / "dtype-lint.toml").write_text('scheduler = "tcp://head-node.invalid:8786"')
    result = cli("check", ".")
    assert result.exit_code == 2
    assert "name this file with --config" in result.stderr


def test_a_suggested_command_keeps_the_gate():
    result = cli("check", FIXTURES / "gemma4-patch-embedder", "-t", "fp16", "--fail-on", "warning")
    [command] = (line for line in result.stdout.splitlines() if "dtype-lint fix " in line)
    assert "--fail-on warning" in command
