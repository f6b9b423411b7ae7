"""NVFP4 and MXFP4: two E2M1 codes to a byte, the even column in the low nibble."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dtype_lint.numerics.formats import E2M1, E4M3, MX_BLOCK, NVFP4_BLOCK, NVFP4_MAX, Array
from dtype_lint.numerics.kernels.rows import Coding, RowCodes
from dtype_lint.weights.layouts.grid import GridWeight, fit_grid, matrix_shape
from dtype_lint.weights.layouts.stored_module import INPUT_SCALES, WEIGHT_SCALES, StoredModule
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.tile import RowTile, Tile
from dtype_lint.weights.weight import Undecodable, ceil_div, row_chunks, shape_fault

_E2M1_IN_BYTES = np.tile(E2M1.code_values, 16)


class Nvfp4Names(NamedTuple):
    """One of the two conventions for NVFP4's tensors."""

    codes: str
    global_scale: str
    input_scale: str


# ModelOpt stores amax / 2688 and multiplies by it. compressed-tensors stores 2688 / amax and divides by it.
MULTIPLYING = Nvfp4Names("weight", "weight_scale_2", "input_scale")
DIVIDING = Nvfp4Names("weight_packed", "weight_global_scale", "input_global_scale")
GLOBAL_SCALES = (MULTIPLYING.global_scale, DIVIDING.global_scale)


def names_a_divisor(tensor: str) -> bool:
    return tensor.endswith("global_scale")


@dataclass(eq=False, slots=True, kw_only=True)
class _Fp4Weight(GridWeight):
    is_rescalable = True
    is_stackable = True

    def _codes(self, raw: Array, scales: Array) -> RowCodes:
        block = self.grid.block_cols
        return RowCodes(raw, self.shape[-1], Coding.NIBBLES_LOW_FIRST, E2M1.code_values, scales, block=block)


def _has_packed_bytes(module: StoredModule) -> bool:
    return module.codes.dtype in module.config.tool.fp4_dtypes


@dataclass(eq=False, slots=True, kw_only=True)
class Nvfp4Weight(_Fp4Weight):
    title = "NVFP4"
    code_roles = (DIVIDING.codes, MULTIPLYING.codes)
    other_roles = (*WEIGHT_SCALES, *GLOBAL_SCALES, *INPUT_SCALES)

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        blocks = module.find(*WEIGHT_SCALES)
        # MXFP4 weights can have FP8 inputs.
        is_mx = module.declared.weights.format is Format.MXFP4
        return _has_packed_bytes(module) and (
            module.find(*GLOBAL_SCALES, *(() if is_mx else (MULTIPLYING.input_scale, DIVIDING.input_scale))) is not None
            or (blocks is not None and blocks.dtype == "F8_E4M3")
            or module.declared.weights.format is Format.NVFP4
        )

    @classmethod
    def of(cls, module: StoredModule) -> "Nvfp4Weight":
        module.recognize("nvfp4", Format.NVFP4, 4)
        module.expect_declared(Format.NVFP4)
        has_config = module.config.method is not None
        names = DIVIDING if not has_config and DIVIDING.codes in module.roles else module.config.packing.nvfp4_names

        def convention(tensor: str) -> dict[str, Any]:
            divides = names_a_divisor(tensor)
            return {"divides": divides, "foreign": has_config and divides != (names is DIVIDING)}

        inputs = module.find(names.input_scale, *INPUT_SCALES)
        module.add_input_scale(NVFP4_MAX, names.input_scale, **convention(inputs.name if inputs else names.input_scale))
        blocks = module.require(*WEIGHT_SCALES)
        block_scale = module.add_scale(blocks, "weight", E2M1.max, "F8_E4M3" if blocks.dtype == "U8" else "")
        is_needed = module.declared.needs_global_scale or not module.config.tool.may_omit_global_scale
        stored = (module.require if is_needed else module.find)(names.global_scale, *GLOBAL_SCALES)
        global_scale = module.add_scale(stored, "global", NVFP4_MAX, **convention(stored.name)) if stored else None
        shape, block = matrix_shape(module.codes, 2), module.declared.weights.block or (1, NVFP4_BLOCK)
        is_stacked, layout = len(shape) == 3, cls
        if is_stacked and blocks.shape[-1:] == module.codes.shape[-1:]:
            experts, pairs, outputs = module.codes.shape
            shape, block, layout = (experts, 2 * pairs, outputs), block[::-1], TurnedNvfp4Weight
        if stored and stored.size not in (1, shape[0] if is_stacked else 1):
            raise shape_fault(stored, "a global scale is one number for each matrix")
        grid = fit_grid(blocks, shape, block, module.declared.scale_order)
        fields = module.weight_fields(grid.block)
        return layout(**fields, shape=shape, grid=grid, block_scale=block_scale, global_scale=global_scale)


