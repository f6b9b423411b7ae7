"""What the config says about quantization. A module's layout is read from its tensors, and compared with this."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from dtype_lint.knowledge.hardware import Trait
from dtype_lint.weights.config_names import LayerName, layer_name
from dtype_lint.weights.config_patterns import ConfigPatterns, Matcher, is_glob


@dataclass(frozen=True)
class Scheme:
    """How a module should be quantized. None means that the config does not say."""

    # nvfp4, mxfp4, mxfp8, fp8 or int; anything else is a layout that we do not decode.
    format: str | None = None
    bits: int | None = None
    # The rows and columns that share one scale, where 0 stands for all of them.
    block: tuple[int, int] | None = None
    symmetric: bool | None = None
    static_inputs: bool | None = None
    # Whether the config asks for the global scale that MLX's NVFP4 may go without.
    global_scale: bool = False


@dataclass
class QuantConfig:
    method: str | None = None
    default: Scheme = Scheme()
    # Schemes for the modules that a pattern matches. The first match counts.
    overrides: list[tuple[Matcher, Scheme]] = field(default_factory=list)
    # Whether a module that an override matches must be quantized. If not, the override only says how, in case it is.
    overrides_are_targets: bool = False
    # ModelOpt's `quantized_layers`. An entry covers its module and all that is inside it.
    by_module: dict[str, Scheme] = field(default_factory=dict)
    # Whether every linear layer outside the ignore list is meant to be quantized.
    covers_all: bool = False
    # The config's key for the modules that stay unquantized, and its entries.
    ignore_key: str = ""
    ignore_list: list[str] = field(default_factory=list)
    # Whether the method's own loader takes a module to be on that list.
    ignores: Matcher = lambda _: False
    # The FP8 modules that may be a plain cast, with no scale.
    plain_fp8: Matcher = lambda _: False
    quantized_cache: bool = False
    # GPTQ's first format stores each zero point minus one.
    zero_offset: int = 0
    # How many runs of rows a fused qkv_proj may have been split into before its block scales were computed.
    qkv_chunks: int = 1
    traits: set[Trait] = field(default_factory=set)
    # The method whose tensors this one writes, if it has none of its own.
    packed_as: str | None = None
    # Why the weights cannot be decoded, if they cannot.
    unsupported: str | None = None
    patterns: ConfigPatterns = field(default_factory=lambda: ConfigPatterns("config.json"))

    @property
    def packing(self) -> str | None:
        return self.packed_as or self.method

    @property
    def widths(self) -> frozenset[int]:
        """Every number of bits that it gives to some weights."""
        return frozenset(scheme.bits for scheme in (self.default, *(own for _, own in self.overrides)) if scheme.bits)

    def scheme(self, module: str) -> Scheme:
        return self.listed_scheme(module) or self.override(module) or self.default

    def override(self, module: str) -> Scheme | None:
        return next((scheme for matches, scheme in self.overrides if matches(module)), None)

    def listed_scheme(self, module: str) -> Scheme | None:
        for name in self_and_parents(module) if self.by_module else ():
            if scheme := self.by_module.get(name) or self._by_layer_name.get(layer_name(name)):
                return scheme
        return None

    @cached_property
    def _by_layer_name(self) -> dict[LayerName | None, Scheme]:
        """For a config that starts the main model's names differently from the checkpoint."""
        layers = ((layer_name(name), scheme) for name, scheme in self.by_module.items())
        return {layer: scheme for layer, scheme in layers if layer and layer.branch == "main"}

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
