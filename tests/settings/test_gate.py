"""Exit codes, config, selection and baselines."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import dtype_lint
from dtype_lint.scan import scanner
from tests.support.checkpoints import FIXTURES, QUANTIZED, noise, save, with_value
from tests.support.running import COMMAND, cli, process

FAILING = FIXTURES / "gemma4-patch-embedder"
TENSORS = {
    "a.weight": with_value(noise(4, 4), 0, 1e5),
    "b.weight": with_value(noise(4, 4), 1, np.nan),
    "c.weight": noise(4, 4) * 1e-9,
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "model", TENSORS)
    return tmp_path


def report(*arguments):
    [only] = json.loads(cli("check", "--output-format", "json", *arguments).stdout)["reports"]
    return only


def modules(*arguments):
    return "".join(sorted(found["module"] for found in report("model", "-t", "fp16", *arguments)["findings"]))


@pytest.mark.parametrize(("keep", "codes"), [("abc", [1, 1, 1]), ("c", [0, 1, 1]), ("", [0, 0, 1])])
def test_fail_on(keep, codes, tmp_path):
    save(tmp_path, {name: TENSORS[name] if name[0] in keep else noise(4, 4) for name in TENSORS})
    assert [
        cli("check", tmp_path, "-t", "fp16", "--fail-on", level).exit_code for level in ("error", "warning", "unproven")
    ] == codes


def test_exit_zero_cancels_findings_but_not_errors(tmp_path):
    assert cli("check", FAILING, "-t", "fp16", "--exit-zero").exit_code == 0
    assert cli("check", tmp_path, "--exit-zero").exit_code == 2


def test_a_crash_exits_2_without_a_traceback(monkeypatch):
    monkeypatch.setattr(scanner, "scan_batches", lambda *_: 1 / 0)
    result = cli("check", FAILING)
    assert (result.exit_code, result.stderr.count("\n"), "ZeroDivisionError" in result.stderr) == (2, 1, True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "abc"),
        (["--select", "cast"], "ac"),
        (["--select", "cast,non-finite-value", "--ignore", "cast-underflow"], "ab"),
        (["--ignore", "cast", "--extend-select", "cast-overflow"], "ab"),
        (["--ignore", "ALL"], ""),
        (["--per-module-ignores", "[ab]:cast"], "bc"),
    ],
)
def test_selection(arguments, expected, project):
    assert modules(*arguments) == expected
    assert report("model", "-t", "fp16", *arguments)["silenced"] == 3 - len(expected)


def test_a_silenced_overflow_is_counted_and_is_no_pass():
    result = cli("check", FAILING, "-t", "fp16", "--ignore", "affine-overflow")
    assert (result.exit_code, "unproven: " in result.stdout, "1 silenced" in result.stdout) == (0, True, True)


def test_the_nearest_config_applies_and_flags_win(project, monkeypatch):
    config = '[tool.dtype-lint]\nsources = ["model"]\ntarget = "fp16"\n'
    config += 'ignore = ["non-finite"]\nper-module-ignores = {c = ["cast"]}\n'
    (project / "pyproject.toml").write_bytes(b"\xef\xbb\xbf" + config.replace("\n", "\r\n").encode())
    assert (modules(), modules("--isolated"), modules("--select", "non-finite"), modules("--ignore", "cast")) == (
        "a",
        "abc",
        "b",
        "",
    )
    (project / "inner").mkdir()
    (project / "inner/pyproject.toml").write_text('[project]\nname = "uses-dtype-lint"\n')
    monkeypatch.chdir(project / "inner")
    assert (report()["source"], report()["target"], report("-t", "bf16")["target"]) == ("../model", "fp16", "bf16")
    assert [found["module"] for found in report("--extend-select", "non-finite")["findings"]] == ["a", "b"]
    Path("dtype-lint.toml").write_text('target = "nvfp4"')
    assert report("../model")["target"] == "nvfp4"
    Path("other.toml").write_text('target = "fp8"')
    assert report("../model", "--config", "other.toml")["target"] == "fp8"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('fail_on = "error"', "unknown key `fail_on`. Did you mean fail-on?"),
        ('fail-on = "never"', "fail-on: invalid enum value 'never'"),
        ("probe = 1", "probe: expected `bool`"),
        ("target = fp16", "not valid TOML"),
    ],
)
def test_a_mistake_in_the_config(line, message, project):
    (project / "pyproject.toml").write_text(f"[tool.dtype-lint]\n{line}\n")
    result = cli("check", "model")
    assert (result.exit_code, f"pyproject.toml: {message}" in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["--select", "cats"],
        ["-t", "fp17"],
        ["-t", ""],
        ["--engine", "vllm", "--engine", "sglang"],
        ["--jobs", "0"],
        ["--prompt", "x", "--no-run"],
        ["--baseline", "absent"],
        ["-o", "model/model.safetensors"],
    ],
)
def test_bad_options_exit_2(arguments, project):
    result = cli("check", "model", *arguments)
    assert (result.exit_code, result.stdout, "crashed" in result.stderr) == (2, "", False)


def test_a_baseline_survives_resharding_and_lets_new_findings_through(project):
    assert cli("check", "model", "-t", "fp16", "--write-baseline", "baseline.json").exit_code == 0
    save(project / "moved", dict(reversed(TENSORS.items())), shards=3)
    assert cli("check", "moved", "-t", "fp16", "--baseline", "baseline.json", "--fail-on", "warning").exit_code == 0
    save(project / "model", TENSORS | {"d.weight": TENSORS["a.weight"]})
    assert modules("--baseline", "baseline.json") == "d"
    run = dtype_lint.check_all(["./model/", "moved"], "fp16", baseline="baseline.json")
    assert [report.silenced for report in run.reports] == [3, 0]


def test_a_baseline_in_the_first_format_still_reads(project):
    entries = [{"rule": "cast-overflow", "target": "fp16", "module": "a", "tensor": "a.weight", "severity": "error"}]
    entries += [
        {"rule": "non-finite-value", "target": "fp16", "module": "b", "tensor": "b.weight", "severity": "warning"}
    ]
    Path("old.json").write_text(json.dumps({"baseline_version": 1, "sources": {"model": entries}}))
    assert modules("--baseline", "old.json") == "bc"  # b has grown from a warning into an error
    Path("new.json").write_text('{"baseline_version": 2}')
    assert "upgrade dtype-lint" in cli("check", "model", "--baseline", "new.json").stderr


def test_several_sources_and_targets_take_one_scan_each_and_survive_a_bad_one(project, monkeypatch):
    scans, scan_batches = [], scanner.scan_batches
    monkeypatch.setattr(scanner, "scan_batches", lambda *arguments: scans.append(1) or scan_batches(*arguments))
    result = cli(
        "check",
        FAILING,
        "./absent",
        QUANTIZED / "llama-bf16",
        "-t",
        "fp16",
        "-t",
        "bf16,nvfp4",
        "--write-baseline",
        "b.json",
    )
    table = [line.split()[0] for line in result.stdout.rpartition("verdict ")[2].splitlines()[1:]]
    assert table == ["fail", "pass", "pass", *["unproven"] * 3, "error"]
    assert (result.exit_code, len(scans), Path("b.json").exists()) == (2, 2, False)


def test_the_api_prints_nothing_and_raises_on_bad_input(capfd, tmp_path):
    assert dtype_lint.check(FAILING, target="fp16").fails()
    with pytest.raises(dtype_lint.DtypeLintError):
        dtype_lint.check(tmp_path)
    with pytest.raises(TypeError, match="keep_fp32"):
        dtype_lint.check(FAILING, keepfp32="x")
    assert capfd.readouterr() == ("", "")


def test_without_the_extra_the_probe_exits_2_with_the_install_command(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    result = cli("check", FAILING, "--probe")
    assert (result.exit_code, 'pip install ".[probe]"' in result.stderr) == (2, True)


def test_a_static_local_check_imports_neither_torch_nor_the_hub_client():
    imports = process("check", FAILING, env={"PYTHONPROFILEIMPORTTIME": "1"}, text=True).stderr
    assert "numpy" in imports
    assert not any(f" {name}" in imports for name in ("torch", "huggingface_hub", "ml_dtypes"))


@pytest.mark.parametrize("format", ["full", "json", "html", "markdown"])
def test_a_terminal_that_is_not_utf_8(format, tmp_path):
    save(tmp_path / "模型", {"слой.weight": TENSORS["b.weight"]})
    result = process("check", tmp_path / "模型", "--output-format", format, env={"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, result.stderr, result.stdout.isascii()) == (1, b"", True)


def test_a_closed_pipe_keeps_the_exit_code():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, "check", FAILING], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")
