"""Finding files that hold a rescaled model again under other names, as sdxl_vae.safetensors does."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dtype_lint.checkpoint.checkpoint import Checkpoint, Component
from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.formats import BF16, FP16, Array
from dtype_lint.results.repairs import Repair, SetJson
from dtype_lint.storage.store import Store
from dtype_lint.util.progress import in_steps
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.weight import row_chunks

# So many values of a tensor show which others are worth comparing with it.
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
    # A single number, such as a count of training steps, is passed over.
    theirs, ours = ([each for each in part.tensors.values() if each.size > 1] for part in (other, model))
    if not theirs or sum(each.size for each in theirs) < _LEAST_SHARE * sum(each.size for each in ours):
        return False
    with store.reader() as reader:
        read = TensorReader(reader)
        by_size = defaultdict(list)
        for tensor in ours:
            by_size[tensor.size].append((tensor, _sample(read, tensor)))

        def is_held(tensor: Tensor) -> bool:
            sample = _sample(read, tensor)
            alike = (own for own, own_sample in by_size[tensor.size] if _are_close(own_sample, sample))
            return any(_have_same_values(read, own, tensor) for own in alike)

        return all(map(is_held, in_steps("Looking for copies", theirs, len(theirs))))


def _sample(read: TensorReader, tensor: Tensor) -> Array:
    """From the middle, since the first row of an embedding is often zero."""
    return read.values(tensor, tensor.size // 2, min(tensor.size // 2 + _SAMPLE, tensor.size)).copy()


def _have_same_values(read: TensorReader, first: Tensor, second: Tensor) -> bool:
    return all(
        _are_close(read.values(first, start, stop).copy(), read.values(second, start, stop))
        for start, stop in row_chunks(0, first.size, 1)
    )


def _are_close(first: Array, second: Array) -> bool:
    return np.allclose(first, second, 2.0**-BF16.mantissa_bits, FP16.min_positive)
