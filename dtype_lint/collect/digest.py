"""A digest of the weights and config, the same on disk and on the Hub, whatever else is committed."""

import hashlib
import json
from concurrent.futures import Executor, Future
from queue import SimpleQueue

from dtype_lint.checkpoint.checkpoint import Checkpoint
from dtype_lint.storage.store import Span, Store
from dtype_lint.util.progress import Advance, Progress
from dtype_lint.util.threads import pause, workers

MAX_THREADS = 4
_CHUNK = 4 << 20


def digest(checkpoint: Checkpoint, progress: Progress) -> str:
    """The caller must confirm afterwards that the files are still those that it checked."""
    with workers(MAX_THREADS) as executor:
        return Hashing(checkpoint, executor).result(progress)


class Hashing:
    """It starts at once, so the caller can do other work before it asks, once, for the result."""

    def __init__(self, checkpoint: Checkpoint, executor: Executor) -> None:
        self._checkpoint = checkpoint
        # Counts of bytes, and each file's task when it ends.
        self._news: SimpleQueue[int | Future[str]] = SimpleQueue()
        self._tasks = [
            executor.submit(_file_digest, checkpoint.store, file, self._news.put) for file in checkpoint.weight_files
        ]
        for task in self._tasks:
            task.add_done_callback(self._news.put)

    def result(self, progress: Progress) -> str:
        checkpoint, store = self._checkpoint, self._checkpoint.store
        unhashed = sum(store.files[file] for file in checkpoint.weight_files if not store.known_sha256(file))
        with progress("Hashing", unhashed) as advance:
            for _ in self._tasks:
                while isinstance(news := self._news.get(), int):
                    advance(news)
                news.result()  # raises what stopped it
        weights = [task.result() for task in self._tasks]
        # Parsed, because git may change a text file's line endings.
        configs = [store.read_json(file) for file in sorted(set(checkpoint.config_files))]
        return hashlib.sha256(json.dumps([weights, configs], sort_keys=True).encode()).hexdigest()


def _file_digest(store: Store, file: str, advance: Advance) -> str:
    if known := store.known_sha256(file):
        return known
    size, hasher = store.files[file], hashlib.sha256()
    with store.reader([Span(file, 0, size)]) as reader:
        for begin in range(0, size, _CHUNK):
            pause(0)  # ends the work if it was abandoned
            chunk = reader.borrow(file, begin, min(begin + _CHUNK, size))
            hasher.update(chunk.data)
            advance(chunk.size)
    return hasher.hexdigest()
