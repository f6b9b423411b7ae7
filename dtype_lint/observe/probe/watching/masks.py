"""Telling attention masks from values that overflow.

A mask holds -Inf or the most negative value of its dtype on purpose, and an fp16 run would use fp16's own.
A huge value is therefore a mask only if it comes from a constant in the model's code. One that was computed
from weights and inputs is a real value, however large it is.
"""

import weakref
from collections.abc import Iterable
from typing import Any

import torch

_HUGE = 1e37
_ARITHMETIC = frozenset({"mul", "multiply", "div", "divide", "true_divide", "add", "sub", "rsub", "pow", "log"})
# Marking the storage also marks every view of it.
_marked: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def passes_on_a_mask(op: str, arguments: Iterable[Any], inputs: list[torch.Tensor]) -> bool:
    """Whether huge values in the op's outputs will be a mask's. Ask before the op can overwrite its inputs."""
    op = op.rstrip("_")
    others = [tensor for tensor in inputs if not _is_marked(tensor)]
    if len(others) < len(inputs):
        return not any(_has_huge(tensor) for tensor in others)
    if op == "lift_fresh":  # This is how torch.tensor(constant) arrives.
        return True
    if op != "log" and not any(isinstance(value, float) and abs(value) >= _HUGE for value in arguments):
        return False
    if op in _ARITHMETIC:  # As in `(1 - keep) * finfo.min` and `log(keep)`.
        return all(bool(((tensor == 0) | (tensor.abs() == 1)).all()) for tensor in inputs)
    return not any(_has_huge(tensor) for tensor in inputs)


def mark(tensor: torch.Tensor) -> torch.Tensor:
    """Record that the huge values of this tensor, if it has any, are a mask's."""
    if _has_huge(tensor):
        _marked.add(tensor.untyped_storage())
    return tensor


def unmark(tensor: torch.Tensor) -> None:
    _marked.discard(tensor.untyped_storage())


def without_mask(values: torch.Tensor) -> torch.Tensor:
    return values.masked_fill(values.abs() >= _HUGE, 0) if _is_marked(values) else values


def is_masked(values: torch.Tensor) -> torch.Tensor:
    return values.abs() >= _HUGE if _is_marked(values) else torch.tensor(False)


def real_magnitudes(values: torch.Tensor) -> torch.Tensor:
    """Masks and NaN count as zero, and Inf as the largest float32, so that reports hold only finite numbers."""
    return without_mask(values).abs().nan_to_num_()


def peak_of(values: torch.Tensor) -> float:
    if not values.numel():
        return 0.0
    peak = max(-values.amin().item(), values.amax().item())
    return float(peak if peak < _HUGE else real_magnitudes(values).max().item())


def _is_marked(tensor: torch.Tensor) -> bool:
    return tensor.untyped_storage() in _marked


def _has_huge(values: torch.Tensor) -> bool:
    return bool((values.abs() >= _HUGE).any())
