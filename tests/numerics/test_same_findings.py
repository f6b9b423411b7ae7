"""Whichever form of the kernels runs, a check says the same."""

import json

import pytest

from dtype_lint.numerics.kernels import backend
from tests.support.checkpoints import FIXTURES
from tests.support.running import cli

MODELS = sorted(path.parent for path in FIXTURES.rglob("model.safetensors"))


def rounded_alike(report):
    """Sums are added in another order, so numbers agree to a few digits fewer than float32 has."""
    if isinstance(report, dict):
        return {key: rounded_alike(value) for key, value in report.items()}
    if isinstance(report, list):
        return [rounded_alike(value) for value in report]
    return pytest.approx(report, rel=1e-4) if isinstance(report, float) else report


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.name)
def test_the_reports_agree(model):
    if backend.available() == ["numpy"]:
        pytest.skip(backend.describe())
    before, reports = backend.name, []
    try:
        for name in backend.available():
            backend.use(name)
            reports.append(json.loads(cli("check", model, "-t", "fp16", "--output-format", "json").stdout))
    finally:
        backend.use(before)
    *ours, reference = reports
    assert ours == [rounded_alike(reference)] * len(ours)
