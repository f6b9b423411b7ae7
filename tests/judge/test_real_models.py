"""Real models, by repo id."""

import pytest

import dtype_lint
from tests.support.downloads import downloaded_or_skip

pytestmark = pytest.mark.hub
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize(
    ("repo", "verdict", "patterns"),
    [
        ("google-bert/bert-base-uncased", "pass", ["bert"]),
        ("sentence-transformers/all-MiniLM-L6-v2", "pass", ["bert"]),
        ("FacebookAI/roberta-base", "pass", ["bert"]),
        ("openai-community/gpt2", "unproven", ["gpt2"]),
        (SMOL, "unproven", ["llama"]),
        ("google/vit-base-patch16-224", "unproven", ["vit"]),
        ("google/flan-t5-small", "warn", ["t5"]),
        ("openai/whisper-tiny", "pass", ["whisper"]),
        ("microsoft/resnet-50", "unproven", []),
    ],
)
def test_under_fp16(repo, verdict, patterns):
    report = dtype_lint.check(repo, "fp16", run=False)
    coverage = report.coverage
    assert (report.verdict, coverage.patterns, coverage.skipped) == (verdict, patterns, [])
    assert [found for found in report.findings if found.evidence != "advisory"] == []
    assert (coverage.sites.proved > 50, not coverage.uncovered) == (bool(patterns), bool(patterns))


@pytest.mark.parametrize(
    ("repo", "parts"),
    [("facebook/dinov2-small", []), ("HuggingFaceTB/SmolVLM-256M-Instruct", ["the vision tower", "the text model"])],
)
def test_a_healthy_tower_is_run_and_has_no_finding(repo, parts):
    report = dtype_lint.check(
        downloaded_or_skip(repo, allow_patterns=["*.json", "*.jinja", "model.safetensors"]), "fp16"
    )
    assert (report.findings, report.run.parts, report.run.not_run) == ([], parts, [])
    assert (report.run.media["image"] > 0, report.questions["files"].state) == (True, "closed")


def test_smollm2_fits_bf16_fp8_and_nvfp4():
    assert [report.verdict for report in dtype_lint.check_all([SMOL], "bf16,fp8,nvfp4").reports] == ["pass"] * 3
