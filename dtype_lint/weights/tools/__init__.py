"""One file for each quantizer: its config's syntax, the layouts that it writes, and its names and axes."""

import posixpath
from collections.abc import Sequence

from dtype_lint.checkpoint.checkpoint import QUANTIZATION_KEYS, Component
from dtype_lint.errors import SourceError
from dtype_lint.util.validation import Invalid
from dtype_lint.weights.config_patterns import ConfigPatterns
from dtype_lint.weights.quant_config import QuantConfig
from dtype_lint.weights.tools.auto_round import AutoRound
from dtype_lint.weights.tools.awq import Awq
from dtype_lint.weights.tools.bitsandbytes import BitsAndBytes
from dtype_lint.weights.tools.comfyui import ComfyUi
from dtype_lint.weights.tools.compressed_tensors import CompressedTensors
from dtype_lint.weights.tools.conventions import Conventions
from dtype_lint.weights.tools.fp8 import FbgemmFp8, Fp8, Mxfp8
from dtype_lint.weights.tools.gptq import Gptq
from dtype_lint.weights.tools.mlx import Mlx
from dtype_lint.weights.tools.modelopt import ModelOpt
from dtype_lint.weights.tools.mxfp4 import Mxfp4
from dtype_lint.weights.tools.quark import Quark
from dtype_lint.weights.tools.tool import SettingsSection, Tool
from dtype_lint.weights.tools.torchao import TorchAo
from dtype_lint.weights.weight import Weight

# If several of them find settings outside `quantization_config`, the first counts.
TOOLS: tuple[Tool, ...] = (
    Mlx(),
    ModelOpt(),
    Gptq(),
    Awq(),
    ComfyUi(),
    AutoRound(),
    BitsAndBytes(),
    CompressedTensors(),
    Fp8(),
    FbgemmFp8(),
    Mxfp4(),
    Mxfp8(),
    Quark(),
    TorchAo(),
)

# The roles of the scales of tools that describe their output in config.json. The common layouts also accept names
# that Quanto and ComfyUI use, so theirs are listed. Any other layout's are taken from it.
SCALES_THAT_NEED_A_CONFIG = frozenset(
    {"weight_scale", "weight_scale_inv", "weight_scale_2", "weight_global_scale", "scale", "scale_inv", "scales"}
    | {"SCB", "weight.absmax"}
    | {role for tool in TOOLS if not tool.has_own_runtime for role in tool.uncommon_scale_roles}
)


class _Unsupported(Tool):
    def __init__(self, method: str) -> None:
        self.method = method


# For settings that do not say which tool wrote them.
UNNAMED_TOOL = _Unsupported("unknown")


def read_quant_config(component: Component) -> QuantConfig:
    """Raises a SourceError that names the file, if its quantization settings are malformed."""
    sections = (config.get(key) for config in component.sub_configs() for key in QUANTIZATION_KEYS)
    stated = SettingsSection(next((section for section in sections if isinstance(section, dict) and section), {}))
    section = next(filter(None, (tool.find(component, stated) for tool in TOOLS)), stated)
    if not section.settings and section.tool is None:
        return QuantConfig(Tool())
    tool = section.tool or _tool_of(section)
    if tool is None:
        reason = "the config's quantization settings have no quant_method, so the weights' format is not known"
        return QuantConfig(UNNAMED_TOOL, unsupported=reason)
    location = posixpath.join(component.location, " or ".join(section.files))
    patterns = ConfigPatterns(location)
    try:
        config = tool.read(section, component, patterns)
    except Invalid as mistake:
        raise SourceError(f"{location}: {mistake}") from None
    config.patterns = patterns
    config.qkv_chunks = _qkv_chunks(component)
    return config


def conventions_of(component: Component, config: QuantConfig, weights: Sequence[Weight]) -> Conventions:
    converters = (tool for tool in TOOLS if tool.has_converted(component, config))
    return next((tool.conventions for tool in converters), Conventions)(component, weights)


def mixture_names(gate: str) -> list[str]:
    """What transformers may call the mixture that holds this stack of gate projections, if some tool renamed it.

    The stack's name alone shows that, whatever the config says.
    """
    return [name for tool in TOOLS for name in tool.conventions.mixture_names(gate)]


def _tool_of(section: SettingsSection) -> Tool | None:
    method = str(section.settings.get("quant_method") or "").lower().replace("_", "-")
    if not method:
        return next((tool for tool in TOOLS if any(key in section.settings for key in tool.implied_by)), None)
    if method == UNNAMED_TOOL.method:
        return UNNAMED_TOOL
    return next((tool for tool in TOOLS if tool.answers_to(method)), _Unsupported(method))


def _qkv_chunks(component: Component) -> int:
    """MiMo-V2.5 stores qkv_proj in one chunk for each KV head (vLLM 0.35.0, model_executor/models/mimo_v2.py)."""
    if not any(name.startswith("mimo_v2") for name in component.model_types()):
        return 1
    counts = (config.get("num_key_value_heads") for config in component.sub_configs())
    return next((count for count in counts if isinstance(count, int) and count > 0), 1)
