"""`quant_method: mxfp4`, as gpt-oss is published."""

from msgspec import Struct

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.weights.config_patterns import ConfigPatterns
from dtype_lint.weights.layouts.fp4 import Mxfp4Weight
from dtype_lint.weights.quant_config import Declared, QuantConfig
from dtype_lint.weights.scheme import Format, Rounding
from dtype_lint.weights.tools.list_syntax import ListSyntax, all_but_listed
from dtype_lint.weights.tools.tool import SettingsSection, Tool


class _Mxfp4Settings(Struct):
    modules_to_not_convert: list[str] | None = None


class Mxfp4(Tool):
    method = "mxfp4"
    layouts = (Mxfp4Weight,)
    lists = ListSyntax(has_default=True)

    def read(self, section: SettingsSection, component: Component, patterns: ConfigPatterns) -> QuantConfig:
        entries = section.parsed(_Mxfp4Settings).modules_to_not_convert
        config = all_but_listed(self, Declared(Rounding(Format.MXFP4, 4)), "modules_to_not_convert", entries, patterns)
        config.covers_all = False  # only the experts are ever quantized
        return config
