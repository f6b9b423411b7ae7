"""A digest of the weights and config, the same on disk and on the Hub, whatever else is committed."""

import hashlib
import json

from dtype_lint.checkpoint.checkpoint import Checkpoint
from dtype_lint.storage.store import Span, Store
from dtype_lint.util.progress import Advance, Progress
from dtype_lint.util.threads import workers

_CHUNK = 4 << 20


def digest(checkpoint: Checkpoint, progress: Progress) -> str:
    """The caller must confirm afterwards that the files are still those that it checked."""
    store = checkpoint.store
    unhashed = sum(store.files[file] for file in checkpoint.weight_files if not store.known_sha256(file))
    with progress("Hashing", unhashed) as advance, workers(4) as executor:
        weights = list(executor.map(lambda file: _file_digest(store, file, advance), checkpoint.weight_files))
    # Parsed, because git may change a text file's line endings.
    configs = [store.read_json(file) for file in sorted(set(checkpoint.config_files))]
    return hashlib.sha256(json.dumps([weights, configs], sort_keys=True).encode()).hexdigest()


def _file_digest(store: Store, file: str, advance: Advance) -> str:
    if known := store.known_sha256(file):
        return known
    size, hasher = store.files[file], hashlib.sha256()
    with store.reader([Span(file, 0, size)]) as reader:
        for begin in range(0, size, _CHUNK):
            chunk = reader.read(file, begin, min(begin + _CHUNK, size))
            hasher.update(chunk.data)
            advance(chunk.size)
    return hasher.hexdigest()
