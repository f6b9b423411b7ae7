"""What the config says about quantization. A module's layout is read from its tensors, and compared with this."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct, field

from dtype_lint.knowledge.hardware import Trait
from dtype_lint.weights.config_names import LayerName, layer_name
from dtype_lint.weights.config_patterns import ConfigPatterns, Matcher, is_glob
from dtype_lint.weights.scheme import Block, Format, Rounding, ScaleOrder

if TYPE_CHECKING:
    from dtype_lint.weights.tools.tool import Tool

_DECLARED_FORMATS = frozenset(Format) - {Format.FP8_E5M2, Format.TABLE}


class Smoothing(Enum):
    """Which of the modules that a declaration covers must have smoothing factors."""

    ALL = auto()
    # The last of attention and of the MLP. The factors of others may have been folded into a norm.
    BRANCH_ENDS = auto()
    # Those, if it was smoothed at all, which the config does not say.
    PERHAPS_BRANCH_ENDS = auto()
    # Only o_proj where heads share their values. Other factors may have been folded into the linear layer before them.
    GROUPED_HEADS = auto()
    # All or none. The algorithm has one name for both.
    UNSTATED = auto()


class Declared(Struct, frozen=True):
    """How the config says that a module is quantized."""

    weights: Rounding = Rounding()
    # None if the config does not say, and UNROUNDED if it says that only the weights are quantized.
    inputs: Rounding | None = None
    # The config's name for the weights' format, if it is not one that can be decoded.
    unsupported_format: str | None = None
    # Whether it asks for a global scale in a layout that can do without one.
    needs_global_scale: bool = False
    scale_order: ScaleOrder = "rows"
    # Whether integer codes count from 0. Only Quark writes them both ways.
    is_unsigned: bool = False
    smoothing: Smoothing | None = None

    @classmethod
    def by_name(
        cls,
        format: str,
        bits: int | None = None,
        block: Block | None = None,
        symmetric: bool | None = None,
        inputs: Rounding | None = None,
    ) -> "Declared":
        """For a format whose name comes from the config, and so may be anything."""
        known = Format(format) if format in _DECLARED_FORMATS else None
        return cls(Rounding(known, bits, block, symmetric), inputs, None if known else format)

    @property
    def format_name(self) -> str | None:
        return self.weights.format or self.unsupported_format


class QuantConfig(Struct, dict=True):
    tool: "Tool"
    default: Declared = field(default_factory=Declared)
    # What is declared for the modules that a pattern matches. The first match counts.
    overrides: list[tuple[Matcher, Declared]] = field(default_factory=list)
    # Whether a module that an override matches must be quantized. If not, the override only says how, in case it is.
    overrides_are_targets: bool = False
    # What is declared for modules by name. An entry covers its module and all that is inside it.
    by_module: dict[str, Declared] = field(default_factory=dict)
    # Whether every linear layer outside the ignore list is meant to be quantized.
    covers_all: bool = False
    # The config's key for the modules that stay unquantized, and its entries.
    ignore_key: str = ""
    ignore_list: list[str] = field(default_factory=list)
    # Whether the tool's own loader takes a module to be on that list.
    ignores: Matcher = lambda _: False
    # The FP8 modules that may be a plain cast, with no scale.
    plain_fp8: Matcher = lambda _: False
    quantized_cache: bool = False
    # False if that cache has another format, such as NVFP4, or has zero points or scales that engines do not take.
    cache_is_fp8: bool = True
    # The largest input that a dynamic scale may be made for, and whether such a scale is a power of two.
    input_cap: float = math.inf
    has_power_of_two_scales: bool = False
    # What to add to a stored zero point. GPTQ's first format stores each one minus 1.
    zero_offset: int = 0
    # Whether the eight 4-bit codes of a word are in AWQ's order. Quark can also write them in sequence.
    has_awq_order: bool = True
    # How many runs of rows a fused qkv_proj may have been split into before its block scales were computed.
    qkv_chunks: int = 1
    # ModelOpt's name for the scheme of the whole model. Engines load only some of those.
    algorithm: str | None = None
    traits: set[Trait] = field(default_factory=set)
    # Whether the weights were rotated before they were quantized.
    is_rotated: bool = False
    # The tool whose tensors this one writes, if it has none of its own.
    packed_as: "Tool | None" = None
    # Why the weights cannot be decoded, if they cannot.
    unsupported: str | None = None
    patterns: ConfigPatterns = field(default_factory=lambda: ConfigPatterns("config.json"))

    @property
    def method(self) -> str | None:
        """The `quant_method`, as reports and rule files spell it. None if nothing says that weights are quantized."""
        return self.tool.method

    @property
    def packing(self) -> "Tool":
        """The tool whose names and layouts the tensors have."""
        return self.packed_as or self.tool

    @property
    def widths(self) -> frozenset[int]:
        """Every number of bits that it gives to some weights."""
        declarations = (self.default, *(declared for _, declared in self.overrides))
        return frozenset(declared.weights.bits for declared in declarations if declared.weights.bits)

    def declare_cache(self, scheme: object) -> None:
        """`scheme` is the name of the cache's format, or a table in the form of compressed-tensors."""
        self.quantized_cache = bool(scheme)
        if isinstance(scheme, dict):
            form = scheme.get("type", "float"), scheme.get("num_bits", 8), scheme.get("symmetric", True)
            self.cache_is_fp8 = form == ("float", 8, True) and scheme.get("strategy") in (None, "tensor", "attn_head")
            if scheme.get("strategy") == "attn_head":
                self.traits.add("cache-by-head")
        elif scheme:
            self.cache_is_fp8 = "fp8" in str(scheme).lower()

    def declared(self, module: str) -> Declared:
        return self.listed(module) or self.override(module) or self.default

    def override(self, module: str) -> Declared | None:
        return next((declared for matches, declared in self.overrides if matches(module)), None)

    def listed(self, module: str) -> Declared | None:
        if not self.by_module:
            return None
        for name in self_and_parents(module):
            if declared := self.by_module.get(name) or self._by_layer_name.get(layer_name(name)):
                return declared
        return None

    @cached_property
    def _by_layer_name(self) -> dict[LayerName | None, Declared]:
        """For a config that starts the main model's names differently from the checkpoint."""
        layers = ((layer_name(name), declared) for name, declared in self.by_module.items())
        return {layer: declared for layer, declared in layers if layer and layer.branch == "main"}

    def may_ignore(self, name: str) -> bool:
        """Whether any engine might take the module to be on the ignore list.

        Engines differ in how they match entries, and some rename the start of a module's name first.
        """
        if any(entry and entry in name for entry in self.ignore_list):
            return True
        regexes, by_branch = self._loose_matchers
        if any(matches(name) for matches in regexes):
            return True
        layer = layer_name(name)
        return layer is not None and layer.branch in by_branch and by_branch[layer.branch](layer.tail)

    @cached_property
    def _loose_matchers(self) -> tuple[list[Matcher], dict[str, Matcher]]:
        """The entries that look like regular expressions, and the rest as globs from their first numbered module on."""
        regexes, tails = [], defaultdict(set)
        for entry in (entry.removeprefix("re:") for entry in self.ignore_list):
            if ("[" in entry or "(" in entry) and (matches := self.patterns.regex_if_valid(entry)):
                regexes.append(matches)
            elif layer := layer_name(_as_glob(entry)):
                tails[layer.branch].add(layer.tail)
        return regexes, {branch: self._matcher(entries) for branch, entries in tails.items()}

    def _matcher(self, entries: set[str]) -> Matcher:
        matches_glob = self.patterns.globs(sorted(filter(is_glob, entries)))
        return lambda name: not entries.isdisjoint(self_and_parents(name)) or matches_glob(name)


def self_and_parents(module: str) -> Iterator[str]:
    while module:
        yield module
        module = module.rpartition(".")[0]


def _as_glob(entry: str) -> str:
    """A simple regular expression as a glob. The dot of `layers.1.*` stays, or it would match layer 10 too."""
    return re.sub(r"(?<![\d\\])\.\*", "*", entry).replace("\\", "").rstrip("$")
