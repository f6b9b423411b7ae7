"""MLX: its `quantization` section, and what mlx-lm changes in a model as it converts it, quantized or not.

For those changes, see the `sanitize` methods of mlx-lm 0.32.2.
"""

import re
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.util.validation import convert
from dtype_lint.weights.config_patterns import ConfigPatterns
from dtype_lint.weights.ends import text_config
from dtype_lint.weights.layouts.mlx import FLOAT_MODES, MlxAffineWeight, MlxFloatWeight
from dtype_lint.weights.layouts.stored_module import StoredModule
from dtype_lint.weights.quant_config import Declared, QuantConfig
from dtype_lint.weights.scheme import UNROUNDED, Format
from dtype_lint.weights.tools.conventions import Conventions
from dtype_lint.weights.tools.sizes import Bits
from dtype_lint.weights.tools.tool import SettingsSection, Tool, stray_roles
from dtype_lint.weights.weight import Undecodable, Weight, shape_fault

_UNQUANTIZED = Declared(UNROUNDED)

# The keys of these tables are model types, and their values are searched for in a weight's name.
# These norms multiply by 1 + weight in transformers. MLX stores the sum.
_RAISED_GAINS = {
    **dict.fromkeys(
        ("qwen3_next", "qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text"),
        r"(\.input_layernorm|\.post_attention_layernorm|model\.norm|\.[qk]_norm)\.weight$",
    ),
    "step3p5": r"norm.*\.weight$",
}
# MLX normalizes these, or multiplies them by factors from the config.
_RESCALED = {
    "falcon_h1": r"(embed_tokens|lm_head|_proj)\.weight$",
    **dict.fromkeys(("baichuan_m1", "bailing_moe", "bailing_moe_linear"), r"lm_head\.weight$"),
}
_UNUSED = {"ernie4_5_moe": r"\.moe_statics\."}
# It separates the interleaved rows of gate_up_proj.
_REORDERED = {"gpt_oss": r"\.experts\."}
_KEYS_AND_VALUES = ("k_proj", "v_proj", "k_norm")
_STACKED_GATE = re.compile(r"(.*)\.(?:switch_mlp|experts\.switch_glu)\.gate_proj")


class _MlxConventions(Conventions):
    converter = "MLX"

    def has_raised_gain(self, weight: Weight) -> bool:
        return self._is_listed(_RAISED_GAINS, weight)

    def is_rescaled(self, weight: Weight) -> bool:
        return self._is_listed(_RESCALED, weight)

    def has_channels_last(self, weight: Weight) -> bool:
        return len(weight.shape) > 2 and not weight.experts and weight.name.endswith(".weight")

    def has_reordered_rows(self, weight: Weight) -> bool:
        return self._is_listed(_REORDERED, weight)

    @property
    def is_text_only(self) -> bool:
        """mlx-lm keeps only the text model of a multimodal one, and removes `vision_config`. mlx-vlm keeps both."""
        if self._component.config.get("vision_config"):
            return False
        names = (weight.name.removeprefix(self._component.prefix) for weight in self._weights)
        has_wrapper = any(name.startswith("language_model.") for name in names)
        return has_wrapper and not any(weight.is_in_tower for weight in self._weights)

    def leaves_out(self, original: Weight) -> bool:
        config, place = text_config(self._component), original.place
        layers, sharing = config.get("num_hidden_layers"), config.get("num_kv_shared_layers")
        is_sharing = isinstance(layers, int) and isinstance(sharing, int) and (place.layer or 0) >= layers - sharing
        return self._is_listed(_UNUSED, original) or (is_sharing and place.leaf in _KEYS_AND_VALUES)

    def names_in_transformers(self, name: str, base_prefix: str) -> list[str]:
        return [_unwrapped(name), f"{base_prefix}.{name.removeprefix('model.')}"]

    @staticmethod
    def mixture_names(gate: str) -> list[str]:
        match = _STACKED_GATE.fullmatch(gate)
        if match is None:
            return []
        spellings = (match[1], match[1].replace(".block_sparse_moe", ".mlp"))
        return [name for spelling in spellings for name in (spelling, _unwrapped(spelling))]

    def _is_listed(self, table: Mapping[str, str], weight: Weight) -> bool:
        return any(re.search(table[name], weight.name) for name in self._component.model_types() if name in table)


def _unwrapped(name: str) -> str:
    """MLX puts the text model of a multimodal one under `language_model`, together with its head."""
    name = re.sub(r"^language_model\.model\.", "model.language_model.", name)
    return re.sub(r"^language_model\.(?=lm_head)", "", name)


class _MlxSettings(Struct):
    bits: Bits | None = None
    group_size: Annotated[int, Meta(ge=1, le=1 << 31)] | None = None
    mode: str | None = None
    global_scale: bool = False

    def declared(self) -> Declared:
        """What a module's entry leaves out comes from MLX's defaults, and not from the model's settings."""
        if self.mode in FLOAT_MODES:
            return Declared(FLOAT_MODES[self.mode], needs_global_scale=self.global_scale)
        format = "int" if self.mode is None or self.mode == "affine" else self.mode
        return Declared.by_name(format, self.bits or 4, (1, self.group_size or 64))


class Mlx(Tool):
    method = "mlx"
    layouts = (MlxAffineWeight, MlxFloatWeight)
    conventions = _MlxConventions
    has_own_runtime = True
    runs_on_macs = True
    may_be_fused = False

    def find(self, component: Component, stated: SettingsSection) -> SettingsSection | None:
        """mlx-lm reads this section first. A `quantization_config` may be left over from the original model."""
        for config in component.sub_configs():
            settings = config.get("quantization")
            if isinstance(settings, dict) and {"bits", "group_size"} <= set(settings):
                is_ours = _is_saved_by_mlx(component) or any(
                    tensor.dtype == "U32" for tensor in component.tensors.values()
                )
                return SettingsSection(settings, key="quantization", tool=self) if is_ours else None
        return None

    def answers_to(self, method: str) -> bool:
        return False

    def read(self, section: SettingsSection, component: Component, patterns: ConfigPatterns) -> QuantConfig:
        """Beside the model's settings, the section holds those of single modules, by name."""
        config = QuantConfig(self, section.parsed(_MlxSettings).declared())
        for name, settings in section.settings.items():
            if name in _MlxSettings.__struct_fields__:
                continue
            if settings is False:
                config.by_module[name] = _UNQUANTIZED
            elif isinstance(settings, dict):
                config.by_module[name] = convert(settings, _MlxSettings, f"quantization.{name}").declared()
        return config

    def has_converted(self, component: Component, config: QuantConfig) -> bool:
        return config.method == self.method or _is_saved_by_mlx(component)

    def admit(self, module: StoredModule) -> None:
        if roles := stray_roles(module, self.layouts):
            raise Undecodable(f"an MLX layout with {roles[0]!r} is not supported")
        if module.codes.dtype != "U32":
            raise Undecodable(f"MLX weights in {module.codes.dtype} are not supported")
        if module.declared == _UNQUANTIZED:
            raise shape_fault(module.codes, "the config says that this module is not quantized")
        if (mode := str(module.declared.format_name)) not in (Format.INT, *FLOAT_MODES):
            raise Undecodable(f"MLX's mode {mode!r} is not supported")


def _is_saved_by_mlx(component: Component) -> bool:
    return component.metadata.get("format") == "mlx"
