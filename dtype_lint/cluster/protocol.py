"""What is sent to a worker, and what comes back.

A worker is always asked to call `pickle.loads` on some bytes. So a scheduler passes on plain bytes, and needs no
dtype-lint, and a worker compares versions before it unpickles any of our classes. Other versions must be able to
call `serve` and read its reply, so its name, its arguments and the form of the reply must stay as they are.
"""

import hashlib
import os
import pickle
import socket
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from dtype_lint.errors import SourceError, UsageError
from dtype_lint.knowledge.shipped import SHIPPED
from dtype_lint.version import __version__

# The worker's name, the outcome, and either the pickled result or some text.
Reply = tuple[str, str, Any]

SAME_INSTALL = "install the same dtype-lint on every worker"


@cache
def installed_version() -> str:
    """With a digest of the code and its tables of names, since installs from two commits can have one version."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in (*sorted(package.rglob("*.py"), key=Path.as_posix), *sorted(SHIPPED.glob("*.yaml"))):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return f"{__version__} (code {digest.hexdigest()[:8]})"


class _CallOfServe:
    def __init__(self, work: Callable[[], object] | None) -> None:
        self._arguments = installed_version(), pickle.dumps(work, pickle.HIGHEST_PROTOCOL)

    def __reduce__(self) -> tuple[Callable[[str, bytes], Reply], tuple[str, bytes]]:
        return serve, self._arguments


def request_for(work: Callable[[], object] | None) -> bytes:
    """Bytes for which `pickle.loads` does the work and returns a Reply. With no work, it only compares versions."""
    return pickle.dumps(_CallOfServe(work))


def serve(version: str, pickled_work: bytes) -> Reply:
    """Runs on the worker. Errors are returned as text: a raised one would be logged, along with its causes."""
    name = f"{socket.gethostname()}, process {os.getpid()}"
    if version != installed_version():
        return name, "other version", installed_version()
    try:
        work = pickle.loads(pickled_work)
        return name, "done", pickle.dumps(work() if work else None, pickle.HIGHEST_PROTOCOL)
    except SourceError as error:
        return name, "unreadable", str(error)
    except Exception as error:
        # Another library's message can quote a signed URL or a header.
        place = traceback.extract_tb(error.__traceback__)[-1]
        return name, "crashed", f"{type(error).__name__} at {place.filename}:{place.lineno}"


def result_of(reply: Reply) -> Any:
    name, outcome, content = reply
    if outcome == "other version":
        raise UsageError(
            f"a worker ({name}) has dtype-lint {content}, but this is {installed_version()}; {SAME_INSTALL}"
        )
    if outcome == "unreadable":
        raise SourceError(f"{content} (worker on {name})")
    if outcome == "crashed":
        raise RuntimeError(f"{content} (worker on {name})")
    return pickle.loads(content)


def not_installed(worker: str, error: ImportError) -> UsageError:
    return UsageError(f"{worker} has no dtype-lint, or one of another version ({error}); {SAME_INSTALL}")
