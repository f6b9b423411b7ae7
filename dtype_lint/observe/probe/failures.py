"""Telling a model that cannot be run, which is skipped, from a probe that died, which is an error."""

import errno
import importlib.util
import re
from collections.abc import Iterator
from traceback import walk_tb

from dtype_lint.errors import DtypeLintError
from dtype_lint.results.findings import Peak
from dtype_lint.util.text import install_command

# These only look at values that the model has already computed, so an error in them is a bug of ours.
_WATCHING_MODULES = ("dtype_lint.observe.probe.watching.observer", "dtype_lint.reference.outputs.distance")
_MACHINE_ERRNOS = (errno.ENOMEM, errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.EIO)
# torch, Python's threads and the dynamic loader raise general error types, so only their words tell the cause.
_OUT_OF_RESOURCES = re.compile(
    r"(can't|cannot|could not|failed to|unable to) (allocate|start new thread|create a primitive|map segment)"
    r"|not enough memory|out of memory|bad_alloc|resource temporarily unavailable|too many open files",
    re.IGNORECASE,
)


class CannotProbe(Exception):
    """The model, or one kind of input, cannot be run. The message says why."""


class NonFiniteOutput(Exception):
    """The model ran, and its output holds NaN or Inf even in float32."""

    def __init__(self, first: Peak) -> None:
        self.first = first


class ProbeDied(DtypeLintError):
    """The machine, and not the checkpoint, kept the probe from finishing."""


def raise_if_fatal(error: BaseException) -> None:
    """Returns only if the error is one that the model's code or files can cause."""
    for cause in _causes(error):
        if isinstance(cause, DtypeLintError):
            raise cause
        if _is_ours(cause) and not _is_fatal(cause):
            raise cause
        if _is_fatal(cause):
            raise ProbeDied(
                f"the probe could not finish ({_one_line(cause)}). The machine may be short of memory, threads "
                "or disk space. Free some, or use shorter prompts or smaller images."
            ) from error


def reason_to_skip(error: BaseException) -> str:
    """An error from transformers or torch, in one line. A fatal error is raised instead."""
    raise_if_fatal(error)
    if isinstance(error, CannotProbe):
        return str(error)
    return torchvision_advice(error) or _one_line(error)


def torchvision_advice(error: BaseException) -> str | None:
    """None unless the error is that torchvision is missing."""
    needs_torchvision = any("torchvision" in str(cause).lower() for cause in _causes(error))
    if needs_torchvision and importlib.util.find_spec("torchvision") is None:
        return f"its processor needs torchvision; {install_command('vision')}"
    return None


def _causes(error: BaseException) -> Iterator[BaseException]:
    """transformers often wraps the real error in one of its own."""
    seen: set[int] = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        seen.add(id(cause))
        yield cause
        cause = cause.__cause__ or cause.__context__


def _is_ours(error: BaseException) -> bool:
    frames = walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__") in _WATCHING_MODULES for frame, _ in frames)


def _is_fatal(error: BaseException) -> bool:
    if isinstance(error, MemoryError | SystemError) or not isinstance(error, Exception):
        return True
    if isinstance(error, OSError) and error.errno in _MACHINE_ERRNOS:
        return True
    return isinstance(error, RuntimeError | ImportError | OSError) and bool(_OUT_OF_RESOURCES.search(str(error)))


def _one_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}".removesuffix(": ")
