"""The probe on real models, against an ordinary float32 forward pass on the same inputs."""

import pytest
from huggingface_hub import snapshot_download

import dtype_lint
from tests.support.reference_run import Reference, assert_peaks_match

pytestmark = pytest.mark.hub


def probed(repo):
    folder = snapshot_download(
        repo, allow_patterns=["*.json", "*.txt", "*.model", "model.safetensors"], ignore_patterns="*/*"
    )
    report = dtype_lint.check(repo, "fp16", probe=True)
    peaks = Reference(folder, report=report).channel_peaks()
    assert not [found for found in report.findings if found.rule in ("pattern-mismatch", "garbled-output")]
    assert_peaks_match(report, peaks)
    return report, peaks


@pytest.mark.parametrize("repo", ["google/flan-t5-small", "google/flan-t5-base"])
def test_flan_t5_fails_at_the_first_site_that_float32_shows(repo):
    report, peaks = probed(repo)
    module, channels = next((name, channels) for name, channels in peaks.items() if channels.max() > 65504)
    first = report.findings[0]
    assert (report.verdict, report.count("error")) == ("fail", 1)
    assert (first.module, first.channel) == (module, int(channels.argmax()))
    assert "The residual stream itself" in first.how
    if repo.endswith("small"):
        assert dtype_lint.check(repo, "fp16", probe=True, keep_fp32=first.keep_fp32).count("error") == 0


@pytest.mark.parametrize(
    "repo",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai-community/gpt2",
        "google-bert/bert-base-uncased",
        "google/vit-base-patch16-224",
        "openai/whisper-tiny",
    ],
)
def test_healthy_models_pass(repo):
    report, _ = probed(repo)
    assert report.verdict == "pass", (report.findings, report.coverage.skipped)


def test_t5_small_has_no_error():
    assert probed("google-t5/t5-small")[0].count("error") == 0


def test_mpnet_passes_without_the_head_that_its_config_names():
    report = dtype_lint.check("sentence-transformers/all-mpnet-base-v2", "fp16", probe=True)
    assert report.verdict == "pass", (report.findings, report.coverage.skipped)
