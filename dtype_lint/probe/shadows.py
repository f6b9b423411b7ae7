"""Telling a harmful overflow from a harmless one.

x³ inside tanh-GELU overflows in GPT-2, and tanh absorbs it; so do ReLU and soft caps. So when a narrow
tensor passes the limit, a shadow copy with Inf in those places follows it through the next ops. If the
two agree again, nothing happened. If they still differ at a matmul or an output, its origins did harm.
"""

import math
import weakref
from dataclasses import dataclass

import torch

from dtype_lint.probe.result import Excess

# Attention masks hold the dtype's most negative value on purpose.
MASK_MAGNITUDE = 1e37
_TOLERANCE = 0.01


def real_magnitudes(values: torch.Tensor) -> torch.Tensor:
    magnitudes = values.abs()
    return magnitudes.where(magnitudes < MASK_MAGNITUDE, 0)


def peak_of(values: torch.Tensor) -> float:
    if not values.numel():
        return 0.0
    peak = max(-values.amin().item(), values.amax().item())
    return float(peak if peak < MASK_MAGNITUDE else real_magnitudes(values).max().item())


@dataclass
class Shadow:
    # A copy of the tensor's whole storage, so that views and in-place ops need no bookkeeping.
    storage: torch.Tensor
    origins: set[Excess]
    # The op whose own output this is, when that is past the limit.
    excess: Excess | None = None
    # Made inside a module that runs in fp32: it overflows only if something outside takes it.
    latent: bool = False

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def differs(self, tensor: torch.Tensor) -> bool:
        if not tensor.numel():
            return False
        own, true = self.of(tensor)[None], tensor[None]
        tolerance = _TOLERANCE * real_magnitudes(true).amax(-1, keepdim=True)
        return not bool((((own - true).abs() <= tolerance) | ~(true.abs() < MASK_MAGNITUDE)).all())


class Shadows:
    """The shadows under one limit."""

    def __init__(self, edge: float) -> None:
        self.edge = edge
        self.excesses: dict[tuple[str, str], Excess] = {}
        self._by_storage: weakref.WeakKeyDictionary[torch.UntypedStorage, Shadow] = weakref.WeakKeyDictionary()

    def __bool__(self) -> bool:
        return bool(self._by_storage)

    def get(self, tensor: torch.Tensor) -> Shadow | None:
        return self._by_storage.get(tensor.untyped_storage())

    def ensure(self, tensor: torch.Tensor) -> Shadow:
        storage = tensor.untyped_storage()
        if storage not in self._by_storage:
            flat = tensor.as_strided((storage.nbytes() // tensor.element_size(),), (1,), 0)
            self._by_storage[storage] = Shadow(flat.clone(), set())
        return self._by_storage[storage]

    def drop(self, tensor: torch.Tensor) -> None:
        self._by_storage.pop(tensor.untyped_storage(), None)

    def overflow(self, tensor: torch.Tensor, excess: Excess, *, latent: bool) -> None:
        shadow = self.ensure(tensor)
        shadow.latent = latent and (shadow.latent or not shadow.origins)
        shadow.origins.add(excess)
        shadow.excess = excess
        own = shadow.of(tensor)
        own.copy_(own.where(real_magnitudes(tensor) < self.edge, tensor.sign() * math.inf))

    def harmful(self) -> list[Excess]:
        return sorted((excess for excess in self.excesses.values() if excess.harmful), key=lambda excess: excess.order)
