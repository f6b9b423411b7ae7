"""Whatever happens to the process or its streams, there is no traceback, and exit code 1 means only faults."""

import os
import resource
import shlex
import signal
import subprocess
import sys
import tomllib

import numpy as np
import pytest

from tests.support.checkpoints import ROOT, noise, save, with_value
from tests.support.running import COMMAND, cli

BUFFERED = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}


@pytest.fixture(autouse=True)
def _models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "sound", {"a.weight": noise(4, 4)})
    save(tmp_path / "faulty", {"a.weight": with_value(noise(4, 4), 1, np.nan)})


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("check faulty >/dev/full", 2, "error: cannot write to stdout: No space left on device\n"),
        ("check sound >/dev/full 2>&1", 2, ""),
        ("schema report >/dev/full", 2, "error: cannot write to stdout: No space left on device\n"),
        ("--help >/dev/full", 2, "error: [Errno 28] No space left on device\n"),
        ("check --absent 2>/dev/full", 2, ""),
        ("check sound >&-", 0, ""),
        ("check faulty -o report.txt >&- 2>&- <&-", 1, ""),
        ("check ./absent 2>&-", 2, ""),
    ],
)
def test_full_and_closed_streams(line, code, message):
    script = f"exec {shlex.join(COMMAND)} {line}"
    result = subprocess.run(["sh", "-c", script], env=BUFFERED, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (code, "", message)


def test_a_report_that_is_cut_short_without_buffering(tmp_path):
    with (tmp_path / "report.txt").open("w") as report:
        result = subprocess.run(
            [*COMMAND, "check", "faulty"],
            stdout=report,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
            check=False,
        )
    assert (result.returncode, result.stderr) == (2, b"error: cannot write to stdout: File too large\n")


def test_help_into_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, "--help"], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("numpy", "code", "message"),
    [
        ("import signal; signal.raise_signal(signal.SIGINT)", 130, ""),
        ("raise ImportError('broken')", 2, "error: dtype-lint cannot start (ImportError: broken). Install it again.\n"),
    ],
)
def test_the_installed_command_while_it_imports(numpy, code, message, tmp_path):
    (tmp_path / "numpy.py").write_text(numpy)
    module, function = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["dtype-lint"].split(
        ":"
    )
    result = subprocess.run(
        [sys.executable, "-c", f"from {module} import {function}; {function}()", "--version"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stderr) == (code, message)


class PanicException(BaseException):
    """What a library written in Rust raises."""


@pytest.mark.parametrize("error", [PanicException("index out of range"), SystemExit(0), EOFError()], ids=repr)
def test_anything_unexpected_is_our_bug(error, monkeypatch):
    def crash(*_, **__):
        raise error

    monkeypatch.setattr("dtype_lint.api.check_with", crash)
    result = cli("check", "sound")
    assert (result.exit_code, "a bug in dtype-lint" in result.stderr) == (2, True)


def test_a_step_summary_for_a_folder_whose_name_is_not_utf_8(tmp_path):
    folder = (tmp_path / "faulty").rename(os.fsdecode(b"caf\xe9"))
    result = cli("check", folder, "--output-format", "github", env={"GITHUB_STEP_SUMMARY": "summary.md"})
    assert (result.exit_code, "NaN" in (tmp_path / "summary.md").read_text()) == (1, True)
