"""A run may stop early only for a fault in the checkpoint, so it must finish on every fixture."""

import pytest

from dtype_lint.collect.reading import survey
from dtype_lint.numerics.targets import FP16
from dtype_lint.reference import open_reference
from dtype_lint.settings.options import Setup
from tests.support.checkpoints import FIXTURES

MODELS = sorted(str(path.parent.relative_to(FIXTURES)) for path in FIXTURES.rglob("model.safetensors"))


@pytest.mark.parametrize("name", MODELS)
def test_a_run_that_starts_also_finishes(name):
    surveyed = survey(str(FIXTURES / name), [FP16], Setup({}), open_reference)
    assert surveyed.seen.runs or surveyed.not_run
    assert [stop for run in surveyed.seen.runs.values() for stop in run.skipped] == []
