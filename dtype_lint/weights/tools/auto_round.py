"""AutoRound. It has settings of its own, and its `packing_format` says which other tool's tensors it writes.

See get_layer_config in auto-round 0.16.1's inference/convert_model.py.
"""

import re
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.numerics.formats import MX_BLOCK, NVFP4_BLOCK
from dtype_lint.weights.config_names import layer_name
from dtype_lint.weights.config_patterns import ConfigPatterns
from dtype_lint.weights.layouts.awq_gptq import AwqWeight, GptqWeight
from dtype_lint.weights.layouts.fp4 import Mxfp4Weight, Nvfp4Weight
from dtype_lint.weights.layouts.fp8 import Fp8Weight
from dtype_lint.weights.quant_config import Declared, QuantConfig
from dtype_lint.weights.scheme import UNROUNDED, Block, Format, Rounding
from dtype_lint.weights.tools.awq import Awq
from dtype_lint.weights.tools.compressed_tensors import CompressedTensors
from dtype_lint.weights.tools.fp8 import Fp8
from dtype_lint.weights.tools.gptq import Gptq
from dtype_lint.weights.tools.list_syntax import ListSyntax
from dtype_lint.weights.tools.sizes import Bits, block_of
from dtype_lint.weights.tools.tool import SettingsSection, Tool

# For each packing_format, the tool that has the same tensors, and what is added to a stored zero point.
_PACKINGS: dict[str, tuple[Tool, int]] = {
    **dict.fromkeys(("auto", "auto_round:auto_gptq", "auto_round:gptq"), (Gptq(), 1)),
    **dict.fromkeys(("auto_round", "auto_round:gptqmodel"), (Gptq(), 0)),
    **dict.fromkeys(("auto_round:auto_awq", "auto_round:awq"), (Awq(), 0)),
    "auto_round:llm_compressor": (CompressedTensors(), 0),
    **dict.fromkeys(("auto_round:fp8", "auto_round:fp8_static"), (Fp8(), 0)),
}
_ROTATION_KEYS = ("rotation_config", "hadamard_config", "spinquant_config")
_PLAIN_NAME = re.compile(r"[\w.]+")
_FIXED_BLOCKS: dict[Format | None, Block] = {
    Format.NVFP4: (1, NVFP4_BLOCK),
    Format.MXFP4: (1, MX_BLOCK),
    Format.MXFP8: (1, MX_BLOCK),
}


class _AutoRoundLayer(Struct):
    bits: Bits | None = None
    # No limits here: msgspec crashes the interpreter on a union of a limited integer and a tuple.
    group_size: int | tuple[int, int] | None = None
    sym: bool | None = None
    data_type: str | None = None
    act_bits: int | None = None
    act_dynamic: bool | None = None
    act_data_type: str | None = None


class _AutoRoundSettings(Struct):
    packing_format: str | None = None
    # Older versions give the packing under this key.
    backend: str | None = None
    # Keys are modules' names or regular expressions. Values hold what differs from the model's settings.
    extra_config: dict[str, _AutoRoundLayer] | None = None
    block_name_to_quantize: Any = None
    to_quant_block_names: Any = None
    modules_in_block_to_quantize: Any = None


class AutoRound(Tool):
    method = "auto-round"
    layouts = (AwqWeight, GptqWeight, Nvfp4Weight, Mxfp4Weight, Fp8Weight)
    lists = ListSyntax(
        declared_key="extra_config",
        example='"%s": {"bits": 16}',
        why_only_by_hand="AutoRound's extra_config holds each layer's settings, so it has to be corrected by hand.",
    )

    def answers_to(self, method: str) -> bool:
        return method in ("auto-round", "intel/auto-round")

    def read(self, section: SettingsSection, component: Component, patterns: ConfigPatterns) -> QuantConfig:
        settings, default = section.parsed(_AutoRoundSettings), section.parsed(_AutoRoundLayer)
        packing = settings.packing_format or settings.backend or "auto"
        if packing not in _PACKINGS:
            return QuantConfig(self, unsupported=f"AutoRound's packing {packing!r} is not supported")
        if any(section.settings.get(key) for key in _ROTATION_KEYS):
            return QuantConfig(self, unsupported="AutoRound's rotated weights are not supported")
        config = QuantConfig(self, _declared(default), ignore_key="extra_config")
        config.packed_as, config.zero_offset = _PACKINGS[packing]
        blocks = str(settings.block_name_to_quantize or settings.to_quant_block_names)
        config.covers_all = not settings.modules_in_block_to_quantize and not re.search(r"\.\d", blocks)
        stored = {name.removeprefix(component.prefix).rpartition(".")[0] for name in component.tensors}
        for key, layer in (settings.extra_config or {}).items():
            changes = {name: value for name, value in asdict(layer).items() if value is not None}
            declared = _declared(replace(default, **changes))
            if key in stored or (_PLAIN_NAME.fullmatch(key) and layer_name(key)):
                config.by_module[key] = declared
            # AutoRound searches the whole name, and passes over a key that is no regular expression.
            elif changes and (matches := patterns.regex_if_valid(f".*?(?:{key.removeprefix('.*')})")):
                config.overrides.append((matches, declared))
        config.ignores = lambda module: (config.declared(module).weights.bits or 0) > 8
        return config


def _format_name(data_type: str, bits: int | None) -> str | None:
    if data_type in ("int", "int_sym", "int_asym"):
        return "int"
    if re.fullmatch(r"mx_fp[48]?(_rceil)?", data_type):
        return f"mxfp{bits}"
    if re.fullmatch(r"nv_fp4?(_with_static_gs)?", data_type):
        return "nvfp4"
    return "fp8" if data_type in ("fp", "fp8") and bits == 8 else None


def _declared(layer: _AutoRoundLayer) -> Declared:
    if (layer.bits or 0) > 8:
        return Declared(Rounding(bits=layer.bits))
    data_type, size = layer.data_type or "int", layer.group_size
    format = _format_name(data_type, layer.bits)
    if format is None:
        return Declared.by_name(data_type)
    if format == Format.FP8:
        block = block_of(size) if isinstance(size, tuple) else None
    else:
        block = block_of((1, size)) if isinstance(size, int) else None
    symmetric = layer.sym if format == Format.INT else None
    return Declared.by_name(format, layer.bits, block, symmetric, _inputs(layer, format))


def _inputs(layer: _AutoRoundLayer, weights_format: str) -> Rounding:
    if (layer.act_bits or 16) > 8:
        return UNROUNDED
    if weights_format == Format.NVFP4:
        is_static = "static_gs" in (layer.act_data_type or "")
    else:
        is_static = weights_format == Format.FP8 and layer.act_dynamic is False
    name = _format_name(layer.act_data_type or layer.data_type or "int", layer.act_bits)
    format = Declared.by_name(name or "").weights.format
    return Rounding(format, layer.act_bits, _FIXED_BLOCKS.get(format), static=is_static)
