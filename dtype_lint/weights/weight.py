"""A logical weight: one or several stored tensors that decode to an array of numbers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from msgspec import Struct

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.knowledge.names import names
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.numerics.formats import Array
from dtype_lint.storage.store import Span
from dtype_lint.weights.place import Place, place_of
from dtype_lint.weights.tile import TILE_VALUES, Tile

if TYPE_CHECKING:
    from dtype_lint.weights.reader import TensorReader

# Scales for blocks of rows are few, and do not end where a share of the rows does, so they are read whole.
_SMALL_BYTES = 32 << 10

# An offset is added to the scaled codes. "unknown" is any float tensor of a weight that cannot be decoded.
ScaleRole = Literal["weight", "global", "input", "kv", "offset", "unknown"]


class Scale(Struct, frozen=True, gc=False):
    tensor: Tensor
    role: ScaleRole
    # The largest code that it scales: times the multiplier, that is the implied amax.
    code_max: float
    # How to decode it, where the stored tag says only U8.
    dtype: str
    divides: bool = False
    used: bool = True
    # Whether it scales integer codes, so that engines hold it in the model's dtype.
    integer: bool = False
    # Whether its name belongs to the other convention than the config's.
    foreign: bool = False
    # Whether any share of its values may be negative.
    signed: bool = False

    @property
    def may_be_any_number(self) -> bool:
        return self.role in ("offset", "unknown")

    def multiplier(self, stored: float) -> float:
        if not self.divides:
            return stored
        return 1 / stored if stored else math.inf


class LayoutFault(NamedTuple):
    kind: Literal["missing-weight-scale", "missing-input-scale", "shape", "shifted-zeros", "varied-zeros"]
    tensor: str
    detail: str = ""


class Undecodable(Exception):
    """The weight's numbers cannot be known. `fault` is set when the file is wrong, and not just unsupported."""

    def __init__(self, reason: str, fault: LayoutFault | None = None) -> None:
        super().__init__(reason)
        self.fault = fault


def shape_fault(tensor: Tensor, expected: str) -> Undecodable:
    detail = f"is {tensor.dtype} {list(tensor.shape)}, but {expected}"
    return Undecodable("its tensors do not fit together", LayoutFault("shape", tensor.name, detail))


