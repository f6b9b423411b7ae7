"""4-bit integers in two's complement, which ModelOpt, Quark and torchao each pack in their own way."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dtype_lint.numerics.formats import E4M3, Array
from dtype_lint.numerics.kernels.rows import Coding, RowCodes
from dtype_lint.weights.layouts.awq_gptq import AwqWeight
from dtype_lint.weights.layouts.grid import GridWeight, fit_grid, matrix_shape
from dtype_lint.weights.layouts.stored_module import StoredModule
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.scheme import PER_ROW, Format
from dtype_lint.weights.tile import OffsetTile, RowTile, Tile
from dtype_lint.weights.weight import Scale, Undecodable, ceil_div, row_chunks, shape_fault

_NIBBLE_VALUES = np.array([*range(8), *range(-8, 0)], np.float32)
_LARGEST_CODE = 8.0
# AWQ's order: the code that each nibble of a word holds.
_AWQ_CODES = (0, 2, 4, 6, 1, 3, 5, 7)


def _is_int4(module: StoredModule, *dtypes: str) -> bool:
    declared = module.declared.weights
    return (declared.format, declared.bits) == (Format.INT, 4) and module.codes.dtype in dtypes


def _matrix(module: StoredModule) -> tuple[int, int]:
    module.recognize("int4", Format.INT, 4)
    if len(module.codes.shape) != 2:
        raise Undecodable("stacked experts are not supported in this layout")
    rows, cols = matrix_shape(module.codes)
    return rows, cols


def _with_nibbles_from(raw: Array, sources: list[int]) -> Array:
    """Nibble i of each word is taken from its nibble `sources[i]`."""
    words = raw.view("<u4")
    moved = np.zeros(words.shape, "<u4")
    for place, source in enumerate(sources):
        moved |= ((words >> (4 * source)) & 15) << (4 * place)
    return moved.view(np.uint8)


@dataclass(eq=False, slots=True, kw_only=True)
class RowPairsWeight(GridWeight):
    """ModelOpt's. A byte holds one column of two rows, with the even row in the low nibble.

    See pack_int4_in_uint8 in ModelOpt 0.49.0's export/quant_utils.py.
    """

    title = "INT4 with two rows to a byte"
    code_roles = ("weight",)
    other_roles = ("weight_scale", "weight_scale_2", "input_scale")
    is_rescalable = True

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        return _is_int4(module, "U8")

    @classmethod
    def of(cls, module: StoredModule) -> "RowPairsWeight":
        pairs, cols = _matrix(module)
        module.add_input_scale(E4M3.max)
        stored = module.require("weight_scale")
        scale = module.add_scale(stored, "weight", _LARGEST_CODE, integer=True)
        inputs = module.declared.inputs
        if fp8_scale := (module.require if inputs and inputs.format is Format.FP8 else module.find)("weight_scale_2"):
            module.add_scale(fp8_scale, "global", E4M3.max)
            if fp8_scale.size != 1:
                raise shape_fault(fp8_scale, "a global scale is one number for each matrix")
        shape = (2 * pairs, cols)
        grid = fit_grid(stored, shape, module.declared.weights.block)
        layout = _RowPairsThroughFp8Weight if fp8_scale else cls
        return layout(**module.weight_fields(grid.block), shape=shape, grid=grid, block_scale=scale)

    def tiles(self, read: TensorReader, start: int, stop: int) -> Iterator[Tile]:
        cols, table = self.shape[1], np.tile(_NIBBLE_VALUES, 16)
        for first, last in row_chunks(start, stop, cols, multiple=2):
            # An odd end reads one row more than it keeps.
            raw = read.raw(self.tensor, first // 2 * cols, ceil_div(last, 2) * cols).reshape(-1, cols)
            fields = np.stack((raw & 15, raw >> 4), axis=1).reshape(-1, cols)[first % 2 :][: last - first]
            scales = self._row_scales(read, 0, first, last)
            yield RowTile(first, 0, RowCodes(fields, cols, Coding.BYTES, table, scales, block=self.grid.block_cols))


@dataclass(eq=False, slots=True, kw_only=True)
class _RowPairsThroughFp8Weight(RowPairsWeight):
    """W4A8 turns the decoded weights into FP8 with `weight_scale_2`, which a rescale would leave behind."""

    is_rescalable = False


@dataclass(eq=False, slots=True, kw_only=True)
class QuarkGroupsWeight(AwqWeight):
    """Quark's with a scale for each group: AWQ's tensors under other names, signed or not, and in either order.

    See Pack_4_bits in Quark 0.13's torch/utils/pack.py.
    """

    title = "INT4 and UINT4 in groups, packed along the column"
    code_roles = ("weight",)
    other_roles = ("weight_scale", "weight_zero_point")
    label = "int4"

    is_signed: bool = False
    has_awq_order: bool = True

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        return _is_int4(module, "I32") and module.declared.scale_order == "columns"

    @classmethod
    def of(cls, module: StoredModule) -> "QuarkGroupsWeight":
        weight = super(QuarkGroupsWeight, cls).of(module)
        assert isinstance(weight, QuarkGroupsWeight)
        weight.is_signed, weight.has_awq_order = not module.declared.is_unsigned, module.config.has_awq_order
        return weight

    def _in_usual_form(self, raw: Array) -> Array:
        raw = raw if self.has_awq_order else _with_nibbles_from(raw, list(_AWQ_CODES))
        # Flipping the top bit adds 8 to a signed code, and so to its zero point too.
        return raw ^ 0x88 if self.is_signed else raw


@dataclass(eq=False, slots=True, kw_only=True)
class QuarkRowsWeight(GridWeight):
    """Quark's with a scale for each row, packed along the row. It is symmetric, so its zero points are all 0.

    If the weights were rounded to FP8 first, `weight_scale` is that step's, and `weight_scale_2` has the rows'.
    """

    title = "INT4 with a scale for each row, also on top of FP8"
    code_roles = ("weight",)
    other_roles = ("weight_scale", "weight_scale_2", "weight_zero_point", "weight_zero_point_2", "input_scale")
    is_rescalable = True

    has_awq_order: bool

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        return _is_int4(module, "I32") and module.declared.scale_order == "rows"

    @classmethod
    def of(cls, module: StoredModule) -> "QuarkRowsWeight":
        rows, words = _matrix(module)
        module.add_input_scale(E4M3.max)
        stored, global_scale = module.require("weight_scale"), None
        if module.declared.needs_global_scale:
            global_scale = module.add_scale(stored, "global", E4M3.max)
            if stored.size != 1:
                raise shape_fault(stored, "a global scale is one number for each matrix")
            stored = module.require("weight_scale_2")
        scale = module.add_scale(stored, "weight", _LARGEST_CODE, integer=True)
        shape = (rows, 8 * words)
        grid = fit_grid(stored, shape, PER_ROW)
        return cls(
            **module.weight_fields(grid.block),
            shape=shape,
            grid=grid,
            block_scale=scale,
            global_scale=global_scale,
            has_awq_order=module.config.has_awq_order,
        )

    def _codes(self, raw: Array, scales: Array) -> RowCodes:
        if self.has_awq_order:
            raw = _with_nibbles_from(raw, [_AWQ_CODES.index(code) for code in range(8)])
        return RowCodes(raw, self.shape[1], Coding.NIBBLES_LOW_FIRST, _NIBBLE_VALUES, scales, block=self.shape[1])


@dataclass(eq=False, slots=True, kw_only=True)
class OffsetNibblesWeight(GridWeight):
    """torchao's Int4Tensor: the even column in the low nibble. Its "zero point" is a float that is added at the end."""

    title = "INT4 with an offset for each group"
    code_roles = ("weight",)
    other_roles = ("weight_scale", "weight_zero_point")
    is_rescalable = True

    offsets: Scale

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        return _is_int4(module, "I8", "U8") and module.declared.scale_order == "columns"

    @classmethod
    def of(cls, module: StoredModule) -> "OffsetNibblesWeight":
        rows, pairs = _matrix(module)
        shape, block = (rows, 2 * pairs), module.declared.weights.block
        scale = module.add_scale(module.require("weight_scale"), "weight", _LARGEST_CODE, integer=True)
        offsets = module.add_scale(module.require("weight_zero_point"), "offset", 1.0, integer=True)
        grid, _ = (fit_grid(each.tensor, shape, block, "columns") for each in (scale, offsets))
        if shape[1] % grid.block_cols:
            raise Undecodable("a last group that is shorter than the others is not supported in this layout")
        return cls(**module.weight_fields(grid.block), shape=shape, grid=grid, block_scale=scale, offsets=offsets)

    def tiles(self, read: TensorReader, start: int, stop: int) -> Iterator[Tile]:
        cols, block = self.shape[1], self.grid.block_cols
        for first, last in row_chunks(start, stop, cols):
            raw = read.raw(self.tensor, first * cols // 2, last * cols // 2).reshape(last - first, -1)
            scales, offsets = (self._rows_of(each, read, 0, first, last) for each in (self.block_scale, self.offsets))
            codes = RowCodes(raw, cols, Coding.NIBBLES_LOW_FIRST, _NIBBLE_VALUES, scales, block=block)
            yield OffsetTile(first, codes, offsets)
