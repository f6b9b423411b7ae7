"""Letting clean-up run when the process is told to stop.

The code that makes a temporary folder sets these handlers, so that Python callers are covered as well as the command.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import FrameType

from dtype_lint.errors import Interrupted

# Python's default for these ends the process at once. Windows has no SIGHUP.
_FATAL = [signal.Signals[name] for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def signals_raise() -> AbstractContextManager[None]:
    """Make SIGTERM and SIGHUP unwind the stack, as Ctrl-C does. A handler that the program has set stays."""

    def interrupt(number: int, _: FrameType | None) -> None:
        raise Interrupted(f"stopped by {signal.Signals(number).name}", number)

    return _handled([number for number in _FATAL if signal.getsignal(number) is signal.SIG_DFL], interrupt)


@contextmanager
def signals_postponed() -> Iterator[None]:
    """A signal that arrives during the block, such as a second Ctrl-C, takes effect after it."""
    arrived: list[int] = []
    # None stands for a handler that was set outside Python, which could not be put back.
    numbers = [number for number in (signal.SIGINT, *_FATAL) if signal.getsignal(number) is not None]
    try:
        with _handled(numbers, lambda number, _: arrived.append(number)):
            yield
    finally:
        if arrived:
            signal.raise_signal(arrived[0])


@contextmanager
def _handled(numbers: list[signal.Signals], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    # Only the main thread may set a handler.
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)