@dataclass(eq=False, slots=True, kw_only=True)
class TurnedNvfp4Weight(Nvfp4Weight):
    """Stacked experts of [in, out], as in gpt-oss and Llama 4. ModelOpt packs and scales those down their columns."""

    is_stackable = False

    def tiles(self, read: TensorReader, start: int, stop: int) -> Iterator[Tile]:
        height, cols = self.shape[-2:]
        for expert in range(start // height, ceil_div(stop, height)):
            base = expert * height
            for first, last in row_chunks(max(start, base), min(stop, base + height), cols, multiple=2):
                # A byte holds two rows, so an odd end reads one row more than it keeps.
                raw = read.raw(self.tensor, first // 2 * cols, ceil_div(last, 2) * cols).reshape(-1, cols)
                fields = np.stack((raw & 15, raw >> 4), axis=1).reshape(-1, cols)[first % 2 :][: last - first]
                scales = self._row_scales(read, expert, first - base, last - base)
                yield RowTile(first, 0, RowCodes(fields, cols, Coding.BYTES, _E2M1_IN_BYTES, scales))


@dataclass(eq=False, slots=True, kw_only=True)
class Mxfp4Weight(_Fp4Weight):
    title = "MXFP4"
    code_roles = ("weight_packed", "blocks", "weight")
    other_roles = (*WEIGHT_SCALES, *INPUT_SCALES)

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        """It is asked after Nvfp4Weight, and takes the packed bytes that are left."""
        return _has_packed_bytes(module)

    @classmethod
    def of(cls, module: StoredModule) -> "Mxfp4Weight":
        codes, exponents = module.codes, module.find(*WEIGHT_SCALES)
        has_exponents = exponents is not None and exponents.dtype in ("U8", "F8_E8M0")
        if not has_exponents and module.declared.weights.format is not Format.MXFP4:
            raise Undecodable("packed bytes in a layout that is not known")
        module.recognize("mxfp4", Format.MXFP4, 4)
        # DeepSeek-V4 keeps MXFP4 experts under a config that says fp8.
        module.expect_declared(Format.MXFP4, *([Format.FP8] if codes.dtype == "I8" else []))
        if module.declared.weights.format is Format.MXFP4:
            module.add_input_scale(E4M3.max)
        stored = module.require("scales" if "blocks" in module.roles else "weight_scale", *WEIGHT_SCALES)
        if stored.dtype not in ("U8", "F8_E8M0"):
            raise shape_fault(stored, "MXFP4 scales are one-byte exponents")
        scale = module.add_scale(stored, "weight", E2M1.max, "F8_E8M0")
        if "blocks" in module.roles and len(codes.shape) in (3, 4) and codes.size:
            shape = (*codes.shape[:-2], codes.shape[-2] * codes.shape[-1] * 2)
        else:
            shape = matrix_shape(codes, 2)
        grid = fit_grid(stored, shape, (1, MX_BLOCK), module.declared.scale_order)
        return cls(**module.weight_fields(grid.block), shape=shape, grid=grid, block_scale=scale)
