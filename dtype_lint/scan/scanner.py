"""Running the scan's tasks on a pool of threads."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import CancelledError, Executor, as_completed
from contextlib import nullcontext
from typing import Self

import numpy as np

from dtype_lint.scan.batches import Batch, is_interpreter_bound, scan_batches, stage_batches
from dtype_lint.scan.measure import Wanted
from dtype_lint.scan.stream import WeightStream
from dtype_lint.scan.tally import ScanPlan
from dtype_lint.scan.task import ScanResult, ScanTask, UnfinishedTask
from dtype_lint.storage.store import Store
from dtype_lint.util.progress import Advance
from dtype_lint.weights.weight import Weight


class Scanner:
    """Leaving its `with` block stops the tasks that are still running, at their next read."""

    def __init__(
        self,
        store: Store,
        plan: ScanPlan,
        wanted: Mapping[Weight, Sequence[Wanted]],
        executor: Executor,
        threads: int,
        advance: Advance,
    ) -> None:
        self.result = ScanResult()
        # The weights that a run has read already.
        self.done: set[Weight] = set()
        self.store = store
        self.plan = plan
        self.wanted = wanted
        self.executor = executor
        self.threads = threads
        self._advance = advance
        self._stopped = threading.Event()
        self._failure: UnfinishedTask | None = None
        self._one_at_a_time = threading.Lock()

    def __enter__(self) -> Self:
        # glibc returns freed memory to the system above a threshold that follows the largest block freed
        # so far. One large block now keeps each tile's arrays from being paged in afresh.
        np.empty(16 << 20, np.uint8)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def stream(self, stages: Sequence[Sequence[Weight]]) -> WeightStream:
        return WeightStream(self, [self.batches(weights) for weights in stages])

    def batches(self, stage: Sequence[Weight]) -> list[Batch]:
        return stage_batches(stage, self.wanted, self.store)

    def scan(self, weights: Sequence[Weight]) -> None:
        left = [weight for weight in weights if weight not in self.done]
        self._run(ScanTask(self.plan, pieces) for pieces in scan_batches(left, self.wanted, self.store))

    def _run(self, tasks: Iterable[ScanTask]) -> None:
        """After a failed read, no further task starts, and what the running ones have found is still merged."""
        for future in as_completed([self.executor.submit(self._run_task, task) for task in tasks]):
            self.result.merge(future.result())
        if self._failure:
            raise self._failure

    def _run_task(self, task: ScanTask) -> ScanResult:
        alone = is_interpreter_bound(task.pieces, self.store)
        with self._one_at_a_time if alone else nullcontext():
            try:
                return ScanResult() if self._failure else task.run(self.store, self.on_bytes)
            except UnfinishedTask as failure:
                self._failure = self._failure or failure
                return failure.result

    def on_bytes(self, count: int) -> None:
        if self._stopped.is_set():
            raise CancelledError
        self._advance(count)
