"""What the rest of the program may ask about the tool that wrote a checkpoint."""

from functools import cached_property
from typing import NamedTuple, TypeVar

from dtype_lint.checkpoint.checkpoint import Component, Config
from dtype_lint.util.validation import convert
from dtype_lint.weights.config_patterns import ConfigPatterns
from dtype_lint.weights.layouts.awq_gptq import AwqWeight, GptqWeight
from dtype_lint.weights.layouts.bitsandbytes import BnbEightBitWeight, BnbFourBitWeight
from dtype_lint.weights.layouts.fp4 import MULTIPLYING, Mxfp4Weight, Nvfp4Weight
from dtype_lint.weights.layouts.fp8 import Fp8Weight
from dtype_lint.weights.layouts.integer import IntegerWeight
from dtype_lint.weights.layouts.quantized import LayoutClass
from dtype_lint.weights.layouts.stored_module import StoredModule
from dtype_lint.weights.quant_config import QuantConfig
from dtype_lint.weights.tools.conventions import Conventions
from dtype_lint.weights.tools.list_syntax import ListSyntax
from dtype_lint.weights.weight import Undecodable

# These are tried under any config, or none, in this order. Other layouts are tried only for the tools that list them.
COMMON_LAYOUTS: tuple[LayoutClass, ...] = (
    *(BnbFourBitWeight, BnbEightBitWeight, AwqWeight, GptqWeight),
    *(Nvfp4Weight, Mxfp4Weight, Fp8Weight, IntegerWeight),
)

_Struct = TypeVar("_Struct")


class SettingsSection(NamedTuple):
    """A checkpoint's quantization settings, and where they come from."""

    settings: Config
    files: tuple[str, ...] = ("config.json",)
    # The key that they are under, for error messages.
    key: str = "quantization_config"
    # Set by a tool that knows these settings for its own, although they have no quant_method.
    tool: "Tool | None" = None

    def parsed(self, struct: type[_Struct]) -> _Struct:
        return convert(self.settings, struct, self.key)


class Tool:
    """A subclass sets `method` and `layouts`, and overrides `read`. Everything else has a default.

    This class itself stands for a tool that is not supported.
    """

    # Its `quant_method`, in lower case and with hyphens. Reports and rule files use this name.
    method: str | None = None
    # The layouts that it writes. Listing a new layout here is what registers it.
    layouts: tuple[LayoutClass, ...] = ()

    # Its config.

    # Keys that show that settings with no quant_method are its own.
    implied_by: tuple[str, ...] = ()
    # The files besides config.json that may hold its settings. Each must be in `QUANTIZATION_FILES` too.
    side_files: tuple[str, ...] = ()
    lists = ListSyntax()
    # Whether its loader quantizes float weights itself, so that a checkpoint need not hold any quantized ones.
    quantizes_on_loading = False
    # Whether an untied head must be quantized unless it is on the ignore list.
    quantizes_head = False
    # Whether it stores cache scales even for attention that is on the ignore list.
    calibrates_ignored_attention = True
    # Whether engines round the values with the keys' scale, if they have none of their own.
    key_scale_serves_values = True

    # Its names and axes.

    nvfp4_names = MULTIPLYING
    # The dtypes under which it stores two FP4 codes to a byte.
    fp4_dtypes: tuple[str, ...] = ("U8",)
    # Whether its NVFP4 weights have a global scale only where that is declared.
    may_omit_global_scale = False
    # The role of the factors that each channel of a module's input is multiplied by first.
    smoothing_role: str | None = None
    # The role of an FP8 weight's scales, where the config gives the size of the blocks.
    fp8_block_scale = "weight_scale"
    # The name of a cache's scale within its attention module.
    cache_scale_name = "{kind}_scale"
    # The modules whose `output_scale` is the scale of the cache or of the queries.
    cached_outputs: tuple[str, ...] = ()
    conventions = Conventions

    # Where its files are loaded.

    # Whether only a runtime of its own loads them, and not the kernels of vLLM or SGLang.
    has_own_runtime = False
    # Whether an engine on a Mac can hand them to that runtime.
    runs_on_macs = False
    # Whether projections that read the same input may be loaded as one matrix.
    may_be_fused = True

    def find(self, component: Component, stated: SettingsSection) -> SettingsSection | None:
        """Its settings, if it keeps them elsewhere than in config.json's `quantization_config`, which is `stated`."""
        return None

    def in_side_file(self, component: Component, file: str) -> SettingsSection | None:
        """The settings in that file, which are this tool's unless they name another."""
        settings = component.side_configs[file]
        return SettingsSection({"quant_method": self.method} | settings, (file,), key="") if settings else None

    def answers_to(self, method: str) -> bool:
        return method == self.method

    def read(self, section: SettingsSection, component: Component, patterns: ConfigPatterns) -> QuantConfig:
        """Compile any regular expression or glob with `patterns`, which limits the time that it can take."""
        return QuantConfig(self, unsupported=f"quantization method {self.method!r} is not supported")

    def module_and_role(self, tensor: str) -> tuple[str, str] | None:
        """For a tool that does not name a tensor by adding its role to its module's name."""
        return None

    def tensor_name(self, module: StoredModule, role: str) -> str:
        """The reverse of `module_and_role`."""
        return f"{module.name}{'_' if module.is_bare else '.'}{role}"

    def has_converted(self, component: Component, config: QuantConfig) -> bool:
        """Whether the component follows this tool's `conventions`."""
        return config.tool is self

    @cached_property
    def layouts_to_try(self) -> tuple[LayoutClass, ...]:
        return (*(layout for layout in self.layouts if layout not in COMMON_LAYOUTS), *COMMON_LAYOUTS)

    @property
    def uncommon_scale_roles(self) -> set[str]:
        common = {role for layout in COMMON_LAYOUTS for role in layout.other_roles}
        return {role for layout in self.layouts for role in layout.other_roles if "scale" in role} - common

    def admit(self, module: StoredModule) -> None:
        """Raises Undecodable for a module that no layout should be asked about."""
        if module.declared.unsupported_format is not None:
            raise Undecodable(f"the {module.declared.unsupported_format} layout is not supported")
        if roles := stray_roles(module, self.layouts_to_try):
            raise Undecodable(f"a layout with {roles[0]!r} is not supported")


def stray_roles(module: StoredModule, layouts: tuple[LayoutClass, ...]) -> list[str]:
    """The roles of the module's tensors that none of the layouts has. Such a tensor may change what the codes mean."""
    known = {role for layout in layouts for role in (*layout.code_roles, *layout.other_roles)}
    return [role for role in module.roles if role not in known]
