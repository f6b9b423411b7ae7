"""Whether Whisper still transcribes: the real models, and damaged copies of the smallest."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download

import dtype_lint
from dtype_lint.observe.media.request import MediaRequest
from tests.support.checkpoints import load, save
from tests.support.running import serious
from tests.support.static_export import export_fp8

pytestmark = pytest.mark.hub
MATRICES = r".*(proj|fc\d)\.weight"


@pytest.fixture(scope="module")
def tiny():
    return Path(snapshot_download("openai/whisper-tiny", allow_patterns=["*.json", "model.safetensors"]))


def changed_copy(source, folder, names, change):
    for file in source.glob("*.json"):
        shutil.copyfile(file, folder / file.name)
    tensors = load(source)
    return save(folder, tensors | {name: change(tensors[name]).copy() for name in tensors if re.search(names, name)})


def with_neighbours_swapped(matrix):
    """As if its 4-bit codes had been packed in the wrong order."""
    return matrix.reshape(len(matrix), -1, 2)[..., ::-1].reshape(matrix.shape)


def in_four_bits(matrix):
    groups = matrix.reshape(-1, 32)
    steps = np.abs(groups).max(axis=1, keepdims=True) / 7
    return (np.round(groups / steps) * steps).reshape(matrix.shape)


@pytest.mark.parametrize("size", ["tiny", "base"])
def test_the_shortest_sound_is_enough_for_a_healthy_model(size, monkeypatch):
    monkeypatch.setattr(MediaRequest, "budget", 1)
    report = dtype_lint.check(f"openai/whisper-{size}", "bf16")
    assert (report.verdict, report.run.inputs) == ("pass", ["the built-in mix of sounds, cut to 3.0 s"])
    assert report.run.rank <= 3


def test_weights_in_four_bits_still_transcribe(tiny, tmp_path):
    assert dtype_lint.check(changed_copy(tiny, tmp_path, MATRICES, in_four_bits), "bf16").verdict == "pass"


@pytest.mark.parametrize(
    ("names", "change", "verdict"),
    [
        (MATRICES, with_neighbours_swapped, "fail"),
        (f"decoder{MATRICES}", with_neighbours_swapped, "fail"),
        # Its decoder still starts a transcript, as that of a model for another language would.
        (rf"\.encoder\.{MATRICES}", with_neighbours_swapped, "unproven"),
        (f"encoder_attn{MATRICES}", np.transpose, "unproven"),
    ],
)
def test_a_scrambled_model_does_not_pass_and_is_judged_on_a_whole_sound(
    names, change, verdict, tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr(MediaRequest, "budget", 1)
    report = dtype_lint.check(changed_copy(tiny, tmp_path, names, change), "bf16")
    assert (report.verdict, report.run.inputs) == (verdict, ["the built-in mix of sounds"])
    assert [(found.rule, found.outcome) for found in serious(report)] == [("garbled-output", "speech")] * (
        verdict == "fail"
    )
    assert report.run.rank > 1000


@pytest.mark.parametrize(("input_range", "verdict"), [(200, "pass"), (0.1, "fail")])
def test_input_scales_that_make_it_deaf_are_an_error(input_range, verdict, tiny, tmp_path):
    ranges = {f"model.encoder.layers.{layer}.fc1": input_range for layer in range(4)}
    report = dtype_lint.check(export_fp8(tiny, tmp_path / "export", ranges), "bf16", select="garbled-output")
    assert (report.verdict, [found.outcome for found in serious(report)]) == (
        verdict,
        ["rounded"] * (verdict == "fail"),
    )


def test_a_model_that_has_lost_its_english_is_closed_by_its_reference(tiny, tmp_path):
    def without_words(table):
        # The special tokens come last, and this one, which ends a text, is the first of them.
        return np.concatenate([np.roll(table[:50_257], 1000, axis=0), table[50_257:]])

    foreign = changed_copy(tiny, tmp_path, "embed_tokens", without_words)
    report = dtype_lint.check(foreign, "bf16")
    assert (report.verdict, serious(report)) == ("unproven", [])
    assert "another language" in report.questions["output"].reason
    assert dtype_lint.check(foreign, "bf16", reference=foreign).verdict == "pass"
