"""GPUs, formats and engines, from `rules/hardware.yaml`."""

import re
from typing import Literal, NamedTuple

from msgspec import Struct

from dtype_lint.errors import UsageError
from dtype_lint.knowledge.shipped import shipped_data
from dtype_lint.util.text import suggestion

# What a quantization config can ask for beyond a format, and some engines treat apart.
Trait = Literal[
    "grouped-act-order", "asymmetric", "sparsity", "fp8-inputs", "square-blocks", "cache-by-head", "latent-cache"
]


class Architecture(Struct, forbid_unknown_fields=True):
    dtypes: list[str]
    capability: float | None = None
    native: list[str] = []
    fp8_is_fnuz: bool = False
    names: list[str] = []


class EngineFact(Struct, kw_only=True, forbid_unknown_fields=True):
    """Something that an engine does in some of its versions, with the file and the releases that it was read in."""

    versions: str = ""
    # Only on these architectures, and so only if a GPU is named.
    gpus: list[str] = []
    # A GPU that is not named is taken to be NVIDIA's.
    nvidia_only: bool = False
    source: str

    def holds_on(self, gpu: "Gpu | None") -> bool:
        if gpu is None:
            return not self.gpus
        return (not self.gpus or gpu.arch in self.gpus) and not (self.nvidia_only and gpu.facts.capability is None)


class LayoutFact(EngineFact, kw_only=True):
    """A fact about some checkpoints. A condition that is left out holds for all of them."""

    schemes: list[str] = []
    method: str | None = None
    # Whether the checkpoint stores more than one quantized format.
    mixed: bool | None = None
    # MXFP8 counts as the fp8 scheme, and this tells it from the others.
    mxfp8: bool | None = None
    trait: Trait | None = None
    # It holds if the config gives some weights a width other than these.
    except_bits: list[int] = []
    # It holds if the config names an algorithm other than these.
    except_algorithms: list[str] = []


class Layout(NamedTuple):
    """A quantized format that will run, with what its config says."""

    scheme: str
    method: str | None = None
    mixed: bool = False
    mxfp8: bool = False
    traits: frozenset[Trait] = frozenset()
    widths: frozenset[int] = frozenset()
    algorithm: str | None = None

    @property
    def name(self) -> str:
        return "mxfp8" if self.mxfp8 else self.scheme

    def fits(self, fact: LayoutFact) -> bool:
        return (
            (not fact.schemes or self.scheme in fact.schemes)
            and fact.method in (None, self.method)
            and fact.mixed in (None, self.mixed)
            and fact.mxfp8 in (None, self.mxfp8)
            and fact.trait in (None, *self.traits)
            and not (fact.except_bits and self.widths.issubset(fact.except_bits))
            and not (fact.except_algorithms and self.algorithm in (None, *fact.except_algorithms))
        )


class Queries(EngineFact, kw_only=True):
    # With `q_scale`, or 1 if there is none; always with 1; only where a `q_scale` is stored; or never.
    rounded: Literal["with-scale", "without-scale", "if-stored", "never"]


class FormatSupport(LayoutFact, kw_only=True):
    minimum: float
    bf16_only: bool = False


class Refusal(LayoutFact, kw_only=True):
    what: str
    fix: str


class Methods(EngineFact, kw_only=True):
    names: list[str]


class MarlinGpus(EngineFact, kw_only=True):
    # Whether it holds only for layers whose inputs are not quantized.
    weights_only: bool = False
    # Whether the engine has another kernel for bf16.
    fp16_only: bool = False


class MarlinBuild(EngineFact, kw_only=True):
    # The dtypes in which it loses each block scale that is subnormal in E4M3.
    loses_small_scales: list[str] = []
    # Whether under bf16 it first multiplies a layer's block scales by the largest power of two that fits.
    lifts_scales_in_bf16: bool = False
    rounds_before_global_scale: bool = False


class Caveat(LayoutFact, kw_only=True):
    model_types: list[str] = []
    says: str
    # Whether it means that matmuls do not accumulate in fp32.
    accumulates_in_fp16: bool = False


class OldestGpu(EngineFact, kw_only=True):
    minimum: float


class ModelTypes(EngineFact, kw_only=True):
    model_types: list[str]


class UnfusedGroups(EngineFact, kw_only=True):
    # Each group is named by its first member in `fused_groups`.
    groups: list[str]


class ForcedDtype(EngineFact, kw_only=True):
    architectures: list[str]
    method: str | None = None
    dtype: str


class KeptModules(ModelTypes, kw_only=True):
    # Regular expressions for the ends of module names. They do not cover the modules inside those that they match.
    modules: list[str]
    what: str


class DividedStream(ModelTypes, kw_only=True):
    # The config's key for the divisor.
    by: str


