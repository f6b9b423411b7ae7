"""bitsandbytes. Each module's own tensors say how it is rounded, so only the ignore list is read from the config."""

from msgspec import Struct

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.weights.config_patterns import ConfigPatterns
from dtype_lint.weights.layouts.bitsandbytes import BnbEightBitWeight, BnbFourBitWeight
from dtype_lint.weights.quant_config import Declared, QuantConfig
from dtype_lint.weights.tools.list_syntax import ListSyntax, all_but_listed
from dtype_lint.weights.tools.tool import SettingsSection, Tool


class _BitsAndBytesSettings(Struct):
    llm_int8_skip_modules: list[str] | None = None


class BitsAndBytes(Tool):
    method = "bitsandbytes"
    layouts = (BnbFourBitWeight, BnbEightBitWeight)
    implied_by = ("load_in_4bit", "load_in_8bit")
    lists = ListSyntax(has_default=True)
    quantizes_on_loading = True

    def read(self, section: SettingsSection, component: Component, patterns: ConfigPatterns) -> QuantConfig:
        entries = section.parsed(_BitsAndBytesSettings).llm_int8_skip_modules
        return all_but_listed(self, Declared(), "llm_int8_skip_modules", entries, patterns)
