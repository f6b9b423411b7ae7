"""Finding files that hold a rescaled model again under other names, as sdxl_vae.safetensors does."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from dtype_lint.checkpoint.checkpoint import Checkpoint, Component
from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.formats import BF16, FP16, Array
from dtype_lint.results.repairs import Repair, SetJson
from dtype_lint.storage.store import Store
from dtype_lint.weights.reader import TensorReader

# So many values of each tensor are compared. A smaller tensor, such as a count of training steps, is passed over.
_SAMPLE = 16
# A file with less of the model than this may be a part that some program loads by itself.
_LEAST_SHARE = 0.9


def twin_files(checkpoint: Checkpoint, rescales: Sequence[Repair]) -> set[str]:
    """They would still overflow, because no config describes them, and so no rescale reaches them."""
    edited = {edit.tensor for repair in rescales for edit in repair.edits if not isinstance(edit, SetJson)}
    models = [part for part in checkpoint.components if not edited.isdisjoint(part.tensors)]
    others = (part for part in checkpoint.components if not part.config and edited.isdisjoint(part.tensors))
    twins = (other for other in others if any(_repeats(checkpoint.store, other, model) for model in models))
    return {file for twin in twins for file in (*twin.files, twin.weight_set.index) if file}


def _repeats(store: Store, other: Component, model: Component) -> bool:
    """Whether it holds nearly all of the model and nothing else, perhaps in another dtype. Shapes alone do not tell."""
    theirs, ours = ([each for each in part.tensors.values() if each.size >= _SAMPLE] for part in (other, model))
    if not theirs or sum(each.size for each in theirs) < _LEAST_SHARE * sum(each.size for each in ours):
        return False
    by_size = defaultdict(list)
    for size, values in _samples(store, ours):
        by_size[size].append(values)
    known = {size: np.array(samples) for size, samples in by_size.items()}
    tolerance = 2.0**-BF16.mantissa_bits
    return all(
        size in known and np.isclose(known[size], values, tolerance, FP16.min_positive).all(axis=1).any()
        for size, values in _samples(store, theirs)
    )


def _samples(store: Store, tensors: Sequence[Tensor]) -> Iterator[tuple[int, Array]]:
    """From the middle, since the first row of an embedding is often zero."""
    with store.reader() as reader:
        for tensor in tensors:
            start = (tensor.size - _SAMPLE) // 2
            yield tensor.size, TensorReader(reader).values(tensor, start, start + _SAMPLE)