class Engine(Struct, forbid_unknown_fields=True):
    name: str
    newest: str
    # With no dtype in the config, it takes the one that most weights have, the widest that any has, or fp32.
    unnamed_dtype: Literal["stored", "widest", "fp32"] = "stored"
    # Whether the text config's dtype comes before that of the whole model, and the versions that read no other.
    prefers_text_dtype: bool = False
    reads_only_text_dtype: str | None = None
    # What an fp32 checkpoint becomes; then the exceptions, for embedding and classification models and by model type.
    fp32_becomes: str = "fp32"
    fp32_pooling_becomes: str | None = None
    fp32_becomes_by_type_prefix: dict[str, str] = {}
    forced_dtypes: list[ForcedDtype] = []
    # Whether it changes to another dtype on a GPU that lacks the checkpoint's.
    falls_back: bool = True
    # Whether it runs in fp16 on a GPU that has no bf16, even when it is asked for fp32.
    forces_fp16_without_bf16: bool = False
    refuses_fp16: list[ModelTypes] = []
    keeps_fp32: list[KeptModules] = []
    # The models whose residual stream it makes smaller under fp16.
    divides_stream: list[DividedStream] = []
    has_eager_attention: bool = False
    fuses_projections: bool = True
    keeps_apart: list[UnfusedGroups] = []
    oldest_gpu: list[OldestGpu] = []
    formats: list[FormatSupport] = []
    refusals: list[Refusal] = []
    # Every quant_method that it knows.
    methods: list[Methods] = []
    # Formats that it runs with weights only although the GPU has them in hardware.
    weights_only: list[LayoutFact] = []
    # Checkpoints whose inputs it rounds even on a GPU that lacks their format.
    emulates: list[LayoutFact] = []
    # Where it rounds the dynamic scales of inputs up to powers of two.
    powers_of_two: list[LayoutFact] = []
    # Where it ignores the FP8 cache that a config declares.
    ignores_cache: list[LayoutFact] = []
    # What it does to queries with an FP8 cache. The first that fits counts.
    queries: list[Queries] = []
    # Where it runs NVFP4 on the Marlin kernel, and what that kernel does. The first build that fits counts.
    marlin_gpus: list[MarlinGpus] = []
    marlin_builds: list[MarlinBuild] = []
    # Where it holds in fp16 what a check takes to be in fp32.
    fp16_caveats: list[Caveat] = []


class Hardware(Struct, forbid_unknown_fields=True):
    filler_words: list[str]
    name_endings: list[str]
    architectures: dict[str, Architecture]
    quantize_activations: list[str]
    reference_engine: str
    engines: dict[str, Engine]


def hardware() -> Hardware:
    return shipped_data("hardware.yaml", Hardware)


class Gpu(Struct, frozen=True):
    name: str
    arch: str

    @property
    def facts(self) -> Architecture:
        return hardware().architectures[self.arch]

    def __str__(self) -> str:
        return self.arch if self.name == self.arch else f"{self.name} ({self.arch})"


def _words(name: str) -> list[str]:
    filler = hardware().filler_words
    spaced = re.sub(r"^(.*?tx)(?=[a-z])", r"\1 ", name.lower())  # rtxpro6000
    return [word for word in re.findall(r"[a-z]+|\d+", spaced) if word not in filler]


def _unknown_ending(words: list[str], arch: str) -> str:
    """What is left of the words after a GPU's name, without its memory, form factor, edition and architecture."""
    endings = "|".join([*hardware().name_endings, " ".join(_words(arch))])
    return re.sub(rf"^(?:(?:{endings})(?: |$))*", "", " ".join(words))


def find_gpu(text: str) -> Gpu:
    architectures = hardware().architectures
    plain = re.sub(r"[\s_-]", "", text.lower())
    capability = re.fullmatch(r"(?:sm|cc|compute)(\d+)\.?(\d)[af]?|(\d+)\.(\d)", plain)
    arch = f"sm{''.join(filter(None, capability.groups()))}" if capability else plain
    if arch in architectures:
        return Gpu(arch, arch)
    known = {name: arch for arch, facts in architectures.items() for name in facts.names}
    words = _words(text)
    matches = [name for name in known if words[: len(_words(name))] == _words(name)]
    if matches:
        name = max(matches, key=lambda name: len(_words(name)))
        if rest := _unknown_ending(words[len(_words(name)) :], known[name]):
            raise UsageError(
                f"in --gpu {text!r}, it is not known what {rest!r} adds to {name}. "
                f"Give just {name!r} if that is the GPU, and put commas between several."
            )
        return Gpu(name, known[name])
    longer = [name for name in known if words and set(words) <= set(_words(name))]
    hint = suggestion(text.upper(), known) or suggestion(arch, architectures)
    hint = f" Did you mean {' or '.join(longer[:6])}?" if longer else hint
    raise UsageError(f"unknown GPU {text!r}.{hint} A compute capability such as sm89 or 8.9 works too.")
