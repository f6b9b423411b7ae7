"""Running a checkpoint's tokenizer, template or processor in a process of its own, within limits of time and memory.

These are programs, and a bad one can loop for ever, fill the memory or abort its process. Each of the other files here
is a script for that process. They import nothing of the package, so that it starts quickly.
"""

import marshal
import os
import signal
import subprocess
import sys
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dtype_lint.errors import DtypeLintError

# Each request adds to the time that is allowed, so that neither a large vocabulary nor many prompts use it up.
_SECONDS_PER_MEGABYTE = 1
# Libraries start a thread for each core, and the stacks of those would count against the memory limit.
_ONE_THREAD = dict.fromkeys(("RAYON_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class ResourceLimits(NamedTuple):
    seconds: float
    mebibytes: int
    seconds_per_request: float = 0.02


class Refused(Exception):
    """The job could not do what was asked. The message says why."""

    def __init__(self, message: str, error_type: str | None = None) -> None:
        """`error_type` names the class of the exception that the job raised, if it raised one."""
        super().__init__(message)
        self.error_type = error_type


class PastLimit(Refused):
    """The job ran out of time or memory, or crashed. It refuses every later request for the same reason."""


class Confined:
    def __init__(self, job: str, limits: ResourceLimits) -> None:
        """Starts the script named `job`, and does not wait for it. It ends on `close`, or when this is collected."""
        self._job, self._limits, self._seconds_left = job, limits, limits.seconds
        self._has_started = False
        self._stopped: str | None = None
        here = Path(__file__).parent
        # -P keeps this folder off the path of imports.
        command = [sys.executable, "-P", str(here / "serve.py"), str(here / f"{job}.py"), str(limits.mebibytes)]
        pipe = subprocess.PIPE
        try:
            self._process: Any = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=os.environ | _ONE_THREAD
            )
        except OSError as cause:
            raise DtypeLintError(f"the process that runs the {job} could not start: {cause}") from cause
        self.close = weakref.finalize(self, _end, self._process)

    def call(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the script's `job`. The arguments and the result are plain data."""
        if self._stopped:
            raise PastLimit(self._stopped)
        self._wait_for_start()
        request = marshal.dumps((method, arguments))
        allowed = self._seconds_left + self._limits.seconds_per_request + _SECONDS_PER_MEGABYTE * len(request) / 1e6
        start = time.monotonic()
        try:
            self._process.stdin.writelines((marshal.dumps(allowed), request))
            self._process.stdin.flush()
            outcome, value, seconds = marshal.load(self._process.stdout)
        except (EOFError, OSError):
            raise self._stop(self._cause_of_exit(is_late=time.monotonic() - start >= allowed)) from None
        self._seconds_left = max(allowed - seconds, 0)
        if outcome == "memory":
            raise self._stop(self._too_large)
        if outcome == "error":
            error_type, messages = value
            raise Refused(messages[0][:250], error_type) from Exception(*messages)
        return value

    def _wait_for_start(self) -> None:
        """The checkpoint has no part in the script's imports, so they are neither timed nor blamed on it."""
        if not self._has_started:
            try:
                problem = marshal.load(self._process.stdout)
            except EOFError:
                problem = f"it ended with status {self._process.wait()}"
            if problem:
                raise DtypeLintError(f"the process that runs the {self._job} could not start: {problem}")
            self._has_started = True

    @property
    def _too_large(self) -> str:
        return f"it needs more than {self._limits.mebibytes:,} MiB of memory"

    def _cause_of_exit(self, *, is_late: bool) -> str:
        status = self._process.wait()
        if is_late:
            return f"it took more than {self._limits.seconds:g} s"
        if status == -signal.SIGABRT:  # as Rust does when it is refused memory
            return self._too_large
        if status == -signal.SIGSEGV or status > 0:
            return "it crashed"
        raise DtypeLintError(f"the process that runs the {self._job} was ended by signal {-status}")

    def _stop(self, reason: str) -> PastLimit:
        self._stopped = reason
        self.close()
        return PastLimit(reason)


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()
