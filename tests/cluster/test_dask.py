"""--scheduler, against real `dask scheduler` and `dask worker` processes. test_executors.py has the details."""

import os
import shutil
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest
from distributed import Client

import dtype_lint
from dtype_lint.cluster import dask_workers
from dtype_lint.report.json import as_json
from tests.support.checkpoints import QUANTIZED, ROOT
from tests.support.dask_cluster import DaskCluster, wait_until
from tests.support.hub_server import REPO, TOKEN
from tests.support.running import COMMAND, cli, process

LLAMA = QUANTIZED / "llama-bf16"
AS_JSON = ("--target", "fp16,nvfp4", "--output-format", "json")


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    with closing(DaskCluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        cluster.add_worker()
        cluster.add_worker()
        cluster.wait_for_workers(2)
        yield cluster


@pytest.fixture
def cluster(tmp_path_factory):
    with closing(DaskCluster(tmp_path_factory.mktemp("cluster"))) as cluster:
        yield cluster


@pytest.mark.parametrize("run", ["--run", "--no-run"])
def test_two_workers_give_the_json_of_one_process(two_workers, monkeypatch, run):
    monkeypatch.chdir(ROOT)  # the workers run in another folder
    command = ("check", "fixtures/gemma4-patch-embedder", "fixtures/quantized/ct-nvfp4-moe", *AS_JSON, run)
    alone, shared = cli(*command), cli(*command, "--scheduler", two_workers.address)
    assert (shared.exit_code, shared.stdout, shared.stderr) == (1, alone.stdout, "")


def test_card_and_fix_take_a_scheduler_and_so_does_the_config(two_workers, tmp_path):
    folder, config = shutil.copytree(LLAMA, tmp_path / "model"), tmp_path / "dtype-lint.toml"
    config.write_text(f'scheduler = "{two_workers.address}"')
    with Client(two_workers.address, set_as_default=False) as client:
        for command in (
            ("card", folder, "--scheduler", two_workers.address),
            ("fix", folder, "--output-dir", tmp_path / "copy", "--config", config),
        ):
            before = tasks_done(client)
            assert cli(*command).exit_code == 0
            assert tasks_done(client) > before


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_a_dask_client_and_its_executor_can_be_given(two_workers):
    with Client(two_workers.address, set_as_default=False) as client:
        for executor in (client, client.get_executor()):
            before = tasks_done(client)
            assert as_json(dtype_lint.check(LLAMA, executor=executor)) == as_json(dtype_lint.check(LLAMA))
            assert tasks_done(client) > before


def test_a_worker_killed_during_its_download_changes_nothing(cluster, hub):
    hub.folder = LLAMA
    expected = as_json(dtype_lint.check(REPO, "fp16"))
    workers = {
        f"Bearer hf_worker{number}": cluster.add_worker(
            hub.env | {"HF_TOKEN": f"hf_worker{number}", "HF_HUB_DOWNLOAD_TIMEOUT": "60"}
        )
        for number in range(2)
    }
    cluster.wait_for_workers(2)
    hub.requests.clear()

    with ThreadPoolExecutor(1) as background:
        checking = background.submit(
            dtype_lint.check, REPO, "fp16", scheduler=cluster.address, progress=stall_after_one_task(hub)
        )
        assert hub.stalled.wait(60)
        with Client(cluster.address, set_as_default=False) as client:
            busy = client.run(lambda dask_worker: len(dask_worker.state.executing) and os.getpid())
        [reader] = [worker for worker in workers.values() if worker.pid in busy.values()]
        reader.kill()
        assert as_json(checking.result(60)) == expected

    assert workers.keys() & {token for _, _, token in hub.requests}
    assert [secret for secret in (TOKEN, "hf_worker", hub.files_url) if secret in cluster.logs()] == []


def test_a_result_that_is_lost_with_its_worker_is_waited_for(cluster, monkeypatch):
    silent, gather = cluster.add_worker(), Client.gather
    cluster.wait_for_workers(1)
    monkeypatch.setattr(dask_workers, "_REPLY_SECONDS", 4)
    replacing = threading.Timer(5, lambda: (silent.kill(), cluster.add_worker()))

    def gather_from_a_silent_worker(*arguments, **options):
        if replacing.ident is None:
            silent.send_signal(signal.SIGSTOP)
            replacing.start()
        return gather(*arguments, **options)

    monkeypatch.setattr(Client, "gather", gather_from_a_silent_worker)
    try:
        shared = dtype_lint.check(LLAMA, run=False, scheduler=cluster.address)
    finally:
        replacing.cancel()
    assert as_json(shared) == as_json(dtype_lint.check(LLAMA, run=False))


def stall_after_one_task(hub):
    @contextmanager
    def progress(label, total):
        yield lambda _: hub.faults or hub.stalled.is_set() or hub.faults.append("stall")

    return progress


def test_a_worker_that_cannot_read_gives_one_error_and_an_incomplete_report(cluster, hub):
    cluster.add_worker(hub.env | {"HF_HUB_OFFLINE": "1"}, threads=4)
    cluster.wait_for_workers(1)
    result = process("check", REPO, "--isolated", "--no-run", "--scheduler", cluster.address, env=hub.env, text=True)
    [error] = result.stderr.splitlines()
    assert (result.returncode, "model.safetensors: not in the worker's Hub cache" in error) == (2, True)
    assert "INCOMPLETE CHECK" in result.stdout


def test_ctrl_c_leaves_no_task_on_the_cluster_and_a_lost_scheduler_exits_2(cluster, hub):
    cluster.add_worker(hub.env)
    cluster.wait_for_workers(1)
    hub.folder, hub.always = LLAMA, "stall"
    command = [*COMMAND, "check", REPO, "--isolated", "--no-run", "--scheduler", cluster.address]

    with Client(cluster.address, set_as_default=False) as client:

        def wanted_tasks():
            return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

        # A test runner in the background may ignore SIGINT, and its children would too.
        restore = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        with subprocess.Popen(
            command, env=os.environ | hub.env, stderr=subprocess.PIPE, text=True, preexec_fn=restore
        ) as check:
            wait_until(wanted_tasks)
            check.send_signal(signal.SIGINT)
            assert (check.communicate(timeout=60)[1], check.returncode) == ("", 130)
        wait_until(lambda: not wanted_tasks())

        check = subprocess.Popen(command, env=os.environ | hub.env, stderr=subprocess.PIPE, text=True)
        wait_until(wanted_tasks)
    cluster.scheduler.kill()
    message = check.communicate(timeout=60)[1]
    assert (check.returncode, "was lost" in message, "Traceback" in message) == (2, True, False), message


def other_install(folder, version):
    package = shutil.copytree(ROOT / "dtype_lint", folder / "dtype_lint")
    if version:
        (package / "version.py").write_text(f'__version__ = "{version}"')
    else:
        (package / "__init__.py").write_text("raise ModuleNotFoundError(\"No module named 'dtype_lint'\")")
    return {"PYTHONPATH": str(folder)}


@pytest.mark.parametrize(("version", "message"), [("0.0.1", "has dtype-lint 0.0.1"), (None, "has no dtype-lint")])
def test_a_worker_with_another_install_is_refused_whenever_it_joins(cluster, tmp_path, version, message):
    good = cluster.add_worker()
    cluster.wait_for_workers(1)

    @contextmanager
    def replace_the_worker(label, total):
        good.kill()
        cluster.add_worker(other_install(tmp_path, version))
        yield lambda _: None

    with pytest.raises(dtype_lint.UsageError, match=message):
        dtype_lint.check(LLAMA, scheduler=cluster.address, progress=replace_the_worker)
    result = cli("check", LLAMA, "--scheduler", cluster.address)
    assert (result.exit_code, message in result.stderr, "tcp://127.0.0.1:" in result.stderr) == (2, True, True)


def test_a_cluster_with_no_workers_exits_2_and_so_does_one_that_loses_them(cluster, monkeypatch):
    monkeypatch.setattr(dask_workers, "WORKER_SECONDS", 0)
    result = cli("check", LLAMA, "--scheduler", cluster.address)
    assert (result.exit_code, f"{cluster.address} has no workers" in result.stderr) == (2, True)

    worker = cluster.add_worker()
    cluster.wait_for_workers(1)
    monkeypatch.setattr(dask_workers, "RESTART_SECONDS", 0)

    @contextmanager
    def kill_the_worker(label, total):
        worker.kill()
        yield lambda _: None

    [error] = dtype_lint.check_all([LLAMA], scheduler=cluster.address, progress=kill_the_worker).errors
    assert "has had no workers" in error.message


def test_an_address_with_no_scheduler_exits_2_without_its_password(monkeypatch):
    monkeypatch.setattr(dask_workers, "CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{silent.getsockname()[1]}"
        for address, message in (
            (f"tcp://me:secret@{place}", "no Dask scheduler answered"),
            (f"x://{place}", "scheme"),
            (f"tcp://{place}/status", "tcp://HOST:PORT"),
        ):
            result = cli("check", LLAMA, "--scheduler", address)
            assert (result.exit_code, message in result.stderr, "secret" in result.stderr) == (2, True, False)
