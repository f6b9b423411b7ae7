"""NVIDIA's ModelOpt: a named algorithm for the model, or one for each module."""

import re
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.numerics.formats import MX_BLOCK, NVFP4_BLOCK
from dtype_lint.weights.config_patterns import ConfigPatterns, is_glob
from dtype_lint.weights.layouts.fp4 import Mxfp4Weight, Nvfp4Weight
from dtype_lint.weights.layouts.fp8 import Fp8Weight
from dtype_lint.weights.layouts.integer import IntegerWeight
from dtype_lint.weights.layouts.signed_nibbles import RowPairsWeight
from dtype_lint.weights.quant_config import Declared, QuantConfig, Smoothing
from dtype_lint.weights.scheme import PER_ROW, PER_TENSOR, UNROUNDED, Format, Rounding
from dtype_lint.weights.tools.compressed_tensors import ConfigGroup
from dtype_lint.weights.tools.list_syntax import ListSyntax, with_children
from dtype_lint.weights.tools.sizes import BlockSide
from dtype_lint.weights.tools.tool import SettingsSection, Tool

_SIDE_FILE = "hf_quant_config.json"
_NVFP4 = Rounding(Format.NVFP4, 4, (1, NVFP4_BLOCK))
_FP8 = Rounding(Format.FP8, 8, PER_TENSOR)
_FP8_BY_ROW = Rounding(Format.FP8, 8, PER_ROW)
_MXFP8 = Rounding(Format.MXFP8, 8, (1, MX_BLOCK))
_FP8_BLOCKS = Declared(Rounding(Format.FP8, 8, (128, 128)), UNROUNDED)
_MXFP4 = Rounding(Format.MXFP4, 4, (1, MX_BLOCK))
_INT8_BY_ROW = Rounding(Format.INT, 8, PER_ROW, symmetric=True)
# The config's group_size gives these their blocks.
_INT4, _INT8 = (Rounding(Format.INT, bits, symmetric=True) for bits in (4, 8))
# Up to this version, `pre_quant_scale` is true for every INT4 export, also for one that was never smoothed.
_LAST_WITH_FIXED_FLAG = (0, 48, 0)
# For the smoothing, see _has_pre_quant_scale and fuse_prequant_to_linear in ModelOpt 0.49.0's export/quant_utils.py.
_ALGORITHMS = {
    "NVFP4": Declared(_NVFP4, _NVFP4),
    "NVFP4_AWQ": Declared(_NVFP4, _NVFP4, smoothing=Smoothing.GROUPED_HEADS),
    "W4A16_NVFP4": Declared(_NVFP4, UNROUNDED),
    "W4A8_NVFP4_FP8": Declared(_NVFP4, _FP8),
    "FP8": Declared(_FP8, _FP8),
    "FP8_PER_CHANNEL_PER_TOKEN": Declared(_FP8_BY_ROW, replace(_FP8_BY_ROW, static=False)),
    "FP8_PB_WO": _FP8_BLOCKS,
    "FP8_BLOCK_SCALES": _FP8_BLOCKS,
    "MXFP8": Declared(_MXFP8, replace(_MXFP8, static=False)),
    "MXFP4": Declared(_MXFP4, replace(_MXFP4, static=False)),
    "W4A16_MXFP4": Declared(_MXFP4, UNROUNDED),
    "W4A8_MXFP4_FP8": Declared(_MXFP4, _FP8),
    "W4A16_AWQ": Declared(_INT4, UNROUNDED, smoothing=Smoothing.PERHAPS_BRANCH_ENDS),
    "W4A8_AWQ": Declared(_INT4, _FP8, smoothing=Smoothing.PERHAPS_BRANCH_ENDS),
    "W8A16": Declared(_INT8_BY_ROW, UNROUNDED),
    "W8A8_SQ_PER_CHANNEL": Declared(
        _INT8_BY_ROW, replace(_INT8_BY_ROW, block=PER_TENSOR), smoothing=Smoothing.UNSTATED
    ),
    "INT8_PB_WO": Declared(_INT8, UNROUNDED),
}


class _QuantizedLayer(Struct):
    quant_algo: str | None = None
    group_size: BlockSide | None = None
    pre_quant_scale: Any = None


