"""Every format against an independent parser, with names that try to be more than text."""

import json
import re
from html.parser import HTMLParser

import jsonschema
import numpy as np
import pytest
from junitparser import JUnitXml
from markdown_it import MarkdownIt
from sarif_pydantic import Sarif

from dtype_lint.knowledge.safe_yaml import load_documents
from dtype_lint.knowledge.shipped import CASES_SUFFIX, SHIPPED
from dtype_lint.report.fold import fold_names
from dtype_lint.settings.options import OUTPUT_FORMATS
from tests.support.checkpoints import FIXTURES, QUANTIZED, ROOT, noise, save, with_value
from tests.support.running import cli

NAMES = [
    "<script>alert(1)</script><img src=x>",
    "a | b `c` **d** [e](http://f.example) ![g](h) &amp; @someone www.example.com",
    "line\n::error::injected\r\n# heading",
    "::error::at the start",
    "\x1b[2J\x9b31m\u202e[bold]{value}%0A##[error]x]]>\0",
]


@pytest.fixture
def hostile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensors = {f"{name}.weight": with_value(noise(4, 4), 0, [np.nan, 1e5, 1, 1]) for name in NAMES}
    save(tmp_path / "my model", tensors | {f"{name}.packed.weight": np.ones((2, 2), np.uint8) for name in NAMES}, {})
    return "my model"


def output(format, *arguments):
    return cli("check", *arguments, "-t", "fp16", "--output-format", format).stdout


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("format", OUTPUT_FORMATS)
def test_no_name_reaches_a_terminal_or_a_ci_runner(format, hostile):
    text = output(format, hostile)
    assert all(character.isprintable() for character in text.replace("\n", ""))
    assert "##[" not in text
    commands = [line for line in text.splitlines() if line.lstrip().startswith("::")]
    assert all(format == "github" and re.match(r"::(error|warning|notice) title=dtype-lint", line) for line in commands)


def test_html_is_self_contained_and_names_stay_text(hostile):
    page = Page(output("html", hostile, FIXTURES / "gemma4-patch-embedder"))
    assert page.tags.isdisjoint({"script", "img", "link", "iframe"})
    assert ("figure" in page.tags, page.links) == (True, ["#report-0", "#report-1"])
    assert all(name in page.text for name in NAMES[:2])


@pytest.mark.parametrize("options", [[], ["--verbose"], ["-t", "bf16"]])
def test_markdown_names_stay_text(options, hostile):
    page = Page(MarkdownIt("commonmark").enable("table").render(output("markdown", hostile, *options)))
    assert page.tags <= {
        "h1",
        "h2",
        "h3",
        "p",
        "ul",
        "li",
        "strong",
        "code",
        "pre",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert all(name in page.text for name in NAMES[:2])


def test_json_passes_its_schema_and_keeps_names_exactly(hostile):
    def refuse(constant):
        raise AssertionError(constant)

    data = json.loads(
        output("json", hostile, "./absent", QUANTIZED / "ct-nvfp4-moe", FIXTURES / "gemma4-standardize"),
        parse_constant=refuse,
    )
    schema = json.loads((ROOT / "schemas/report.schema.json").read_text())
    jsonschema.validate(data, schema)
    findings = data["reports"][0]["findings"]
    assert {found["module"] for found in findings} == set(NAMES)
    assert "nan" in {found["value"] for found in findings}
    assert (data["schema_version"], data["errors"][0]["source"]) == (1, "./absent")
    findings[0]["severity"] = "fatal"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(data, schema)


def test_the_rule_schema_accepts_the_shipped_rules_and_not_a_typo():
    validator = jsonschema.Draft202012Validator(json.loads((ROOT / "schemas/rules.schema.json").read_text()))
    for path in [
        *SHIPPED.glob("patterns/*"),
        *SHIPPED.glob("advisories/*"),
        *ROOT.glob("fixtures/release-*/rules.yaml"),
    ]:
        if not path.name.endswith(CASES_SUFFIX):
            for document in load_documents(path):
                validator.validate(document)
    assert not validator.is_valid({"id": "x", "flow": [{"afine": "y"}]})


def test_sarif_is_fit_for_code_scanning(hostile):
    text = output("sarif", hostile, QUANTIZED / "llama-bf16")
    faulty, clean = Sarif.model_validate_json(text).runs
    assert (len(faulty.results), clean.results) == (2 * len(NAMES), [])
    assert {result.rule_id for result in faulty.results} == {rule.id for rule in faulty.tool.driver.rules}
    assert {result.locations[0].physical_location.artifact_location.uri for result in faulty.results} == {
        "my%20model/config.json"
    }
    runs = json.loads(text)["runs"]
    assert len({result["partialFingerprints"]["dtypeLintFinding/v1"] for result in runs[0]["results"]}) == 2 * len(
        NAMES
    )
    assert len({run["automationDetails"]["id"] for run in runs}) == 2


@pytest.mark.parametrize(("fail_on", "failures", "skipped"), [("error", 0, 1), ("unproven", 1, 0)])
def test_junit_fails_exactly_when_the_gate_does(fail_on, failures, skipped, hostile, tmp_path):
    unproven = save(tmp_path / "plain", {"m.weight": noise(4, 4)})
    faulty, open_ended, absent = JUnitXml.fromstring(
        output("junit", hostile, unproven, "./absent", "--fail-on", fail_on).encode()
    )
    assert (faulty.failures, open_ended.failures, open_ended.skipped, absent.errors) == (
        2 * len(NAMES) + 1,
        failures,
        skipped,
        1,
    )
    assert any(NAMES[0] in case.name for case in faulty)


def test_github_annotates_and_appends_to_the_step_summary(tmp_path):
    summary = tmp_path / "summary.md"
    summary.write_text("earlier step\n")
    result = cli(
        "check",
        FIXTURES / "gemma4-patch-embedder",
        "-t",
        "fp16",
        "--output-format",
        "github",
        env={"GITHUB_STEP_SUMMARY": str(summary)},
    )
    assert re.match(r"::error title=[^:,]*,file=[^:,]*::patch_dense ch1215 exceeds 65504 .*%0Afix: ", result.stdout)
    assert re.fullmatch(r"earlier step\n.*patch_dense ch1215.*", summary.read_text(), re.DOTALL)


def test_an_output_file_holds_the_report_without_colour(tmp_path):
    arguments = ("check", FIXTURES / "gemma4-standardize", "-t", "fp16")
    result = cli(*arguments, "-o", tmp_path / "new" / "report.txt", env={"FORCE_COLOR": "1"})
    assert (result.exit_code, result.stdout) == (1, "")
    assert (tmp_path / "new/report.txt").read_text() == cli(*arguments).stdout
    assert "\x1b[1;31merror" in cli(*arguments, "--color", "always").stdout


def test_names_fold():
    names = (
        [f"layers.{layer}.mlp" for layer in (0, 1, 2, 7)]
        + ["head"]
        + [f"experts.{number}" for number in range(0, 20, 2)]
    )
    assert fold_names(names) == ["layers.{0..2,7}.mlp", "head", "experts.*"]
