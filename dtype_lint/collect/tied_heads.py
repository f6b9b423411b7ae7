"""Comparing a stored head with the embedding that the config ties it to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.storage.store import Store
from dtype_lint.weights.ends import is_tied
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

# Each sample is one request to the Hub.
_SAMPLES = 3
_ROWS_PER_SAMPLE = 8


class TiedHead(NamedTuple):
    head: Weight
    embedding: Weight
    # The norm of the difference between their sampled rows, relative to the norm of those rows.
    difference: float


def compare_tied_head(store: Store, model: Model, chosen: Sequence[Weight]) -> TiedHead | None:
    """None unless the config ties the two, and both are stored and chosen for reading."""
    if not is_tied(model.component) or model.component.config.get("model_type") in anatomy().never_tied:
        return None
    embeddings, heads = model.ends
    if len(heads) != 1 or not (heads[0].has_values and heads[0].rows_are_contiguous):
        return None
    head = heads[0]
    candidates = [
        weight
        for weight in embeddings
        if weight.shape == head.shape and weight.has_values and weight.rows_are_contiguous
    ]
    if not candidates or any(weight not in chosen for weight in (head, *candidates)):
        return None
    rows = head.shape[0]
    starts = sorted({max(rows - _ROWS_PER_SAMPLE, 0) * step // (_SAMPLES - 1) for step in range(_SAMPLES)})
    with store.reader() as reader, np.errstate(all="ignore"):
        read = TensorReader(reader)
        head_rows, *embedding_rows = (
            np.concatenate([weight.dense(read, start, min(start + _ROWS_PER_SAMPLE, rows)) for start in starts])
            for weight in (head, *candidates)
        )
        differences = [
            float(np.linalg.norm(head_rows - other) / max(np.linalg.norm(head_rows), np.linalg.norm(other)))
            for other in embedding_rows
        ]
    # An encoder and a decoder can each have an embedding, and the head is tied to one of them.
    closest = int(np.argmin(differences))
    return TiedHead(head, candidates[closest], differences[closest])
