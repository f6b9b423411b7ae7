"""Scanning on an executor that the caller gives. tests/cluster/test_dask.py has a real Dask cluster."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import dtype_lint
from dtype_lint.cluster import job, scanner
from dtype_lint.cluster.protocol import request_for
from dtype_lint.report.json import as_json
from tests.support.checkpoints import FIXTURES, QUANTIZED, ROOT, edited
from tests.support.hub_server import REPO, TOKEN
from tests.support.running import cli

CHECKPOINTS = sorted(path for path in QUANTIZED.iterdir() if path.is_dir())
LLAMA = QUANTIZED / "llama-bf16"


class Recorder(Executor):
    """Does each task at once, and keeps what was sent and returned."""

    def __init__(self):
        self.sent, self.returned = [], []

    def submit(self, function, /, *arguments):
        self.sent.append(pickle.dumps((function, arguments)))
        future = Future()
        future.set_result(function(*arguments))
        self.returned.append(pickle.dumps(future.result()))
        return future


@pytest.fixture(autouse=True)
def _small_tasks(monkeypatch):
    """Splits tiny weights into pieces, and the pieces among tasks, as happens to real ones."""
    monkeypatch.setattr("dtype_lint.scan.batches._PIECE_BYTES", 3000)
    monkeypatch.setattr(scanner, "_BYTES_PER_INPUT_BYTE", 0)
    monkeypatch.setattr(scanner, "_MIN_TASK_BYTES", 1000)


@pytest.fixture
def jobs(monkeypatch):
    """Each job, as the worker receives it."""
    done, call = [], job.WorkerJob.__call__
    monkeypatch.setattr(job.WorkerJob, "__call__", lambda self: done.append(self) or call(self))
    return done


def json_of(source, targets="fp16", **options):
    return as_json(dtype_lint.check_all([source], targets, **options))


@pytest.mark.parametrize("folder", CHECKPOINTS, ids=lambda path: path.name)
def test_every_layout_gives_the_json_of_one_process(folder):
    with ThreadPoolExecutor(3) as executor:
        assert json_of(folder, "fp16,nvfp4", executor=executor, jobs=3) == json_of(folder, "fp16,nvfp4")


def test_a_process_pool_gives_the_json_of_one_process_and_is_left_running():
    prompts = [" ".join(["word"] * 300)] * 2
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        for folder in (FIXTURES / "gemma4-patch-embedder", FIXTURES / "tiny-vae", QUANTIZED / "modelopt-nvfp4-stacked"):
            for options in ({"run": False}, {"prompt": prompts}):
                assert json_of(folder, executor=executor, **options) == json_of(folder, **options)


def test_experts_that_no_token_reaches_are_scanned_without_inputs(tmp_path, jobs):
    def plant(tensors):
        for name, tensor in tensors.items():
            if name.endswith("mlp.gate.weight"):
                tensor[:] = 0  # every token then goes to the first experts
            if ".experts.3.up_proj" in name:
                tensor[0, 0] = np.nan

    folder = edited(QUANTIZED / "qwen3moe-bf16", tmp_path, plant)
    shared = json_of(folder, executor=Recorder())
    pieces = [piece for each in jobs for piece in each.task.pieces]
    assert {not piece.products for piece in pieces if ".experts.3." in piece.weight.name} == {True}
    assert {not piece.products for piece in pieces if ".experts.0." in piece.weight.name} == {False}
    assert len({(piece.weight, piece.start) for piece in pieces}) == len(pieces)
    assert "experts.3.up_proj" in shared
    assert shared == json_of(folder)


def test_a_task_holds_only_its_own_files_and_inputs(tmp_path, jobs):
    folder = shutil.copytree(QUANTIZED / "modelopt-nvfp4-stacked", tmp_path / "model")
    (folder / "unrelated.txt").write_text("text")
    executor = Recorder()
    json_of(folder, executor=executor, jobs=4)
    assert not any(b"unrelated" in sent or b"config.json" in sent for sent in executor.sent)
    stacks = [piece for each in jobs for piece in each.task.pieces if piece.products and piece.weight.experts]
    shares = [piece for piece in stacks if 2 * (piece.stop - piece.start) <= piece.weight.matrix[0]]
    assert shares
    assert all(sum(bool(each.size) for each in piece.products[0].inputs) < piece.weight.experts for piece in shares)


def test_no_token_or_download_link_is_sent_or_returned(hub):
    executor = Recorder()
    assert json_of(REPO, executor=executor) == json_of(REPO)
    assert executor.sent
    for secret in (TOKEN, hub.files_url, hub.endpoint):
        assert not any(secret.encode() in data for data in (*executor.sent, *executor.returned))


def test_a_worker_asks_for_each_download_link_once(hub, jobs):
    hub.folder = LLAMA
    json_of(REPO, executor=Recorder(), jobs=4)
    asked = [path for server, path, _ in hub.requests if server == "hub" and path.endswith(".safetensors")]
    assert len(jobs) > 2
    assert len(asked) == 2 * len(set(asked))  # once for the header, and once for all the tasks


def test_a_crash_on_a_worker_gives_its_place_but_not_its_message(monkeypatch):
    def crash(_):
        raise ValueError(f"https://files.example/model?signature={TOKEN}")

    monkeypatch.setattr(job.WorkerJob, "__call__", crash)
    executor = Recorder()
    with pytest.raises(RuntimeError, match=r"ValueError at .*test_executors.py:\d+ \(worker on "):
        dtype_lint.check(LLAMA, executor=executor, run=False)
    assert not any(TOKEN.encode() in data for data in executor.returned)


def test_a_worker_whose_install_differs_only_in_its_table_of_names_is_refused(tmp_path):
    """That table tells the scan which weights are embeddings or experts."""
    package = shutil.copytree(ROOT / "dtype_lint", tmp_path / "dtype_lint")
    names = shutil.copytree(ROOT / "rules", package / "rules") / "names.yaml"

    def reply():
        code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[1])"
        command = [sys.executable, "-c", code]
        return subprocess.check_output(command, input=request_for(None), cwd=tmp_path, timeout=120).strip()

    assert reply() == b"done"
    names.write_text(names.read_text().replace("embed", "embedded"))
    assert reply() == b"other version"


@pytest.mark.parametrize(
    ("change", "message"),
    [(os.remove, "every worker must see the folder"), (lambda path: os.truncate(path, 9), "the worker sees 9 bytes")],
)
def test_a_worker_that_sees_another_file_says_so(tmp_path, monkeypatch, change, message):
    shutil.copytree(LLAMA, tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    file = tmp_path / "model/model.safetensors"

    class Elsewhere(Recorder):
        def submit(self, *arguments):
            if not self.sent:
                change(file)
            return super().submit(*arguments)

    [error] = dtype_lint.check_all(["model"], executor=Elsewhere(), run=False).errors
    assert f"{file}: " in error.message
    assert message in error.message


def test_few_tasks_are_in_flight_and_ctrl_c_cancels_them():
    futures = []

    class FinishesOne(Recorder):
        def submit(self, *arguments):
            futures.append(Future() if futures else super().submit(*arguments))
            return futures[-1]

    @contextmanager
    def interrupt(label, total):
        def advance(count):
            raise KeyboardInterrupt

        yield advance

    with pytest.raises(KeyboardInterrupt):
        dtype_lint.check(LLAMA, executor=FinishesOne(), jobs=2, run=False, progress=interrupt)
    assert [future.cancelled() for future in futures] == [False, True, True, True]


@pytest.mark.parametrize("run", [True, False])
def test_progress_moves_in_steps_to_its_total(run):
    steps, totals = [], []

    @contextmanager
    def progress(label, total):
        totals.append(total)
        yield steps.append

    dtype_lint.check(LLAMA, "fp16", executor=Recorder(), jobs=2, run=run, progress=progress)
    assert len(steps) > 4
    assert [sum(steps)] == totals


def test_fix_reads_the_source_on_the_workers_and_its_copy_here(tmp_path, jobs):
    source = FIXTURES / "gemma4-patch-embedder"
    assert dtype_lint.fix(source, tmp_path / "copy", "fp16", executor=Recorder()).outcome == "written"
    assert {each.files.root for each in jobs} == {str(source)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheduler": " "}, "the scheduler is empty"),
        ({"scheduler": "127.0.0.1:1", "executor": Recorder()}, "not both"),
        ({"executor": "processes"}, "must be a concurrent.futures.Executor, not str"),
    ],
)
def test_unusable_options_are_refused(options, message):
    with pytest.raises(dtype_lint.UsageError, match=message):
        dtype_lint.check(LLAMA, **options)


def test_an_executor_that_was_shut_down_is_refused():
    executor = ThreadPoolExecutor(1)
    executor.shutdown()
    with pytest.raises(dtype_lint.UsageError, match="the executor takes no tasks"):
        dtype_lint.check(LLAMA, executor=executor)


@pytest.mark.parametrize("command", [("check",), ("card",), ("fix", "--dry-run", "--output-dir", "unused")])
def test_without_the_extra_a_scheduler_exits_2_with_the_install_command(monkeypatch, tmp_path, command):
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = cli(*command, shutil.copytree(LLAMA, tmp_path / "model"), "--scheduler", "127.0.0.1:1")
    assert (result.exit_code, "install dtype-lint[dask]" in result.stderr) == (2, True)


def test_a_check_without_a_cluster_imports_none_of_its_code():
    script = "import sys, dtype_lint.cli; dtype_lint.check(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script, LLAMA], capture_output=True, text=True, check=True).stdout
    assert "dtype_lint.scan.stream" in modules.split()
    assert {"dtype_lint.cluster", "dask", "distributed"}.isdisjoint(modules.split())
