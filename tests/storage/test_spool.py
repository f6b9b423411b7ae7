"""Work that reads a Hub source several times downloads it once. The Hub is a loopback server."""

import errno
import os
import shutil
import tempfile
from contextlib import closing

import numpy as np
import pytest

import dtype_lint
from dtype_lint.collect import downloads
from dtype_lint.storage.spool import Spool
from dtype_lint.storage.store import Span
from tests.support.checkpoints import QUANTIZED
from tests.support.drafts import files_in
from tests.support.hub_server import REPO
from tests.support.running import cli

ORIGINAL, EXPORT = QUANTIZED / "llama-bf16", QUANTIZED / "ct-fp8-block"


@pytest.fixture
def opened(monkeypatch):
    """The temporary files that spools have opened."""
    files, make = [], tempfile.TemporaryFile

    def recording(*arguments, **options):
        file = make(*arguments, **options)
        files.extend([file] if options.get("prefix") == "dtype-lint-" else [])
        return file

    monkeypatch.setattr(tempfile, "TemporaryFile", recording)
    return files


def test_a_spool_gives_exactly_the_bytes_that_it_was_given(tmp_path):
    random = np.random.default_rng(0)
    contents = {file: random.integers(256, size=300, dtype=np.uint8) for file in "ab"}
    is_held = {file: np.zeros(300, bool) for file in contents}
    with closing(Spool(tmp_path, dict.fromkeys(contents, 300))) as spool:
        for step in range(3000):
            file, begin = random.choice(["a", "b"]), int(random.integers(300))
            end = min(begin + int(random.integers(1, 12)), 300)
            if step % 20 == 0:
                spool.put(Span(file, begin, end), contents[file][begin:end])
                is_held[file][begin:end] = True
            data = spool.get(Span(file, begin, end))
            assert np.array_equal(data, contents[file][begin:end]) if is_held[file][begin:end].all() else data is None
        assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("remote", [ORIGINAL, EXPORT])
def test_either_side_of_a_comparison_is_downloaded_once(remote, hub, opened):
    hub.folder = remote
    source, reference = (REPO if folder == remote else folder for folder in (EXPORT, ORIGINAL))
    found = dtype_lint.check(source, reference=reference).reference
    local = dtype_lint.check(EXPORT, reference=ORIGINAL).reference
    assert (found.weights, found.outputs, found.outputs.not_compared) == (local.weights, local.outputs, None)
    assert hub.sent <= 1.2 * hub.size()
    assert [file.closed for file in opened] == [True]


def test_fix_downloads_once(hub, tmp_path, opened):
    assert dtype_lint.fix(REPO, tmp_path / "remote", "fp16").outcome == "written"
    assert hub.sent <= 1.2 * hub.size()
    assert [file.closed for file in opened] == [True]
    dtype_lint.fix(hub.folder, tmp_path / "local", "fp16")
    assert files_in(tmp_path / "remote")["model.safetensors"] == files_in(tmp_path / "local")["model.safetensors"]


def test_a_plain_check_and_a_local_source_save_nothing(hub, opened):
    dtype_lint.check(REPO)
    dtype_lint.check(EXPORT, reference=ORIGINAL)
    assert opened == []


def test_the_copy_is_removed_after_a_failure(hub, opened):
    hub.folder, hub.always = EXPORT, 404
    with pytest.raises(dtype_lint.SourceError):
        dtype_lint.check(REPO, reference=ORIGINAL)
    assert [file.closed for file in opened] == [True]


@pytest.mark.parametrize("trouble", ["no room", "fills up", "held in memory"])
def test_with_no_usable_disk_it_says_so_and_downloads_again(trouble, hub, tmp_path, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def full_file(make=tempfile.TemporaryFile, **options):
        file = make(**options)
        file.write = refuse
        return file

    hub.folder = EXPORT
    expected = cli("check", REPO, "--reference", ORIGINAL)
    if trouble == "no room":
        usage = shutil.disk_usage(tmp_path)._replace(free=1 << 30)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    elif trouble == "fills up":
        monkeypatch.setattr(tempfile, "TemporaryFile", full_file)
    else:
        (tmp_path / "mounts").write_text("tmpfs / tmpfs rw 0 0\n")
        monkeypatch.setattr(downloads, "_MOUNTS", tmp_path / "mounts")
        monkeypatch.delenv("TMPDIR", raising=False)
    hub.sent = 0
    result = cli("check", REPO, "--reference", ORIGINAL)
    assert (result.exit_code, result.stdout, expected.stderr) == (expected.exit_code, expected.stdout, "")
    assert (result.stderr.count("downloaded more than once"), hub.sent > 1.2 * hub.size()) == (1, True)
