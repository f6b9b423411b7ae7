"""ComfyUI, which has no config, and describes its quantization in the file itself."""

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.weights.config_patterns import ConfigPatterns
from dtype_lint.weights.layouts.fp8 import Fp8Weight
from dtype_lint.weights.layouts.tiled_scales import TiledMxfp8Weight, TiledNvfp4Weight
from dtype_lint.weights.quant_config import QuantConfig
from dtype_lint.weights.tools.tool import SettingsSection, Tool

_LISTING = "_quantization_metadata"
_OLD_MARK = "scaled_fp8"
_MARKS = (_OLD_MARK, ".comfy_quant")


class ComfyUi(Tool):
    method = "comfyui"
    layouts = (TiledNvfp4Weight, TiledMxfp8Weight, Fp8Weight)
    has_own_runtime = True

    def find(self, component: Component, stated: SettingsSection) -> SettingsSection | None:
        if stated.settings:
            return None
        is_marked = _LISTING in component.metadata or any(name.endswith(_MARKS) for name in component.tensors)
        return SettingsSection({}, tool=self) if is_marked else None

    def answers_to(self, method: str) -> bool:
        return False

    def read(self, section: SettingsSection, component: Component, patterns: ConfigPatterns) -> QuantConfig:
        """The new format lists the layers that have scales. In the old one, any FP8 layer may be without one.

        See convert_old_quants in ComfyUI's comfy/utils.py, which treats a layer as scaled only if it has a
        scale_weight.
        """
        if any(name.endswith(_OLD_MARK) for name in component.tensors):
            return QuantConfig(self, plain_fp8=lambda _: True)
        listing = component.metadata.get(_LISTING) or ""
        return QuantConfig(self, plain_fp8=lambda module: f'"{module}"' not in listing)
