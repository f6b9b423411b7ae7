"""Applying the edits of one tensor to its values, a piece at a time."""

import math
from collections.abc import Sequence

import numpy as np

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.errors import EditError
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.numerics.formats import E8M0_VALUES, Array
from dtype_lint.results.repairs import Invert, Multiply, SetValues, Stripes
from dtype_lint.util.text import index_text, number

ValueEdit = Multiply | Invert | SetValues

# Few enough for the arithmetic to stay in the processor's cache.
BLOCK_VALUES = 1 << 16
# The floats that take whole bytes, with their names in numpy and ml_dtypes. Narrower ones share a byte, in an order
# that safetensors does not define.
WRITABLE_FLOATS = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


def encode(values: Array, dtype: str) -> Array:
    """The bits of the nearest values, with ties to even. Past the range they are Inf, or NaN where there is no Inf."""
    import ml_dtypes  # noqa: F401  It gives numpy the names above. Most checks write nothing, and need not wait for it.

    # ml_dtypes 0.5 converts by way of float32, which would round twice, so it is given only values that are exact.
    with np.errstate(invalid="ignore", over="ignore"):
        if format := DTYPES[dtype].format:
            values = format.round(values)
        elif dtype == "F8_E8M0":
            values = _nearest_powers_of_two(values)
        return values.astype(WRITABLE_FLOATS[dtype]).view(_code_type(dtype))


def decode(codes: Array, dtype: str) -> Array:
    with np.errstate(invalid="ignore"):  # widening a signalling NaN sets this flag
        return DTYPES[dtype].decode(codes.view(np.uint8)).astype(np.float64)


def _nearest_powers_of_two(values: Array) -> Array:
    # E8M0 has no zero, so its smallest value is the nearest to any positive value below that.
    fraction, exponent = np.frexp(np.maximum(values, E8M0_VALUES[0]))
    return np.where(np.isfinite(values) & (values > 0), np.ldexp(1.0, exponent - (fraction < 0.75)), np.nan)


def _code_type(dtype: str) -> str:
    """The numpy type of an unsigned integer that holds one value's bits."""
    return f"<u{DTYPES[dtype].bits // 8}"


class ValueEditor:
    """Applies the edits in order, in float64, and rounds once. The constructor refuses edits that do not fit."""

    def __init__(self, tensor: Tensor, edits: Sequence[ValueEdit]) -> None:
        self._tensor = tensor
        self._edits = edits
        self._read_as = _dtype_to_read(tensor, edits)
        for edit in edits:
            _check_fits(edit, tensor)
        widens = self._read_as != "F64" and any(isinstance(edit, Multiply) and edit.offset for edit in edits)
        self._write_as = "F32" if widens else self._read_as
        # The dtype that the header gives, which is still U8 for a tensor that is only read as something else.
        self.dtype = "F32" if widens else tensor.dtype
        self._stripes = list({edit.stripes: None for edit in edits if isinstance(edit, Multiply) and edit.stripes})
        self._replacements = {
            order: (np.array(edit.positions, np.int64), np.array(edit.values, np.float64))
            for order, edit in enumerate(edits)
            if isinstance(edit, SetValues)
        }
        self._table: tuple[Array, Array | None] | None = None

    def apply(self, raw: Array, offset: int) -> Array:
        """The new bytes for `raw`, which starts `offset` bytes into the tensor."""
        codes = raw.view(_code_type(self._read_as))
        edited = np.empty(codes.size, _code_type(self._write_as))
        # A large tensor holds each code many times, so it is quicker to work out each code's result only once.
        table_size = 1 << (DTYPES[self._read_as].bits + len(self._stripes))
        is_large = table_size <= min(self._tensor.size, 16 * BLOCK_VALUES)
        for start in range(0, codes.size, BLOCK_VALUES):
            block, first = codes[start : start + BLOCK_VALUES], offset // codes.itemsize + start
            inside = {stripes: _inside(stripes, self._tensor.shape, first, block.size) for stripes in self._stripes}
            by_table = is_large and not any(
                ((first <= positions) & (positions < first + block.size)).any()
                for positions, _ in self._replacements.values()
            )
            new, lost = self._look_up(block, inside) if by_table else self._compute(block, inside, first)
            if lost is not None and lost.any():
                raise self._lost_value(block, inside, first, int(lost.argmax()))
            edited[start : start + BLOCK_VALUES] = new
        if offset + raw.size == self._tensor.nbytes:
            self._table = None  # a model can have thousands of editors
        return edited.view(np.uint8)

    def _exact(self, values: Array, inside: dict[Stripes, Array], first: int) -> Array:
        values = values.copy()
        with np.errstate(all="ignore"):
            for order, edit in enumerate(self._edits):
                if isinstance(edit, Invert):
                    values = 1 / values
                elif isinstance(edit, SetValues):
                    positions, replacements = self._replacements[order]
                    here = (first <= positions) & (positions < first + values.size)
                    values[positions[here] - first] = replacements[here]
                else:
                    scaled = (values + edit.offset) * edit.factor - edit.offset if edit.offset else values * edit.factor
                    values = np.where(inside[edit.stripes], scaled, values) if edit.stripes else scaled
        return values

    def _compute(self, codes: Array, inside: dict[Stripes, Array], first: int) -> tuple[Array, Array]:
        """The new codes, and which of them are Inf or NaN although they should be finite."""
        before = decode(codes, self._read_as)
        exact = self._exact(before, inside, first)
        new = encode(exact, self._write_as)
        if self._write_as == self._read_as:
            # NaN has many codes, and one that stays NaN keeps its own.
            new = np.where(np.isnan(before) & np.isnan(exact), codes, new)
        return new, ~np.isfinite(decode(new, self._write_as)) & (np.isfinite(before) | np.isfinite(exact))

    def _look_up(self, codes: Array, inside: dict[Stripes, Array]) -> tuple[Array, Array | None]:
        """Like `_compute`. The table's key is a code, and above it one bit for each set of stripes."""
        bits = DTYPES[self._read_as].bits
        if self._table is None:
            every = np.arange(1 << (bits + len(inside)))
            cases = {stripes: (every >> bit & 1).astype(bool) for bit, stripes in enumerate(inside, bits)}
            # Placed past the tensor's end, these codes are out of reach of the edits that set single values.
            results, failures = self._compute(every.astype(codes.dtype), cases, self._tensor.size)
            self._table = results, failures if failures.any() else None
        keys = codes.astype(np.intp)
        for bit, mask in enumerate(inside.values(), bits):
            keys |= mask.astype(np.intp) << bit
        new, lost = self._table
        return new.take(keys), None if lost is None else lost.take(keys)

    def _lost_value(self, codes: Array, inside: dict[Stripes, Array], first: int, index: int) -> EditError:
        before = decode(codes, self._read_as)
        after = self._exact(before, inside, first)
        return EditError(
            f"{self._tensor.name}{index_text(first + index, self._tensor.shape)}: the repair would change "
            f"{number(before[index])} to {number(after[index])}, which is not a finite value in {self._write_as}"
        )


