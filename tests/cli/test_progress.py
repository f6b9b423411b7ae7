"""Long work shows a bar with the time left, on a terminal."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

import dtype_lint
from dtype_lint.util import progress
from tests.support import small_language_model as small
from tests.support.checkpoints import FIXTURES, QUANTIZED, load, save
from tests.support.progress import is_steady, shares_done

# The command, on a disk that is slow until stdin is closed.
SLOWED = """
import select, sys
from dtype_lint.__main__ import main
from dtype_lint.storage.local import LocalReader

fill = LocalReader._fill
LocalReader._fill = lambda *arguments: (select.select([sys.stdin], [], [], 0.3), fill(*arguments))[1]
main()
"""


def slowed(*arguments, stderr):
    command, env = [sys.executable, "-c", SLOWED, *arguments], os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, env=env)


@pytest.mark.parametrize("command", [["check"], ["card"], ["fix", "--output-dir", "copy"]], ids=lambda words: words[0])
def test_a_small_model_that_is_slow_gets_a_bar_with_the_time_left(command, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(FIXTURES.parent))
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "model", {f"m{number}.weight": np.ones((500, 500), np.float32) for number in range(100)})
    ours, theirs = pty.openpty()
    with slowed(*command, "model", stderr=theirs) as child:
        os.close(theirs)
        shown = b""
        while not re.search(rb"Reading model .*/100\.0 MB.*\d:\d\d:\d\d\S* left", shown):
            shown += os.read(ours, 4096)  # It raises if the command ends first.
        child.stdin.close()
        with suppress(OSError):
            while os.read(ours, 4096):
                pass
        report = child.stdout.read()
    os.close(ours)
    assert (child.returncode, b"\x1b" in report) == (0, False)
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l"), "the cursor is hidden while the bar is shown"


def test_a_log_gets_no_bar(tmp_path):
    save(tmp_path, {f"m{number}.weight": np.ones((500, 500), np.float32) for number in range(6)})
    with slowed("check", tmp_path, "--jobs", "1", stderr=subprocess.PIPE) as child:
        assert child.stderr.read() == b""


def test_the_bar_counts_every_pass_that_prompts_need(tmp_path):
    model = small.write(tmp_path, small.tensors())
    prompts = [f"{'one bell ' * 20}{number}" for number in range(100)]
    assert is_steady(shares_done(model, prompt=prompts)["Reading"])


def test_the_bars_count_every_pass_that_images_need():
    shares = shares_done(FIXTURES / "tiny-vae", deep=True)
    assert {label: (round(own[-1], 1), max(own) < 1.05) for label, own in shares.items()} == {
        "Reading": (1, True),
        "Running": (1, True),
    }


def test_the_steps_around_the_scan_are_counted_to_their_end(tmp_path, monkeypatch):
    source = QUANTIZED / "llama-bf16"
    save(tmp_path, load(source), shards=3)
    begun, new_work = [], progress.Work
    monkeypatch.setattr(progress, "Work", lambda *fields: begun.append(new_work(*fields)) or begun[-1])
    with progress.watching() as ongoing:
        dtype_lint.check(tmp_path, "fp16")
    counted = {work.label: work.done for work in begun if work.done == work.total}
    assert (counted["Reading headers"], counted["Sorting tensors"]) == (3, len(load(source)))
    assert (counted["Judging for fp16"] > 0, ongoing) == (True, [])
