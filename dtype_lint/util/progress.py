"""How long work tells the user of its progress and its troubles, without knowing of terminals."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from msgspec import Struct

Item = TypeVar("Item")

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


class Work(Struct, eq=False):
    label: str
    total: int | None
    in_bytes: bool = True
    done: int = 0


# What is being done, in the order in which it began. It is None unless the command shows it on a terminal.
_ongoing: list[Work] | None = None
_counting = threading.Lock()


@contextmanager
def watching() -> Iterator[list[Work]]:
    global _ongoing
    _ongoing = []
    try:
        yield _ongoing
    finally:
        _ongoing = None


@contextmanager
def shown(label: str, total: int | None, *, in_bytes: bool = True) -> Iterator[Advance]:
    """The command's `Progress`."""
    ongoing, work = [] if _ongoing is None else _ongoing, Work(label, total, in_bytes)

    def advance(count: int) -> None:
        with _counting:
            work.done += count

    ongoing.append(work)
    try:
        yield advance
    finally:
        ongoing.remove(work)


def in_steps(label: str, items: Iterable[Item], total: int) -> Iterable[Item]:
    """For a loop that reads no weights, and that is long for a large model. Each item is one step."""

    def counted() -> Iterator[Item]:
        with shown(label, total, in_bytes=False) as advance:
            for item in items:
                yield item
                advance(1)

    return items if _ongoing is None else counted()


def expect_more(count: Callable[[], int]) -> None:
    """Add to the total of the present work, once it is known that some weights will be read again."""
    if _ongoing and (work := _ongoing[-1]).total is not None:
        work.total += count()
