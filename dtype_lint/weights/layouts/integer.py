"""Integers of up to 8 bits: one to a byte, or packed along each row as compressed-tensors does."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.dtypes import unpack_bits
from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels.rows import Coding, RowCodes
from dtype_lint.weights.layouts.grid import GridWeight, fit_grid, matrix_shape
from dtype_lint.weights.layouts.stored_module import INPUT_SCALES, StoredModule
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.tile import RowTile, Tile
from dtype_lint.weights.weight import Undecodable, ceil_div, row_chunks, shape_fault

WORD_BITS = 32
_SIGNED_NIBBLES = np.arange(-8, 8, dtype=np.float32)


def _unpack_down_columns(words: Array, bits: int) -> Array:
    """The fields of int32 words that run down each column, as one row for each column."""
    return unpack_bits(np.ascontiguousarray(words.T).view(np.uint8), bits)


def read_column_groups(read: TensorReader, index: Tensor, groups: int) -> Array:
    """The group of each column, for weights whose columns were reordered."""
    column_groups = read.values(index)
    if not np.all((column_groups >= 0) & (column_groups < groups)):
        raise shape_fault(index, f"its values must be group numbers below {groups}")
    return column_groups


@dataclass(eq=False, slots=True, kw_only=True)
class IntegerWeight(GridWeight):
    title = "Integers of 2 to 8 bits, one to a byte or packed along the row"
    code_roles = ("weight_packed", "weight")
    other_roles = (
        "weight_scale",
        "weight_zero_point",
        "weight_g_idx",
        "weight_shape",
        *INPUT_SCALES,
        "input_zero_point",
    )
    is_rescalable = True
    has_zero_points = True

    bits: int
    zero_point: Tensor | None
    column_groups: Tensor | None
    true_shape: Tensor | None

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        is_expected = cls in module.config.tool.layouts
        if module.codes.dtype == "I8":
            return is_expected or "weight_scale" in module.roles
        return is_expected and module.codes.dtype == "I32" and "weight_packed" in module.roles

    @classmethod
    def of(cls, module: StoredModule) -> "IntegerWeight":
        packed, declared = module.codes.dtype == "I32", module.declared.weights
        bits = declared.bits if packed or (declared.format is Format.INT and declared.bits) else 8
        if bits is None or not 1 < bits <= 8 or len(module.codes.shape) != 2:
            raise Undecodable("packed integers need a config that gives their width, and a 2-D weight")
        module.recognize(f"int{bits}", Format.INT, bits)
        module.expect_declared(Format.INT)
        code_max = 2.0 ** (bits - 1)
        module.add_input_scale(127.0, integer=True)
        stored = module.require("weight_scale")
        scale = module.add_scale(stored, "weight", code_max, integer=True)
        shape = matrix_shape(module.codes, WORD_BITS / bits if packed else 1)
        grid = fit_grid(stored, shape, declared.block)
        zeros = module.require("weight_zero_point") if declared.symmetric is False else module.find("weight_zero_point")
        if zeros is not None:
            zero_rows = ceil_div(grid.rows * bits, WORD_BITS) if zeros.dtype == "I32" and packed else grid.rows
            if zeros.size != zero_rows * grid.cols:
                raise shape_fault(zeros, f"the scales need [{zero_rows}, {grid.cols}] zero points")
        order, true_shape = module.find("weight_g_idx"), module.find("weight_shape")
        if order is not None and (order.size != shape[1] or order.dtype not in ("I32", "I64")):
            raise shape_fault(order, f"the weight needs {shape[1]} group numbers")
        if true_shape is not None and (true_shape.size != 2 or true_shape.dtype not in ("I32", "I64")):
            raise shape_fault(true_shape, "a matrix's shape is two integers")
        return cls(
            **module.weight_fields(grid.block),
            shape=shape,
            grid=grid,
            block_scale=scale,
            bits=bits,
            zero_point=zeros,
            column_groups=order,
            true_shape=true_shape if packed else None,
        )

    @property
    def most_padded_cols(self) -> int:
        """Rows are padded to whole words."""
        return 0 if self.true_shape is None else (WORD_BITS - 1) // self.bits

    @property
    def _column_groups(self) -> Tensor | None:
        return self.column_groups

    def tiles(self, read: TensorReader, start: int, stop: int) -> Iterator[Tile]:
        rows = self.shape[0]
        cols = self._unpadded_width(read)
        zeros = self._zero_points(read)
        order = read_column_groups(read, self.column_groups, self.grid.cols) if self.column_groups else None
        row_bytes = self.tensor.nbytes // rows
        row_size = read.row_size(cols, row_bytes) if order is None else cols
        for first, last in row_chunks(start, stop, row_size):
            scales = self._row_scales(read, 0, first, last)
            row_zeros = None if zeros is None else zeros[self.grid.scale_rows(first, last)]
            block = self.grid.block_cols
            if order is not None:
                scales, block = scales[:, order[:cols]], 1
                row_zeros = None if row_zeros is None else row_zeros[:, order[:cols]]
            raw = read.tile_bytes(self.tensor, first * row_bytes, last * row_bytes).reshape(last - first, -1)
            coding, table = Coding.I8, None
            if self.tensor.dtype == "I32" and self.bits == 4:
                coding, table = Coding.NIBBLES_LOW_FIRST, _SIGNED_NIBBLES
            elif self.tensor.dtype == "I32":
                raw = np.ascontiguousarray(self._signed(unpack_bits(raw, self.bits))).view(np.uint8)
            # The grid may have blocks that hold only padding.
            blocks = ceil_div(cols, block)
            row_zeros = None if row_zeros is None else row_zeros[:, :blocks]
            yield RowTile(first, 0, RowCodes(raw, cols, coding, table, scales[:, :blocks], row_zeros, block))

    def _signed(self, fields: Array) -> Array:
        signed: Array = (fields - np.uint8(1 << (self.bits - 1))).view(np.int8)
        return signed

    def _unpadded_width(self, read: TensorReader) -> int:
        if self.true_shape is None:
            return self.shape[1]
        stated = [int(size) for size in read.values(self.true_shape)]
        words = self.tensor.shape[1]
        if stated[0] != self.shape[0] or ceil_div(stated[1] * self.bits, WORD_BITS) != words:
            raise shape_fault(self.true_shape, f"it says {stated} and the packed codes are {list(self.shape)}")
        return min(stated[1], self.shape[1])

    def _zero_points(self, read: TensorReader) -> Array | None:
        if self.zero_point is None:
            return None
        zeros = read.values(self.zero_point).reshape(-1, self.grid.cols)
        if len(zeros) == self.grid.rows:
            return zeros
        return self._signed(_unpack_down_columns(zeros, self.bits)[:, : self.grid.rows]).T
