"""How long the default report of a real model is, at 100 columns."""

from pathlib import Path

import pytest

from tests.support.downloads import downloaded_or_skip
from tests.support.nvfp4_export import export_nvfp4
from tests.support.running import cli

pytestmark = pytest.mark.hub
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
T5 = "google/flan-t5-small"


def lines_of(*arguments):
    return [line for line in cli("check", *arguments, env={"COLUMNS": "100"}).stdout.splitlines() if line]


@pytest.mark.parametrize(
    ("repo", "targets", "most", "answer"),
    [
        (SMOL, "fp16", 10, "x headroom"),
        (T5, "fp16", 18, f"dtype-lint fix {T5} --target fp16"),
        (SMOL, "fp8,nvfp4,mxfp4", 25, "smaller than fp8"),
    ],
)
def test_a_model_is_answered_in_a_few_lines(repo, targets, most, answer):
    lines = lines_of(repo, "--target", targets)
    assert len(lines) <= most
    assert any(answer in line for line in lines)


def test_an_export_is_compared_in_a_few_lines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export_nvfp4(Path(downloaded_or_skip(SMOL, allow_patterns=["*.json", "model.safetensors"])), Path("smollm2-nvfp4"))
    lines = lines_of("smollm2-nvfp4", "--reference", SMOL)
    assert len(lines) <= 12
    assert lines[0].startswith("pass: smollm2-nvfp4 (NVFP4, computed in bf16)")
    assert "KL divergence" in " ".join(lines)


def test_with_no_target_an_overflow_in_fp16_is_pointed_out():
    assert lines_of(T5)[-1].strip() == f"dtype-lint check {T5} --target fp16"
