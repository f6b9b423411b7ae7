"""Epsilons that guard a division or a logarithm in bf16 and float32, but round to zero in fp16."""

from collections.abc import Iterable
from typing import Any

import torch

from dtype_lint.observe.observation import Excess
from dtype_lint.observe.probe.watching.shadows import Shadow, Shadows

# Half of the smallest fp16 value. Up to here, a number rounds to zero.
_LARGEST_FLUSHED = 2.0**-25
_GUARDS = frozenset({"add", "clamp", "clamp_min", "clip", "maximum", "max"})
# This epsilon comes from `finfo(dtype).tiny`. In fp16 the same code would get a value that fp16 can hold.
_FROM_FINFO = torch.finfo(torch.bfloat16).tiny


def flushed_epsilon(op: str, arguments: Iterable[Any]) -> float | None:
    """The constant that the op adds, or sets as a lower limit, if it is zero in fp16."""
    if op.rstrip("_") not in _GUARDS:
        return None
    for argument in arguments:
        is_scalar = isinstance(argument, torch.Tensor) and argument.is_floating_point() and not argument.dim()
        if is_scalar or isinstance(argument, float):
            value = float(argument)
            if 0 < value <= _LARGEST_FLUSHED and value != _FROM_FINFO:
                return value
    return None


def flushes(values: torch.Tensor) -> torch.Tensor:
    return values.abs() <= _LARGEST_FLUSHED


class EpsilonShadows(Shadows):
    """Shadows that hold zero where only an epsilon kept a value above zero. They do harm once they hold NaN or Inf."""

    def flush(self, tensor: torch.Tensor, excess: Excess) -> None:
        shadow = self.ensure(tensor)
        shadow.origins.add(excess)
        shadow.of(tensor).masked_fill_(flushes(tensor), 0)

    def differs(self, shadow: Shadow, tensor: torch.Tensor) -> bool:
        return bool(((shadow.of(tensor) == 0) & (tensor != 0)).any()) or self.does_harm(shadow, tensor)

    def does_harm(self, shadow: Shadow, tensor: torch.Tensor) -> bool:
        return bool((tensor.isfinite() & ~shadow.of(tensor).isfinite()).any())
