"""torchao. It saves each tensor subclass as its parts, and describes it in the file's header.

See prototype/safetensors/ in torchao 0.18.0. Loaders go by those descriptions, so the config's recipe is not read.
"""

import re
from functools import cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.numerics.formats import MX_BLOCK, NVFP4_BLOCK
from dtype_lint.weights.config_patterns import ConfigPatterns
from dtype_lint.weights.layouts.fp4 import Mxfp4Weight, Nvfp4Weight
from dtype_lint.weights.layouts.fp8 import Fp8Weight
from dtype_lint.weights.layouts.integer import IntegerWeight
from dtype_lint.weights.layouts.signed_nibbles import OffsetNibblesWeight
from dtype_lint.weights.layouts.stored_module import StoredModule
from dtype_lint.weights.quant_config import Declared, QuantConfig, Smoothing
from dtype_lint.weights.scheme import PER_ROW, PER_TENSOR, UNROUNDED, Block, Format, Rounding
from dtype_lint.weights.tools.sizes import BlockSide, block_of
from dtype_lint.weights.tools.tool import SettingsSection, Tool

# The role of each part of a subclass.
_ROLES = {
    "qdata": "weight",
    "scale": "weight_scale",
    "zero_point": "weight_zero_point",
    "scale_and_zero": "scale_and_zero",
    "per_tensor_scale": "weight_scale_2",
    "act_pre_scale": "pre_quant_scale",
    "act_quant_scale": "input_scale",
    "act_per_tensor_scale": "input_scale_2",
    "act_quant_zero_point": "input_zero_point",
}
_PARTS = {role: part for part, role in _ROLES.items()}
_PART_NAME = re.compile(rf"(.*)\._([a-z0-9_]{{1,99}}?)_({'|'.join(_ROLES)})", re.DOTALL)
_MX_FORMATS = {"float8_e4m3fn": (Format.MXFP8, 8), "float4_e2m1fn_x2": (Format.MXFP4, 4)}
_UNKNOWN_INPUTS = Rounding(static=False)


class _Tagged(Struct):
    """A dtype, a member of an enum, or a granularity."""

    type: str = field(default="", name="_type")
    data: Any = field(default=None, name="_data")


class _InputSettings(Struct):
    granularity: _Tagged = field(default_factory=_Tagged)
    mapping_type: _Tagged = field(default_factory=_Tagged)
    float8_dtype: _Tagged = field(default_factory=_Tagged)
    elem_dtype: _Tagged = field(default_factory=_Tagged)
    reduce_range: bool | None = False
    use_dynamic_per_tensor_scale: bool | None = False
    hp_value_ub: Annotated[float, Meta(gt=0)] | None = None

    @property
    def block(self) -> Block | None:
        return {"PerTensor": PER_TENSOR, "PerRow": PER_ROW}.get(self.granularity.type)


class _Inputs(Struct):
    settings: _InputSettings = field(name="_data")


class _Attributes(Struct):
    block_size: int | list[BlockSide] | None = None
    act_quant_kwargs: _Inputs | None = None
    is_swizzled_scales: bool | None = False
    elem_dtype: _Tagged = field(default_factory=_Tagged)
    target_dtype: _Tagged = field(default_factory=_Tagged)
    activation_dtype: _Tagged | None = None
    activation_quantization: str | None = None

    @property
    def block(self) -> Block | None:
        sides = [1, self.block_size] if isinstance(self.block_size, int) else self.block_size or []
        return block_of((sides[-2], sides[-1])) if len(sides) > 1 else None


class _Subclass(Struct):
    type: str = field(name="_type")
    attributes: _Attributes = field(default_factory=_Attributes, name="_data")
    parts: list[str] = field(default_factory=list, name="_tensor_data_names")

    @property
    def input_settings(self) -> _InputSettings | None:
        inputs = self.attributes.act_quant_kwargs
        return inputs.settings if inputs else None