class Algorithms(Struct):
    """The keys that say how modules are rounded. ModelOpt also adds them to the settings of an FP8 model."""

    group_size: BlockSide | None = None
    quantized_layers: dict[str, _QuantizedLayer] | None = None
    config_groups: dict[str, ConfigGroup | list[str]] | None = None
    producer: Any = None

    def declared(self, algorithm: str | None, group_size: int | None, says_smoothed: object = None) -> Declared:
        if algorithm is None or algorithm.upper() == "MIXED_PRECISION":
            return Declared()
        declared = _ALGORITHMS.get(algorithm.upper())
        if declared is None:
            return Declared.by_name(algorithm)
        if declared.weights in (_NVFP4, _INT4, _INT8) and group_size and group_size > 0:
            declared = replace(declared, weights=replace(declared.weights, block=(1, group_size)))
        if declared.smoothing is Smoothing.PERHAPS_BRANCH_ENDS:
            if says_smoothed is False:
                declared = replace(declared, smoothing=None)
            elif says_smoothed is True and self._version > _LAST_WITH_FIXED_FLAG:
                declared = replace(declared, smoothing=Smoothing.BRANCH_ENDS)
        groups = [group for group in (self.config_groups or {}).values() if isinstance(group, ConfigGroup)]
        is_weights_only = bool(groups) and not any(group.input_activations for group in groups)
        return replace(declared, inputs=UNROUNDED) if is_weights_only else declared

    @property
    def _version(self) -> tuple[int, ...]:
        version = self.producer.get("version") if isinstance(self.producer, dict) else None
        return tuple(map(int, re.findall(r"\d{1,9}", str(version))[:3]))

    def by_module(self) -> dict[str, Declared]:
        layers = self.quantized_layers or {}
        return {
            name: self.declared(layer.quant_algo, layer.group_size, layer.pre_quant_scale)
            for name, layer in layers.items()
        }


class _ModelOptSettings(Algorithms):
    quant_algo: str | None = None
    pre_quant_scale: Any = None
    ignore: list[str] | None = None
    exclude_modules: list[str] | None = None
    kv_cache_scheme: Any = None
    kv_cache_quant_algo: str | None = None
    weight_scale_encoding: Any = None


class _ModelOptLists(ListSyntax, frozen=True):
    def key_for_new_list(self, config: QuantConfig, path: list[str]) -> str:
        return "ignore" if path[-1:] == ["quantization_config"] else "exclude_modules"


class ModelOpt(Tool):
    method = "modelopt"
    layouts = (RowPairsWeight, Nvfp4Weight, Mxfp4Weight, Fp8Weight, IntegerWeight)
    implied_by = ("quant_algo",)
    side_files = (_SIDE_FILE,)
    lists = _ModelOptLists(("ignore", "exclude_modules"), declared_key="quantized_layers", matches_prefixes=True)
    calibrates_ignored_attention = False
    smoothing_role = "pre_quant_scale"
    cache_scale_name = "{kind}_proj.{kind}_scale"

    def find(self, component: Component, stated: SettingsSection) -> SettingsSection | None:
        content = component.side_configs[_SIDE_FILE]
        settings = content.get("quantization", content)
        may_be_ours = self.answers_to(str(stated.settings.get("quant_method") or self.method))
        if not (isinstance(settings, dict) and settings and may_be_ours):
            return None
        files = (*stated.files, _SIDE_FILE) if stated.settings else (_SIDE_FILE,)
        return SettingsSection(settings | stated.settings, files, key="", tool=self)

    def answers_to(self, method: str) -> bool:
        return method.startswith("modelopt")

    def read(self, section: SettingsSection, component: Component, patterns: ConfigPatterns) -> QuantConfig:
        settings = section.parsed(_ModelOptSettings)
        settings.producer = settings.producer or component.side_configs.get(_SIDE_FILE, {}).get("producer")
        ignore = settings.ignore or settings.exclude_modules or []
        default = settings.declared(settings.quant_algo, settings.group_size, settings.pre_quant_scale)
        # ModelOpt writes `layers.1*` for layer 1 alone, but engines match layers 10 to 19 with it too.
        # See is_layer_excluded in vLLM 0.35.0's quantization/modelopt.py and in SGLang 1.0.1's modelopt_quant.py.
        by_name, by_glob = with_children(ignore), patterns.globs(filter(is_glob, ignore))
        config = QuantConfig(
            self,
            default,
            by_module=settings.by_module(),
            covers_all=default.format_name is not None,
            ignore_key="ignore" if settings.ignore is not None else "exclude_modules",
            ignore_list=ignore,
            ignores=lambda module: by_name(module) or by_glob(module),
            unsupported="compressed block scales are not supported" if settings.weight_scale_encoding else None,
        )
        config.algorithm = (settings.quant_algo or "").upper() or None
        config.declare_cache(settings.kv_cache_scheme or settings.kv_cache_quant_algo)
        return config
