"""Answers the requests for one script: `serve.py SCRIPT MEBIBYTES`, with marshalled data on stdin and stdout."""

import faulthandler
import importlib.util
import marshal
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO


def main(script: str, mebibytes: str) -> None:
    # What a library prints must not end up among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        job = _load(script)
    except Exception as error:
        _send(replies, next(_messages(error)))
        return
    with suppress(ImportError, ValueError, OSError):  # only Linux enforces such a limit
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (int(mebibytes) << 20,) * 2)
    _send(replies, None)
    while True:
        allowed = marshal.load(sys.stdin.buffer)
        # This ends the process even inside a library's native code, and even if the parent is gone.
        faulthandler.dump_traceback_later(allowed, exit=True)
        start = time.monotonic()
        outcome = _answer(job)
        faulthandler.cancel_dump_traceback_later()
        _send(replies, (*outcome, time.monotonic() - start))


def _load(script: str) -> Any:
    spec: Any = importlib.util.spec_from_file_location("job", script)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.job


def _answer(job: Any) -> tuple[str, Any]:
    try:
        method, arguments = marshal.load(sys.stdin.buffer)
        return "done", getattr(job, method)(*arguments)
    except MemoryError:
        return "memory", None
    except BaseException as error:  # a panic in a library's Rust is not an Exception
        return "error", (type(error).__name__, list(_messages(error)))


def _messages(error: BaseException) -> Iterator[str]:
    """The error's message, and then that of its cause."""
    for link in filter(None, (error, error.__cause__ or error.__context__)):
        words = " ".join(str(link)[:2000].split())
        yield words if type(link) is Exception else f"{type(link).__name__}: {words}"


def _send(replies: BinaryIO, reply: Any) -> None:
    replies.write(marshal.dumps(reply))
    replies.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
