"""`quant_method: fp8`, as DeepSeek and Qwen publish their models, and `fbgemm_fp8` and `mxfp8`, with the same keys."""

from typing import Annotated, Any

from msgspec import Meta

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.numerics.formats import MX_BLOCK
from dtype_lint.weights.config_names import is_in_draft_stack
from dtype_lint.weights.config_patterns import ConfigPatterns
from dtype_lint.weights.layouts.fp4 import DIVIDING, Mxfp4Weight, Nvfp4Weight
from dtype_lint.weights.layouts.fp8 import Fp8Weight
from dtype_lint.weights.quant_config import Declared, QuantConfig
from dtype_lint.weights.scheme import PER_TENSOR, Format, Rounding
from dtype_lint.weights.tools.list_syntax import ListSyntax, all_but_listed
from dtype_lint.weights.tools.modelopt import Algorithms
from dtype_lint.weights.tools.sizes import BlockSide, block_of
from dtype_lint.weights.tools.tool import SettingsSection, Tool

_LISTS = ListSyntax(("ignored_layers", "modules_to_not_convert"), declared_key="quantized_layers", has_default=True)
_MXFP8 = Rounding(Format.MXFP8, 8, (1, MX_BLOCK))
_MXFP8_INPUTS = Rounding(Format.MXFP8, 8, (1, MX_BLOCK), static=False)


class _Fp8Settings(Algorithms):
    activation_scheme: str | None = None
    activation_scale_ub: Annotated[float, Meta(ge=0)] | None = None
    scale_fmt: Any = None
    weight_block_size: tuple[BlockSide, BlockSide] | None = None
    modules_to_not_convert: list[str] | None = None
    ignored_layers: list[str] | None = None
    kv_cache_scheme: Any = None
    kv_cache_quant_algo: str | None = None
    moe_quant_algo: str | None = None
    # The format of the routed experts, under either key.
    store_dtype: Any = None
    expert_dtype: Any = None


class Fp8(Tool):
    method = "fp8"
    layouts = (Fp8Weight, Nvfp4Weight, Mxfp4Weight)
    lists = _LISTS
    # DeepSeek-V4's MXFP4 experts are I8.
    fp4_dtypes = ("U8", "I8")
    fp8_block_scale = "weight_scale_inv"

    def read(self, section: SettingsSection, component: Component, patterns: ConfigPatterns) -> QuantConfig:
        return _read(self, section.parsed(_Fp8Settings), patterns)


class FbgemmFp8(Tool):
    method = "fbgemm-fp8"
    layouts = (Fp8Weight,)
    lists = _LISTS

    def read(self, section: SettingsSection, component: Component, patterns: ConfigPatterns) -> QuantConfig:
        return _read(self, section.parsed(_Fp8Settings), patterns)


class Mxfp8(Tool):
    method = "mxfp8"
    layouts = (Fp8Weight, Nvfp4Weight)
    lists = _LISTS
    fp8_block_scale = "weight_scale_inv"
    # vLLM 0.35.0 takes NVFP4 experts only in the layout of compressed-tensors (quantization/modelopt.py).
    nvfp4_names = DIVIDING

    def read(self, section: SettingsSection, component: Component, patterns: ConfigPatterns) -> QuantConfig:
        settings = section.parsed(_Fp8Settings)
        config = _read(self, settings, patterns, Declared(_MXFP8, _MXFP8_INPUTS))
        config.declare_cache(settings.kv_cache_scheme or settings.kv_cache_quant_algo)
        return config


def _declared(settings: _Fp8Settings) -> Declared:
    block = block_of(settings.weight_block_size)
    if settings.activation_scheme == "static":
        inputs = Rounding(Format.FP8, 8, PER_TENSOR)
    else:
        # Without blocks, the engine chooses between a scale for each token and one for the batch.
        inputs = Rounding(Format.FP8, 8, (1, block[1]) if block else None, static=False)
    return Declared(Rounding(Format.FP8, 8, block), inputs)


def _is_routed_expert(module: str) -> bool:
    return ".experts." in module and not is_in_draft_stack(module)


def _read(
    tool: Tool, settings: _Fp8Settings, patterns: ConfigPatterns, declared: Declared | None = None
) -> QuantConfig:
    declared = declared or _declared(settings)
    key = "ignored_layers" if settings.ignored_layers else "modules_to_not_convert"
    entries = settings.ignored_layers or settings.modules_to_not_convert
    config = all_but_listed(tool, declared, key, entries, patterns)
    config.declare_cache(settings.kv_cache_scheme)
    config.input_cap = settings.activation_scale_ub or config.input_cap
    config.has_power_of_two_scales = settings.scale_fmt == "ue8m0"
    if declared.weights.block and declared.weights.format is Format.FP8:
        config.traits.add("square-blocks")
    # ModelOpt can quantize some modules of an FP8 model again, and the rest stay FP8 whatever its `ignore` says.
    # vLLM 0.35.0 learns of that from moe_quant_algo (models/deepseek_v4/quant_config.py).
    config.by_module = settings.by_module()
    if settings.moe_quant_algo and not config.by_module:
        experts = settings.declared(settings.moe_quant_algo, settings.group_size)
        config.overrides.append((_is_routed_expert, experts))
    # vLLM 0.35.0: quantization/fp8.py. Where the GPU has kernels for it, these experts take MXFP8 inputs.
    if str(settings.store_dtype or settings.expert_dtype).lower() == "mxfp4":
        experts = Declared(Rounding(Format.MXFP4, 4, (1, MX_BLOCK)), _MXFP8_INPUTS)
        config.overrides.append((lambda module: ".experts." in module, experts))
    return config
