"""The GPU and the engine that will run a checkpoint, and how they compute."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from dtype_lint.errors import UsageError
from dtype_lint.knowledge.hardware import Engine, EngineFact, Gpu, find_gpu, hardware
from dtype_lint.util.text import suggestion
from dtype_lint.util.validation import choice

if TYPE_CHECKING:
    from packaging.version import Version

F = TypeVar("F", bound=EngineFact)

# The engines' names for a KV cache's dtype.
_CACHE_DTYPES = {
    "auto": "auto",
    **dict.fromkeys(("fp8", "fp8_e4m3"), "fp8"),
    **dict.fromkeys(("bfloat16", "bf16"), "bf16"),
    **dict.fromkeys(("float16", "fp16"), "fp16"),
}


class Deployment(Struct, frozen=True):
    gpu: Gpu | None = None
    engine: str | None = None
    version: "Version | None" = None
    cache_dtype: str = "auto"
    # `fused` or `eager`. None if neither the option nor the engine says.
    attention: str | None = None
    fp16_norms: bool = False

    @property
    def engine_facts(self) -> Engine | None:
        return hardware().engines[self.engine] if self.engine else None

    @property
    def fp8_cache(self) -> bool:
        """Whether an FP8 cache was asked for, whatever the checkpoint's config says."""
        return self.cache_dtype == "fp8"

    def quantizes_cache(self, *, by_config: bool) -> bool:
        """With `auto`, engines quantize the cache if the checkpoint's config says to."""
        return by_config if self.cache_dtype == "auto" else self.fp8_cache

    @property
    def eager_attention(self) -> bool:
        return self.attention == "eager"

    @property
    def wider_dtype(self) -> str:
        """The GPU's next dtype up from fp16."""
        return "fp32" if self.gpu and "bf16" not in self.gpu.facts.dtypes else "bf16"

    @property
    def wider_advice(self) -> str:
        """What to use where fp16 is too narrow, as words that follow "use"."""
        engine = self.engine_facts
        if self.wider_dtype == "fp32" and engine and engine.forces_fp16_without_bf16:
            return "bf16 on a newer GPU"
        return self.wider_dtype

    def version_in(self, versions: str) -> bool | None:
        """None when the range matters and the version was not given."""
        if not versions:
            return True
        return None if self.version is None else _is_within(self.version, versions)

    def is_one_of(self, engines: dict[str, str]) -> bool:
        """Whether the named engine is listed, and within its range of versions if a version was given."""
        return self.engine in engines and self.version_in(engines[self.engine or ""]) is not False

    def assumed_version_in(self, versions: str) -> bool:
        """Like `version_in`, but an engine with no version is taken to be the newest release that we know."""
        assert self.engine_facts is not None
        version = self.version or self.engine_facts.newest
        return not versions or _is_within(version, versions)

    def current(self, facts: Iterable[F]) -> list[F]:
        """Those of the engine's facts that hold in its version, and on the GPU."""
        return [fact for fact in facts if self.assumed_version_in(fact.versions) and fact.holds_on(self.gpu)]

    def with_each_engine(self) -> list["Deployment"]:
        """Itself if it names an engine, and otherwise one for each engine that it may mean."""
        return [self] if self.engine else [replace(self, engine=name) for name in hardware().engines]

    def needed_capability(self) -> float | None:
        """The compute capability that the engine needs for any model, if the GPU's is lower."""
        engine, capability = self.engine_facts, self.gpu.facts.capability if self.gpu else None
        if engine is None or capability is None:
            return None
        return next((fact.minimum for fact in self.current(engine.oldest_gpu) if capability < fact.minimum), None)

    @property
    def or_reference_engine(self) -> "Deployment":
        return self if self.engine else replace(self, engine=hardware().reference_engine)

    def runs_weight_only(self, scheme: str | None, method: str | None = None) -> bool:
        """Whether the GPU lacks kernels for this scheme's activations, so that only the weights stay quantized."""
        if self.gpu is None or self.gpu.facts.capability is None or scheme in self.gpu.facts.native:
            return False
        emulated = self.current(self.engine_facts.emulates) if self.engine_facts else []
        return scheme in hardware().quantize_activations and not any(fact.method == method for fact in emulated)


def parse_deployment(
    gpu: str | None,
    engine: str | None,
    kv_cache_dtype: str | None,
    attention: str | None = None,
    norms: str | None = None,
) -> Deployment:
    if engine and "," in engine:
        raise UsageError(f"--engine takes one name, and {engine!r} is a list. Run one check for each.")
    cache = choice("kv-cache-dtype", kv_cache_dtype or "auto", tuple(_CACHE_DTYPES))
    name, version = _parse_engine(engine) if engine else (None, None)
    usual_attention = "fused" if name and not hardware().engines[name].has_eager_attention else None
    return Deployment(
        find_gpu(gpu) if gpu else None,
        name,
        version,
        cache_dtype=_CACHE_DTYPES[cache],
        attention=choice("attention", attention, ("fused", "eager")) if attention else usual_attention,
        fp16_norms=choice("norms", norms or "fp32", ("fp32", "fp16")) == "fp16",
    )


def gpu_names(entries: Iterable[str]) -> list[str]:
    """One name for each GPU in these lists. A comma can also be part of a name, as in "A100, 80GB"."""
    names: dict[Gpu, str] = {}
    for entry in entries:
        gpu, name = None, ""
        for part in map(str.strip, entry.split(",")):
            if not part:
                raise UsageError(f"the gpu {entry!r} has an empty entry")
            try:
                gpu, name = find_gpu(part), part
            except UsageError:
                if gpu is None or not _is_name_of(gpu, f"{name} {part}"):
                    raise
            names.setdefault(gpu, name)
    return list(names.values())


def _is_name_of(gpu: Gpu, name: str) -> bool:
    try:
        return find_gpu(name) == gpu
    except UsageError:
        return False


def _is_within(version: "Version | str", versions: str) -> bool:
    from packaging.specifiers import SpecifierSet  # slow to import, and most checks name no engine

    return SpecifierSet(versions).contains(version, prereleases=True)


def _parse_engine(text: str) -> tuple[str, "Version | None"]:
    from packaging.version import InvalidVersion, Version

    name, at, version = (part.strip() for part in text.lower().replace("==", "@").partition("@"))
    engines = hardware().engines
    if name not in engines:
        raise UsageError(
            f"unknown engine {name!r}.{suggestion(name, engines)} --engine knows {', '.join(engines)}. "
            "For any other, leave it out and say how yours computes: --target for its dtype, "
            "--attention eager if it holds attention scores in fp16, --norms fp16 if it computes norms in fp16, "
            "--keep-fp32 for the modules that it runs in fp32, and --kv-cache-dtype for its cache."
        )
    try:
        return name, Version(version) if at else None
    except InvalidVersion:
        raise UsageError(f"{version!r} is not a version; write --engine as {name} or {name}@0.19.0") from None
