"""The workers behind an executor. Placing tasks, and running them again when a worker dies, is the executor's job."""

import pickle
import uuid
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Executor, wait
from contextlib import contextmanager
from typing import Any

from dtype_lint.cluster.protocol import Reply, not_installed
from dtype_lint.errors import SourceError, UsageError

# A future of concurrent.futures, or one of Dask's.
AnyFuture = Any

WAIT_SECONDS = 1.0


class Workers(ABC):
    # How many tasks can run at once.
    slots: int

    def __init__(self, source: str) -> None:
        self._source = source
        # A worker keeps its token and its download links for the tasks of one check.
        self.check_id = uuid.uuid4().hex

    @abstractmethod
    def submit(self, request: bytes) -> AnyFuture: ...

    @abstractmethod
    def replies(self, running: Collection[AnyFuture]) -> dict[AnyFuture, Reply]:
        """The replies of the finished tasks, after waiting a moment for one. Raises if they can never finish."""

    @abstractmethod
    def cancel(self, running: Collection[AnyFuture]) -> None: ...

    def _lost(self, cause: str) -> SourceError:
        return SourceError(f"{self._source}: the workers could not finish reading it: {cause}")

    @contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise not_installed("a worker", error) from None
        except CancelledError:
            raise self._lost("a task was cancelled, or the connection to the cluster was lost") from None
        except BrokenExecutor as error:
            raise self._lost(str(error)) from None


class ExecutorWorkers(Workers):
    def __init__(self, executor: Executor, slots: int, source: str) -> None:
        super().__init__(source)
        self._executor = executor
        self.slots = slots

    def submit(self, request: bytes) -> AnyFuture:
        try:
            with self._explaining_failures():
                return self._executor.submit(pickle.loads, request)
        except RuntimeError as error:
            raise UsageError(f"the executor takes no tasks: {error}") from None

    def replies(self, running: Collection[AnyFuture]) -> dict[AnyFuture, Reply]:
        wait(running, WAIT_SECONDS, FIRST_COMPLETED)
        with self._explaining_failures():
            # What `wait` returns leaves out a future that was cancelled before it started.
            return {future: future.result() for future in running if future.done()}

    def cancel(self, running: Collection[AnyFuture]) -> None:
        for future in running:
            future.cancel()
