"""A thread pool whose threads stop waiting when their work is abandoned."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import contextmanager

_this_thread = threading.local()
# Held while a setting of the whole process is changed, such as BLAS's threads or torch's default dtype.
# Otherwise a second check could save the changed value, and restore that one at its end.
PROCESS_SETTINGS = threading.RLock()


class ThreadPool(ThreadPoolExecutor):
    """Shutting it down with `cancel_futures` also ends any `pause` in its threads.

    Python waits for a pool's threads before it exits, so a long sleep in one would outlast Ctrl-C.
    """

    def __init__(self, count: int, name: str) -> None:
        self._abandoned = threading.Event()
        super().__init__(count, name, setattr, (_this_thread, "abandoned", self._abandoned))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if cancel_futures:
            self._abandoned.set()
        super().shutdown(wait, cancel_futures=cancel_futures)


def pause(seconds: float) -> None:
    """Sleep. In a ThreadPool, raise CancelledError as soon as the pool's work is abandoned."""
    abandoned: threading.Event | None = getattr(_this_thread, "abandoned", None)
    if abandoned is None:
        time.sleep(seconds)
    elif abandoned.wait(seconds):
        raise CancelledError


@contextmanager
def workers(count: int) -> Iterator[Executor]:
    executor = ThreadPool(count, "dtype-lint")
    try:
        yield executor
    finally:
        # After an error or Ctrl-C, a worker may be waiting on the network. It stops at its next read.
        executor.shutdown(wait=False, cancel_futures=True)
