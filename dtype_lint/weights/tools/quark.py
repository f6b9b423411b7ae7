"""AMD's Quark: one scheme for the model, and others for the modules that a glob matches.

See quantization/quark/quark.py in vLLM 0.35.0, and export/nn/modules/realquantizer.py in Quark 0.13.
"""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.numerics.formats import MX_BLOCK, NVFP4_BLOCK
from dtype_lint.weights.config_patterns import ConfigPatterns, Matcher, is_glob
from dtype_lint.weights.layouts.fp4 import MULTIPLYING, Mxfp4Weight, Nvfp4Weight
from dtype_lint.weights.layouts.fp6 import Mxfp6Weight
from dtype_lint.weights.layouts.fp8 import Fp8Weight
from dtype_lint.weights.layouts.integer import IntegerWeight
from dtype_lint.weights.layouts.signed_nibbles import QuarkGroupsWeight, QuarkRowsWeight
from dtype_lint.weights.quant_config import Declared, QuantConfig
from dtype_lint.weights.scheme import PER_ROW, PER_TENSOR, UNROUNDED, Block, Format, Rounding
from dtype_lint.weights.tools.list_syntax import ListSyntax
from dtype_lint.weights.tools.sizes import BlockSide, block_of
from dtype_lint.weights.tools.tool import SettingsSection, Tool

_FORMATS = {
    "fp8_e4m3": (Format.FP8, 8),
    "int8": (Format.INT, 8),
    "int4": (Format.INT, 4),
    "uint4": (Format.INT, 4),
}
_MX_FORMATS = {
    "fp4": (Format.MXFP4, 4),
    "fp6_e2m3": (Format.MXFP6_E2M3, 6),
    "fp6_e3m2": (Format.MXFP6_E3M2, 6),
    "fp8_e4m3": (Format.MXFP8, 8),
}
_UNQUANTIZED = Declared(UNROUNDED)


class _Stage(Struct):
    """One step of rounding a tensor. A second step rounds either the first one's scales, or its result."""

    dtype: str = ""
    qscheme: str | None = None
    ch_axis: int | None = None
    group_size: BlockSide | None = None
    block_size: tuple[BlockSide, BlockSide] | None = None
    symmetric: bool | None = None
    is_dynamic: bool | None = False
    is_scale_quant: bool | None = False
    scale_format: str | None = None
    zero_point_type: str | None = None

    @property
    def block(self) -> Block | None:
        if self.qscheme == "per_group":
            return block_of((1, self.group_size or 0))
        if self.qscheme == "per_block":
            return block_of(self.block_size)
        return {"per_tensor": PER_TENSOR, "per_channel": PER_ROW}.get(self.qscheme or "")

    @property
    def rounding(self) -> Rounding:
        is_mx = self.scale_format == "e8m0" and self.block == (1, MX_BLOCK)
        format, bits = (_MX_FORMATS if is_mx else _FORMATS).get(self.dtype, (None, None))
        symmetric = self.symmetric if format is Format.INT else None
        return Rounding(format, bits, self.block, symmetric, static=not self.is_dynamic)


class _Layer(Struct):
    weight: _Stage | list[_Stage] | None = None
    input_tensors: _Stage | list[_Stage] | None = None


class _Export(Struct):
    weight_format: str = "real_quantized"
    pack_method: str | None = "reorder"


class _QuarkSettings(Struct):
    global_quant_config: _Layer | None = None
    layer_type_quant_config: dict[str, _Layer] | None = None
    layer_quant_config: dict[str, _Layer] | None = None
    exclude: list[str] | None = None
    export: _Export | None = None
    algo_config: list[dict[str, Any]] | dict[str, Any] | None = None


