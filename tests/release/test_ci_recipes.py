"""The action, the hook, SARIF and the build, as other systems use them."""

import json
import os
import re
import runpy
import shlex
import shutil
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
    if "-o report.html" in inputs.get("args", ""):
        assert (Path("report.html").read_text()[:15], "pass: " in printed) == ("<!doctype html>", True)
    for upload in (step for step in steps if "upload-sarif" in step["uses"]):
        assert json.loads(Path(upload["with"]["sarif_file"]).read_text())["version"] == "2.1.0"


def test_the_pre_commit_config_in_the_docs_runs(tmp_path, monkeypatch):
    enter_stand_ins(tmp_path, monkeypatch)
    [recipe] = recipes("repos")
    [used] = yaml.safe_load(recipe.text)["repos"][0]["hooks"]
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert (used["id"], cli(*shlex.split(hook["entry"])[1:], *used["args"]).exit_code) == (hook["id"], 0)


def test_real_pre_commit_installs_the_hook_and_stops_a_commit_that_loses_a_file(tmp_path, monkeypatch):
    def run(*command, cwd):
        return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)

    def new_repository(folder):
        for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
            assert run("git", *command, cwd=folder).returncode == 0
        return run("git", "rev-parse", "HEAD", cwd=folder).stdout.strip()

    # Git's variables would point at this project's own repository, if the tests run in one of its hooks.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_", "PYTHONPATH"))}
    env |= {f"GIT_{role}_{field}": "a@example.com" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "PRE_COMMIT_HOME": str(tmp_path / "cache")}
    env |= {"PATH": f"{Path(sys.prefix, 'bin')}{os.pathsep}{env['PATH']}"}
    # The wheel's test builds the C extension. Without a compiler, this install is quicker.
    env |= {"CC": "no-such-compiler", "DTYPE_LINT_KERNELS": ""}
    tool, project = tmp_path / "tool", tmp_path / "project"
    for name in ("dtype_lint", "rules"):
        shutil.copytree(ROOT / name, tool / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE", ".pre-commit-hooks.yaml"):
        shutil.copy(ROOT / name, tool)
    [recipe] = recipes("repos")
    config = yaml.safe_load(recipe.text)
    config["repos"][0] |= {"repo": str(tool), "rev": new_repository(tool)}
    enter_stand_ins(project, monkeypatch)
    (project / ".pre-commit-config.yaml").write_text(yaml.safe_dump(config))
    new_repository(project)

    assert run("pre-commit", "install", cwd=project).returncode == 0
    sound = run("git", "commit", "--allow-empty", "-m", "Change nothing", cwd=project)
    assert (sound.returncode, "Passed" in sound.stderr) == (0, True), sound.stderr
    run("git", "rm", "my-export/tokenizer.json", cwd=project)
    broken = run("git", "commit", "-m", "Lose the tokenizer", cwd=project)
    assert (broken.returncode, "exit code: 1" in broken.stderr) == (1, True), broken.stderr


def test_the_recommended_gate_fails_when_the_comparison_was_not_made(tmp_path, monkeypatch):
    enter_stand_ins(tmp_path, monkeypatch)
    [[_, *gate]] = next(example for example in examples("sh") if example.page.name == "ci.md").commands
    assert [cli(*gate, *more).exit_code for more in ([], ["--no-run"])] == [0, 1]
    assert cli(*gate[:-2], "--no-run", "--fail-on", "warning").exit_code == 0


def test_the_teams_config_compares_a_new_export_by_itself(tmp_path, monkeypatch):
    enter_stand_ins(tmp_path, monkeypatch)
    [config] = (example for example in examples("toml") if example.page.name == "ci.md")
    Path("pyproject.toml").write_text(config.text)
    assert cli("check", "-o", "junit.xml", "-o", "report.json").exit_code == 0
    reports = json.loads(Path("report.json").read_text())["reports"]
    assert [(report["source"], report["reference"]["source"], report["gpu"].split()[0]) for report in reports] == [
        ("exports/large-fp8", "my-model", "A100"),
        ("exports/large-fp8", "my-model", "H100"),
        ("exports/small-fp8", "my-small-model", "L4"),
    ]
    shutil.copytree(FIXTURES / "quantized/ct-w4a16", "exports/of-another-model")
    assert cli("check").exit_code == 1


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
