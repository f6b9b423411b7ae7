"""FP8 codes with a scale for the tensor, each row or each block. Every such scale multiplies."""

from dataclasses import dataclass

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.weights.layouts.grid import Grid, GridWeight, chunked_grid, fit_grid, matrix_shape
from dtype_lint.weights.layouts.stored_module import INPUT_SCALES, WEIGHT_SCALES, StoredModule
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.weight import Undecodable


@dataclass(eq=False, slots=True, kw_only=True)
class Fp8Weight(GridWeight):
    title = "FP8 with a scale for the tensor, each row or each block, and MXFP8"
    code_roles = ("weight",)
    other_roles = (*WEIGHT_SCALES, *INPUT_SCALES, "comfy_quant")
    is_rescalable = True
    is_stackable = True

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        return module.codes.dtype.startswith("F8")

    @classmethod
    def of(cls, module: StoredModule) -> "Fp8Weight":
        codes = module.codes
        element = DTYPES[codes.dtype].format
        if element is None:
            raise Undecodable(f"{codes.dtype} weights with scales are not supported")
        module.recognize("fp8", cls._format(module), 8)
        module.expect_declared(Format.FP8, Format.MXFP8)
        module.add_input_scale(element.max)
        expected = module.config.tool.fp8_block_scale if module.declared.weights.block else "weight_scale"
        stored = module.require(expected, *WEIGHT_SCALES)
        scale = module.add_scale(stored, "weight", element.max, "F8_E8M0" if stored.dtype == "U8" else "")
        # With only one scale the shape does not matter, so a convolution or a vector can be read as a matrix.
        if stored.size == 1 and len(codes.shape) not in (2, 3) and codes.size:
            rows = codes.shape[0] if len(codes.shape) > 1 else 1
            shape: tuple[int, ...] = (rows, codes.size // rows)
        else:
            shape = matrix_shape(codes)
        grid = cls._grid(module, stored, shape)
        return cls(**module.weight_fields(grid.block), shape=shape, grid=grid, block_scale=scale)

    @classmethod
    def _format(cls, module: StoredModule) -> Format:
        if "E5M2" in module.codes.dtype:
            return Format.FP8_E5M2
        return Format.MXFP8 if module.declared.weights.format is Format.MXFP8 else Format.FP8

    @classmethod
    def _grid(cls, module: StoredModule, scale: Tensor, shape: tuple[int, ...]) -> Grid:
        block = module.declared.weights.block
        chunks = module.config.qkv_chunks if module.name.endswith("qkv_proj") else 1
        return chunked_grid(scale, shape, block, chunks) or fit_grid(scale, shape, block, module.declared.scale_order)
