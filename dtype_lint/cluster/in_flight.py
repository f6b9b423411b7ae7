"""Keeping a bounded number of tasks with the workers, and taking their results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from dtype_lint.cluster.job import WorkerJob
from dtype_lint.cluster.protocol import request_for, result_of
from dtype_lint.cluster.workers import AnyFuture, Workers
from dtype_lint.scan.task import ScanResult, ScanTask
from dtype_lint.util.progress import Advance

# Each worker thread has its next task waiting, so it does not idle while a result travels.
_TASKS_PER_SLOT = 2
# Results wait here for slower tasks that were sent before them. This limits how many can.
_HELD_PER_SLOT = 8


class TaskQueue:
    """Results are taken in the order of their tasks, so that sums are rounded alike however the workers finish."""

    def __init__(self, tasks: Iterable[ScanTask] = ()) -> None:
        self.unsent = deque(tasks)
        self.sent: deque[AnyFuture] = deque()


class InFlight:
    def __init__(
        self,
        workers: Workers,
        make_job: Callable[[ScanTask], WorkerJob],
        advance: Advance,
        on_side_result: Callable[[ScanResult], None],
    ) -> None:
        self._workers = workers
        self._make_job = make_job
        self._advance = advance
        self._on_side_result = on_side_result
        # Tasks that the run is not waiting for. They go only to worker threads that would otherwise be idle.
        self.side = TaskQueue()
        self._running: set[AnyFuture] = set()
        self._finished: dict[AnyFuture, ScanResult] = {}

    def results(self, queue: TaskQueue) -> Iterator[ScanResult]:
        while queue.unsent or queue.sent:
            self._send(queue, _TASKS_PER_SLOT * self._workers.slots)
            self._send(self.side, self._workers.slots)
            if self._running:
                self._receive()
            yield from self._take(queue)
            for result in self._take(self.side):
                self._on_side_result(result)

    def cancel(self) -> None:
        self._workers.cancel(self._running)

    def _send(self, queue: TaskQueue, limit: int) -> None:
        while queue.unsent and len(self._running) < limit and len(queue.sent) < _HELD_PER_SLOT * self._workers.slots:
            future = self._workers.submit(request_for(self._make_job(queue.unsent.popleft())))
            self._running.add(future)
            queue.sent.append(future)

    def _receive(self) -> None:
        for future, reply in self._workers.replies(self._running).items():
            self._running.remove(future)
            self._finished[future], count = result_of(reply)
            self._advance(count)

    def _take(self, queue: TaskQueue) -> Iterator[ScanResult]:
        while queue.sent and queue.sent[0] in self._finished:
            yield self._finished.pop(queue.sent.popleft())
