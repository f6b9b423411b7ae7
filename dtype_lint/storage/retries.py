"""When to repeat a failed request, when to give up, and what to tell the user meanwhile."""

import math
import threading
from collections.abc import Callable
from time import monotonic
from typing import TypeVar

from dtype_lint.errors import SourceError
from dtype_lint.util.progress import notices
from dtype_lint.util.threads import pause

OUTAGE_SECONDS = 300
FIRST_WAIT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 15
# The Hub's quotas reset every five minutes.
_LONGEST_REQUESTED_WAIT_SECONDS = 330
# For failures that waiting is unlikely to cure.
_QUICK_ATTEMPTS = 3
# Shorter interruptions are common in a long download, and not worth a message.
_SILENT_SECONDS = 5
_SECONDS_BETWEEN_NOTICES = 60

_Result = TypeVar("_Result")


class Transient(Exception):
    """A failure that may not happen again, so the request is worth retrying."""

    def __init__(self, cause: str, wait: float | None = None, *, is_outage: bool = True) -> None:
        super().__init__(cause)
        # The seconds that the server asked us to wait.
        self.wait = wait
        # Whether it is worth waiting minutes for. Any other failure gets only a few quick attempts.
        self.is_outage = is_outage


class Outage:
    """What all the requests for one source share, so that many threads give one message and give up together."""

    def __init__(self, source: str, server: str = "the Hub", *, has_answered: bool = True) -> None:
        self.source = source
        self.server = server
        # Until the server has replied once, a failure more likely means that this machine has no network.
        self.has_answered = has_answered
        self.is_given_up = False
        self._lock = threading.Lock()
        self._announced_at = -math.inf
        self._is_announced = False

    def announce(self, failure: Transient, seconds_left: float) -> None:
        with self._lock:
            if monotonic() - self._announced_at < _SECONDS_BETWEEN_NOTICES:
                return
            self._announced_at, self._is_announced = monotonic(), True
        notices.warning("%s: %s. Retrying for up to %.0f more seconds.", self.source, failure, seconds_left)

    def announce_end(self) -> None:
        with self._lock:
            was_announced, self._is_announced = self._is_announced, False
        if was_announced and not self.is_given_up:
            notices.warning("%s: %s is answering again.", self.source, self.server)


class Retries:
    """Follows the failures in a row of one request, and waits after each."""

    def __init__(self, subject: str, outage: Outage) -> None:
        self._subject = subject
        self._outage = outage
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._first_failure_at: float | None = None
        # From the first failure to the start of the latest attempt.
        self._retried_for = 0.0
        self._next_wait = FIRST_WAIT_SECONDS
        self._quick_attempts = 0
        self._is_long = False

    def succeeded(self) -> None:
        if self._is_long:
            self._outage.announce_end()
        self._start_afresh()

    def wait_after(self, failure: Transient) -> None:
        """Raises SourceError when it is time to give up."""
        if self._first_failure_at is None:
            self._first_failure_at = monotonic()
        self._raise_if_hopeless(failure)
        # A server that asks for no wait at all must not be flooded for five minutes.
        wait = max(self._next_wait, failure.wait or 0)
        self._next_wait = min(2 * self._next_wait, _LONGEST_WAIT_SECONDS)
        elapsed = monotonic() - self._first_failure_at
        if elapsed + wait >= _SILENT_SECONDS and not self._quick_attempts:
            self._is_long = True
            self._outage.announce(failure, max(OUTAGE_SECONDS - elapsed, wait))
        pause(wait)
        self._retried_for = monotonic() - self._first_failure_at

    def _raise_if_hopeless(self, failure: Transient) -> None:
        outage, problem = self._outage, f"{self._subject}: {failure}"
        self._quick_attempts = 0 if failure.is_outage and outage.has_answered else self._quick_attempts + 1
        if self._quick_attempts >= _QUICK_ATTEMPTS:
            raise SourceError(f"{problem}; gave up after {_QUICK_ATTEMPTS} attempts") from None
        if failure.wait and failure.wait > _LONGEST_REQUESTED_WAIT_SECONDS:
            outage.is_given_up = True
            raise SourceError(f"{problem}, and {outage.server} asks for a wait of {failure.wait:.0f} s") from None
        if self._retried_for >= OUTAGE_SECONDS or outage.is_given_up:
            outage.is_given_up = True
            raise SourceError(f"{problem}; gave up waiting for {outage.server} to recover") from None


def with_retries(request: Callable[[], _Result], subject: str, outage: Outage) -> _Result:
    """Repeats the request while it raises Transient. `subject` is what a message names if it is given up."""
    retries = Retries(subject, outage)
    while True:
        try:
            result = request()
        except Transient as failure:
            retries.wait_after(failure)
        else:
            retries.succeeded()
            outage.has_answered = True
            return result
