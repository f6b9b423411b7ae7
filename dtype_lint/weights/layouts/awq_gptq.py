"""AWQ (GEMM) and GPTQ. Both store the transpose of a Linear weight, so a tile is some of its columns."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.dtypes import unpack_bits
from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels.columns import ColumnCodes, decode_columns
from dtype_lint.numerics.kernels.rows import Coding, RowCodes
from dtype_lint.numerics.kernels.turning import turn_nibbles
from dtype_lint.weights.layouts.integer import WORD_BITS, read_column_groups
from dtype_lint.weights.layouts.quantized import QuantizedWeight
from dtype_lint.weights.layouts.stored_module import StoredModule
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.tile import ColumnTile, Tile
from dtype_lint.weights.weight import (
    LayoutFault,
    Scale,
    ScaleMap,
    Undecodable,
    ceil_div,
    row_chunks,
    shape_fault,
)

# Relative to the mean of a weight's scales.
_DEAD_SCALE = 0.02
_FEWEST_SPILLED = 4
_SPILLED_SHARE = 0.9
# The weight is read once for each band of this many values, whose codes take 32 MB.
_BAND_VALUES = 1 << 26
# So many codes fill a cache line of a row.
_TURNED_INPUTS = 128
_NIBBLES = np.arange(16, dtype=np.float32)


@dataclass(eq=False, slots=True, kw_only=True)
class _ColumnPackedWeight(QuantizedWeight):
    code_roles = ("qweight",)
    # The scales and the zero points come first.
    other_roles: ClassVar[tuple[str, ...]] = ("scales", "qzeros", "g_idx")
    is_rescalable = True
    has_zero_points = True
    label: ClassVar[str]
    widths: ClassVar[Container[int]]
    # Whether a word holds the codes of neighbouring outputs, and not of neighbouring inputs.
    packs_outputs: ClassVar[bool]

    bits: int
    group_size: int
    zeros: Tensor
    zero_offset: int
    symmetric: bool
    column_groups: Tensor | None

    @classmethod
    def of(cls, module: StoredModule) -> "_ColumnPackedWeight":
        if cls not in module.config.packing.layouts:
            raise Undecodable("qweight needs a config that says whether it is AWQ or GPTQ")
        declared, codes = module.declared.weights, module.codes
        module.recognize(cls.label, Format.INT, declared.bits)
        bits = declared.bits or 0
        if bits not in cls.widths or codes.dtype != "I32" or len(codes.shape) != 2:
            raise Undecodable(f"{cls.label} with {bits} bits in {codes.dtype} {list(codes.shape)} is not supported")
        scale_role, zeros_role = cls.other_roles[:2]
        scales = module.require(scale_role)
        module.add_scale(scales, "weight", 2.0 ** (bits - 1), integer=True)
        zeros = module.require(zeros_role)
        packed_axis = 1 if cls.packs_outputs else 0
        if not codes.size or codes.shape[packed_axis] * WORD_BITS % bits:
            raise shape_fault(codes, f"that is no whole number of {bits}-bit codes")
        inputs, outputs = (
            size * WORD_BITS // bits if axis == packed_axis else size for axis, size in enumerate(codes.shape)
        )
        stored_groups = max(scales.shape[0], 1) if scales.shape else 1
        group_size = (declared.block[1] or inputs) if declared.block else ceil_div(inputs, stored_groups)
        groups = ceil_div(inputs, group_size)
        because = f"a [{outputs}, {inputs}] weight of {bits} bits in groups of {group_size} needs"
        if scales.shape != (groups, outputs):
            raise shape_fault(scales, f"{because} [{groups}, {outputs}]")
        if zeros.nbytes * 8 != groups * outputs * bits or outputs * bits % 8:
            raise shape_fault(zeros, f"{because} I32 [{groups}, {outputs * bits // WORD_BITS}]")
        order = module.find("g_idx")
        if order is not None and (order.size != inputs or order.dtype not in ("I32", "I64")):
            raise shape_fault(order, f"{because} I32 [{inputs}]")
        return cls(
            **module.weight_fields((1, group_size)),
            shape=(outputs, inputs),
            bits=bits,
            group_size=group_size,
            zeros=zeros,
            zero_offset=module.config.zero_offset,
            symmetric=bool(declared.symmetric),
            column_groups=order,
        )

    @property
    def rows_are_contiguous(self) -> bool:
        return False

    @property
    def scale_map(self) -> ScaleMap:
        outputs = self.shape[0]
        return ScaleMap(
            lambda rows, groups: groups * outputs + rows,
            lambda positions: positions % outputs,
            self.group_size,
            self.column_groups,
        )

    def channel_of_scale(self, scale: Scale, position: int) -> int:
        return position % self.shape[0]

    def scale_axis(self, axis: int) -> int | None:
        return 1 if axis == 0 else None

    def _read_groups(self, read: TensorReader) -> tuple[Array, Array, Array]:
        """The scales and the zero points, as [groups, outputs], and the group of each input."""
        outputs, inputs = self.shape
        scales = read.scale(self.scales[0]).reshape(-1, outputs)
        groups = np.arange(inputs) // self.group_size
        if self.column_groups is not None:
            groups = read_column_groups(read, self.column_groups, len(scales))
        zeros = self._zero_points(self._in_usual_form(read.raw(self.zeros)), len(scales))
        if self.symmetric:
            zeros = self._symmetric_zero_points(read, zeros)
        elif self.zero_offset and not zeros.all() and (spilled := _spilled_zero_points(zeros, scales, self.bits)):
            read.fault = LayoutFault("spilled-zeros", self.zeros.name, str((1 << self.bits) - 1), spilled)
        return scales, zeros, groups

    def tiles(self, read: TensorReader, start: int, stop: int) -> Iterator[Tile]:
        outputs, inputs = self.shape
        scales, zeros, groups = self._read_groups(read)
        input_bytes = outputs * self.bits // 8
        # Thirty-two inputs fill whole words at every width.
        for first, last in row_chunks(0, inputs, read.row_size(outputs, input_bytes), multiple=WORD_BITS):
            raw = self._in_usual_form(read.tile_bytes(self.tensor, first * input_bytes, last * input_bytes))
            chosen = groups[first:last]
            used = slice(chosen.min(), chosen.max() + 1)
            codes = ColumnCodes(raw, self.packs_outputs, self.bits, scales[used], zeros[used], chosen - used.start)
            if stop - start == outputs:
                yield ColumnTile(first, codes)
            else:
                yield Tile(start, first, (stop - start, last - first), partial(_some_outputs, codes, start, stop))

    def turned_codes(self, read: TensorReader, start: int, stop: int) -> Iterator[RowCodes] | None:
        outputs, inputs = self.shape
        if self.bits != 4 or inputs % 8:
            return None
        scales, zeros, groups = self._read_groups(read)
        if (groups != np.arange(inputs) // self.group_size).any():
            return None

        def band(top: int, bottom: int) -> RowCodes:
            rows = np.empty((bottom - top, inputs // 2), np.uint8)
            for first, last in row_chunks(0, inputs, outputs // 8, multiple=_TURNED_INPUTS):
                raw = self._in_usual_form(read.raw(self.tensor, first * outputs // 2, last * outputs // 2))
                turn_nibbles(raw, outputs, rows, top, first, is_awq=self.packs_outputs)
            by_row = [np.ascontiguousarray(each[:, top:bottom].T, np.float32) for each in (scales, zeros)]
            return RowCodes(rows, inputs, Coding.NIBBLES_LOW_FIRST, _NIBBLES, by_row[0], by_row[1], self.group_size)

        step = max(_BAND_VALUES // inputs, 1)
        return (band(first, min(first + step, stop)) for first in range(start, stop, step))

    def _in_usual_form(self, raw: Array) -> Array:
        """Stored words of codes or zero points, as AWQ or GPTQ would have written them."""
        return raw

    def _zero_points(self, raw: Array, groups: int) -> Array:
        if self.packs_outputs:
            # They are packed as the codes are.
            unit = np.ones((1, self.shape[0]), np.float32)
            codes = ColumnCodes(raw, True, 4, unit, np.zeros(unit.shape, np.uint8), np.zeros(groups, np.int32))
            return decode_columns(codes).T.astype(np.uint8)
        fields = unpack_bits(raw.reshape(groups, -1), self.bits)
        return (fields + np.uint8(self.zero_offset)) & ((1 << self.bits) - 1)

    def _symmetric_zero_points(self, read: TensorReader, zeros: Array) -> Array:
        """Engines take the middle code as the zero point of symmetric GPTQ, whatever is stored."""
        middle, low, high = 1 << (self.bits - 1), int(zeros.min()), int(zeros.max())
        if low != high:
            # The weights really are asymmetric, so only the stored zero points give their values.
            read.fault = LayoutFault("varied-zeros", self.zeros.name, f"run from {low} to {high}")
        elif low != middle:
            stored, expected = (low - self.zero_offset) % (1 << self.bits), middle - self.zero_offset
            read.fault = LayoutFault("shifted-zeros", self.zeros.name, f"are all {stored} and should be {expected}")
            return np.full_like(zeros, middle)
        return zeros


@dataclass(eq=False, slots=True, kw_only=True)
class AwqWeight(_ColumnPackedWeight):
    title = "AWQ GEMM, at 4 bits"
    label = "awq"
    widths = (4,)
    packs_outputs = True
    # AWQ gives a group of zeros the zero point 0. GPTQ gives it the middle code.
    stores_zeros_as_zero_bytes = True

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        return "qweight" in module.roles and cls in module.config.packing.layouts


@dataclass(eq=False, slots=True, kw_only=True)
class GptqWeight(_ColumnPackedWeight):
    title = "GPTQ v1 and v2, at 2 to 8 bits"
    label = "gptq"
    widths = range(2, 9)
    packs_outputs = False

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        """It is asked after AwqWeight, which has the same names."""
        return "qweight" in module.roles


def _spilled_zero_points(zeros: Array, scales: Array, bits: int) -> int:
    """GPTQ stores a zero point of 0 as -1. A packer that does not mask that sets the rest of its word too.

    Then nearly every 0 is followed by another. This counts those followers.
    """
    per_word = WORD_BITS // bits
    if WORD_BITS % bits or zeros.shape[1] % per_word:
        return 0
    # A group of zeros may have any zero point, and its scale is tiny.
    magnitudes = np.abs(scales).reshape(-1, per_word)
    is_live = magnitudes[:, 1:] > _DEAD_SCALE * magnitudes.mean()
    is_zero = zeros.reshape(-1, per_word) == 0
    after_zero = is_zero[:, :-1] & is_live
    spilled = int(np.count_nonzero(after_zero & is_zero[:, 1:]))
    return spilled if spilled >= max(_FEWEST_SPILLED, _SPILLED_SHARE * int(np.count_nonzero(after_zero))) else 0


def _some_outputs(codes: ColumnCodes, start: int, stop: int) -> Array:
    """The values of outputs [start, stop). Whole groups of eight are decoded, since AWQ packs those together."""
    outputs = codes.shape[0]
    wide = slice(start // 8 * 8, ceil_div(stop, 8) * 8)
    words = codes.raw.view("<u4")
    if codes.is_awq:
        words = words.reshape(-1, outputs // 8)[:, wide.start // 8 : wide.stop // 8]
    else:
        words = words.reshape(-1, outputs)[:, wide]
    raw = np.ascontiguousarray(words).reshape(-1).view(np.uint8)
    values = decode_columns(codes._replace(raw=raw, scales=codes.scales[:, wide], zeros=codes.zeros[:, wide]))
    return values[start - wide.start : stop - wide.start]
