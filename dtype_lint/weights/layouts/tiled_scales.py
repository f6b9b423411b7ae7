"""ComfyUI's MXFP8 and NVFP4, whose block scales are in the tiled order that cuBLAS reads."""

from dataclasses import dataclass

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.formats import E2M1, MX_BLOCK, NVFP4_BLOCK, NVFP4_MAX, Array
from dtype_lint.numerics.kernels.rows import Coding, RowCodes
from dtype_lint.weights.layouts.bitsandbytes import BnbFourBitWeight
from dtype_lint.weights.layouts.fp8 import Fp8Weight
from dtype_lint.weights.layouts.grid import Grid, GridWeight, fit_grid, matrix_shape
from dtype_lint.weights.layouts.stored_module import INPUT_SCALES, WEIGHT_SCALES, StoredModule
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.weight import Undecodable, shape_fault


@dataclass(eq=False, slots=True, kw_only=True)
class _TiledScaleWeight(GridWeight):
    is_rescalable = True

    def may_be_padding(self, first_row: int, count: int) -> bool:
        """ComfyUI adds rows of zeros up to a multiple of 32, or 16 in NVFP4 (comfy-kitchen 0.2.44, tensor/mxfp8.py)."""
        return count < self.grid.block_cols and first_row + count == self.shape[0]


@dataclass(eq=False, slots=True, kw_only=True)
class TiledMxfp8Weight(_TiledScaleWeight, Fp8Weight):
    title = "ComfyUI's MXFP8"

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        scale = module.find(*WEIGHT_SCALES)
        has_exponents = scale is not None and scale.dtype in ("U8", "F8_E8M0") and scale.size > 1
        return has_exponents and Fp8Weight.claims(module)

    @classmethod
    def _format(cls, module: StoredModule) -> Format:
        return Format.FP8_E5M2 if "E5M2" in module.codes.dtype else Format.MXFP8

    @classmethod
    def _grid(cls, module: StoredModule, scale: Tensor, shape: tuple[int, ...]) -> Grid:
        return fit_grid(scale, shape, (1, MX_BLOCK), "tiles")


@dataclass(eq=False, slots=True, kw_only=True)
class TiledNvfp4Weight(_TiledScaleWeight):
    """It has ModelOpt's tensor names, but the even column is the high nibble."""

    title = "ComfyUI's NVFP4"
    code_roles = ("weight",)
    other_roles = ("weight_scale", "weight_scale_2", *INPUT_SCALES, "comfy_quant")

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        return module.codes.dtype == "U8" and not BnbFourBitWeight.claims(module)

    @classmethod
    def of(cls, module: StoredModule) -> "TiledNvfp4Weight":
        blocks = module.find("weight_scale")
        if "weight_scale_2" not in module.roles and not (blocks and blocks.dtype == "F8_E4M3"):
            raise Undecodable("packed bytes in a ComfyUI layout that is not known")
        module.recognize("nvfp4", Format.NVFP4, 4)
        module.add_input_scale(NVFP4_MAX)
        blocks = module.require("weight_scale")
        block_scale = module.add_scale(blocks, "weight", E2M1.max, "F8_E4M3" if blocks.dtype == "U8" else "")
        stored = module.require("weight_scale_2")
        global_scale = module.add_scale(stored, "global", NVFP4_MAX)
        if stored.size != 1:
            raise shape_fault(stored, "a global scale is one number for each matrix")
        shape = matrix_shape(module.codes, 2)
        grid = fit_grid(blocks, shape, (1, NVFP4_BLOCK), "tiles")
        fields = module.weight_fields(grid.block)
        return cls(**fields, shape=shape, grid=grid, block_scale=block_scale, global_scale=global_scale)

    def _codes(self, raw: Array, scales: Array) -> RowCodes:
        return RowCodes(raw, self.shape[-1], Coding.NIBBLES_HIGH_FIRST, E2M1.code_values, scales, block=NVFP4_BLOCK)
