"""Waiting for a loopback Hub to recover, by a fake clock. The checkpoints are synthetic."""

import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub import constants

import dtype_lint
from dtype_lint.storage.hub import HubStore
from tests.support.checkpoints import QUANTIZED, noise, save
from tests.support.hub_server import REPO
from tests.support.running import cli

FILE = "model.safetensors"


@pytest.fixture
def store(hub, tmp_path):
    hub.folder = save(tmp_path / "repo", {"a": noise(1000, 500)}, {})
    return HubStore(REPO, "main")


def down_for(hub, seconds, fault):
    hub.fault_for = lambda *_: fault if hub.clock.now() < seconds else None


@pytest.mark.parametrize("fault", [500, 503, 522, 429, "quota", "reset", "silence", "trickle"])
def test_five_minutes_of_outage_resume_where_the_read_stopped(fault, hub, store, monkeypatch):
    if fault == "silence":
        monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.05)
    hub.faults.append("cut")
    down_for(hub, 300, fault)
    assert store.read_bytes(FILE) == (hub.folder / FILE).read_bytes()
    assert hub.clock.now() >= 300
    assert hub.sent < 1.01 * hub.size()
    assert 3 < len(hub.requests) < 40


def test_five_minutes_of_refused_connections(hub, store):
    def recover():
        if hub.clock.now() >= 299:
            hub.restart_file_server()

    hub.stop_file_server()
    hub.clock.after_sleep = recover
    assert store.read_bytes(FILE) == (hub.folder / FILE).read_bytes()
    assert hub.clock.now() >= 299


@pytest.mark.parametrize(("fault", "cause"), [(503, "HTTP 503"), ("reset", "broke"), ("trickle", "stalled")])
def test_a_longer_outage_is_given_up_once(fault, cause, hub, store):
    hub.always = fault
    with pytest.raises(dtype_lint.SourceError, match=f"{FILE}: .*{cause}.*gave up"):
        store.read_bytes(FILE)
    given_up_at = hub.clock.now()
    assert 300 <= given_up_at < 400
    with pytest.raises(dtype_lint.SourceError, match="gave up"):
        store.read_bytes(FILE)
    assert hub.clock.now() < given_up_at + 30


def test_each_outage_gets_its_own_five_minutes(hub, store):
    hub.faults.extend([*[503] * 20, "cut", *[503] * 20, "cut", *[503] * 20])
    assert store.read_bytes(FILE) == (hub.folder / FILE).read_bytes()
    assert hub.clock.now() > 600


def test_retry_after_is_obeyed_and_never_shortens_a_wait(hub, store):
    hub.faults.extend([429, "quota", 500])
    store.read_bytes(FILE)
    assert hub.clock.sleeps == [0.25, 280, 1]


def test_many_threads_give_one_message_a_minute(hub, tmp_path):
    hub.folder = save(tmp_path / "repo", {f"t{n}": np.ones((1100, 1000), np.float32) for n in range(4)}, {})
    expected = cli("check", REPO)
    down_for(hub, 290, 503)
    result = cli("check", REPO)
    assert (result.exit_code, result.stdout, expected.stderr) == (0, expected.stdout, "")
    *waiting, last = result.stderr.splitlines()
    assert 3 <= len(waiting) <= 6
    assert waiting[0].startswith("org/model: HTTP 503. Retrying for up to")
    # One thread's sleep moves the clock of all, so another may take its download for stalled.
    assert all("Retrying for up to" in line for line in waiting)
    assert last == "org/model: the Hub is answering again."


def test_a_short_interruption_is_not_mentioned(hub):
    hub.faults.extend([503, "cut"])
    assert cli("check", REPO).stderr == ""


def test_the_python_functions_log_and_print_nothing(hub, caplog, capfd):
    hub.folder = QUANTIZED / "llama-bf16"
    down_for(hub, 100, 503)
    assert dtype_lint.check(REPO) is not None
    assert {record.name for record in caplog.records} == {"dtype_lint"}
    assert capfd.readouterr() == ("", "")


def test_an_outage_that_begins_before_the_listing(hub):
    hub.api_faults.extend([503] * 22)
    assert FILE in HubStore(REPO, "main").files
    assert hub.clock.now() > 250


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_refusal_fails_quickly(status, hub, store):
    hub.api_faults.append(status)
    with pytest.raises(dtype_lint.SourceError):
        HubStore(REPO, "main")
    hub.always = status
    with pytest.raises(dtype_lint.SourceError, match=f"HTTP {status}"):
        store.read_bytes(FILE)
    assert hub.clock.now() < 1


def test_no_network_at_the_start_fails_quickly(hub, monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        result = cli("check", REPO)
    assert (result.exit_code, len(result.stderr.splitlines()), hub.clock.now() < 1) == (2, 1, True)
    assert "cannot connect" in result.stderr


@pytest.mark.parametrize("run", [False, True])
def test_ctrl_c_ends_the_waits_of_every_thread(run, hub):
    """Python itself waits for the threads here, where the command line would exit without them."""
    hub.folder, hub.always = QUANTIZED / "llama-bf16", "quota"
    script = f"import logging, dtype_lint; logging.basicConfig(); dtype_lint.check({REPO!r}, run={run})"
    with subprocess.Popen(
        [sys.executable, "-c", script],
        env=os.environ | hub.env,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as running:
        try:
            assert b"Retrying" in running.stderr.readline()
            running.send_signal(signal.SIGINT)
            assert running.wait(60) == -signal.SIGINT
        finally:
            running.kill()
