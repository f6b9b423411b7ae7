"""One reading serves several GPUs, and each gets the report that it would get alone."""

import json
import re

import pytest
from junitparser import JUnitXml

import dtype_lint
from dtype_lint.scan import scanner
from dtype_lint.settings.deployment import gpu_names
from tests.support.checkpoints import FIXTURES, QUANTIZED
from tests.support.running import cli

GPUS = ["a100", "t4", "b200"]
OVERFLOWING = FIXTURES / "gemma4-patch-embedder"


@pytest.mark.parametrize(
    ("source", "targets", "options"),
    [
        (OVERFLOWING, [], {}),
        (OVERFLOWING, ["nvfp4", "bf16"], {"engine": "vllm"}),
        (QUANTIZED / "llama-bf16", ["fp8"], {"engine": "sglang"}),
        (QUANTIZED / "modelopt-nvfp4", [], {"engine": "vllm", "reference": QUANTIZED / "llama-bf16"}),
        (QUANTIZED / "modelopt-fp8", [], {"activation_amax": 1000}),
    ],
)
def test_each_gpu_gets_the_report_that_it_would_get_alone(source, targets, options):
    alone = [report for gpu in GPUS for report in dtype_lint.check_all(source, targets, gpu=gpu, **options).reports]
    assert dtype_lint.check_all(source, targets, gpu=GPUS, **options).reports == alone


def test_the_source_is_scanned_once(monkeypatch):
    scans, scan_batches = [], scanner.scan_batches
    monkeypatch.setattr(scanner, "scan_batches", lambda *arguments: scans.append(1) or scan_batches(*arguments))
    run = dtype_lint.check_all(OVERFLOWING, gpu=",".join(GPUS), engine="vllm")
    assert ([report.target for report in run.reports], len(scans)) == (["bf16", "fp16", "bf16"], 1)


@pytest.mark.parametrize(
    ("entries", "names"),
    [
        (["t4, RTX 4090", "sm120"], ["t4", "RTX 4090", "sm120"]),
        (["A100, 80GB, H100, PCIe"], ["A100", "H100"]),
        (["t4", "Tesla T4"], ["t4"]),
    ],
)
def test_lists_of_names(entries, names):
    assert gpu_names(entries) == names


@pytest.mark.parametrize(
    ("gpu", "message"),
    [
        ("t4,", "empty entry"),
        ("t4 a100", "put commas between"),
        ("t4,a1000000", "unknown GPU"),
        ("80GB", "unknown GPU"),
    ],
)
def test_no_part_of_a_list_is_dropped(gpu, message):
    with pytest.raises(dtype_lint.UsageError, match=message):
        dtype_lint.check_all(OVERFLOWING, gpu=gpu)


def test_a_function_that_returns_one_report_takes_one_gpu():
    with pytest.raises(dtype_lint.UsageError, match="check_all take several"):
        dtype_lint.check(OVERFLOWING, gpu=GPUS)


def test_every_format_for_machines_tells_the_gpus_apart():
    def output(format):
        return cli("check", OVERFLOWING, "-t", "fp16", "--gpu", "t4", "--gpu", "a100", "--output-format", format).stdout

    assert len({suite.name for suite in JUnitXml.fromstring(output("junit").encode())}) == 2
    runs = json.loads(output("sarif"))["runs"]
    assert len({run["automationDetails"]["id"] for run in runs}) == 2
    assert len({run["results"][0]["partialFingerprints"]["primaryLocationLineHash"] for run in runs}) == 2
    assert len(set(re.findall(r"^::error title=([^,]*)", output("github"), re.MULTILINE))) == 2
