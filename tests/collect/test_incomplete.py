"""A source that fails midway, on a loopback Hub or on disk. The checkpoints with planted faults are synthetic."""

import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dtype_lint
from dtype_lint.errors import SourceError
from dtype_lint.settings.options import OUTPUT_FORMATS
from dtype_lint.storage.local import LocalReader
from dtype_lint.util.progress import no_progress
from tests.support.checkpoints import FIXTURES, QUANTIZED, config_of, load, noise, save, with_value
from tests.support.hub_server import REPO
from tests.support.running import cli, serious, verdict_but_for_text

SECOND = "model-00002-of-00003.safetensors"


def three_shards(folder, nan_in=()):
    tensors = {f"m{number}.weight": noise(200, 200, seed=number) for number in range(6)}
    for name in nan_in:
        with_value(tensors[name], (0, 0), np.nan)
    return save(folder, tensors, {}, shards=3)


@pytest.fixture
def broken_hub(hub, tmp_path):
    hub.folder = three_shards(tmp_path / "repo", ["m0.weight", "m2.weight", "m5.weight"])
    hub.fault_for = lambda file, _: 503 if file == SECOND else None
    return hub


def partial_report(source, target="fp16", **options):
    with pytest.raises(SourceError) as raised:
        dtype_lint.check(source, target, **options)
    assert pickle.loads(pickle.dumps(raised.value)).report.incomplete == str(raised.value)
    return raised.value.report


def make_unreadable(monkeypatch, is_bad):
    """From the start of the scan, a read fails if `is_bad(file, end)`. Returns the options that set this off."""
    read, is_started = LocalReader._fill, []

    def failing_read(self, data, file, begin):
        if is_started and is_bad(file, begin + data.size):
            raise SourceError(f"{file}: Input/output error")
        return read(self, data, file, begin)

    def progress(label, total):
        is_started.append(True)
        return no_progress(label, total)

    monkeypatch.setattr(LocalReader, "_fill", failing_read)
    return {"progress": progress}


def test_the_other_shards_are_reported_and_the_unread_tensors_listed(broken_hub):
    report = partial_report(REPO)
    assert [finding.module for finding in serious(report)] == ["m0", "m5"]
    assert (report.verdict, report.coverage.tensors.read, report.coverage.tensors.total) == ("fail", 4, 6)
    assert {"m2.weight", "m3.weight"} < {entry.name for entry in report.coverage.skipped}
    assert (SECOND in report.incomplete, report.coverage.partial) == (True, False)
    assert 300 <= broken_hub.clock.now() < 400


@pytest.mark.parametrize("format", OUTPUT_FORMATS)
def test_every_format_shows_the_findings_as_incomplete(format, broken_hub):
    result = cli("check", REPO, "--output-format", format, "--exit-zero")
    assert (result.exit_code, "non-finite-value" in result.stdout) == (2, True)
    assert (f'"incomplete": "{REPO}/{SECOND}' if format == "json" else "INCOMPLETE CHECK") in result.stdout
    assert ("(not checked)" in result.stdout, f"error: {REPO}/{SECOND}" in result.stderr) == (False, True)


def test_the_source_is_among_the_errors_and_the_next_is_checked(broken_hub):
    run = dtype_lint.check_all([REPO, QUANTIZED / "awq"], ["fp16", "bf16"])
    assert [bool(report.incomplete) for report in run.reports] == [True, True, False, False]
    assert [(failure.source, failure.message) for failure in run.errors] == [(REPO, run.reports[0].incomplete)]


def test_what_arrived_before_the_whole_hub_went_down_is_kept(hub, tmp_path):
    tensors = {f"m{number}.weight": with_value(noise(200, 200), (0, 0), np.nan) for number in range(7)}
    hub.folder, hub.always = save(tmp_path / "repo", tensors, {}), 503
    hub.faults.append("cut")
    assert [finding.module for finding in serious(partial_report(REPO))] == ["m0", "m1"]


