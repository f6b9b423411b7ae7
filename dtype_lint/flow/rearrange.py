"""Splitting and joining along the last axis, for bounds and real values alike."""

from collections.abc import Sequence

import numpy as np

from dtype_lint.numerics.formats import Array


def take_part(values: Array, sizes: Sequence[int], part: int) -> Array:
    start, lead = sum(sizes[:part]), values.shape[:-1]
    repeats = values.shape[-1] // sum(sizes)
    cut = values.reshape(*lead, repeats, sum(sizes))[..., start : start + sizes[part]]
    return cut.reshape(*lead, repeats * sizes[part]).copy()


def can_join(widths: Sequence[int], sizes: Sequence[int]) -> bool:
    """Whether each part is one piece of its size, or as many pieces as the others."""
    if len(sizes) != len(widths) or 0 in (*widths, *sizes):
        return not sizes
    cuts = [divmod(width, size) for width, size in zip(widths, sizes, strict=True)]
    return not any(rest for _, rest in cuts) and len({pieces for pieces, _ in cuts} - {1}) <= 1


def join(parts: Sequence[Array], sizes: Sequence[int]) -> Array:
    """Raises ValueError where the parts do not have those sizes."""
    if not sizes:
        return np.concatenate(parts, axis=-1)
    lead = parts[0].shape[:-1]
    cut = [part.reshape(*lead, -1, size) for part, size in zip(parts, sizes, strict=True)]
    repeats = max(part.shape[-2] for part in cut)
    spread = [np.broadcast_to(part, (*lead, repeats, part.shape[-1])) for part in cut]
    return np.concatenate(spread, axis=-1).reshape(*lead, -1)
