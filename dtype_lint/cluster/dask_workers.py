"""The workers of a Dask cluster. Only this file imports Dask.

It uses Dask's own futures. The executor that Dask wraps around them logs a traceback for each result that is on
its way when a check stops, and never finishes a future whose result it failed to fetch.
"""

import asyncio
import logging
import pickle
import threading
import time
import uuid
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import wait
from contextlib import contextmanager
from typing import Any

import dask.config
from distributed import Client, KilledWorker
from distributed.client import ClosedClientError

from dtype_lint.cluster.protocol import Reply, not_installed, request_for, result_of
from dtype_lint.cluster.workers import WAIT_SECONDS, AnyFuture, Workers
from dtype_lint.errors import UsageError

# How long to wait for the scheduler to answer, for its first worker, and for a new worker once all have gone.
CONNECT_SECONDS = 5.0
WORKER_SECONDS = 5.0
RESTART_SECONDS = 60.0
# A scheduler that is silent for this long counts as lost.
_REPLY_SECONDS = 120.0
_WATCH_SECONDS = 2.0
_POLL_SECONDS = 0.1


class DaskWorkers(Workers):
    def __init__(self, client: Client, options: Mapping[str, Any], source: str) -> None:
        """`options` are keywords of `Client.submit`."""
        super().__init__(source)
        self._client = client
        self._options = options
        self._one_finished = threading.Event()
        if client.status != "running" or client.scheduler is None:
            raise UsageError("the Dask client is not connected to a scheduler")
        self._name = f"the Dask scheduler at {client.scheduler.address}"
        deadline = time.monotonic() + WORKER_SECONDS
        while not (threads := self._threads()):
            if time.monotonic() > deadline:
                raise UsageError(f"{self._name} has no workers; start some with `dask worker`")
            time.sleep(_POLL_SECONDS)
        self.slots = threads
        self._watched_at = self._workers_seen_at = time.monotonic()

    def refuse_other_versions(self) -> None:
        """Ask every worker now, so that a long scan does not fail on this later. Each task asks again."""
        for address, reply in self._client.run(pickle.loads, request_for(None), on_error="return").items():
            if isinstance(reply, ImportError):
                raise not_installed(f"the worker at {address}", reply)
            # Any other error comes from a worker that is shutting down.
            if not isinstance(reply, Exception):
                result_of((address, *reply[1:]))

    def submit(self, request: bytes) -> AnyFuture:
        # A task of the run holds its layer's inputs, which can be more than the 10 MB that Dask warns of.
        with self._connected(), dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            future = self._client.submit(pickle.loads, request, key=f"dtype-lint-{uuid.uuid4().hex}", **self._options)
        future.add_done_callback(lambda _: self._one_finished.set())
        return future

    def replies(self, running: Collection[AnyFuture]) -> dict[AnyFuture, Reply]:
        self._one_finished.clear()
        if not any(future.done() for future in running):
            self._one_finished.wait(WAIT_SECONDS)
        self._watch_workers()
        if not (finished := [future for future in running if future.done()]):
            return {}
        try:
            with self._connected(), self._explaining_failures():
                return dict(zip(finished, self._fetch(finished), strict=True))
        except KilledWorker as error:
            raise self._lost(f"several workers died on one task, most recently {error.last_worker.address}") from None

    def _fetch(self, finished: list[AnyFuture]) -> list[Reply]:
        """A result that was lost with its worker is computed again, which takes any time while the cluster lives."""

        async def gather() -> Any:
            return await self._client.gather(finished, asynchronous=True)

        fetching = asyncio.run_coroutine_threadsafe(gather(), self._client.loop.asyncio_loop)
        try:
            while not fetching.done():
                wait([fetching], WAIT_SECONDS)
                self._watch_workers()
            return list(fetching.result())
        finally:
            fetching.cancel()

    def cancel(self, running: Collection[AnyFuture]) -> None:
        """The scheduler drops a task that no client wants. Unlike `Client.cancel`, this waits for no reply."""
        for future in running:
            future.release()

    def _watch_workers(self) -> None:
        now = time.monotonic()
        if now - self._watched_at < _WATCH_SECONDS:
            return
        self._watched_at = now
        if threads := self._threads():
            self.slots, self._workers_seen_at = threads, now
        elif now - self._workers_seen_at > RESTART_SECONDS:
            raise self._lost(f"{self._name} has had no workers for {RESTART_SECONDS:.0f} s")

    def _threads(self) -> int:
        with self._connected():
            return sum(self._client.nthreads(callback_timeout=_REPLY_SECONDS).values())

    @contextmanager
    def _connected(self) -> Iterator[None]:
        lost = self._lost(f"the connection to {self._name} was lost")
        if self._client.status != "running":
            raise lost
        try:
            yield
        except (OSError, ClosedClientError):
            raise lost from None


@contextmanager
def connected(address: str, source: str) -> Iterator[Workers]:
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False, name="dtype-lint")
    except OSError:
        raise UsageError(f"no Dask scheduler answered at {address} within {CONNECT_SECONDS:.0f} s") from None
    except ValueError as error:
        raise UsageError(
            f"cannot use the Dask scheduler at {address}: {error}. "
            "Give the address that `dask scheduler` prints, as tcp://HOST:PORT, and not that of its dashboard"
        ) from None
    except Exception as error:  # Dask raises many kinds for a missing certificate or another version
        raise UsageError(f"cannot use the Dask scheduler at {address}: {error}") from None
    try:
        yield borrowed(client, source)
    finally:
        _close(client)


def _close(client: Client) -> None:
    """This also cancels whatever the client has left on the cluster."""
    # Closing a client that is trying to reconnect logs a long traceback, and our own error says what happened.
    logger = logging.getLogger("distributed.client")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        client.close()
    finally:
        logger.disabled = was_disabled


def borrowed(given: Any, source: str) -> Workers:
    """The workers of a Client, or of the executor that a Client gave. The client is left open."""
    if not isinstance(given, Client):
        # An executor may be limited to some of the workers, so only those that get a task are asked their version.
        return DaskWorkers(given._client, given._kwargs, source)
    workers = DaskWorkers(given, {}, source)
    workers.refuse_other_versions()
    return workers