@dataclass(eq=False, slots=True, kw_only=True)
class Weight:
    """The base class holds no values of its own: it is a lone scale, or something that cannot be decoded."""

    # What an unquantized checkpoint would call it.
    name: str
    module: str
    tensor: Tensor
    parts: tuple[Tensor, ...]
    shape: tuple[int, ...] = (0,)
    scheme: str | None = None
    scales: tuple[Scale, ...] = ()
    faults: tuple[LayoutFault, ...] = ()
    skip_reason: str | None = None
    _place: Place | None = field(default=None, init=False, repr=False)

    @property
    def key(self) -> str:
        """Unique within a checkpoint. Weights compare by it, so that a pickled copy equals its original."""
        return self.tensor.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Weight) and self.tensor.name == other.tensor.name

    def __hash__(self) -> int:
        return hash(self.tensor.name)

    @property
    def place(self) -> Place:
        if self._place is None:
            self._place = place_of(self.module)
        return self._place

    @property
    def as_stored(self) -> "Weight":
        """Without an adapter's changes. Its class tells the layout."""
        return self

    @property
    def is_bias(self) -> bool:
        return self.name.endswith(("bias", ".beta"))

    @property
    def is_buffer(self) -> bool:
        return names().is_buffer(self.name, len(self.shape))

    @property
    def is_computed_with(self) -> bool:
        """Whether the model does arithmetic with its values, so that under fp16 something must cover it."""
        return self.has_values and self.is_float and not self.is_buffer

    @property
    def is_plain_matrix(self) -> bool:
        """Whether it has the form of a linear layer that is not quantized yet. An embedding has that form too."""
        stored = DTYPES[self.tensor.dtype]
        if self.scheme or not stored.is_float or stored.bits <= 8 or self.is_bias:
            return False
        return (len(self.shape) == 2 or bool(self.experts)) and self.has_values and not self.is_buffer

    @property
    def is_quantizable(self) -> bool:
        """Whether a quantizer would take it."""
        return self.is_plain_matrix and not names().is_lookup_table(self.module)

    @property
    def has_values(self) -> bool:
        return type(self) is not Weight and 0 not in self.shape

    @property
    def is_float(self) -> bool:
        return self.scheme is not None or DTYPES[self.tensor.dtype].is_float

    @property
    def experts(self) -> int:
        """How many experts are stacked along the first axis; 0 for an ordinary weight."""
        stacked = len(self.shape) == 3 and (self.scheme is not None or names().is_stack_of_experts(self.module))
        return self.shape[0] if stacked else 0

    @property
    def matrix(self) -> tuple[int, int]:
        """Rows and columns. A vector is one row, and stacked experts follow each other."""
        if len(self.shape) == 2:
            return self.shape
        lead = 0 if len(self.shape) < 2 else 2 if self.experts else 1
        return math.prod(self.shape[:lead]), math.prod(self.shape[lead:])

    @property
    def stored_row_bytes(self) -> int:
        """The length of a row as the file holds it, which for AWQ and GPTQ is not a row of `matrix`."""
        rows = self.matrix[0] if self.rows_are_contiguous else self.tensor.shape[0]
        if rows == 1 and len(self.shape) > 2:
            rows = math.prod(self.shape[:-1])
        return max(self.tensor.nbytes // max(rows, 1), 1)

    def channel_of(self, row: int, col: int) -> int | None:
        if len(self.shape) < 2:
            return col if self.shape else None
        return row % self.shape[1] if self.experts else row

    def part_name(self, tensor: str) -> str:
        """One of its tensors without the module's name, such as `input_scale`."""
        return tensor.removeprefix(self.module)[1:] or tensor

    def scale(self, role: ScaleRole) -> Scale | None:
        return next((scale for scale in self.scales if scale.role == role), None)

    @property
    def rows_are_contiguous(self) -> bool:
        """Whether some rows can be decoded without reading the bytes of the others."""
        return True

    def spans(self, start: int, stop: int) -> Iterator[Span]:
        """The bytes that reading rows [start, stop) will take, about."""
        rows = self.matrix[0]
        is_share = self.rows_are_contiguous and stop - start < rows
        of_groups = (scale.tensor for scale in self.scales if scale.role in ("weight", "offset"))
        by_rows = (self.tensor, *of_groups) if is_share else ()
        for tensor in self.parts if self.skip_reason is None else [scale.tensor for scale in self.scales]:
            if tensor in by_rows and (tensor == self.tensor or tensor.nbytes > _SMALL_BYTES):
                ends = tensor.nbytes * start // rows, ceil_div(tensor.nbytes * stop, rows)
                yield Span(tensor.file, tensor.begin + ends[0], tensor.begin + ends[1])
            else:
                yield tensor.span

    def tiles(self, read: "TensorReader", start: int, stop: int) -> Iterator[Tile]:
        """Tiles that cover exactly rows [start, stop) of `matrix`."""
        return iter(())

    def flattened(self, read: "TensorReader") -> Array:
        """All values of an unquantized weight."""
        return read.values(self.tensor)

    def dense(self, read: "TensorReader", start: int = 0, stop: int | None = None) -> Array:
        rows, cols = self.matrix
        stop = rows if stop is None else stop
        values = np.zeros((stop - start, cols), np.float32)
        with np.errstate(all="ignore"):
            for tile in self.tiles(read, start, stop):
                values[tile.row - start : tile.rows.stop - start, tile.cols] = tile.values()
        return values


def row_chunks(start: int, stop: int, cols: int, multiple: int = 1) -> Iterator[tuple[int, int]]:
    step = max(1, TILE_VALUES // max(cols, 1) // multiple) * multiple
    return ((first, min(first + step, stop)) for first in range(start, stop, step))


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
