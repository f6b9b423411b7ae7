"""Several report files from one reading, and the same formats from Python."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

import dtype_lint
from dtype_lint.settings.options import OUTPUT_FORMATS
from tests.support.checkpoints import FIXTURES
from tests.support.running import cli

CHECK = ["check", FIXTURES / "gemma4-patch-embedder", "-t", "fp16"]
STARTS = {
    "r.json": '{\n  "schema_version"',
    "r.sarif": '{\n  "$schema"',
    "r.sarif.json": '{\n  "$schema"',
    "r.xml": "<?xml",
    "r.HTML": "<!doctype html>",
    "r.md": "# dtype-lint",
}


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_ending_chooses_its_format_and_the_verdict_is_still_shown():
    result = cli(*CHECK, *(word for name in (*STARTS, "r.txt", "./r.xml") for word in ("-o", name)))
    assert (result.exit_code, result.stdout, result.stderr.count("fail: ")) == (1, "", 1)
    assert [name for name, start in STARTS.items() if not Path(name).read_text().startswith(start)] == []
    assert Path("r.txt").read_text() == cli(*CHECK).stdout


def test_a_chosen_format_beats_the_ending_of_one_file():
    cli(*CHECK, "--output-format", "sarif", "-o", "flag.json")
    Path("dtype-lint.toml").write_text('output-format = "sarif"')
    cli(*CHECK, "-o", "config.json")
    assert ["runs" in json.loads(Path(name).read_text()) for name in ("flag.json", "config.json")] == [True, True]
    cli(*CHECK, "-o", "r.xml", "-o", "r.json")
    assert [Path(name).read_text().startswith(STARTS[name]) for name in ("r.xml", "r.json")] == [True, True]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--output-format", "junit", "-o", "r.xml", "-o", "r.html"], "would also go into r.html"),
        (["-o", "r.xml", "-o", "link.html"], "also uses"),
    ],
)
def test_files_that_contradict_each_other(words, message):
    Path("link.html").symlink_to("r.xml")
    result = cli(*CHECK, *words)
    assert (result.exit_code, message in result.stderr, Path("r.xml").exists()) == (2, True, False)


def test_annotations_stay_in_the_log():
    result = cli(*CHECK, "-o", "r.xml", env={"DTYPE_LINT_OUTPUT_FORMAT": "github"})
    assert (result.stdout.startswith("::error"), Path("r.xml").read_text()[:5]) == (True, "<?xml")


@pytest.mark.parametrize("format", OUTPUT_FORMATS)
def test_python_renders_a_report_or_a_run(format):
    run = dtype_lint.check_all(CHECK[1], "fp16")
    texts = [dtype_lint.render(result, format) for result in (run, *run.reports)]
    assert ["ch1215" in text for text in texts] == [True, True]
    if format != "html":  # it states the command and the time
        assert texts == [cli(*CHECK, "--output-format", format).stdout] * 2


def test_python_renders_a_users_own_rule_and_an_incomplete_check():
    report = dtype_lint.check(CHECK[1], "fp16")
    report = replace(report, findings=[replace(report.findings[0], rule="mine")], incomplete="the line broke")
    [run] = json.loads(dtype_lint.render(report, "sarif"))["runs"]
    assert (run["tool"]["driver"]["rules"][0]["id"], run["invocations"][0]["executionSuccessful"]) == ("mine", False)
    with pytest.raises(dtype_lint.UsageError, match="unknown format 'style'"):
        dtype_lint.render(report, "style")
