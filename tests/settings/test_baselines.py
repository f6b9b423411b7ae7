"""A baseline accepts the faults that it recorded, at about their size, and writing one loses nothing else."""

import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import dtype_lint
from dtype_lint.results.causes import Causes
from dtype_lint.settings import baseline
from tests.support.checkpoints import FIXTURES, QUANTIZED, edited, noise, save, with_value
from tests.support.running import cli

FILE = Path("baseline.json")
MLP = "model.layers.0.mlp."


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_peaks(name, *values):
    return save(Path(name), {"a.weight": with_value(noise(8, 8, dtype=np.float32), (0, slice(len(values))), values)})


def write(*arguments, file=FILE):
    result = cli("check", *arguments, "--write-baseline", file)
    assert result.exit_code == 0, result.output
    return result


def is_accepted(*arguments, file=FILE):
    result = cli("check", *arguments, "--baseline", file, "--fail-on", "warning")
    assert result.exit_code in (0, 1), result.output
    return result.exit_code == 0


def stored():
    return json.loads(FILE.read_text())["sources"]


@pytest.mark.parametrize(
    ("recorded", "now", "accepted"),
    [
        ([1e5], [1.1e5], True),
        ([1e5], [-1e5], True),
        ([2e5, 2e5], [7e4], True),
        ([1e5], [2e5], False),
        ([1e5], [1e5, 1e5], False),
        ([np.nan], [np.inf], True),
        ([np.nan], [np.nan] * 3, False),
    ],
)
def test_stored_values(recorded, now, accepted):
    write(with_peaks("model", *recorded), "-t", "fp16")
    assert is_accepted(with_peaks("model", *now), "-t", "fp16") == accepted


def scaled(source, tensor, factor):
    def change(tensors):
        tensors[tensor] = (tensors[tensor].astype(np.float32) * factor).astype(tensors[tensor].dtype)

    return edited(QUANTIZED / source, Path("model"), change)


def test_a_scale_that_is_too_small_may_not_shrink():
    check = ["model", "--no-run", "--activation-amax", "layers.0.mlp.down_proj=1000", "--select", "scale-clips"]
    scaled("modelopt-fp8", f"{MLP}down_proj.input_scale", 1)
    assert "Wrote 1 finding" in write(*check).stderr
    scaled("modelopt-fp8", f"{MLP}down_proj.input_scale", 0.9)
    assert is_accepted(*check)
    scaled("modelopt-fp8", f"{MLP}down_proj.input_scale", 0.3)
    assert not is_accepted(*check)


def test_fused_scales_may_not_move_further_apart():
    check = ["model", "--no-run", "--select", "fused-scale-mismatch"]
    scaled("modelopt-nvfp4", f"{MLP}up_proj.weight_scale_2", 4)
    assert "Wrote 1 finding" in write(*check).stderr
    assert is_accepted(*check)
    scaled("modelopt-nvfp4", f"{MLP}up_proj.weight_scale_2", 40)
    assert not is_accepted(*check)


def test_a_kl_divergence_may_not_grow():
    Path("rules.yaml").write_text("id: outputs-differ\nthresholds: {kl-warning: 1.0e-9}\n")
    options = ["--reference", QUANTIZED / "llama-bf16", "--rules", "rules.yaml", "--select", "outputs-differ"]
    eight_bits, four_bits = QUANTIZED / "ct-fp8-dynamic", QUANTIZED / "ct-w4a16"
    write(eight_bits, *options)
    assert (is_accepted(eight_bits, *options), is_accepted(four_bits, *options)) == (True, False)
    FILE.unlink()
    write(four_bits, *options)
    assert is_accepted(eight_bits, *options)


