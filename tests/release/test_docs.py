"""The docs and the wheel against the product."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from contextlib import closing
from functools import cache

import pytest
from markdown_it import MarkdownIt

import dtype_lint
from docs.generate import generated_files
from dtype_lint.cli import app
from dtype_lint.rulebook.load import load_rulebook
from dtype_lint.settings.options import Options
from tests.support.checkpoints import FIXTURES, ROOT
from tests.support.dask_cluster import DaskCluster
from tests.support.doc_examples import PAGES, enter_stand_ins, examples, run, runnable
from tests.support.running import cli

MARKDOWN = MarkdownIt().enable("table")
LINKING_PAGES = [*PAGES, ROOT / "CHANGELOG.md", FIXTURES / "README.md", *sorted(FIXTURES.glob("*/README.md"))]


@pytest.fixture
def stand_ins(tmp_path, monkeypatch):
    enter_stand_ins(tmp_path, monkeypatch)


@pytest.mark.parametrize("name", generated_files())
def test_generated_files_are_current(name):
    assert (ROOT / name).read_text() == generated_files()[name], "run `make docs`"


def test_no_rule_is_explained_with_a_placeholder_left_in():
    texts = [cli("explain", rule, "--isolated").stdout for rule in load_rulebook([]).all()]
    assert len(texts) > 40
    assert re.findall(r"\{[\w\\]+\}", "".join([*texts, generated_files()["docs/rules.md"]])) == []


def links(page):
    inlines = (token for block in MARKDOWN.parse(page.read_text()) for token in block.children or ())
    return [token.attrs["href"] for token in inlines if token.type == "link_open"]


@cache
def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = MARKDOWN.parse(page.read_text())
    headings = (tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", LINKING_PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    def is_broken(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert [link for link in links(page) if not link.startswith("https:") and is_broken(link)] == []


def test_the_readme_links_to_every_page():
    assert {ROOT / link for link in links(ROOT / "README.md")} >= set(PAGES[1:])


@pytest.mark.parametrize("example", examples("console"), ids=str)
def test_shown_output_is_real(example, stand_ins):
    command, _, output = example.text.removeprefix("$ ").partition("\n")
    assert cli(*shlex.split(command)[1:]).stdout == output


def test_the_readmes_finding_is_that_of_the_demo():
    command = examples("console")[0].text.removeprefix("$ ").partition("\n")[0]
    assert command in (ROOT / "Makefile").read_text()


@pytest.mark.parametrize("example", runnable(None), ids=str)
def test_examples_run(example, stand_ins):
    run(example)


@pytest.mark.hub
@pytest.mark.parametrize("example", runnable("download"), ids=str)
def test_examples_with_a_real_model_run(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(example)


@pytest.mark.parametrize("example", runnable("cluster"), ids=str)
def test_examples_with_a_cluster_run(example, stand_ins, tmp_path_factory):
    with closing(DaskCluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        cluster.add_worker()
        cluster.wait_for_workers(1)
        run(example._replace(text=re.sub(r"--scheduler \S+", f"--scheduler {cluster.address}", example.text)))


@pytest.mark.parametrize("example", examples("toml"), ids=str)
def test_example_configs_are_used(example, stand_ins, tmp_path):
    (tmp_path / "pyproject.toml").write_text(example.text)
    result = cli("check")
    assert (result.exit_code, "pyproject.toml" in result.stdout) == (0, True), result.output


@pytest.mark.parametrize(
    "example", [example for example in examples("yaml") if example.text.startswith("id:")], ids=str
)
def test_example_rules_load(example, tmp_path):
    (tmp_path / "rule.yaml").write_text(example.text)
    assert len(load_rulebook([tmp_path / "rule.yaml"]).user) == 1


def test_no_example_is_in_a_language_that_no_test_reads():
    assert {example.language for example in examples()} <= {"console", "sh", "python", "toml", "yaml"}


def test_the_make_targets_and_extras_that_the_docs_name_exist():
    text = "".join(page.read_text() for page in PAGES)
    targets = {command[1] for example in examples("sh") for command in example.commands if command[0] == "make"}
    targets |= set(re.findall(r"`make ([\w-]+)", text))
    assert targets - set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)) == set()
    extras = {name for names in re.findall(r'"\.\[(.+?)\]"', text) for name in names.split(",")}
    assert extras <= tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"].keys()


def test_every_command_option_and_python_name_is_documented():
    def missing(page, names):
        text = (ROOT / "docs" / page).read_text()
        return [name for name in names if not re.search(rf"[` ]{name}[` (]", text)]

    commands = app.commands
    flags = {
        name: {flag for option in commands[name].params for flag in option.opts if flag[0] == "-"} for name in commands
    }
    assert missing("usage.md", [*(f"dtype-lint {name}" for name in commands), *flags["check"]]) == []
    assert missing("usage.md", set(dtype_lint.__all__) - {"__version__"}) == []
    assert missing("fix.md", (flags["fix"] ^ flags["check"]) - {"-o"}) == []
    assert missing("ci.md", flags["card"] - {"-j"}) == []


def test_every_option_of_the_api_is_a_flag():
    flags = {option.name for option in app.commands["check"].params}
    assert Options.__annotations__.keys() - flags == {"config_name", "digest", "executor", "progress", "preview"}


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
