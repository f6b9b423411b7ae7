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
from tests.support import small_language_model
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
        return baseline.Baseline.read(FILE).of_source("model").accepted(causes, baseline.Scope(report.target))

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


def reports(*arguments):
    return json.loads(cli("check", *arguments, "--baseline", FILE, "--output-format", "json").stdout)["reports"]


def unmatched(*arguments):
    return [[entry["rule"] for entry in report["unmatched_baseline_entries"]] for report in reports(*arguments)]


def test_an_entry_whose_fault_is_gone_is_reported_for_its_own_source_and_target():
    write(with_peaks("a", np.nan), with_peaks("b", np.nan), "-t", "fp16")
    with_peaks("a", 0.1)
    assert unmatched("a", "b", "-t", "fp16,bf16") == [["non-finite-value"], [], [], []]
    assert unmatched("b", "-t", "fp16") == [[]]
    result = cli("check", "a", "-t", "fp16", "--baseline", FILE, "--fail-on", "warning")
    assert (result.exit_code, "non-finite-value in a" in " ".join(result.stdout.split())) == (0, True)
    write("a", "-t", "fp16")
    assert unmatched("a", "-t", "fp16") == [[]]


def test_no_entry_is_called_unmatched_while_its_fault_may_be_there(monkeypatch):
    save(Path("model"), {"a.weight": with_value(noise(8, 8), 0, np.nan), "b.weight": noise(8, 8)})
    write("model")
    assert unmatched("model", "--exclude", "a") == unmatched("model", "--ignore", "ALL") == [[]]
    assert unmatched(with_peaks("another", 0.1)) == [[]]
    assert unmatched(with_peaks("model", *[np.nan] * 8)) == [[]]

    def fail(_):
        raise dtype_lint.SourceError("the file changed")

    monkeypatch.setattr("dtype_lint.storage.local.LocalStore.confirm_unchanged", fail)
    assert unmatched(with_peaks("model", 0.1)) == [[]]


def test_each_gpu_and_engine_has_its_own_entries():
    model = [with_peaks("model", np.nan), "-t", "fp16"]
    write(*model, "--gpu", "t4,a100", "--engine", "vllm@0.19.0")
    assert is_accepted(*model, "--gpu", "Tesla T4", "--gpu", "a100", "--engine", "vllm")
    for other in (["--gpu", "h100", "--engine", "vllm"], ["--gpu", "t4", "--engine", "sglang"]):
        [report] = reports(*model, *other)
        assert (report["verdict"], "another --gpu or --engine" in str(report["remarks"])) == ("fail", True)
    with_peaks("model", 0.1)
    write(*model, "--gpu", "t4", "--engine", "vllm")
    assert [entry["gpu"] for entry in stored()["model"]] == ["A100 (sm80)"]


def test_an_entry_of_an_earlier_release_applies_on_every_gpu_until_it_is_written_again():
    entry = {"rule": "non-finite-value", "target": "fp16", "module": "a", "tensor": "a.weight", "severity": "error"}
    FILE.write_text(json.dumps({"baseline_version": 1, "sources": {"model": [entry]}}))
    model = [with_peaks("model", np.nan), "-t", "fp16", "--gpu", "t4,a100"]
    assert is_accepted(*model)
    write(*model)
    assert [entry["gpu"] for entry in stored()["model"]] == ["A100 (sm80)", "T4 (sm75)"]


def test_the_strictest_gate_lets_through_only_what_the_baseline_accepts():
    for name in ("model", "original"):
        small_language_model.write(Path(name), small_language_model.tensors())
    config = json.loads(Path("model/config.json").read_text())
    Path("model/config.json").write_text(json.dumps(config | {"rms_norm_eps": 3e-7}))
    gate = ["check", "model", "--reference", "original", "-t", "bf16", "--fail-on", "unproven"]
    assert cli(*gate).exit_code == 1
    assert cli(*gate, "--ignore", "ALL").exit_code == 1
    assert "Wrote 1 finding" in write(*gate[1:]).stderr
    result = cli(*gate, "--baseline", FILE, "-o", "junit.xml")
    assert (result.exit_code, result.stderr.partition(":")[0]) == (0, "unproven")
    assert 'failures="0"' in Path("junit.xml").read_text()
    assert cli(*gate, "--baseline", FILE, "--no-run").exit_code == 1
    Path("model/config.json").write_text(json.dumps(config | {"rms_norm_eps": 5e-7}))
    assert cli(*gate, "--baseline", FILE, "--ignore", "ALL").exit_code == 1
