"""compressed-tensors, which llm-compressor writes: groups of target modules, each with its own rounding."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.knowledge.hardware import Trait
from dtype_lint.knowledge.names import names
from dtype_lint.numerics.formats import MX_BLOCK
from dtype_lint.weights.config_patterns import ConfigPatterns, Matcher
from dtype_lint.weights.layouts.fp4 import DIVIDING, Mxfp4Weight, Nvfp4Weight
from dtype_lint.weights.layouts.fp6 import Mxfp6Weight
from dtype_lint.weights.layouts.fp8 import Fp8Weight
from dtype_lint.weights.layouts.integer import IntegerWeight
from dtype_lint.weights.quant_config import Declared, QuantConfig
from dtype_lint.weights.scheme import PER_ROW, PER_TENSOR, UNROUNDED, Block
from dtype_lint.weights.tools.list_syntax import ListSyntax
from dtype_lint.weights.tools.sizes import Bits, BlockSide, block_of
from dtype_lint.weights.tools.tool import SettingsSection, Tool

_PACKINGS = (
    *("nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp6-pack-quantized", "mxfp8-quantized"),
    "float-quantized",
    *("int-quantized", "naive-quantized", "pack-quantized", "mixed-precision", "dense", None),
)


class _QuantizationArgs(Struct):
    num_bits: Bits = 8
    type: str = "int"
    symmetric: bool = True
    strategy: str | None = None
    group_size: BlockSide | None = None
    block_structure: tuple[BlockSide, BlockSide] | None = None
    # "local" means dynamic block scales under a static global scale.
    dynamic: bool | str | None = False
    actorder: Any = None

    @property
    def block(self) -> Block | None:
        if self.strategy in ("group", "tensor_group"):
            return block_of((1, self.group_size or 0))
        if self.strategy == "block":
            return block_of(self.block_structure)
        return {"tensor": PER_TENSOR, "channel": PER_ROW, "token": PER_ROW}.get(self.strategy or "")

    def declared(self, packing: str | None) -> Declared:
        if self.type == "int":
            format = "int"
        elif self.num_bits == 4:
            format = "mxfp4" if self.group_size == MX_BLOCK else "nvfp4"
        elif self.group_size == MX_BLOCK and str(packing).startswith("mxfp"):
            format = "mxfp6-e2m3" if self.num_bits == 6 else f"mxfp{self.num_bits}"
        else:
            format = "mxfp8" if packing == "mxfp8-quantized" else f"fp{self.num_bits}"
        return Declared.by_name(format, self.num_bits, self.block, self.symmetric)


class ConfigGroup(Struct):
    targets: list[str] = []
    format: str | None = None
    weights: _QuantizationArgs | None = None
    input_activations: _QuantizationArgs | None = None


class _CompressedTensorsSettings(Struct):
    format: str | None = None
    config_groups: dict[str, ConfigGroup | list[str]] | None = None
    ignore: list[str] | None = None
    sparsity_config: Any = None
    kv_cache_scheme: Any = None
    transform_config: Any = None


class CompressedTensors(Tool):
    method = "compressed-tensors"
    layouts = (Mxfp6Weight, Nvfp4Weight, Mxfp4Weight, Fp8Weight, IntegerWeight)
    lists = ListSyntax(marks_regexes=True)
    quantizes_head = True
    key_scale_serves_values = False
    nvfp4_names = DIVIDING

    def read(self, section: SettingsSection, component: Component, patterns: ConfigPatterns) -> QuantConfig:
        settings = section.parsed(_CompressedTensorsSettings)
        ignore = settings.ignore or []
        config = QuantConfig(
            self,
            overrides_are_targets=True,
            ignore_key="ignore",
            ignore_list=ignore,
            ignores=_matcher(ignore, patterns),
            is_rotated=bool(settings.transform_config),
        )
        config.declare_cache(settings.kv_cache_scheme)
        for group in (settings.config_groups or {}).values():
            if isinstance(group, ConfigGroup) and group.weights:
                declared = _declared(group.weights, group.input_activations, group.format or settings.format)
                config.overrides.append((_matcher(group.targets, patterns), declared))
                config.traits.update(_traits(group.weights, group.input_activations))
                if "Linear" in group.targets:
                    config.default, config.covers_all = declared, settings.format != "dense"
        if isinstance(settings.sparsity_config, dict) and settings.sparsity_config.get("targets"):
            config.traits.add("sparsity")
        if settings.format not in _PACKINGS:
            config.unsupported = f"compressed-tensors format {settings.format!r} is not supported"
        return config


def _matcher(entries: list[str], patterns: ConfigPatterns) -> Matcher:
    listed = set(entries)
    by_pattern = patterns.regexes(entry.removeprefix("re:") for entry in entries if entry.startswith("re:"))
    # An entry can also name a class.
    takes_embeddings = "Embedding" in listed
    return lambda module: (
        module in listed or by_pattern(module) or (takes_embeddings and names().is_lookup_table(module))
    )


def _declared(weights: _QuantizationArgs, inputs: _QuantizationArgs | None, packing: str | None) -> Declared:
    if packing is not None and packing not in _PACKINGS:
        return Declared.by_name(packing)
    rounding = replace(inputs.declared(packing).weights, static=inputs.dynamic is not True) if inputs else UNROUNDED
    return replace(weights.declared(packing), inputs=rounding)


def _traits(weights: _QuantizationArgs, inputs: _QuantizationArgs | None) -> Iterator[Trait]:
    if str(weights.actorder).lower() in ("true", "group", "dynamic"):
        yield "grouped-act-order"
    if weights.type == "int" and inputs and inputs.type == "float":
        yield "fp8-inputs"
    if weights.strategy == "block":
        yield "square-blocks"
