"""The HTML page: its order, where it comes from, and what its charts show."""

import html
import re
import shlex
import shutil
from datetime import UTC, datetime

import pytest

import dtype_lint
from dtype_lint.cli.typed_command import typed_command
from dtype_lint.report.error_grid import error_grids
from dtype_lint.results.findings import LayerPeak, ModuleError, ReferenceSummary, SourceFailure, WeightSummary
from dtype_lint.results.questions import Question
from tests.support.checkpoints import FIXTURES, QUANTIZED, edited
from tests.support.reports import finding, rendered, report
from tests.support.running import cli

FAILING = FIXTURES / "gemma4-patch-embedder"
LAYERS = [LayerPeak("model.text_model.language_model.decoder.layers.12", 9e4, "measured")]
UP = "model.layers.0.mlp.up_proj"


def text_of(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


def code_of(page):
    return [text_of(block) for block in re.findall(r"<pre>(.*?)</pre>", page, re.DOTALL)]


def is_in_order(page, *phrases):
    places = [text_of(page.partition("<main>")[2]).index(phrase) for phrase in phrases]
    return places == sorted(places)


def test_the_verdict_leads_and_advisories_follow_the_charts():
    findings = [
        finding(message="too big", fix="Best.\nSecond.\nThird."),
        finding(rule="a", severity="warning", evidence="advisory", message="it applies here"),
        finding(rule="b", severity="note", evidence="advisory", message="it may apply"),
    ]
    questions = {"files": Question(state="closed", reason="all is there")}
    page = rendered("html", report("fail", *findings, layers=LAYERS, questions=questions))
    order = "fail", "too big", "Best.", "it applies here", "all is there", "Largest value", "it may apply", "Third."
    assert is_in_order(page, *order)


def test_several_reports_start_with_one_table_and_share_their_chart():
    reports = [report("pass", target="bf16", layers=LAYERS), report("fail", finding(message="too big"), layers=LAYERS)]
    page = rendered("html", *reports, errors=[SourceFailure("lost", "no such folder")])
    assert is_in_order(page, "verdict", "lost", "no such folder", "too big", "Largest value")
    assert (page.count('class="verdicts"'), page.count('class="chart" style="--limit')) == (1, 1)


@pytest.mark.parametrize(
    ("target", "overflow", "has_limit"),
    [("fp16", "open", True), ("bf16", "not-asked", False), ("fp8", "not-asked", False), ("fp8", "open", True)],
)
def test_the_fp16_limit_is_drawn_only_where_the_model_computes_in_fp16(target, overflow, has_limit):
    questions = {"overflow": Question(state=overflow, reason="")}
    body = rendered("html", report("pass", target=target, layers=LAYERS, questions=questions)).partition("<main>")[2]
    assert [mark in body for mark in ("--limit", "65504", 'class="over"')] == [has_limit] * 3
    assert LAYERS[0].name in text_of(body)


def test_a_command_is_copied_whole_and_apart_from_a_program():
    fix = "Do this:\n  for name in names:\n      keep(name)\n  dtype-lint check 'a ##[b] <c>' --probe"
    assert code_of(rendered("html", report("fail", finding(fix=fix))))[:2] == [
        "for name in names:\n    keep(name)",
        "dtype-lint check 'a ##[b] <c>' --probe",
    ]


@pytest.mark.parametrize(("tensor", "red"), [("input_global_scale", []), ("weight_global_scale", [UP])])
def test_only_a_fault_of_the_weight_is_red_in_the_grid(tensor, red, tmp_path):
    export = edited(QUANTIZED / "ct-nvfp4", tmp_path, lambda tensors: tensors[f"{UP}.{tensor}"].fill(1e-4))
    checked = dtype_lint.check(export, reference=QUANTIZED / "llama-bf16", run=False)
    assert UP in [fault.module for fault in checked.findings if fault.severity == "error"]
    [grid] = error_grids(checked)
    cells = [cell for row in grid.rows.values() for cell in row]
    assert [cell.title.partition(":")[0] for cell in cells if cell.is_flagged] == red
    assert min(cell.opacity for cell in cells) > 0.5


def test_the_grid_takes_any_error_and_cuts_no_name():
    name = "a_very_long_block_name.with_a_longer_projection_name"
    modules = [
        ModuleError(module=name, layer=f"layers.{layer}", projection=name, scheme=None, error=error, error_as_stored=0)
        for layer, error in enumerate([0.05, 0.1, float("inf"), float("nan")])
    ]
    figures = {"median_error": None, "worst": None, "stream_factor": None, "rotated": False, "rescaled": 0}
    weights = WeightSummary(compared=4, identical=0, modules=modules, **figures)
    [grid] = error_grids(report("fail", reference=ReferenceSummary(source="original", weights=weights)))
    assert [cell.opacity for cell in grid.rows[name]] == [0.55, 1, 1, 1]


def test_the_page_has_the_command_the_date_and_the_digest_of_a_card(tmp_path):
    model, before = shutil.copytree(FAILING, tmp_path / "my model"), datetime.now(UTC).replace(microsecond=0)
    words = ["check", str(model), "--target", "fp16", "--output-format", "html", "--keep-fp32", "a*", "--isolated"]
    page = cli(*words).stdout
    *_, command, digest = code_of(page)
    assert shlex.split(command) == ["dtype-lint", *words]
    assert before <= datetime.fromisoformat(re.search(r'datetime="(.*?)"', page)[1]) <= datetime.now(UTC)
    assert digest == f"sha256:{dtype_lint.check(model, digest=True).digest}"
    assert f"`{digest}`" in cli("card", model).stdout


def test_the_command_holds_no_secret():
    url = "https://me:SECRET@example.com/model?signature=SECRET"
    flags = {"sources": [url], "reference": url, "base": url, "scheduler": "me:SECRET@host:8786", "prompt": [url]}
    command = typed_command(flags, {"--config": [url]}, isolated=False)
    assert ("SECRET" in command, command.count("https://example.com/model")) == (False, 5)


def test_weights_are_hashed_only_when_asked_and_the_page_says_why_not(monkeypatch):
    monkeypatch.delattr("dtype_lint.collect.reading.digest")
    assert '"digest": null' in cli("check", FAILING, "--output-format", "json").stdout
    page = rendered("html", dtype_lint.check(FAILING))
    assert ("the weights were not hashed" in page, "made from Python" in page) == (True, True)
    assert "only a part was read" in cli("check", FAILING, "--include", "patch_ln1", "--output-format", "html").stdout


def test_a_file_that_changes_between_its_check_and_its_hash_gets_no_digest(tmp_path, monkeypatch):
    model, digest = shutil.copytree(FAILING, tmp_path / "model"), dtype_lint.collect.reading.digest

    def change_and_hash(*arguments):
        edited(FAILING, model, lambda tensors: tensors["model.vision_embedder.patch_ln2.bias"].fill(1))
        return digest(*arguments)

    monkeypatch.setattr("dtype_lint.collect.reading.digest", change_and_hash)
    [checked] = dtype_lint.check_all(model, "fp16", digest=True).reports
    assert (checked.digest, "changed" in checked.incomplete, checked.verdict) == (None, True, "fail")
