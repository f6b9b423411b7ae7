"""Where each of the model's parameters comes from in the checkpoint."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from msgspec import Struct, field

from dtype_lint.observe.probe.failures import CannotProbe, raise_if_fatal
from dtype_lint.storage.store import Reader, Span, Store
from dtype_lint.util.progress import Advance
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.weight import Undecodable, Weight

# 16 MiB in float32: large enough for a fast matmul, and small enough for the allocator to reuse.
_PIECE_VALUES = 1 << 22


class WeightFile:
    """Decodes weights to float32. One weight's reader stays open, so its pieces share their requests."""

    def __init__(self, store: Store, advance: Advance) -> None:
        self.used: set[Weight] = set()
        self._store = store
        self._advance = advance
        self._open: tuple[tuple[Weight, int | None], Reader, TensorReader] | None = None

    def rows(self, weight: Weight, start: int = 0, stop: int | None = None, expert: int | None = None) -> torch.Tensor:
        self.used.add(weight)
        if 0 in weight.shape and weight.skip_reason is None:
            return torch.zeros(0)
        if self._open is None or self._open[0] != (weight, expert):
            self.close()
            reader = self._store.reader(_spans(weight, expert))
            self._open = (weight, expert), reader, TensorReader(reader, self._advance)
        try:
            return torch.from_numpy(weight.dense(self._open[2], start, stop))
        except Undecodable as problem:
            raise CannotProbe(f"{weight.module} cannot be decoded: {problem}") from None

    def whole(self, weight: Weight) -> torch.Tensor:
        return self.rows(weight).reshape(weight.shape)

    def close(self) -> None:
        if self._open is not None:
            self._open[1].close()
            self._open = None


class _WithoutValues(WeightFile):
    def __init__(self) -> None:
        pass

    def whole(self, weight: Weight) -> torch.Tensor:
        return torch.empty(weight.shape, device="meta")


def _spans(weight: Weight, expert: int | None) -> Iterator[Span]:
    for tensor in weight.parts:
        if expert is not None and tensor.shape[:1] == weight.shape[:1] and len(tensor.shape) > 2:
            size = tensor.nbytes // weight.experts
            yield Span(tensor.file, tensor.begin + expert * size, tensor.begin + (expert + 1) * size)
        else:
            yield tensor.span


class Source(Struct, eq=False, dict=True):
    """A parameter, or a part of one, that can be loaded."""

    name: str
    shape: tuple[int, ...]
    # The stored weights, in the order that their rows are stacked.
    weights: list[Weight]
    load: Callable[[WeightFile], torch.Tensor]
    # For stacked experts: how to take one without loading the others.
    expert: Callable[[int], "Source"] | None = None
    expert_number: int | None = None
    # Whether `weights[0]` is this very matrix, so that it can be read some rows at a time.
    direct: bool = False
    # Whether transformers makes it by merging, splitting or reordering stored weights.
    is_converted: bool = False
    # The weights that are stored for it, if it cannot be loaded from them.
    unusable: list[Weight] = field(default_factory=list)

    @cached_property
    def can_be_loaded(self) -> bool:
        """Whether the stored weights give the needed shape. A conversion is tried on tensors that have no values."""
        if self.unusable or not self.is_converted:
            return not self.unusable
        try:
            self.read(_WithoutValues(), None)
        except Exception as error:  # transformers' conversions refuse a wrong shape in many ways.
            raise_if_fatal(error)
            return False
        return True

    def pieces(self) -> list[tuple[int, int]]:
        rows = self.shape[0]
        by_rows = not self.weights or (self.direct and self.weights[0].rows_are_contiguous)
        divisible = by_rows and len(self.shape) == 2
        step = max(1, _PIECE_VALUES // max(self.shape[-1], 1)) if divisible else rows
        return [(start, min(start + step, rows)) for start in range(0, rows, step)]

    def read(self, file: WeightFile, rows: tuple[int, int] | None) -> torch.Tensor:
        if self.weights and rows is not None and rows != (0, self.shape[0]):
            return file.rows(self.weights[0], *rows)
        values = self.load(file)
        if values.shape != self.shape and (self.weights[0].scheme is None or values.numel() != math.prod(self.shape)):
            raise CannotProbe(
                f"{self.weights[0].name} gives the shape {list(values.shape)} where the config needs {list(self.shape)}"
            )
        return values.reshape(self.shape)

    def owner(self, channel: int) -> tuple[Weight, int]:
        """The stored weight that an output channel belongs to, and its number there."""
        for weight in self.weights[:-1]:
            outputs = weight.shape[1 if weight.experts else 0]
            if channel < outputs:
                return weight, channel
            channel -= outputs
        return self.weights[-1], channel


def absent(
    name: str, shape: tuple[int, ...], reason: str = "the checkpoint lacks it", unusable: Sequence[Weight] = ()
) -> Source:
    """A source that fails only when it is read, because some architectures have parameters that they never read."""

    def load(_: Any) -> torch.Tensor:
        raise CannotProbe(f"the model reads {name}, and {reason}")

    def expert(number: int) -> Source:
        return Source(name, shape[1:], [], load, None, number)

    return Source(name, shape, [], load, expert if len(shape) == 3 else None, unusable=list(unusable))


def fits(weight: Weight, shape: tuple[int, ...]) -> bool:
    """Quantized weights may be stored flat, and stacked experts may be transposed."""
    is_stack = len(shape) == 3 and weight.experts == shape[0]
    if is_stack and sorted(weight.shape) == sorted(shape):
        return True
    return weight.shape == shape or (weight.scheme is not None and math.prod(weight.shape) == math.prod(shape))


def stored(name: str, shape: tuple[int, ...], weight: Weight, *, transposed: bool = False) -> Source:
    if weight.skip_reason:
        return absent(name, shape, f"that cannot be decoded: {weight.skip_reason}", [weight])
    if not fits(weight, shape):
        reason = f"it is stored as {list(weight.shape)} where the config needs {list(shape)}"
        return absent(name, shape, reason, [weight])
    if name.endswith("_bias") and len(shape) == 2 and weight.shape == shape:
        return _stacked_biases(name, weight)
    if not (weight.experts and len(shape) == 3 and weight.experts == shape[0]):
        return Source(name, shape, [weight], lambda file: file.whole(weight), direct=weight.shape == shape)
    # gpt-oss stores its quantized experts as [out, in], and multiplies from the other side.
    transposed = transposed or weight.tensor.name.endswith("_blocks") or weight.shape != shape

    def turned(values: torch.Tensor) -> torch.Tensor:
        return values.mT if transposed else values

    def expert(number: int) -> Source:
        rows = (number * weight.shape[1], (number + 1) * weight.shape[1])
        return Source(name, shape[1:], [weight], lambda file: turned(file.rows(weight, *rows, number)), None, number)

    return Source(name, shape, [weight], lambda file: turned(file.whole(weight)), expert)


def _stacked_biases(name: str, weight: Weight) -> Source:
    def expert(number: int) -> Source:
        return Source(
            name, weight.shape[1:], [weight], lambda file: file.rows(weight, number, number + 1)[0], None, number
        )

    return Source(name, weight.shape, [weight], lambda file: file.whole(weight), expert)
