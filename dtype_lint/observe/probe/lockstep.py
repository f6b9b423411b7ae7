"""Several forward passes that share one pass over the weights.

Each batch runs in a thread of its own, and only one runs at a time. A batch that needs a weight stops
and asks. When all have stopped, one weight is loaded and handed to every batch that asked for it.
"""

import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import torch

from dtype_lint.observe.probe.failures import raise_if_fatal
from dtype_lint.observe.probe.loading.sources import Source


class WeightRequest(NamedTuple):
    source: Source
    rows: tuple[int, int] | None
    # A batch looks up only the pieces of a table that hold its tokens.
    is_lookup: bool = False

    @property
    def key(self) -> tuple[str, int | None, tuple[int, int] | None]:
        return self.source.name, self.source.expert_number, self.rows


Fetch = Callable[[WeightRequest], torch.Tensor]


class _Runner(threading.Thread):
    def __init__(self, work: Callable[[Fetch], None]) -> None:
        super().__init__(daemon=True)
        self.error: BaseException | None = None
        self._work = work
        self._requests: queue.SimpleQueue[WeightRequest | None] = queue.SimpleQueue()
        self.replies: queue.SimpleQueue[torch.Tensor | BaseException] = queue.SimpleQueue()

    def run(self) -> None:
        try:
            self._work(self._fetch)
        except BaseException as error:
            self.error = error
        self._requests.put(None)

    def _fetch(self, request: WeightRequest) -> torch.Tensor:
        self._requests.put(request)
        reply = self.replies.get()
        if isinstance(reply, BaseException):
            raise reply
        return reply

    def next_request(self) -> WeightRequest | None:
        """None when the pass has ended. An error that is not the model's fault is raised, to stop the others."""
        request = self._requests.get()
        if request is None and self.error is not None:
            raise_if_fatal(self.error)
        return request


class Lockstep:
    def __init__(self, read: Fetch, urgency: Callable[[WeightRequest], Any]) -> None:
        """`urgency` is a sort key that puts the requests of the batches that are furthest behind first."""
        self._read = read
        self._urgency = urgency

    def run(self, passes: Sequence[Callable[[Fetch], None]]) -> list[BaseException | None]:
        """The error of each pass, if it had one."""
        runners = [_Runner(work) for work in passes]
        waiting: dict[_Runner, WeightRequest] = {}
        last = None
        try:
            for runner in runners:
                runner.start()
                if request := runner.next_request():
                    waiting[runner] = request
            while waiting:
                # A table that is being looked up is finished first, for every batch.
                unfinished = [request for request in waiting.values() if request.is_lookup and request.source is last]
                chosen = min(unfinished or waiting.values(), key=self._urgency)
                self._serve(chosen, waiting)
                last = chosen.source
        finally:
            for runner in waiting:
                runner.replies.put(CancelledError())
        return [runner.error for runner in runners]

    def _serve(self, chosen: WeightRequest, waiting: dict[_Runner, WeightRequest]) -> None:
        reply: torch.Tensor | BaseException
        try:
            reply = self._read(chosen)
        except Exception as error:
            raise_if_fatal(error)
            reply = error
        for runner in [runner for runner, request in waiting.items() if request.key == chosen.key]:
            runner.replies.put(reply)
            if request := runner.next_request():
                waiting[runner] = request
            else:
                del waiting[runner]
