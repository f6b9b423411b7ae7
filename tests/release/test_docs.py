"""The docs, the action and the wheel against the product."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
import yaml
from typer.main import get_command

from docs.generate import generated_files
from dtype_lint.cli import app
from dtype_lint.rulebook.load import load_rulebook
from dtype_lint.settings.config import load_config
from dtype_lint.settings.options import Options, Setup
from tests.support.checkpoints import FIXTURES, ROOT
from tests.support.running import cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, *pages):
    return [
        block
        for page in pages or PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]


@pytest.fixture(autouse=True)
def _from_the_root(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize("name", generated_files())
def test_generated_files_are_current(name):
    assert (ROOT / name).read_text() == generated_files()[name], "run `make docs`"


def test_no_rule_is_explained_with_a_placeholder_left_in():
    texts = [cli("explain", rule, "--isolated").stdout for rule in load_rulebook([]).all()]
    assert len(texts) > 40
    assert re.findall(r"\{[\w\\]+\}", "".join([*texts, generated_files()["docs/rules.md"]])) == []


def test_the_readmes_sample_is_real_output_of_the_demo():
    _, sample = blocks("console", PAGES[0])
    command, _, output = sample.removeprefix("$ ").partition("\n")
    assert cli(*shlex.split(command)[1:]).stdout == output
    assert command in (ROOT / "Makefile").read_text()


def test_every_command_in_the_docs_is_valid():
    commands = [shlex.split(line, comments=True) for block in blocks("sh") for line in block.splitlines()]
    ours = [command for command in commands if command[0] == "dtype-lint"]
    assert len(ours) >= 8
    for _, name, *arguments in ours:
        parsed = get_command(app).commands[name].make_context(name, arguments).params
        Setup({key: parsed[key][0] for key in ("gpu", "engine") if parsed.get(key)})
    for command in (command for command in commands if command[0] == "make"):
        assert subprocess.run([*command, "--dry-run"], capture_output=True, check=False).returncode == 0


def test_the_python_examples_run():
    examples = [block for block in blocks("python") if "fixtures/" in block]
    assert len(examples) == 2
    for example in examples:
        exec(example, {})


def test_the_config_and_rule_examples_load(tmp_path):
    (tmp_path / "pyproject.toml").write_text(*blocks("toml"))
    assert load_config(tmp_path / "pyproject.toml")["fail_on"] == "warning"
    (tmp_path / "rules.yaml").write_text("---\n".join(block for block in blocks("yaml") if block.startswith("id:")))
    assert len(load_rulebook([tmp_path / "rules.yaml"]).user) == 4


def test_every_option_is_documented_and_reaches_the_api():
    page, parameters = (ROOT / "docs/command-line.md").read_text(), get_command(app).commands["check"].params
    assert [flag for option in parameters[1:] for flag in option.opts if f"`{flag}`" not in page] == []
    assert Options.__annotations__.keys() - {option.name for option in parameters} == {
        "config_name",
        "executor",
        "progress",
        "preview",
    }


def test_links_lead_somewhere():
    links = [(page, target) for page in PAGES for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())]
    assert [target for page, target in links if not (page.parent / target).exists()] == []


def test_the_actions_script(tmp_path):
    script = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][1]["run"]
    (tmp_path / "dtype-lint").symlink_to(sys.prefix)
    inputs = {
        "SOURCE": "fixtures/quantized/awq\nfixtures/gemma4-patch-embedder\n",
        "TARGET": "",
        "FAIL_ON": "warning",
        "PROBE": "false",
    }
    inputs |= {"ARGS": f'--gpu "RTX 2080 Ti" --keep-fp32 "$(touch {tmp_path}/ran)"'}
    runner = {"RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": str(tmp_path / "output")}
    result = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script],
        env=os.environ | inputs | runner,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, (tmp_path / "output").read_text(), (tmp_path / "ran").exists()) == (
        1,
        "exit-code=1\n",
        False,
    )
    assert "::patch_dense ch1215 exceeds 65504" in result.stdout


def test_the_hooks_command():
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert re.search(hook["files"], "models/chat/model-00001-of-00002.safetensors")
    assert cli(*shlex.split(hook["entry"])[1:], FIXTURES / "gemma4-standardize", "--target", "fp16").exit_code == 1


@pytest.mark.parametrize(("compiler", "kernels"), [("cc", "C"), ("no-such-compiler", "was not built")])
def test_the_wheel_works_from_any_folder(tmp_path, compiler, kernels):
    # The wheel is built from the source archive, so this tests both.
    for name in ("dtype_lint", "rules"):
        shutil.copytree(ROOT / name, tmp_path / "source" / name, ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "source")
    build = [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, tmp_path / "source"]
    subprocess.run(build, env={**os.environ, "CC": compiler}, check=True, capture_output=True)
    zipfile.ZipFile(*tmp_path.glob("*.whl")).extractall(tmp_path / "site")

    def run(*arguments):
        script = "import dtype_lint.cli as cli; print(cli.__file__); cli.main()"
        command = [sys.executable, "-c", script, *arguments]
        env = {**os.environ, "DTYPE_LINT_KERNELS": ""}
        return subprocess.run(command, cwd=tmp_path / "site", env=env, capture_output=True, text=True, check=False)

    result = run("check", FIXTURES / "gemma4-patch-embedder", "-t", "fp16", "--output-format", "html")
    assert (result.returncode, result.stdout.startswith(str(tmp_path)), "ch1215" in result.stdout) == (1, True, True)
    assert (tmp_path / "site/dtype_lint/rules/patterns").is_dir()
    described = run("--version").stdout.splitlines()[-1]
    assert ("numpy" in described) == (compiler != "cc")
    assert kernels in described
