"""Connecting to the workers that the options ask for. A check that asks for none imports nothing from this folder."""

import importlib.util
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from dtype_lint.checkpoint.source import is_on_other_server
from dtype_lint.cluster.scanner import ClusterScanner
from dtype_lint.cluster.workers import ExecutorWorkers, Workers
from dtype_lint.errors import SourceError, UsageError
from dtype_lint.scan.scanner import Scanner
from dtype_lint.util.text import install_command
from dtype_lint.util.urls import without_secrets


class Cluster:
    def __init__(self, scheduler: str | None, executor: object, jobs: int) -> None:
        """Validates the options, and connects to nothing."""
        if scheduler is not None and executor is not None:
            raise UsageError("give a scheduler or an executor, not both")
        if scheduler is not None and importlib.util.find_spec("distributed") is None:
            raise UsageError(f"--scheduler needs Dask; {install_command('dask')}")
        if scheduler is None and not (isinstance(executor, Executor) or _is_dask(executor, "client", "Client")):
            raise UsageError(f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}")
        self._address = scheduler and without_secrets(scheduler.strip())
        self._executor = executor
        self._jobs = jobs

    @contextmanager
    def scanners(self, source: str, base: str | None) -> Iterator[Callable[..., Scanner]]:
        """Connects, and gives what to call in place of `Scanner`."""
        for address in filter(None, (source, base)):
            if (name := without_secrets(address)) != address and is_on_other_server(address):
                raise SourceError(
                    f"{name}: workers would need this URL's signature or password, and secrets are never sent to "
                    "them. Check it without a cluster, or name it as s3:// or the like, so that workers use their "
                    "own credentials"
                )
        with self._connect(without_secrets(source)) as workers:
            yield partial(ClusterScanner, workers=workers)

    def _connect(self, source: str) -> AbstractContextManager[Workers]:
        """An executor or a client that the caller made is left running."""
        executor = self._executor
        if isinstance(executor, Executor) and not _is_dask(executor, "cfexecutor", "ClientExecutor"):
            return nullcontext(ExecutorWorkers(executor, self._jobs, source))
        from dtype_lint.cluster import dask_workers

        if self._address is not None:
            return dask_workers.connected(self._address, source)
        return nullcontext(dask_workers.borrowed(executor, source))


def _is_dask(value: object, module: str, name: str) -> bool:
    """Whoever made a Dask object has imported its module already."""
    return isinstance(value, getattr(sys.modules.get(f"distributed.{module}"), name, ()))