def _inside(stripes: Stripes, shape: tuple[int, ...], first: int, count: int) -> Array:
    """Which of `count` values, from position `first` of the flattened tensor, lie in the stripes."""
    axis = stripes.axis % len(shape)
    stride = math.prod(shape[axis + 1 :])
    row = stride * shape[axis]
    if 2 * row < count:
        return np.tile(_inside(stripes, shape, first, row), count // row + 1)[:count]
    # Each run is `stride` neighbouring values with the same position along the axis.
    runs = np.arange(first // stride, (first + count - 1) // stride + 2)
    phase = runs[:-1] % shape[axis] % stripes.period
    lengths: Array = np.diff(np.clip(runs * stride, first, first + count))
    return np.repeat((stripes.start <= phase) & (phase < stripes.stop), lengths)


def _dtype_to_read(tensor: Tensor, edits: Sequence[ValueEdit]) -> str:
    named = {edit.read_as for edit in edits if not isinstance(edit, Invert) and edit.read_as}
    dtype = min(named, default=tensor.dtype)
    is_view = tensor.dtype == "U8" and dtype in DTYPES and DTYPES[dtype].bits == 8
    if len(named) > 1 or not (dtype == tensor.dtype or is_view):
        raise EditError(f"{tensor.name}: its {tensor.dtype} values cannot be read as {' and '.join(sorted(named))}")
    if dtype not in WRITABLE_FLOATS:
        raise EditError(f"{tensor.name}: values that are stored as {dtype} cannot be edited")
    return dtype


def _check_fits(edit: ValueEdit, tensor: Tensor) -> None:
    if isinstance(edit, SetValues):
        if len(edit.positions) != len(edit.values):
            raise EditError(f"{tensor.name}: the repair does not give one value for each position")
        if not all(0 <= position < tensor.size for position in edit.positions):
            raise EditError(f"{tensor.name}: the repair names a position outside its shape {list(tensor.shape)}")
    elif isinstance(edit, Multiply) and (stripes := edit.stripes):
        has_axis = -len(tensor.shape) <= stripes.axis < len(tensor.shape)
        if not has_axis or stripes.period < 1:
            raise EditError(f"{tensor.name}: the part to multiply does not fit its shape {list(tensor.shape)}")