class TorchAo(Tool):
    method = "torchao"
    layouts = (OffsetNibblesWeight, Nvfp4Weight, Mxfp4Weight, Fp8Weight, IntegerWeight)
    quantizes_on_loading = True
    may_omit_global_scale = True
    smoothing_role = "pre_quant_scale"
    nvfp4_names = Tool.nvfp4_names._replace(input_scale="input_scale_2")
    has_own_runtime = True
    may_be_fused = False

    def read(self, section: SettingsSection, component: Component, patterns: ConfigPatterns) -> QuantConfig:
        config = QuantConfig(self, Declared.by_name("undescribed torchao"))
        # Most modules have one of a few descriptions.
        described = cache(_described)
        for name, text in component.metadata.items():
            if found := described(text):
                config.by_module[name.removesuffix(".weight")], cap = found
                config.input_cap = cap or config.input_cap
        return config

    def module_and_role(self, tensor: str) -> tuple[str, str] | None:
        match = _PART_NAME.fullmatch(tensor)
        if match is None:
            return None
        return match[1] if match[2] == "weight" else f"{match[1]}.{match[2]}", _ROLES[match[3]]

    def tensor_name(self, module: StoredModule, role: str) -> str:
        holder, _, parameter = module.weight_name.rpartition(".")
        return f"{holder}._{parameter}_{_PARTS.get(role, role)}"


def _described(text: str) -> tuple[Declared, float | None] | None:
    """With the largest input that a dynamic scale may be made for. None unless the text describes a subclass."""
    try:
        subclass = msgspec.json.decode(text, type=_Subclass)
    except (msgspec.DecodeError, RecursionError):
        return None
    inputs = subclass.input_settings
    return None if subclass.type == "Tensor" else (_declared(subclass), inputs.hp_value_ub if inputs else None)


def _declared(subclass: _Subclass) -> Declared:
    weights = _weights(subclass)
    if weights is None or weights.block is None:
        return Declared.by_name(f"torchao {subclass.type}")
    is_swizzled = subclass.attributes.is_swizzled_scales
    return Declared(
        weights,
        _inputs(subclass),
        needs_global_scale="per_tensor_scale" in subclass.parts,
        scale_order="columns" if subclass.type == "Int4Tensor" else "tiles" if is_swizzled else "rows",
        smoothing=Smoothing.ALL if "act_pre_scale" in subclass.parts else None,
    )


def _weights(subclass: _Subclass) -> Rounding | None:
    attributes = subclass.attributes
    block = attributes.block
    # Whatever the scheme, a zero point that the description lists has to be there.
    symmetric = "zero_point" not in subclass.parts
    width = re.fullmatch(r"int([2-8])", str(attributes.target_dtype.data))
    match subclass.type:
        case "Float8Tensor":
            return Rounding(Format.FP8, 8, block)
        case "Int8Tensor":
            return Rounding(Format.INT, 8, block, symmetric)
        case "Int4Tensor":
            return Rounding(Format.INT, 4, block, symmetric)
        case "IntxUnpackedToInt8Tensor" if width:
            return Rounding(Format.INT, int(width[1]), block, symmetric)
        case "NVFP4Tensor" if block == (1, NVFP4_BLOCK):
            return Rounding(Format.NVFP4, 4, block)
        case "MXTensor" if block == (1, MX_BLOCK) and str(attributes.elem_dtype.data) in _MX_FORMATS:
            return Rounding(*_MX_FORMATS[attributes.elem_dtype.data], block)
    return None


def _inputs(subclass: _Subclass) -> Rounding:
    attributes, settings = subclass.attributes, subclass.input_settings
    if attributes.activation_quantization:
        is_known = attributes.activation_quantization == "int8_asym_per_token"
        return Rounding(Format.INT, 8, PER_ROW, symmetric=False, static=False) if is_known else _UNKNOWN_INPUTS
    if attributes.activation_dtype and attributes.activation_dtype.data == "float8_e4m3fn":
        return Rounding(Format.FP8, 8, PER_ROW, static=False)
    if settings is None:
        return UNROUNDED
    is_static = not {"act_quant_scale", "act_per_tensor_scale"}.isdisjoint(subclass.parts)
    match subclass.type:
        case "Float8Tensor" if settings.block:
            is_e5m2 = settings.float8_dtype.data == "float8_e5m2"
            return Rounding(Format.FP8_E5M2 if is_e5m2 else Format.FP8, 8, settings.block, static=False)
        case "Int8Tensor" if settings.block == PER_TENSOR or (settings.block and not is_static):
            symmetric = settings.mapping_type.data != "ASYMMETRIC"
            return Rounding(Format.INT, 7 if settings.reduce_range else 8, settings.block, symmetric, is_static)
        case "NVFP4Tensor" if settings.use_dynamic_per_tensor_scale or is_static:
            return Rounding(Format.NVFP4, 4, (1, NVFP4_BLOCK), static=not settings.use_dynamic_per_tensor_scale)
        case "MXTensor" if str(settings.elem_dtype.data) in _MX_FORMATS:
            return Rounding(*_MX_FORMATS[settings.elem_dtype.data], (1, MX_BLOCK), static=False)
    return _UNKNOWN_INPUTS
