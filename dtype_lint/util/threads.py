"""A thread pool whose threads stop waiting when their work is abandoned."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context

_this_thread = threading.local()
# Held while a setting of the whole process is changed, such as BLAS's threads or torch's default dtype.
# Otherwise a second check could save the changed value, and restore that one at its end.
PROCESS_SETTINGS = threading.RLock()


class ThreadPool(ThreadPoolExecutor):
    """Shutting it down with `cancel_futures` also ends any `pause` in its threads.

    Python waits for a pool's threads before it exits, so a long sleep in one would outlast Ctrl-C.
    """

    def __init__(self, count: int, name: str) -> None:
        self.abandoned = threading.Event()
        super().__init__(count, name, setattr, (_this_thread, "pool", self))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if cancel_futures:
            self.abandoned.set()
        super().shutdown(wait, cancel_futures=cancel_futures)


def pause(seconds: float) -> None:
    """Sleep. In a ThreadPool, raise CancelledError as soon as the pool's work is abandoned."""
    pool: ThreadPool | None = getattr(_this_thread, "pool", None)
    if pool is None:
        time.sleep(seconds)
    elif pool.abandoned.wait(seconds):
        raise CancelledError


def share_out(work: Callable[[int], None], items: Sequence[int]) -> None:
    """Do the work in this thread, except what the idle threads of its ThreadPool take first.

    It never waits for work that has not begun, so it cannot block a pool whose threads all call it.
    """
    pool: ThreadPool | None = getattr(_this_thread, "pool", None)
    # Other threads take the items from the end, and this one from the start.
    offered = {item: pool.submit(copy_context().run, work, item) for item in items[:0:-1]} if pool else {}
    for item in items:
        if item not in offered or offered[item].cancel():
            work(item)
        else:
            offered[item].result()


@contextmanager
def workers(count: int) -> Iterator[Executor]:
    executor = ThreadPool(count, "dtype-lint")
    try:
        yield executor
    finally:
        # After an error or Ctrl-C, a worker may be waiting on the network. It stops at its next read.
        executor.shutdown(wait=False, cancel_futures=True)
