"""The probe on a loopback Hub."""

import shutil

import pytest

import dtype_lint
from dtype_lint.util.progress import no_progress
from tests.support.checkpoints import QUANTIZED
from tests.support.hub_server import REPO


@pytest.mark.parametrize("name", ["llama-bf16", "modelopt-nvfp4-moe"])
def test_the_scan_and_the_probe_share_one_download(name, hub):
    hub.folder = QUANTIZED / name
    report = dtype_lint.check(REPO, "fp16", probe=True)
    assert report.probe.inputs
    assert report.probe == dtype_lint.check(hub.folder, "fp16", probe=True).probe
    assert hub.sent <= 1.2 * hub.size()


def test_a_failure_during_the_probe_keeps_the_scan(hub, monkeypatch):
    def progress(label, total):
        hub.always = 404 if label.startswith("Probing") else None
        return no_progress(label, total)

    usage = shutil.disk_usage(".")._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    hub.folder = QUANTIZED / "llama-bf16"
    with pytest.raises(dtype_lint.SourceError) as raised:
        dtype_lint.check(REPO, "fp16", probe=True, progress=progress)
    report = raised.value.report
    assert (report.verdict, report.probe, bool(report.run.inputs)) == ("unproven", None, True)
    assert report.coverage.tensors.read == report.coverage.tensors.total
