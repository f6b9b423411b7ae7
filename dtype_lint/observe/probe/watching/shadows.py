"""Telling a harmful overflow from a harmless one.

The x³ inside GPT-2's GELU overflows, but tanh turns the Inf back into the right value. ReLU and soft caps can
do the same. So when a 16-bit tensor passes the limit, we make a "shadow": a copy with Inf in those places, which
goes through the same ops. If the shadow and the true tensor agree again, the overflow was harmless. If they still
differ at a matmul or at the model's output, the overflows that the shadow came from did harm.
"""

import math
import weakref

import torch
from msgspec import Struct

from dtype_lint.observe.observation import Excess
from dtype_lint.observe.probe.watching.masks import is_masked, real_magnitudes

_TOLERANCE = 0.01


class Shadow(Struct):
    # A copy of the tensor's whole storage, so that views and in-place ops need no bookkeeping.
    storage: torch.Tensor
    # The events that made the copy differ.
    origins: set[Excess]
    # Set if this very tensor is past the limit: the op that made it.
    excess: Excess | None = None
    # Made inside a module that runs in fp32: it overflows only if something outside takes it.
    latent: bool = False

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class Shadows:
    """The shadows that follow one kind of event."""

    def __init__(self) -> None:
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

    def differs(self, shadow: Shadow, tensor: torch.Tensor) -> bool:
        """A true value that is itself Inf or NaN never counts as agreeing, unless it is a mask."""
        if not tensor.numel():
            return False
        shadowed, true = shadow.of(tensor)[None], tensor[None]
        tolerance = _TOLERANCE * real_magnitudes(true).amax(-1, keepdim=True)
        return not bool((((shadowed - true).abs() <= tolerance) | is_masked(true)).all())

    def does_harm(self, shadow: Shadow, tensor: torch.Tensor) -> bool:
        """Asked where nothing can absorb a difference any more."""
        return self.differs(shadow, tensor)

    def harmful(self) -> list[Excess]:
        return sorted((excess for excess in self.excesses.values() if excess.harmful), key=lambda excess: excess.order)


class OverflowShadows(Shadows):
    """Shadows that hold Inf wherever a value reached `edge`."""

    def __init__(self, edge: float) -> None:
        super().__init__()
        self.edge = edge

    def overflow(self, tensor: torch.Tensor, excess: Excess, *, latent: bool) -> None:
        shadow = self.ensure(tensor)
        shadow.latent = latent and (shadow.latent or not shadow.origins)
        shadow.origins.add(excess)
        shadow.excess = excess
        shadowed = shadow.of(tensor)
        shadowed.copy_(shadowed.where(real_magnitudes(tensor) < self.edge, tensor.sign() * math.inf))
