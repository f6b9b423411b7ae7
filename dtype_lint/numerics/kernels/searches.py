"""Quick looks at scales and stored bytes, which show that nearly all of them need no closer one."""

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels import backend


def magnitude_range(values: Array) -> tuple[float, float, int]:
    """Of float32 values: the smallest and the largest magnitude, both NaN if one is, and how many signs are set."""
    if backend.native:
        result: tuple[float, float, int] = backend.native.magnitude_range(backend.floats(values))
        return result
    magnitudes = np.abs(values)
    low, high = magnitudes.min(initial=np.inf), magnitudes.max(initial=0)
    return float(low), float(high), int(np.count_nonzero(np.signbit(values)))


def has_zero_block(raw: Array, block: int) -> bool:
    """Whether contiguous bytes, cut into blocks of this size, have a whole one of zeros. `block` is a multiple of 8."""
    if backend.native:
        return bool(backend.native.has_zero_block(raw, block))
    blocks = raw[: raw.size - raw.size % block].view(np.uint64).reshape(-1, block // 8)
    return not blocks[blocks[:, 0] == 0].any(axis=1).all()
