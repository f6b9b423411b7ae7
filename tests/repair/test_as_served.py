"""The bytes that a rescaled copy is verified on, against numpy's own cast to fp16."""

import numpy as np
import pytest

from dtype_lint.repair.verify.as_served import Rounded, RoundedStore
from tests.support.checkpoints import BF16, save
from tests.support.drafts import opened


@pytest.mark.parametrize("way", ["read", "borrow"])
@pytest.mark.parametrize("dtype", [BF16, np.float32])
def test_any_stretch_has_only_the_chosen_tensors_rounded(dtype, way, tmp_path):
    every = np.arange(1 << 16, dtype=np.uint16).view(BF16).astype(np.float32)
    with np.errstate(over="ignore"):
        values = (every[~np.isnan(every)] * np.float32(1 if dtype is BF16 else 1.003)).astype(dtype)
        rounded = values.astype(np.float32).astype(np.float16).astype(np.float32).astype(dtype)
    checkpoint = opened(save(tmp_path, dict.fromkeys("abcd", values)))
    tensors = checkpoint.components[0].tensors
    store, start = RoundedStore(checkpoint.store, [Rounded(tensors[name]) for name in "dac"]), tensors["a"].begin
    expected, size = np.concatenate([rounded, values, rounded, rounded]).tobytes(), values.nbytes
    with store.reader() as reader:
        for begin, end in [(0, 4 * size), (size, 2 * size), (size - 8, 2 * size + 400), (2 * size + 400, 3 * size + 8)]:
            assert (
                getattr(reader, way)("model.safetensors", start + begin, start + end).tobytes() == expected[begin:end]
            )
