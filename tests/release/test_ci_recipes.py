"""The action, the hook, SARIF and the build, as other systems use them."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from dtype_lint.numerics.kernels import backend
from tests.support.checkpoints import FIXTURES, ROOT
from tests.support.doc_examples import enter_stand_ins, examples
from tests.support.reports import finding, rendered, report
from tests.support.running import cli


def action(folder, **inputs):
    """The exit code of the action's check, its `exit-code` output, and all that it printed."""
    script = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][1]["run"]
    scripts = folder / "dtype-lint" / ("Scripts" if inputs.get("RUNNER_OS") == "Windows" else "bin")
    scripts.parent.mkdir()
    scripts.symlink_to(Path(sys.prefix, "bin"))
    env = {"SOURCE": str(FIXTURES / "gemma4-standardize"), "TARGET": "", "FAIL_ON": "", "PROBE": "false", "ARGS": ""}
    env |= {"RUNNER_TEMP": str(folder), "GITHUB_OUTPUT": str(folder / "output")}
    result = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        env=os.environ | env | inputs,
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    return result.returncode, (folder / "output").read_text(), result.stdout + result.stderr


@pytest.mark.parametrize(
    ("inputs", "code", "text"),
    [
        ({"RUNNER_OS": "Windows"}, 0, "gemma4-standardize"),
        ({"ARGS": "--output-format sarif\n-t fp16\n"}, 1, '"version": "2.1.0"'),
        ({"ARGS": '--keep-fp32 "" --no-run'}, 2, "the keep-fp32 is empty"),
        ({"ARGS": '--gpu "RTX 2080 Ti'}, 2, "quote that is not closed"),
        ({"PROBE": "yes"}, 2, "must be true or false"),
    ],
)
def test_the_action(inputs, code, text, tmp_path):
    exit_code, output, printed = action(tmp_path, **inputs)
    assert (exit_code, output, text in printed) == (code, f"exit-code={code}\n", True), printed


def test_the_action_reads_each_source_and_runs_no_input_as_shell_code(tmp_path):
    exit_code, output, printed = action(
        tmp_path,
        SOURCE=f"{FIXTURES}/quantized/awq\n{FIXTURES}/gemma4-patch-embedder\n",
        FAIL_ON="warning",
        ARGS=f'--gpu "RTX 2080 Ti" --keep-fp32 "$(touch {tmp_path}/ran)"',
    )
    assert (exit_code, output, (tmp_path / "ran").exists()) == (1, "exit-code=1\n", False)
    assert "::patch_dense ch1215 exceeds 65504" in printed


def recipes(key):
    return [example for example in examples("yaml") if example.text.startswith(f"{key}:")]


@pytest.mark.parametrize("recipe", recipes("steps"), ids=str)
def test_the_workflows_in_the_docs_run(recipe, tmp_path, monkeypatch):
    enter_stand_ins(tmp_path, monkeypatch)
    steps = yaml.safe_load(recipe.text)["steps"]
    [inputs] = [step["with"] for step in steps if "dtype-lint" in step["uses"]]
    assert inputs.keys() <= yaml.safe_load((ROOT / "action.yml").read_text())["inputs"].keys()
    exit_code, _, printed = action(tmp_path, **{key.upper().replace("-", "_"): inputs[key] for key in inputs})
    assert exit_code == 0, printed
    for upload in (step for step in steps if "upload-sarif" in step["uses"]):
        assert json.loads(Path(upload["with"]["sarif_file"]).read_text())["version"] == "2.1.0"


def test_the_pre_commit_config_in_the_docs_runs(tmp_path, monkeypatch):
    enter_stand_ins(tmp_path, monkeypatch)
    [recipe] = recipes("repos")
    [used] = yaml.safe_load(recipe.text)["repos"][0]["hooks"]
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert (used["id"], cli(*shlex.split(hook["entry"])[1:], *used["args"]).exit_code) == (hook["id"], 0)


def test_the_hooks_command():
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert re.search(hook["files"], "models/chat/model-00001-of-00002.safetensors")
    assert cli(*shlex.split(hook["entry"])[1:], FIXTURES / "gemma4-standardize", "--target", "fp16").exit_code == 1


def test_the_hook_runs_for_every_file_that_decides_a_verdict():
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    names = "dtype-lint.toml pyproject.toml rules/mine.yaml m/tokenizer.json m/chat_template.jinja m/spiece.model"
    assert [name for name in names.split() if not re.search(hook["files"], name)] == []
    # pre-commit leaves deleted files out, and skips any other hook that has no file left.
    assert hook["always_run"]


def test_free_threaded_python_builds_without_the_extension(monkeypatch):
    given = {}
    monkeypatch.setattr("setuptools.setup", given.update)
    monkeypatch.setattr("sysconfig.get_config_var", {"Py_GIL_DISABLED": 1}.get)
    runpy.run_path(str(ROOT / "setup.py"))
    assert (given["ext_modules"], given["options"]) == ([], {})


def test_windows_is_not_told_to_install_a_compiler(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "dtype_lint.numerics.kernels._native", None)
        patch.setattr(sys, "platform", "win32")
        _, reason = backend._load()
    assert "not built on Windows" in reason


def test_github_can_tell_the_findings_of_one_rule_apart():
    def fingerprints(*findings):
        results = json.loads(rendered("sarif", report("fail", *findings)))["runs"][0]["results"]
        return [result["partialFingerprints"]["primaryLocationLineHash"] for result in results]

    before = fingerprints(finding(module="a"), finding(module="b"), finding(module="b"))
    assert (len(set(before)), fingerprints(finding(module="b", message="larger"))) == (3, [before[1]])
