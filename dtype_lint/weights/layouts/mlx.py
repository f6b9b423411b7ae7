"""MLX: codes packed along each row into U32 words, lowest bits first, with a scale for each group of columns.

In the affine mode a value is code * scale + bias. The other modes hold FP4 or FP8 codes, and one-byte scales.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dtype_lint.numerics.dtypes import DTYPES, unpack_bits
from dtype_lint.numerics.formats import E2M1, E4M3, NVFP4_MAX, Array
from dtype_lint.numerics.kernels.rows import Coding, RowCodes
from dtype_lint.weights.layouts.grid import Grid, GridWeight, matrix_shape
from dtype_lint.weights.layouts.integer import WORD_BITS
from dtype_lint.weights.layouts.quantized import QuantizedWeight
from dtype_lint.weights.layouts.stored_module import StoredModule
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.scheme import Format, Rounding
from dtype_lint.weights.tile import OffsetTile, Tile
from dtype_lint.weights.weight import Scale, Undecodable, row_chunks, shape_fault

# Each of these has only one width and group size.
FLOAT_MODES = {
    "mxfp4": Rounding(Format.MXFP4, 4, (1, 32)),
    "nvfp4": Rounding(Format.NVFP4, 4, (1, 16)),
    "mxfp8": Rounding(Format.MXFP8, 8, (1, 32)),
}
_AFFINE_BITS = (2, 3, 4, 5, 6, 8)
_AFFINE_GROUP_SIZES = (32, 64, 128)
_BYTE_VALUES = np.arange(256, dtype=np.float32)


@dataclass(eq=False, slots=True, kw_only=True)
class MlxAffineWeight(QuantizedWeight):
    title = "MLX's affine integers, at 2 to 8 bits"
    code_roles = ("weight",)
    other_roles = ("scales", "biases")
    is_rescalable = True

    bits: int
    group_size: int
    group_scales: Scale
    group_biases: Scale

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        return _rounding_of(module).format is Format.INT

    @classmethod
    def of(cls, module: StoredModule) -> "MlxAffineWeight":
        shape, bits, group_size = _checked_sizes(module)
        if not 1 <= bits <= 8:
            raise Undecodable(f"MLX weights of {bits} bits are not supported")
        scales = module.add_scale(module.roles["scales"], "weight", 2.0 ** (bits - 1), integer=True, signed=True)
        biases = module.add_scale(module.roles["biases"], "offset", 1.0, integer=True)
        fields = module.weight_fields((1, group_size))
        return cls(**fields, shape=shape, bits=bits, group_size=group_size, group_scales=scales, group_biases=biases)

    def tiles(self, read: TensorReader, start: int, stop: int) -> Iterator[Tile]:
        cols = self.shape[-1]
        row_bytes, groups = cols * self.bits // 8, cols // self.group_size
        for first, last in row_chunks(start, stop, cols):
            scales, biases = (
                read.scale(scale, first * groups, last * groups).reshape(-1, groups)
                for scale in (self.group_scales, self.group_biases)
            )
            raw = read.raw(self.tensor, first * row_bytes, last * row_bytes).reshape(-1, row_bytes)
            coding, table = Coding.BYTES, _BYTE_VALUES
            if self.bits == 4:
                coding, table = Coding.NIBBLES_LOW_FIRST, _BYTE_VALUES[:16]
            elif self.bits != 8:
                raw = np.ascontiguousarray(unpack_bits(raw, self.bits))
            yield OffsetTile(first, RowCodes(raw, cols, coding, table, scales, block=self.group_size), biases)


@dataclass(eq=False, slots=True, kw_only=True)
class MlxFloatWeight(GridWeight):
    title = "MLX's MXFP4, MXFP8 and NVFP4"
    code_roles = ("weight",)
    other_roles = ("scales", "global_scale")
    is_rescalable = True

    bits: int

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        return _rounding_of(module).format is not Format.INT

    @classmethod
    def of(cls, module: StoredModule) -> "MlxFloatWeight":
        shape, bits, group_size = _checked_sizes(module)
        dtype = "F8_E4M3" if module.scheme.weights.format is Format.NVFP4 else "F8_E8M0"
        blocks = module.add_scale(module.roles["scales"], "weight", E4M3.max if bits == 8 else E2M1.max, dtype)
        global_scale = None
        if stored := module.find("global_scale"):
            if stored.size != (shape[0] if len(shape) == 3 else 1):
                raise shape_fault(stored, "a global scale is one number for each matrix")
            global_scale = module.add_scale(stored, "global", 1.0)
        elif module.declared.needs_global_scale:
            module.require("global_scale")
        grid = Grid(1, group_size, shape[-2], shape[-1] // group_size)
        fields = module.weight_fields((1, group_size))
        return cls(**fields, shape=shape, grid=grid, block_scale=blocks, global_scale=global_scale, bits=bits)

    def _codes(self, raw: Array, scales: Array) -> RowCodes:
        # MLX's global scale is the matrix's largest magnitude itself, and not its ratio to the largest code.
        scales = scales / np.float32(NVFP4_MAX) if self.global_scale else scales
        coding, table = (Coding.E4M3, None) if self.bits == 8 else (Coding.NIBBLES_LOW_FIRST, E2M1.code_values)
        return RowCodes(raw, self.shape[-1], coding, table, scales, block=self.grid.block_cols)


def _rounding_of(module: StoredModule) -> Rounding:
    """mlx-lm works out the settings of a module that the config does not list (0.32.2, infer_quant_config)."""
    scales, declared = module.require("scales"), module.declared.weights
    if module.declared is not module.config.default or not scales.size or not scales.shape:
        return declared
    bits_per_group = module.codes.shape[-1] * WORD_BITS / scales.shape[-1]

    def fits(rounding: Rounding) -> bool:
        return bool(rounding.bits and rounding.block and rounding.bits * rounding.block[1] == bits_per_group)

    if scales.dtype == "U8":
        return next(filter(fits, FLOAT_MODES.values()), declared)
    is_affine = any(bits * size == bits_per_group for bits in _AFFINE_BITS for size in _AFFINE_GROUP_SIZES)
    if is_affine and not (declared.format is Format.INT and fits(declared)):
        # The shapes cannot settle it: four bits in groups of 64 look the same as eight bits in groups of 32.
        raise Undecodable("its shapes do not fit the config's bits and group_size, and the config lists no others")
    return declared


def _checked_sizes(module: StoredModule) -> tuple[tuple[int, ...], int, int]:
    """The weight's shape, its bits and its group size, if all the tensors agree on them."""
    rounding, codes, scales = _rounding_of(module), module.codes, module.roles["scales"]
    assert rounding.format is not None
    assert rounding.bits is not None
    assert rounding.block is not None
    bits, group_size, is_affine = rounding.bits, rounding.block[1], rounding.format is Format.INT
    module.recognize(f"mlx-int{bits}" if is_affine else f"mlx-{rounding.format}", rounding.format, bits)
    if codes.shape[-1] * WORD_BITS % (bits * group_size):
        raise shape_fault(codes, f"that is no whole number of groups of {group_size} codes of {bits} bits")
    shape = (*matrix_shape(codes)[:-1], codes.shape[-1] * WORD_BITS // bits)
    needed = (*shape[:-1], shape[-1] // group_size)
    by_group = (scales, module.require("biases")) if is_affine else (scales,)
    for tensor in by_group:
        if tensor.shape != needed or not (DTYPES[tensor.dtype].is_float if is_affine else tensor.dtype == "U8"):
            because = f"a {list(shape)} weight of {bits} bits in groups of {group_size}"
            raise shape_fault(tensor, f"{because} needs {'floats' if is_affine else 'U8'} {list(needed)}")
    for role, belongs in (("biases", is_affine), ("global_scale", rounding.format is Format.NVFP4)):
        if role in module.roles and not belongs:
            raise shape_fault(module.roles[role], f"{module.scheme.name} has no such tensor")
    return shape, bits, group_size