class Quark(Tool):
    method = "quark"
    layouts = (QuarkGroupsWeight, QuarkRowsWeight, Mxfp6Weight, Nvfp4Weight, Mxfp4Weight, Fp8Weight, IntegerWeight)
    lists = ListSyntax(declared_key="layer_quant_config", marks_regexes=True)
    calibrates_ignored_attention = False
    nvfp4_names = MULTIPLYING._replace(input_scale="input_scale_2")
    cache_scale_name = "{kind}_proj.output_scale"
    cached_outputs = ("q_proj", "k_proj", "v_proj")

    def read(self, section: SettingsSection, component: Component, patterns: ConfigPatterns) -> QuantConfig:
        """It declares no cache: engines use the scales in the file only when they are asked for an FP8 cache."""
        settings = section.parsed(_QuarkSettings)
        export, exclude = settings.export or _Export(), settings.exclude or []
        if export.weight_format != "real_quantized":
            return QuantConfig(self, unsupported=f"Quark's weight format {export.weight_format!r} is not supported")
        default = (settings.layer_type_quant_config or {}).get("Linear") or settings.global_quant_config or _Layer()
        is_excluded = _matcher(exclude, patterns)
        algorithms = settings.algo_config if isinstance(settings.algo_config, list) else [settings.algo_config or {}]
        layers = {key: _declared(layer) for key, layer in (settings.layer_quant_config or {}).items()}
        config = QuantConfig(
            self,
            _declared(default),
            [(patterns.globs([key]), declared) for key, declared in layers.items() if is_glob(key)],
            by_module={key: declared for key, declared in layers.items() if not is_glob(key)},
            covers_all=bool(default.weight),
            ignore_key="exclude",
            ignore_list=exclude,
            has_awq_order=export.pack_method == "reorder",
            is_rotated=any(algorithm.get("name") in ("rotation", "quarot") for algorithm in algorithms),
        )
        config.ignores = lambda module: (
            is_excluded(module) or (config.listed(module) or config.override(module)) == _UNQUANTIZED
        )
        return config


def _matcher(entries: list[str], patterns: ConfigPatterns) -> Matcher:
    listed, regexes = set(entries), [entry for entry in entries if entry.startswith("re:")]
    by_regex = patterns.regexes(entry.removeprefix("re:") for entry in regexes)
    by_glob = patterns.globs(entry for entry in entries if is_glob(entry) and not entry.startswith("re:"))
    return lambda module: module in listed or by_regex(module) or by_glob(module)


def _stages(spec: _Stage | list[_Stage] | None) -> list[_Stage]:
    return spec if isinstance(spec, list) else [spec] if spec else []


def _rounding(stages: list[_Stage]) -> Rounding:
    """Its format is None if it is not known."""
    if len(stages) < 2:
        return stages[0].rounding if stages else UNROUNDED
    first, second = stages[0], stages[-1]
    has_fp8_scales = second.is_scale_quant and (second.dtype, second.block) == ("fp8_e4m3", PER_TENSOR)
    if len(stages) == 2 and (first.dtype, first.block) == ("fp4", (1, NVFP4_BLOCK)) and has_fp8_scales:
        return Rounding(Format.NVFP4, 4, first.block, static=not second.is_dynamic)
    return Rounding(static=False)


def _declared(layer: _Layer) -> Declared:
    stages, inputs = _stages(layer.weight), _rounding(_stages(layer.input_tensors))
    if not stages:
        return _UNQUANTIZED
    if inputs.static and inputs.format is not Format.NVFP4 and inputs.block != PER_TENSOR:
        inputs = Rounding(static=False)
    first, last = stages[0], stages[-1]
    is_from_fp8 = [(stage.dtype, stage.block) for stage in stages] == [("fp8_e4m3", PER_TENSOR), ("int4", PER_ROW)]
    weights = last.rounding if is_from_fp8 else _rounding(stages)
    unsupported = Declared.by_name(" and ".join(f"{stage.dtype} {stage.qscheme}" for stage in stages))
    along_rows = (0,) if last.qscheme == "per_channel" else (1, -1) if last.qscheme == "per_group" else (last.ch_axis,)
    if weights.format is None or weights.block is None or not weights.static or last.ch_axis not in along_rows:
        return unsupported
    if weights.format is not Format.INT:
        return Declared(weights, inputs)
    is_grouped = last.qscheme == "per_group"
    if last.zero_point_type == "float32" or (is_grouped and (weights.bits == 8 or inputs.static)):
        return unsupported
    if is_grouped:
        # Its zero points are always stored, and always count.
        weights = replace(weights, symmetric=None)
        return Declared(weights, inputs, scale_order="columns", is_unsigned=first.dtype == "uint4")
    if weights.bits == 4 and (last.dtype, last.block, last.symmetric) != ("int4", PER_ROW, True):
        return unsupported
    return Declared(weights, inputs, needs_global_scale=is_from_fp8)
