"""MXFP6: four codes to three bytes, lowest bits first, with an exponent for each 32 of them."""

from dataclasses import dataclass

import numpy as np

from dtype_lint.numerics.dtypes import unpack_bits
from dtype_lint.numerics.formats import E2M3, E3M2, E4M3, MX_BLOCK, Array, FloatFormat
from dtype_lint.numerics.kernels.rows import Coding, RowCodes
from dtype_lint.weights.layouts.grid import GridWeight, fit_grid, matrix_shape
from dtype_lint.weights.layouts.stored_module import INPUT_SCALES, StoredModule
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.weight import shape_fault

_ELEMENTS: dict[Format | None, FloatFormat] = {Format.MXFP6_E2M3: E2M3, Format.MXFP6_E3M2: E3M2}


@dataclass(eq=False, slots=True, kw_only=True)
class Mxfp6Weight(GridWeight):
    title = "MXFP6, as E2M3 or E3M2"
    code_roles = ("weight_packed", "weight")
    other_roles = ("weight_scale", *INPUT_SCALES)
    is_rescalable = True

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        return module.codes.dtype == "U8" and module.declared.weights.format in _ELEMENTS

    @classmethod
    def of(cls, module: StoredModule) -> "Mxfp6Weight":
        format = module.declared.weights.format
        assert format is not None
        module.recognize("mxfp6", format, 6)
        module.add_input_scale(E4M3.max)
        stored = module.require("weight_scale")
        if stored.dtype not in ("U8", "F8_E8M0"):
            raise shape_fault(stored, "MXFP6 scales are one-byte exponents")
        scale = module.add_scale(stored, "weight", _ELEMENTS[format].max, "F8_E8M0")
        *leading, row_bytes = matrix_shape(module.codes)
        if row_bytes % 3:
            raise shape_fault(module.codes, "that is no whole number of 6-bit codes")
        shape = (*leading, row_bytes // 3 * 4)
        grid = fit_grid(stored, shape, (1, MX_BLOCK))
        return cls(**module.weight_fields(grid.block), shape=shape, grid=grid, block_scale=scale)

    def _codes(self, raw: Array, scales: Array) -> RowCodes:
        fields, table = np.ascontiguousarray(unpack_bits(raw, 6)), np.tile(_ELEMENTS[self.format].code_values, 4)
        return RowCodes(fields, self.shape[-1], Coding.BYTES, table, scales, block=self.grid.block_cols)
