"""Tensors that tell a model they are bf16.

The model's own code then decides what is narrow: whatever is bf16 in this run would be fp16 in an
fp16 run, and what it upcasts is exempt. The numbers are float32 all along, because real bf16 would
move the peaks by tens of percent.
"""

from typing import Any, Self

import torch

from dtype_lint.observe.probe.loading.sources import Source

NARROW_DTYPES = (torch.bfloat16, torch.float16)
_CPU = torch.device("cpu")


class _Facade(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise RuntimeError(f"{func} was called outside the probe")

    def __repr__(self, **_: Any) -> str:  # type: ignore[override]
        return f"{type(self).__name__}({list(self.shape)}, {self.dtype})"


class NarrowTensor(_Facade):
    """An activation that claims a 16-bit dtype, and holds float32 values."""

    held: torch.Tensor

    def __new__(cls, held: torch.Tensor, dtype: torch.dtype = torch.bfloat16) -> Self:
        tensor = cls._make_wrapper_subclass(
            cls, held.shape, strides=held.stride(), storage_offset=held.storage_offset(), dtype=dtype, device=_CPU
        )
        tensor.held = held
        return tensor

    def __init__(self, held: torch.Tensor, dtype: torch.dtype = torch.bfloat16) -> None:
        pass

    def tolist(self) -> Any:
        return self.held.tolist()


class LazyWeight(_Facade):
    """A weight, which is read when an op takes it.

    Hooks that load a module's weights on entry would miss the models that use a child's weight directly.
    """

    source: Source

    def __new__(cls, source: Source, dtype: torch.dtype) -> Self:
        tensor = cls._make_wrapper_subclass(cls, source.shape, dtype=dtype, device=_CPU)
        tensor.source = source
        return tensor

    def __init__(self, source: Source, dtype: torch.dtype) -> None:
        pass
