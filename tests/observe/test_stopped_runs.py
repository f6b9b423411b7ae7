"""A run that stops keeps what it found, and never gives a milder verdict. All checkpoints here are synthetic."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import dtype_lint
from dtype_lint.flow.forward import Forward
from dtype_lint.flow.rows import CannotRun
from tests.support import small_language_model as small
from tests.support.faults import READ, count_calls, fail_at, fail_reading
from tests.support.running import cli


@pytest.fixture
def overflowing(tmp_path):
    """Only the run shows its fault: every stored value fits."""
    weights = small.tensors()
    for name, factor in (("up_proj", 3000), ("down_proj", 30_000)):
        weights[f"model.layers.0.mlp.{name}.weight"] *= factor
    folder = small.write(tmp_path, weights)
    assert dtype_lint.check(folder, "fp16", run=False).verdict == "unproven"
    assert dtype_lint.check(folder, "fp16").findings[0].rule == "activation-overflow"
    return folder


def stop_in_the_second_layer(monkeypatch):
    compute = Forward._compute

    def stopping(self, node, *arguments):
        if node.layer == "model.layers.1":
            raise CannotRun("a late obstacle")
        return compute(self, node, *arguments)

    monkeypatch.setattr(Forward, "_compute", stopping)


def test_a_late_obstacle_keeps_the_overflow_before_it(overflowing, monkeypatch):
    stop_in_the_second_layer(monkeypatch)
    report = dtype_lint.check(overflowing, "fp16")
    assert (report.verdict, report.findings[0].rule) == ("fail", "activation-overflow")
    assert [gap.reason for gap in report.coverage.skipped] == ["a late obstacle"]


@pytest.mark.parametrize("target", ["bf16", "fp16"])
def test_a_run_that_did_not_finish_is_no_pass(target, tmp_path, monkeypatch):
    folder = small.write(tmp_path, small.tensors())
    stop_in_the_second_layer(monkeypatch)
    report = dtype_lint.check(folder, target)
    assert (report.verdict, "a late obstacle" in report.questions["output"].reason) == ("unproven", True)


@pytest.mark.parametrize("error", [IndexError, ValueError, ZeroDivisionError])
def test_a_bug_of_ours_is_not_blamed_on_the_checkpoint(error, overflowing, monkeypatch):
    fail_at(monkeypatch, Forward, "_compute", 5, error("ours"))
    result = cli("check", overflowing, "-t", "fp16")
    assert (result.exit_code, result.stdout) == (2, "")


def test_a_source_that_fails_at_any_read_gives_an_incomplete_report(overflowing, monkeypatch):
    with monkeypatch.context() as patch:
        reads = count_calls(patch, *READ)
        dtype_lint.check(overflowing, "fp16", jobs=1)
    verdicts = []
    for first_failure in range(len(reads)):
        with monkeypatch.context() as patch:
            fail_reading(patch, first_failure)
            run = dtype_lint.check_all([overflowing], "fp16", jobs=1)
        assert run.errors, first_failure
        assert all(report.incomplete and report.verdict != "pass" for report in run.reports)
        verdicts += [report.verdict for report in run.reports]
    # Once the run has got to the overflow, no later failure loses it.
    assert [verdict for verdict, _ in itertools.groupby(verdicts)] == ["unproven", "fail"]


def test_checks_in_several_threads_leave_blas_as_it_was(overflowing):
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as threads:
        before = threadpool_info()
        list(threads.map(lambda _: dtype_lint.check(overflowing, "fp16"), range(8)))
        assert threadpool_info() == before
