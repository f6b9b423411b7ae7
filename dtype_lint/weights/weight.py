"""A logical weight: one or several stored tensors that decode to an array of numbers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

import numpy as np
from msgspec import Struct

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.knowledge.names import names
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels.rows import RowCodes
from dtype_lint.results.repairs import Edit, Multiply, Stripes
from dtype_lint.storage.store import Span
from dtype_lint.weights.place import Place, place_of
from dtype_lint.weights.scheme import Format, Precision, Scheme
from dtype_lint.weights.tile import TILE_VALUES, Tile

if TYPE_CHECKING:
    from dtype_lint.weights.reader import TensorReader

# A tensor of scales up to this size is read whole, since its blocks may straddle the ends of the rows that are read.
_SMALL_BYTES = 32 << 10
_INPUT_ZERO_POINTS = ("input_zero_point", "act_quant_zero_point")

# An offset is added to the scaled codes. "smoothing" multiplies each channel of the input, before that is rounded.
# "unknown" is any float tensor of a weight that cannot be decoded, or that decoding has no use for.
ScaleRole = Literal["weight", "global", "input", "kv", "offset", "smoothing", "unknown"]


class Scale(Struct, frozen=True, gc=False):
    tensor: Tensor
    role: ScaleRole
    # The largest code that it scales. This times the multiplier is the largest magnitude that it allows (the amax).
    code_max: float
    # The dtype to decode it as. It differs from the tensor's where that says only U8.
    dtype: str
    # Whether the codes are divided by it, and not multiplied.
    divides: bool = False
    # False if the config tells engines to ignore it.
    used: bool = True
    # Whether it scales integer codes, so that engines hold it in the model's dtype.
    integer: bool = False
    # Whether it is named as a divisor where the config's tool stores multipliers, or the other way round.
    foreign: bool = False
    # Whether negative values are normal for it.
    signed: bool = False

    @property
    def may_be_any_number(self) -> bool:
        return self.role in ("offset", "unknown")

    def multiplier(self, stored: float) -> float:
        if not self.divides:
            return stored
        return 1 / stored if stored else math.inf

    def multiplied(self, factor: float, stripes: Stripes | None = None) -> Multiply:
        """The edit that multiplies the numbers that this scale stands for."""
        read_as = self.dtype if self.dtype != self.tensor.dtype else None
        return Multiply(self.tensor.name, 1 / factor if self.divides else factor, stripes=stripes, read_as=read_as)


class ScaleMap(NamedTuple):
    """Which block scale belongs to which values. A position is an index into the flattened tensor of scales."""

    # From rows of the weight and groups of columns, which broadcast, to positions.
    positions: Callable[[Array, Array], Array]
    # From positions to rows of the weight, or to bands of rows where a scale covers several.
    rows: Callable[[Array], Array]
    # A column's group is its number divided by this, unless `column_groups` lists each column's group.
    group_size: int
    column_groups: Tensor | None = None


class LayoutFault(NamedTuple):
    kind: Literal[
        "missing-weight-scale", "missing-input-scale", "shape", "shifted-zeros", "varied-zeros", "spilled-zeros"
    ]
    tensor: str
    detail: str = ""
    # How many values are wrong, where that is known.
    values: int = 0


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
    """Each layout is a subclass. An instance of this class itself is a lone scale, or cannot be decoded.

    Other code asks a weight what it needs to know of the layout. The answers here are the cautious ones.
    """

    # Whether `fix` may multiply it by a power of two.
    is_rescalable: ClassVar[bool] = False
    # Whether decoding subtracts zero points, which an exporter may have written one step off.
    has_zero_points: ClassVar[bool] = False
    # For a layout whose rows are not contiguous: whether its tool stores a group of zeros as zero bytes.
    stores_zeros_as_zero_bytes: ClassVar[bool] = False

    # What an unquantized checkpoint would call it.
    name: str
    module: str
    tensor: Tensor
    parts: tuple[Tensor, ...]
    shape: tuple[int, ...] = (0,)
    # None for a weight that is not quantized. A plain cast to FP8 has no scheme either.
    scheme: Scheme | None = None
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
        """The weight without an adapter's changes or smoothing factors. Ask this one about the layout."""
        return self

    @property
    def scheme_name(self) -> str | None:
        return None if self.scheme is None else self.scheme.name

    @property
    def format(self) -> Format | None:
        return None if self.scheme is None else self.scheme.weights.format

    @property
    def precision(self) -> Precision | None:
        """None if the values are stored in 16 bits or more, or if it is not known how they were rounded."""
        if self.scheme is not None:
            return self.scheme.weights.precision
        dtype = self.tensor.dtype
        if dtype.startswith("F8") and dtype != "F8_E8M0":
            return Precision.FP8_E5M2 if "E5M2" in dtype else Precision.FP8
        return Precision.FOUR_BITS if DTYPES[dtype].bits < 8 else None

    @property
    def is_in_tower(self) -> bool:
        return anatomy().towers.is_in_tower(self.name)

    @property
    def is_bias(self) -> bool:
        return self.name.endswith(("bias", ".beta"))

    @property
    def is_router_bias(self) -> bool:
        """Whether it is added to the experts' scores, for the choice among them."""
        return self.is_bias and names().is_router_bias(self.name)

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
        if self.scheme or not stored.is_wide_float or self.is_bias:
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

    @property
    def cache_role(self) -> str:
        """For a scale of the cache: `k_scale`, `v_scale` or the like, whatever its tool calls it."""
        role = self.part_name(self.name)
        return f"{self.place.leaf[:1]}_scale" if role == "output_scale" else role

    @property
    def input_zero_point(self) -> Tensor | None:
        return next((part for part in self.parts if part.name.endswith(_INPUT_ZERO_POINTS)), None)

    def scale(self, role: ScaleRole) -> Scale | None:
        return next((scale for scale in self.scales if scale.role == role), None)

    def channel_of_scale(self, scale: Scale, position: int) -> int | None:
        """The output channel that one value of a block scale belongs to, if it belongs to only one."""
        return None

    @property
    def scale_map(self) -> ScaleMap | None:
        """None unless each value is proportional to one block scale. Lost scales can be estimated only with it."""
        return None

    def scale_axis(self, axis: int) -> int | None:
        """The stored axis along which slices on this axis of the weight can be multiplied separately, if any."""
        return None

    def multiplied(self, factor: float, stripes: Stripes | None = None) -> list[Edit]:
        """The edits that multiply a quantized weight, or some stripes of it, and leave its global scale alone."""
        return []

    @property
    def most_padded_cols(self) -> int:
        """How many of the last columns of `shape` may be padding that the packer added."""
        return 0

    def may_be_padding(self, first_row: int, count: int) -> bool:
        """Whether the tool may have added these rows of zeros."""
        return False

    @property
    def rows_are_contiguous(self) -> bool:
        """Whether some rows can be decoded without reading the bytes of the others."""
        return True

    def spans(self, start: int, stop: int) -> Iterator[Span]:
        """Roughly the bytes that decoding rows [start, stop) will read."""
        rows = self.matrix[0]
        is_partial = self.rows_are_contiguous and stop - start < rows
        block_scales = (scale.tensor for scale in self.scales if scale.role in ("weight", "offset"))
        by_rows = (self.tensor, *block_scales) if is_partial else ()
        tensors = self.parts if self.skip_reason is None else [scale.tensor for scale in self.scales]
        for tensor in tensors:
            if tensor in by_rows and (tensor == self.tensor or tensor.nbytes > _SMALL_BYTES):
                ends = tensor.nbytes * start // rows, ceil_div(tensor.nbytes * stop, rows)
                yield Span(tensor.file, tensor.begin + ends[0], tensor.begin + ends[1])
            else:
                yield tensor.span

    def tiles(self, read: "TensorReader", start: int, stop: int) -> Iterator[Tile]:
        """Tiles that cover exactly rows [start, stop) of `matrix`."""
        return iter(())

    def turned_codes(self, read: "TensorReader", start: int, stop: int) -> Iterator[RowCodes] | None:
        """For a layout that is stored by column: rows [start, stop) in bands, if that needs no decoding."""
        return None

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
