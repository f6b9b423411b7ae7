"""How long work tells the user of its progress and its troubles, without knowing of terminals."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

# Called with each count of bytes done, from any thread.
Advance = Callable[[int], None]
# Called with a label and the total bytes, if known, around each stretch of work.
Progress = Callable[[str, int | None], AbstractContextManager[Advance]]


# For what a user should hear while the work goes on, such as a wait for the Hub.
notices = logging.getLogger("dtype_lint")
# With no handler at all, Python would print warnings by itself, and the Python functions must print nothing.
notices.addHandler(logging.NullHandler())


@contextmanager
def no_progress(label: str, total: int | None) -> Iterator[Advance]:
    yield lambda _: None