def test_a_file_that_shrinks_on_disk_never_passes(tmp_path):
    source = three_shards(tmp_path)

    def truncate(label, total):
        os.truncate(source / SECOND, 100_000)
        return no_progress(label, total)

    assert verdict_but_for_text(dtype_lint.check(source, "bf16")) == "pass"
    report = partial_report(source, "bf16", progress=truncate)
    assert (verdict_but_for_text(report), report.findings, report.coverage.tensors.read) == ("unproven", [], 4)
    assert report.fails("error")


def test_a_reference_that_fails_leaves_the_sources_own_findings(broken_hub):
    report = partial_report(broken_hub.folder, reference=REPO)
    assert (len(serious(report)), report.coverage.tensors.read) == (3, 6)


def test_nothing_is_written_from_an_incomplete_check(hub, tmp_path):
    hub.always = 404
    baseline, output = tmp_path / "baseline.json", tmp_path / "out"
    check, card = cli("check", REPO, "--write-baseline", baseline, "--output-format", "json"), cli("card", REPO)
    fix = cli("fix", REPO, "--target", "fp16", "--output-dir", output)
    assert (check.exit_code, card.exit_code, fix.exit_code, card.stdout) == (2, 2, 2, "")
    assert (baseline.exists(), output.exists(), json.loads(check.stdout)["reports"][0]["repairs"]) == (False, False, [])


@pytest.mark.parametrize("share", [0, 0.45, 0.9])
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("quantized/llama-bf16", "fp16"),
        ("quantized/llama-bf16", "nvfp4"),
        ("quantized/modelopt-nvfp4-moe", "fp16"),
        ("quantized/ct-fp8-static-kv", "fp8"),
        ("quantized/gptq", "fp16"),
        ("gemma4-patch-embedder", "fp16"),
    ],
)
def test_unread_weights_cause_no_finding_or_remark(name, target, share, monkeypatch):
    source, keep = FIXTURES / name, {"keep_fp32": "lm_head"}
    whole, limit = dtype_lint.check(source, target, **keep), share * (source / "model.safetensors").stat().st_size
    report = partial_report(source, target, **keep, **make_unreadable(monkeypatch, lambda _, end: end > limit))
    known = {(each.rule, each.module) for finding in whole.findings for each in finding.with_folded()}
    assert {(finding.rule, finding.module) for finding in report.findings} <= known
    assert (set(report.remarks) <= set(whole.remarks), report.not_tried) == (True, whole.not_tried)
    assert report.coverage.tensors.read < whole.coverage.tensors.read


@pytest.mark.parametrize(("layers", "expected"), [([0, 1, 2], []), ([0], ["all-zeros"])])
def test_a_zero_matrix_is_judged_only_by_peers_that_were_read(layers, expected, tmp_path, monkeypatch):
    """A tensor that is zero in every layer, and is no layer's weight, is harmless."""
    zeros = np.zeros((64, 64), np.float32)
    tensors = {f"model.layers.{n}.attn.cache": zeros if n in layers else noise(64, 64) for n in range(3)}
    source = save(tmp_path, tensors | {"norm.bias": noise(64)}, {}, shards=3)
    assert [finding.rule for finding in serious(dtype_lint.check(source, "bf16"))] == expected
    report = partial_report(source, "bf16", **make_unreadable(monkeypatch, lambda file, _: file == SECOND))
    assert [finding.rule for finding in serious(report)] == expected


def test_a_failure_during_the_run_still_scans_the_other_shards(tmp_path, monkeypatch):
    tensors = {name: values.copy() for name, values in load(QUANTIZED / "llama-bf16").items()}
    tensors["model.norm.weight"][0] = np.inf
    source = save(tmp_path, tensors, config_of(QUANTIZED / "llama-bf16"), shards=3)
    report = partial_report(source, **make_unreadable(monkeypatch, lambda file, _: file == SECOND))
    assert [(finding.rule, finding.module) for finding in serious(report)] == [("non-finite-value", "model.norm")]


def test_workers_wait_for_the_hub_only_once(hub, tmp_path):
    hub.folder, hub.always = three_shards(tmp_path / "repo"), 503
    with ThreadPoolExecutor(1) as executor:
        assert verdict_but_for_text(partial_report(REPO, executor=executor, jobs=1)) == "unproven"
    assert 300 <= hub.clock.now() < 400
