"""Output and exit codes."""

import io
import logging
import os
import shutil
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from click.exceptions import Exit

from dtype_lint.errors import DtypeLintError, Interrupted
from dtype_lint.report.style import safe_for_logs
from dtype_lint.util.progress import notices
from dtype_lint.util.text import printable
from dtype_lint.util.urls import with_urls_cleaned

EXIT_FINDINGS = 1
EXIT_ERROR = 2
EXIT_INTERRUPTED = 130
COLOUR_CHOICES = ("auto", "always", "never")


def prepare_streams() -> None:
    """Make stdout and stderr safe to write to, however the process was started."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # closed by the caller, who wants only the exit code
            setattr(sys, name, Path(os.devnull).open("w", errors="backslashreplace"))  # noqa: SIM115
        elif isinstance(getattr(stream, "buffer", None), io.RawIOBase):
            # With PYTHONUNBUFFERED, Python ignores a write that a full disk cut short.
            buffered = io.BufferedWriter(stream.buffer)
            setattr(sys, name, io.TextIOWrapper(buffered, stream.encoding, stream.errors, line_buffering=True))


def flush_streams() -> None:
    """Drop any output that cannot be written. Otherwise Python tries again as it exits, fails, and exits 120."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def emit(text: str) -> None:
    encoding = sys.stdout.encoding or "ascii"
    try:
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except BrokenPipeError:
        pass  # the reader has what it wanted, and the exit code should still be the verdict's
    except OSError as cause:
        raise DtypeLintError(f"cannot write to stdout: {cause.strerror}") from cause


def say(message: str) -> None:
    with suppress(OSError):
        print(safe_for_logs(printable(with_urls_cleaned(message))), file=sys.stderr, flush=True)


class _NoticePrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def _printing_notices() -> Iterator[None]:
    printer = _NoticePrinter()
    notices.addHandler(printer)
    try:
        yield
    finally:
        notices.removeHandler(printer)


def text_width(*, to_file: bool) -> int:
    is_known = "COLUMNS" in os.environ or (sys.stdout.isatty() and not to_file)
    return max(min(shutil.get_terminal_size().columns, 100), 60) if is_known else 80


def wants_colour(when: str, *, to_file: bool) -> bool:
    if when != "auto":
        return when == "always"
    if to_file or os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (sys.stdout.isatty() and os.environ.get("TERM") != "dumb")


@contextmanager
def exit_on_errors() -> Iterator[None]:
    """Print any failure as one line and exit 2. Python would exit 1 on a crash, which means "faults were found"."""
    try:
        with _printing_notices():
            yield
    except Exit:
        raise
    except BaseException as error:  # Exception would miss a Rust library's panic, and a library's sys.exit
        raise Exit(report_failure(error)) from None


def report_failure(error: BaseException) -> int:
    """Say what stopped the command, and return its exit code."""
    if isinstance(error, Interrupted):
        say(f"error: {error}")
        return 128 + error.signal_number
    if isinstance(error, KeyboardInterrupt):
        return EXIT_INTERRUPTED
    if os.environ.get("DTYPE_LINT_DEBUG"):
        with suppress(OSError):
            sys.stderr.write(with_urls_cleaned("".join(traceback.format_exception(error))))
    if isinstance(error, DtypeLintError | OSError):
        say(f"error: {error}")
    elif isinstance(error, MemoryError):
        say("error: out of memory. A lower --jobs needs less.")
    else:
        say(
            f"error: dtype-lint crashed ({type(error).__name__}: {error}). This is a bug in dtype-lint, "
            "and says nothing about the checkpoint. DTYPE_LINT_DEBUG=1 shows where."
        )
    return EXIT_ERROR
