"""The output folder appears whole or not at all, and never where it would harm something else."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import constants

from dtype_lint.errors import EditError, UsageError
from dtype_lint.repair.write import shards
from dtype_lint.repair.write.draft import Draft
from dtype_lint.results.repairs import Multiply
from dtype_lint.util.progress import no_progress
from tests.support.checkpoints import ROOT, noise, save
from tests.support.drafts import files_in, opened, write
from tests.support.hub_server import REPO

WRITER = """
import resource
from pathlib import Path
import click
from dtype_lint.cli.terminal import exit_on_errors
from tests.support.drafts import write

@click.command()
@click.argument("source")
@click.argument("output", type=Path)
@click.option("--limit", default=0)
def main(source, output, limit):
    if limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    with exit_on_errors():
        write(source, output)

main()
"""


@pytest.fixture
def source(tmp_path):
    return save(tmp_path / "source", {"a": noise(300, 300), "b": noise(3)}, {})


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def start_writer(*arguments, env=None):
    command = [sys.executable, "-B", "-c", WRITER, *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, env=os.environ | (env or {}), stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("full", r"already holds \.hidden"),
        ("file", "is a file"),
        ("file/out", "cannot write: Not a directory"),
        ("source", "source's folder"),
        ("source/new/out", "source's folder"),
        ("link/out", "source's folder"),
        ("cache/models--org--model/out", "Hub cache"),
        ("loop", "is a file"),
        ("x" * 300, "too long"),
    ],
)
def test_an_unusable_output_is_refused_at_once(source, tmp_path, monkeypatch, output, message):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    (tmp_path / "full").mkdir()
    (tmp_path / "full/.hidden").touch()
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to(source)
    (tmp_path / "loop").symlink_to("loop")
    before = sorted(tmp_path.rglob("*"))
    for named in (source, source / "model.safetensors"):
        with pytest.raises(UsageError, match=message):
            Draft(tmp_path / output, str(named))
    assert sorted(tmp_path.rglob("*")) == before


def test_the_current_folder_is_not_replaced(source, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    with pytest.raises(UsageError, match="current folder"):
        Draft(tmp_path / "here", str(source))


def test_a_read_only_disk_is_refused_at_once(source, tmp_path, monkeypatch):
    def refuse(**_):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)
    with pytest.raises(UsageError, match="out: cannot write: Read-only"):
        Draft(tmp_path / "out", str(source))


def test_the_folder_appears_only_when_it_is_kept(source, tmp_path):
    output = tmp_path / "new/deep/out"
    for is_kept in (False, True):
        with Draft(output, str(source)) as draft:
            assert names_in(tmp_path) == ["source"]
            draft.write(opened(source), [], no_progress)
            draft.add_file("record.json", b"old")
            draft.add_file("record.json", b"new")
            assert names_in(output.parent) == [draft.path.name]
            if is_kept:
                draft.keep()
    assert names_in(output.parent) == ["out"]
    assert files_in(output) == files_in(source) | {"record.json": b"new"}


def test_an_empty_folder_is_filled_or_left_as_it_was(source, tmp_path):
    (tmp_path / "real").mkdir(mode=0o700)
    (tmp_path / "out").symlink_to("real")
    with Draft(tmp_path / "out", str(source)) as draft:
        draft.write(opened(source), [], no_progress)
    assert (names_in(tmp_path), names_in(tmp_path / "real")) == (["out", "real", "source"], [])
    write(source, tmp_path / "out")
    assert files_in(tmp_path / "real") == files_in(source)
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o700


def test_a_folder_that_was_filled_meanwhile_is_not_replaced(source, tmp_path):
    with Draft(tmp_path / "new/out", str(source)) as draft:
        draft.write(opened(source), [], no_progress)
        (tmp_path / "new/out").mkdir()
        (tmp_path / "new/out/theirs").touch()
        with pytest.raises(UsageError, match="already holds theirs"):
            draft.keep()
    assert (names_in(tmp_path / "new"), names_in(tmp_path / "new/out")) == (["out"], ["theirs"])


def test_a_draft_whose_last_write_failed_cannot_be_kept(source, tmp_path):
    with Draft(tmp_path / "out", str(source)) as draft:
        draft.write(opened(source), [], no_progress)
        with pytest.raises(EditError):
            draft.write(opened(draft.path), [Multiply("b", 1e60)], no_progress)
        with pytest.raises(ValueError, match="succeeded"):
            draft.keep()
    assert names_in(tmp_path) == ["source"]


def test_a_file_that_the_library_cannot_open_is_not_kept(source, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "copy_span", lambda *_: None)
    with pytest.raises(EditError, match=r"out/model\.safetensors: the safetensors library cannot open it"):
        write(source, tmp_path / "out", Multiply("b", 2))
    assert names_in(tmp_path) == ["source"]


def test_space_is_checked_before_writing(source, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1_100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with Draft(tmp_path / "out", str(source)) as draft:
        with pytest.raises(UsageError, match=r"not enough space .* 1\.2 MB are needed, and 1\.1 MB are free"):
            draft.write(opened(source), [], no_progress)
        assert not draft.path.exists()


def test_a_failure_to_save_that_is_reported_only_once_leaves_nothing(source, tmp_path, monkeypatch):
    failures = [OSError(errno.EIO, os.strerror(errno.EIO))]

    def fail_once(_):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(os, "fsync", fail_once)
    with pytest.raises(UsageError, match="out: cannot write: Input/output error"):
        write(source, tmp_path / "out")
    assert names_in(tmp_path) == ["source"]


def test_a_write_that_the_disk_refuses_leaves_nothing(source, tmp_path):
    writer = start_writer(source, tmp_path / "new/out", "--limit", 50_000)
    assert writer.communicate(timeout=60)[1] == f"error: {tmp_path / 'new/out'}: cannot write: File too large\n"
    assert (writer.returncode, names_in(tmp_path)) == (2, ["source"])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_a_download_leaves_nothing(hub, source, tmp_path, stop):
    hub.folder, hub.always = source, "stall"
    # A signal that the test's own process ignores, as under nohup, would be ignored by the writer too.
    previous = signal.signal(stop, signal.SIG_DFL)
    writer = start_writer(REPO, tmp_path / "new/out", env=hub.env)
    signal.signal(stop, previous)
    assert hub.stalled.wait(60)
    assert len(names_in(tmp_path / "new")) == 1
    writer.send_signal(stop)
    assert writer.communicate(timeout=60)[1].endswith(f", so {tmp_path / 'new/out'} was not written\n")
    assert (writer.returncode, (tmp_path / "new").exists()) == (128 + stop, False)


def test_a_second_signal_waits_for_the_clean_up(source, tmp_path, monkeypatch):
    remove = shutil.rmtree

    def interrupted_removal(*arguments, **options):
        signal.raise_signal(signal.SIGTERM)
        remove(*arguments, **options)

    monkeypatch.setattr(shutil, "rmtree", interrupted_removal)
    with pytest.raises(KeyboardInterrupt), Draft(tmp_path / "new/out", str(source)) as draft:
        draft.write(opened(source), [], no_progress)
    assert names_in(tmp_path) == ["source"]
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_one_draft_can_be_the_source_of_another(source, tmp_path):
    output = tmp_path / "new/out"

    def write_twice(finish):
        with Draft(output, str(source)) as first, Draft(output, str(source)) as second:
            first.write(opened(source), [], no_progress)
            second.write(opened(first.path), [], no_progress)
            finish(second)

    with pytest.raises(KeyboardInterrupt, match=r"^stopped by SIGTERM, so [^,]+ was not written$"):
        write_twice(lambda _: signal.raise_signal(signal.SIGTERM))
    assert names_in(tmp_path) == ["source"]
    write_twice(Draft.keep)
    assert (names_in(output.parent), files_in(output)) == (["out"], files_in(source))


def test_another_thread_can_write(source, tmp_path):
    with ThreadPoolExecutor(1) as executor:
        executor.submit(write, source, tmp_path / "out").result()
    assert files_in(tmp_path / "out") == files_in(source)
