"""AutoGPTQ and GPTQModel."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.knowledge.hardware import Trait
from dtype_lint.util.validation import convert
from dtype_lint.weights.config_patterns import ConfigPatterns
from dtype_lint.weights.layouts.awq_gptq import GptqWeight
from dtype_lint.weights.quant_config import QuantConfig
from dtype_lint.weights.tools.list_syntax import ListSyntax
from dtype_lint.weights.tools.sizes import Bits, BlockSide, FloatBits, integer_weights
from dtype_lint.weights.tools.tool import SettingsSection, Tool

_SIDE_FILE = "quantize_config.json"
# An entry of `dynamic` that starts with this leaves a module unquantized. Any other only changes the settings of a
# module that is quantized anyway. The first match counts (vLLM 0.35.0, quantization/utils/gptq_utils.py).
_EXCLUSION = "-:"


class _GptqLayer(Struct):
    bits: Bits | FloatBits | None = None
    group_size: BlockSide | None = None
    sym: bool | None = None
    desc_act: Any = None


class _GptqSettings(_GptqLayer):
    format: str | None = None
    checkpoint_format: str | None = None
    dynamic: Any = None
    modules_in_block_to_quantize: Any = None

    def overridden(self, layer: _GptqLayer) -> _GptqLayer:
        return _GptqLayer(
            layer.bits or self.bits,
            layer.group_size or self.group_size,
            self.sym if layer.sym is None else layer.sym,
            self.desc_act if layer.desc_act is None else layer.desc_act,
        )


class _DynamicList(ListSyntax, frozen=True):
    def entry_for(self, module: str) -> str:
        return f"{_EXCLUSION}{re.escape(module)}$"

    def entries_in(self, stored: Any) -> list[str]:
        return [entry for entry in stored if entry.startswith(_EXCLUSION)]

    def with_entries(self, stored: Any, entries: list[str]) -> Any:
        """New exclusions go first, so that no other entry hides them."""
        wanted = set(entries)
        staying = {
            entry: settings
            for entry, settings in (stored or {}).items()
            if entry in wanted or not entry.startswith(_EXCLUSION)
        }
        return {entry: {} for entry in entries if entry not in staying} | staying


class Gptq(Tool):
    method = "gptq"
    layouts = (GptqWeight,)
    side_files = (_SIDE_FILE,)
    lists = _DynamicList(
        example='"-:%s": {}',
        is_ordered=True,
        caveat="vLLM and SGLang read these entries, and transformers does not.",
    )

    def find(self, component: Component, stated: SettingsSection) -> SettingsSection | None:
        return None if stated.settings else self.in_side_file(component, _SIDE_FILE)

    def read(self, section: SettingsSection, component: Component, patterns: ConfigPatterns) -> QuantConfig:
        settings = section.parsed(_GptqSettings)
        format = (settings.checkpoint_format or settings.format or "gptq").lower()
        config = QuantConfig(
            self,
            integer_weights(settings.bits, settings.group_size, settings.sym),
            covers_all=not settings.modules_in_block_to_quantize,
            ignore_key="dynamic",
            zero_offset=int(format == "gptq"),
            traits=set(_traits(settings)),
            unsupported=None if format in ("gptq", "gptq_v2") else f"GPTQ format {format!r} is not supported",
        )
        entries = []
        for pattern, changes in convert(settings.dynamic or {}, dict[str, _GptqLayer], "dynamic").items():
            is_exclusion = pattern.startswith(_EXCLUSION)
            matches = patterns.regexes([pattern.removeprefix(_EXCLUSION if is_exclusion else "+:")])
            entries.append((matches, is_exclusion))
            if not is_exclusion:
                layer = settings.overridden(changes)
                config.overrides.append((matches, integer_weights(layer.bits, layer.group_size, layer.sym)))
                config.traits.update(_traits(layer))
        config.ignores = lambda module: next((excludes for matches, excludes in entries if matches(module)), False)
        return config


def _traits(layer: _GptqLayer) -> Iterator[Trait]:
    if layer.desc_act and layer.group_size != -1:
        yield "grouped-act-order"
    if layer.sym is False:
        yield "asymmetric"
