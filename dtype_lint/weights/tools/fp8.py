"""`quant_method: fp8`, as DeepSeek and Qwen publish their models, and `fbgemm_fp8`, which has the same keys."""

from typing import Annotated, Any

from msgspec import Meta

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.weights.config_names import is_in_draft_stack
from dtype_lint.weights.config_patterns import ConfigPatterns
from dtype_lint.weights.layouts.fp4 import Mxfp4Weight, Nvfp4Weight
from dtype_lint.weights.layouts.fp8 import Fp8Weight
from dtype_lint.weights.quant_config import Declared, QuantConfig
from dtype_lint.weights.scheme import PER_TENSOR, Format, Rounding
from dtype_lint.weights.tools.list_syntax import ListSyntax, all_but_listed
from dtype_lint.weights.tools.modelopt import Algorithms
from dtype_lint.weights.tools.sizes import BlockSide, block_of
from dtype_lint.weights.tools.tool import SettingsSection, Tool

_LISTS = ListSyntax(("ignored_layers", "modules_to_not_convert"), declared_key="quantized_layers", has_default=True)


class _Fp8Settings(Algorithms):
    activation_scheme: str | None = None
    activation_scale_ub: Annotated[float, Meta(ge=0)] | None = None
    scale_fmt: Any = None
    weight_block_size: tuple[BlockSide, BlockSide] | None = None
    modules_to_not_convert: list[str] | None = None
    ignored_layers: list[str] | None = None
    kv_cache_scheme: Any = None
    moe_quant_algo: str | None = None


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


def _read(tool: Tool, settings: _Fp8Settings, patterns: ConfigPatterns) -> QuantConfig:
    block = block_of(settings.weight_block_size)
    if settings.activation_scheme == "static":
        inputs = Rounding(Format.FP8, 8, PER_TENSOR)
    else:
        # Without blocks, the engine chooses between a scale for each token and one for the batch.
        inputs = Rounding(Format.FP8, 8, (1, block[1]) if block else None, static=False)
    key = "ignored_layers" if settings.ignored_layers else "modules_to_not_convert"
    entries = settings.ignored_layers or settings.modules_to_not_convert
    config = all_but_listed(tool, Declared(Rounding(Format.FP8, 8, block), inputs), key, entries, patterns)
    config.declare_cache(settings.kv_cache_scheme)
    config.input_cap = settings.activation_scale_ub or config.input_cap
    config.has_power_of_two_scales = settings.scale_fmt == "ue8m0"
    if block:
        config.traits.add("square-blocks")
    # ModelOpt can quantize some modules of an FP8 model again, and the rest stay FP8 whatever its `ignore` says.
    # vLLM 0.35.0 learns of that from moe_quant_algo (models/deepseek_v4/quant_config.py).
    config.by_module = settings.by_module()
    if settings.moe_quant_algo and not config.by_module:
        experts = settings.declared(settings.moe_quant_algo, settings.group_size)
        config.overrides.append((lambda module: ".experts." in module and not is_in_draft_stack(module), experts))
    return config
