"""The run on real models, and on damaged copies of one."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download

import dtype_lint
from tests.support.checkpoints import BF16, config_of, load, save
from tests.support.running import only, serious

pytestmark = pytest.mark.hub
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def smol():
    return Path(snapshot_download(SMOL, allow_patterns=["*.json", "model.safetensors"], ignore_patterns="*/*"))


def changed_copy(source, folder, change, config=None):
    tensors = load(source)
    tensors |= {name: np.asarray(new).astype(BF16) for name in tensors if (new := change(name, tensors)) is not None}
    for file in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(source / file, folder / file)
    return save(folder, tensors, config_of(source) | (config or {}))


@pytest.mark.parametrize(
    ("repo", "module", "channel"),
    [
        ("google/flan-t5-small", "encoder.block.2.layer.1", 412),
        ("google/flan-t5-base", "encoder.block.1.layer.1.DenseReluDense.wo", 190),
    ],
)
def test_flan_t5_fails_where_float32_shows_and_not_where_transformers_keeps_fp32(repo, module, channel):
    found = only(dtype_lint.check(repo, "fp16").findings)
    assert (found.severity, found.evidence, found.module, found.channel) == ("error", "reproduced", module, channel)
    if repo.endswith("small"):
        assert dtype_lint.check(repo, "fp16", engine="transformers").count("error") == 0


def test_t5_small_neither_passes_nor_fails():
    assert dtype_lint.check("google-t5/t5-small", "fp16").verdict in ("warn", "unproven")


def test_the_deep_run_comes_much_nearer_to_the_limit_in_t5_small():
    assert dtype_lint.check("google-t5/t5-small", "fp16", deep=True).run.peak.value > 45_000


@pytest.mark.parametrize(("repo", "probes_peak"), [(SMOL, 29_123), ("openai-community/gpt2", 3_049)])
def test_healthy_decoders_are_quiet_and_peak_near_the_probe(repo, probes_peak):
    report = dtype_lint.check(repo, "fp16")
    assert (report.verdict, report.run.rank <= 3) == ("unproven", True)
    assert report.run.peak.value == pytest.approx(probes_peak, rel=0.2)


def test_whisper_is_proved_and_peaks_near_the_probe():
    report = dtype_lint.check("openai/whisper-tiny", "fp16")
    assert (report.verdict, report.run.inputs) == ("pass", ["the built-in mix of sounds"])
    assert report.run.peak.value == pytest.approx(277, rel=0.2)


def test_a_residual_stream_that_is_four_times_as_large(smol, tmp_path):
    def enlarge(name, tensors):
        if name.endswith(("embed_tokens.weight", "o_proj.weight", "down_proj.weight")):
            return tensors[name] * 4
        return tensors[name] / 4 if name == "model.norm.weight" else None

    folder = changed_copy(smol, tmp_path, enlarge, {"rms_norm_eps": 16 * config_of(smol)["rms_norm_eps"]})
    report = dtype_lint.check(folder, "fp16")
    found = only(serious(report))
    assert (found.severity, found.module, found.channel, report.run.rank) == (
        "error",
        "model.layers.11.mlp.down_proj",
        507,
        1,
    )


def in_three_bits(name, tensors):
    if name.endswith("proj.weight"):
        groups = tensors[name].astype(np.float32).reshape(-1, 32)
        low, step = groups.min(1, keepdims=True), np.ptp(groups, axis=1, keepdims=True) / 7
        return (np.rint((groups - low) / step) * step + low).reshape(tensors[name].shape)
    return None


def swapped(name, tensors):
    other = name.replace("gate_proj", "up_proj") if "gate_proj" in name else name.replace("up_proj", "gate_proj")
    return tensors[other] if other != name else None


@pytest.mark.parametrize(
    ("change", "severity"),
    [
        (in_three_bits, None),
        (lambda name, tensors: tensors[name] * 8 if name == "model.norm.weight" else None, None),
        (lambda name, tensors: tensors[name] * 4 if "down_proj" in name else None, "warning"),
        (swapped, "error"),
        (lambda name, tensors: tensors[name] + 1 if "norm" in name else None, "error"),
    ],
    ids=["INT3", "overconfident", "down_proj too large", "gate and up swapped", "1 added to gains"],
)
def test_a_destroyed_model_is_told_from_a_damaged_and_a_coarse_one(change, severity, smol, tmp_path):
    report = dtype_lint.check(changed_copy(smol, tmp_path, change))
    expected = [("garbled-output", severity)] if severity else []
    assert [(found.rule, found.severity) for found in serious(report)] == expected
