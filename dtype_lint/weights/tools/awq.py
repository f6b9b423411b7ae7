"""AutoAWQ, and the tools that write its format."""

from typing import Any

from msgspec import Struct

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.weights.config_patterns import ConfigPatterns
from dtype_lint.weights.layouts.awq_gptq import AwqWeight
from dtype_lint.weights.quant_config import QuantConfig
from dtype_lint.weights.tools.list_syntax import ListSyntax
from dtype_lint.weights.tools.sizes import Bits, BlockSide, FloatBits, integer_weights
from dtype_lint.weights.tools.tool import SettingsSection, Tool

_SIDE_FILE = "quant_config.json"


class _AwqSettings(Struct):
    bits: Bits | FloatBits | None = None
    w_bit: Bits | None = None
    group_size: BlockSide | None = None
    q_group_size: BlockSide | None = None
    version: Any = None
    modules_to_not_convert: list[str] | None = None


class Awq(Tool):
    method = "awq"
    layouts = (AwqWeight,)
    side_files = (_SIDE_FILE, "quantize_config.json")
    lists = ListSyntax(has_default=True)

    def find(self, component: Component, stated: SettingsSection) -> SettingsSection | None:
        return None if stated.settings else self.in_side_file(component, _SIDE_FILE)

    def read(self, section: SettingsSection, component: Component, patterns: ConfigPatterns) -> QuantConfig:
        settings = section.parsed(_AwqSettings)
        ignore = settings.modules_to_not_convert or []
        version = str(settings.version or "gemm").lower()
        return QuantConfig(
            self,
            integer_weights(settings.bits or settings.w_bit, settings.group_size or settings.q_group_size),
            covers_all=True,
            ignore_key="modules_to_not_convert",
            ignore_list=ignore,
            ignores=lambda module: any(entry in module for entry in ignore),
            unsupported=None if version.endswith("gemm") else f"AWQ version {version!r} is not supported",
        )
