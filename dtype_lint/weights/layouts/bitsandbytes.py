"""bitsandbytes: 4-bit codes over the flattened matrix, high nibble first, or INT8 with row maxima."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import msgspec
import numpy as np

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels.rows import Coding, RowCodes, decode_flat, decode_rows
from dtype_lint.results.repairs import Edit, MultiplyField, Stripes
from dtype_lint.weights.layouts.grid import GridWeight, fit_grid, matrix_shape
from dtype_lint.weights.layouts.quantized import QuantizedWeight
from dtype_lint.weights.layouts.stored_module import StoredModule
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.scheme import PER_ROW, Format
from dtype_lint.weights.tile import RowTile, Tile
from dtype_lint.weights.weight import Undecodable, ceil_div, row_chunks, shape_fault

_STATE_ROLES = ("weight.quant_state.bitsandbytes__nf4", "weight.quant_state.bitsandbytes__fp4")
_TABLE_ROLES = ("weight.absmax", "weight.quant_map", "weight.nested_absmax", "weight.nested_quant_map")
_MAX_STATE_BYTES = 4096
_INT8_MAX = 127

_Positive = Annotated[int, msgspec.Meta(gt=0, lt=1 << 40)]


class _QuantState(msgspec.Struct):
    shape: Annotated[tuple[_Positive, ...], msgspec.Meta(min_length=2, max_length=3)]
    blocksize: _Positive = 64
    nested_blocksize: _Positive = 256
    nested_offset: float = 0.0


def _parse_state(tensor: Tensor, text: bytes) -> _QuantState:
    try:
        return msgspec.json.decode(text, type=_QuantState)
    except (ValueError, RecursionError) as cause:
        raise shape_fault(tensor, f"it is not a quantization state: {cause}") from None


def _shape_in_state(codes: Tensor, state: Tensor, text: bytes) -> tuple[int, ...]:
    shape = _parse_state(state, text).shape
    if ceil_div(math.prod(shape), 2) != codes.nbytes:
        raise shape_fault(codes, f"its state says that it holds a {list(shape)} weight")
    return shape


@dataclass(eq=False, slots=True, kw_only=True)
class BnbFourBitWeight(QuantizedWeight):
    title = "NF4 and FP4, with or without double quantization"
    code_roles = ("weight",)
    other_roles = (*_TABLE_ROLES, *_STATE_ROLES)
    dotted_roles = r"weight\.(?:(?:nested_)?(?:absmax|quant_map)|quant_state\.\w+)"
    packing_roles = ("weight.absmax", *_STATE_ROLES)
    is_rescalable = True

    state: Tensor
    absmax: Tensor
    quant_map: Tensor
    nested_map: Tensor | None

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        is_expected = cls in module.config.tool.layouts and module.codes.dtype == "U8"
        return is_expected or module.find(*cls.other_roles) is not None

    @classmethod
    def of(cls, module: StoredModule) -> "BnbFourBitWeight":
        module.recognize("bnb4", Format.TABLE, 4)
        absmax, quant_map = module.require("weight.absmax"), module.require("weight.quant_map")
        is_nested = absmax.dtype == "U8"
        module.add_scale(module.require("weight.nested_absmax") if is_nested else absmax, "weight", 1.0)
        nested_map = module.require("weight.nested_quant_map") if is_nested else None
        state = module.require(*_STATE_ROLES)
        for table, size in ((quant_map, 16), (nested_map, 256)):
            if table is not None and table.size != size:
                raise shape_fault(table, f"the code table needs [{size}]")
        if state.nbytes > _MAX_STATE_BYTES:
            raise shape_fault(state, "a quantization state is a short JSON text")
        # The codes are stored flat, so only the state has the shape.
        shape = module.read_once(state, partial(_shape_in_state, module.codes, state))
        fields = module.weight_fields(block=None)
        return cls(**fields, shape=shape, state=state, absmax=absmax, quant_map=quant_map, nested_map=nested_map)

    def scale_axis(self, axis: int) -> None:
        return None

    def multiplied(self, factor: float, stripes: Stripes | None = None) -> list[Edit]:
        edits = QuantizedWeight.multiplied(self, factor, stripes)
        return [*edits, MultiplyField(self.state.name, "nested_offset", factor)] if self.nested_map else edits

    def tiles(self, read: TensorReader, start: int, stop: int) -> Iterator[Tile]:
        state = _parse_state(self.state, read.raw(self.state).tobytes())
        if state.shape != self.shape:
            raise shape_fault(self.state, f"it says {list(state.shape)} and its peers say {list(self.shape)}")
        absmax = self._block_maxima(read, state)
        table = read.values(self.quant_map).astype(np.float32)
        cols, block = self.shape[-1], state.blocksize
        row_size = cols if cols % block else read.row_size(cols, cols // 2)
        for first, last in row_chunks(start, stop, row_size, multiple=2):
            begin, end, rows = first * cols, last * cols, last - first
            raw = read.tile_bytes(self.tensor, begin // 2, ceil_div(end, 2))
            coding = Coding.NIBBLES_HIGH_FIRST
            # Bytes and blocks run on from one row into the next.
            if cols % 2:
                raw, coding = decode_flat(coding, table, raw)[begin % 2 :][: end - begin].view(np.uint8), Coding.F32
            if cols % block:
                width = math.gcd(cols, block)
                scales = absmax[np.arange(begin, end, width) // block]
            else:
                scales, width = absmax[begin // block : end // block], block
            codes = RowCodes(raw.reshape(rows, -1), cols, coding, table, scales.reshape(rows, -1), block=width)
            yield RowTile(first, 0, codes)

    def _block_maxima(self, read: TensorReader, state: _QuantState) -> Array:
        blocks = ceil_div(math.prod(self.shape), state.blocksize)
        if self.absmax.size != blocks:
            raise shape_fault(self.absmax, f"blocks of {state.blocksize} need [{blocks}]")
        stored = read.scale(self.scales[0])
        if self.nested_map is None:
            return stored
        if stored.size != ceil_div(blocks, state.nested_blocksize):
            raise shape_fault(self.scales[0].tensor, f"it must cover {blocks} blocks")
        raw, steps = read.raw(self.absmax)[None], read.values(self.nested_map)
        codes = RowCodes(raw, blocks, Coding.BYTES, steps, stored[None], block=state.nested_blocksize)
        maxima: Array = decode_rows(codes)[0]
        maxima += np.float32(state.nested_offset)
        return maxima


@dataclass(eq=False, slots=True, kw_only=True)
class BnbEightBitWeight(GridWeight):
    title = "INT8 with `SCB`"
    code_roles = ("weight",)
    other_roles = ("SCB", "weight_format")
    is_rescalable = True

    @classmethod
    def claims(cls, module: StoredModule) -> bool:
        return "SCB" in module.roles or cls in module.config.tool.layouts

    @classmethod
    def of(cls, module: StoredModule) -> "BnbEightBitWeight":
        module.recognize("bnb8", Format.INT, 8)
        if module.codes.dtype != "I8":
            raise Undecodable(f"SCB beside a {module.codes.dtype} weight is not a known layout")
        scale = module.add_scale(module.require("SCB"), "weight", 1.0)
        shape = matrix_shape(module.codes)
        grid = fit_grid(scale.tensor, shape, PER_ROW)
        return cls(**module.weight_fields(PER_ROW), shape=shape, grid=grid, block_scale=scale)

    def _codes(self, raw: Array, scales: Array) -> RowCodes:
        cols = self.shape[-1]
        return RowCodes(raw, cols, Coding.I8, scales=scales / np.float32(_INT8_MAX), block=cols)