def test_an_entry_with_no_size_stands_for_one_finding_with_its_outcome_and_subject():
    report = dtype_lint.check(with_peaks("model", np.nan))
    finding = replace(report.findings[0], value=None, count=None, subject="rope_theta=1")
    baseline.write_baseline(FILE, [replace(report, findings=[finding])])

    def accepted(*findings):
        causes = Causes(findings, lambda _: ())
        return baseline.Baseline.read(FILE).of_source("model").accepted(causes, report.target)

    assert accepted(finding, replace(finding, subject="rope_theta=2"), replace(finding, outcome="other")) == {0}
    assert accepted(replace(finding, severity="warning", outcome="milder")) == {0}
    assert accepted(finding, finding) == set()


def test_writing_replaces_only_the_sources_and_targets_that_were_checked():
    write(with_peaks("a", np.nan), with_peaks("b", np.nan), "-t", "fp16,bf16")
    before = stored()
    write(with_peaks("b", 0.1), "-t", "bf16")
    assert (stored()["a"], [entry["target"] for entry in stored()["b"]]) == (before["a"], ["fp16"])
    assert is_accepted("a", "b", "-t", "fp16,bf16")


def test_models_of_one_name_in_two_folders(tmp_path, monkeypatch):
    for folder, value in (("a", np.nan), ("b", 0.1)):
        monkeypatch.chdir(with_peaks(tmp_path / folder / "out", value).parent)
        write("out", file="../baseline.json")
    monkeypatch.chdir(tmp_path)
    assert (list(stored()), is_accepted("a/out", "b/out")) == (["a/out", "b/out"], True)


@pytest.mark.parametrize(
    ("written_in", "read_in"),
    [("project", "elsewhere"), ("elsewhere", "project"), (".", "project"), (".", "elsewhere")],
)
def test_it_applies_from_another_folder(written_in, read_in, tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    sources, file = [with_peaks(tmp_path / "project" / name, np.nan) for name in "ab"], tmp_path / "project" / FILE
    monkeypatch.chdir(tmp_path / written_in)
    write(*sources, file=file)
    monkeypatch.chdir(tmp_path / read_in)
    assert is_accepted(*sources, file=file)


def test_writers_take_turns(monkeypatch):
    first, second = (dtype_lint.check(with_peaks(name, np.nan)) for name in "ab")
    other, write_atomically = (
        threading.Thread(target=baseline.write_baseline, args=(FILE, [second])),
        baseline.write_atomically,
    )

    def write_after_the_other_has_started(*arguments):
        if other.ident is None:
            other.start()
            other.join(0.2)
        write_atomically(*arguments)

    monkeypatch.setattr(baseline, "write_atomically", write_after_the_other_has_started)
    baseline.write_baseline(FILE, [first])
    other.join()
    assert list(stored()) == ["a", "b"]


@pytest.mark.parametrize("text", ['{"baseline_version": 2}', '{"baseline_version": 1,\n<<<<<<< HEAD'])
def test_a_baseline_that_cannot_be_read_is_not_written_over(text):
    FILE.write_text(text)
    result = cli("check", with_peaks("model", np.nan), "--write-baseline", FILE)
    assert (result.exit_code, result.stdout, FILE.read_text()) == (2, "", text)


def test_entries_of_the_first_release_keep_their_meaning_beside_new_ones():
    shutil.copytree(FIXTURES / "release-0.1.0", ".", dirs_exist_ok=True)
    scaled("modelopt-fp8", f"{MLP}down_proj.weight_scale", np.nan)
    [report] = json.loads(cli("check", "-t", "bf16", "--baseline", FILE).stdout)["reports"]
    assert any("record no size" in remark for remark in report["remarks"])
    write(with_peaks("other", np.nan), "--isolated")
    assert [cli("check", *flags).exit_code for flags in ([], ["--baseline", FILE])] == [1, 0]


def test_a_folder_whose_name_is_not_utf_8():
    name = os.fsdecode(b"caf\xe9")
    sources = with_peaks(name, np.nan), with_peaks(f"pipeline/{name}", np.nan).parent
    write(*sources)
    assert is_accepted(*sources)
