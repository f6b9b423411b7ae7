"""Reading each quantization method's section of the config."""

import posixpath
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Annotated, Any

from msgspec import Meta, Struct

from dtype_lint.checkpoint.float_copy import QUANTIZATION_KEYS
from dtype_lint.checkpoint.model import Component, Config
from dtype_lint.errors import SourceError
from dtype_lint.knowledge.hardware import Trait
from dtype_lint.util.validation import Invalid, convert
from dtype_lint.weights.auto_round import auto_round_config
from dtype_lint.weights.config_names import is_in_draft_stack
from dtype_lint.weights.config_patterns import ConfigPatterns, Matcher, is_glob
from dtype_lint.weights.mlx_config import mlx_config
from dtype_lint.weights.quant_config import QuantConfig, Scheme, self_and_parents

_Bits = Annotated[int, Meta(ge=1, le=64)]
# 0 and -1 both stand for a whole row or column.
_BlockSide = Annotated[int, Meta(ge=-1, le=1 << 31)]


class _Arguments(Struct):
    num_bits: _Bits = 8
    type: str = "int"
    symmetric: bool = True
    strategy: str | None = None
    group_size: _BlockSide | None = None
    block_structure: tuple[_BlockSide, _BlockSide] | None = None
    dynamic: bool | str | None = False
    actorder: Any = None


class _Group(Struct):
    targets: list[str] = []
    format: str | None = None
    weights: _Arguments | None = None
    input_activations: _Arguments | None = None


class _ModelOptLayer(Struct):
    quant_algo: str | None = None
    group_size: _BlockSide | None = None


class _Settings(Struct):
    """The keys of every method that we read."""

    format: str | None = None
    config_groups: dict[str, _Group | list[str]] | None = None
    ignore: list[str] | None = None
    sparsity_config: Any = None
    kv_cache_scheme: Any = None
    quant_algo: str | None = None
    kv_cache_quant_algo: str | None = None
    exclude_modules: list[str] | None = None
    quantized_layers: dict[str, _ModelOptLayer] | None = None
    moe_quant_algo: str | None = None
    weight_scale_encoding: Any = None
    activation_scheme: str | None = None
    weight_block_size: tuple[_BlockSide, _BlockSide] | None = None
    modules_to_not_convert: list[str] | None = None
    ignored_layers: list[str] | None = None
    llm_int8_skip_modules: list[str] | None = None
    # Some exporters write 4.0.
    bits: _Bits | Annotated[float, Meta(ge=1, le=64)] | None = None
    w_bit: _Bits | None = None
    group_size: _BlockSide | None = None
    q_group_size: _BlockSide | None = None
    sym: bool | None = None
    version: Any = None
    checkpoint_format: str | None = None
    desc_act: Any = None
    dynamic: Any = None
    modules_in_block_to_quantize: Any = None


_CT_FORMATS = (
    *("nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized", "float-quantized"),
    *("int-quantized", "naive-quantized", "pack-quantized", "mixed-precision", "dense", None),
)
_MODELOPT_SCHEMES = {
    "NVFP4": Scheme("nvfp4", block=(1, 16), static_inputs=True),
    "W4A16_NVFP4": Scheme("nvfp4", block=(1, 16), static_inputs=False),
    "FP8": Scheme("fp8", block=(0, 0), static_inputs=True),
    "FP8_PER_CHANNEL_PER_TOKEN": Scheme("fp8", block=(1, 0), static_inputs=False),
    "FP8_PB_WO": Scheme("fp8", block=(128, 128), static_inputs=False),
    "MXFP8": Scheme("mxfp8", block=(1, 32), static_inputs=False),
}


def read_quant_config(component: Component) -> QuantConfig:
    """Raises a SourceError that names the file, if its quantization settings are malformed."""
    if mlx := mlx_config(component):
        return mlx
    section, files = _find_section(component)
    if not section:
        return _comfyui(component) or QuantConfig()
    method = str(section.get("quant_method") or _implied_method(section) or "").lower().replace("_", "-")
    method = "modelopt" if method.startswith("modelopt") else method
    if not method:
        reason = "the config's quantization settings have no quant_method, so the weights' format is not known"
        return QuantConfig("unknown", unsupported=reason)
    is_auto_round = method in ("auto-round", "intel/auto-round")
    if method not in _READERS and not is_auto_round:
        return QuantConfig(method, unsupported=f"quantization method {method!r} is not supported")
    location = posixpath.join(component.location, " or ".join(files))
    patterns = ConfigPatterns(location)
    try:
        if is_auto_round:
            config = auto_round_config(component, section, patterns)
        else:
            settings = convert(section, _Settings, "quantization_config" if files == ["config.json"] else "")
            config = _READERS[method](method, settings, patterns)
    except Invalid as mistake:
        raise SourceError(f"{location}: {mistake}") from None
    config.patterns = patterns
    config.qkv_chunks = _qkv_chunks(component)
    return config


def _qkv_chunks(component: Component) -> int:
    """MiMo-V2.5 stores qkv_proj in one chunk for each KV head (vLLM 0.35.0, model_executor/models/mimo_v2.py)."""
    if not any(name.startswith("mimo_v2") for name in component.model_types()):
        return 1
    counts = (config.get("num_key_value_heads") for config in component.sub_configs())
    return next((count for count in counts if isinstance(count, int) and count > 0), 1)


def _find_section(component: Component) -> tuple[Config, list[str]]:
    """The quantization settings, and the files that they come from."""
    sections = (config.get(key) for config in component.sub_configs() for key in QUANTIZATION_KEYS)
    section: Config = next((found for found in sections if isinstance(found, dict) and found), {})
    files = ["config.json"] if section else []
    side = component.side_configs
    modelopt = side["hf_quant_config.json"].get("quantization", side["hf_quant_config.json"])
    may_be_modelopt = str(section.get("quant_method") or "modelopt").startswith("modelopt")
    if isinstance(modelopt, dict) and modelopt and may_be_modelopt:
        return {**modelopt, **section, "quant_method": "modelopt"}, [*files, "hf_quant_config.json"]
    for file, method in (("quantize_config.json", "gptq"), ("quant_config.json", "awq")):
        if not section and side[file]:
            return {"quant_method": method, **side[file]}, [file]
    return section, files


def _comfyui(component: Component) -> QuantConfig | None:
    """ComfyUI's new format lists the layers that have scales. In its old one, any FP8 layer may be without one.

    See convert_old_quants in ComfyUI's comfy/utils.py, which treats a layer as scaled only if it has a scale_weight.
    """
    if any(name.endswith("scaled_fp8") for name in component.tensors):
        return QuantConfig("comfyui", plain_fp8=lambda _: True)
    listing = component.metadata.get("_quantization_metadata")
    if listing is None and not any(name.endswith(".comfy_quant") for name in component.tensors):
        return None
    return QuantConfig("comfyui", plain_fp8=lambda module: f'"{module}"' not in (listing or ""))


def _implied_method(section: Config) -> str | None:
    if "quant_algo" in section:
        return "modelopt"
    return "bitsandbytes" if "load_in_4bit" in section or "load_in_8bit" in section else None


def _with_children(modules: list[str]) -> Matcher:
    """Matches the modules and all that is inside them. Lists can be long, so this looks names up in a set."""
    listed = set(modules)

    @lru_cache(maxsize=4096)
    def holds(module: str) -> bool:
        return bool(module) and not listed.isdisjoint(self_and_parents(module))

    return lambda module: bool(listed) and (module in listed or holds(module.rpartition(".")[0]))


def _block(sides: tuple[int, int] | None) -> tuple[int, int] | None:
    return None if sides is None else (max(sides[0], 0), max(sides[1], 0))


def _ct_matcher(entries: list[str], patterns: ConfigPatterns) -> Matcher:
    listed = set(entries)
    by_pattern = patterns.regexes(entry.removeprefix("re:") for entry in entries if entry.startswith("re:"))
    return lambda module: module in listed or by_pattern(module)


def _ct_scheme(group: _Group, weights: _Arguments, format: str | None) -> Scheme:
    if format not in _CT_FORMATS:
        return Scheme(format)
    inputs = group.input_activations
    blocks = {
        "tensor": (0, 0),
        "channel": (1, 0),
        "block": _block(weights.block_structure),
        **dict.fromkeys(("group", "tensor_group"), (1, max(weights.group_size or 0, 0))),
    }
    if weights.type == "int":
        kind = "int"
    elif weights.num_bits == 4:
        kind = "mxfp4" if weights.group_size == 32 else "nvfp4"
    else:
        kind = "mxfp8" if format == "mxfp8-quantized" else f"fp{weights.num_bits}"
    static = inputs is not None and inputs.dynamic is not True
    return Scheme(kind, weights.num_bits, blocks.get(weights.strategy or ""), weights.symmetric, static)


def _ct_traits(weights: _Arguments, inputs: _Arguments | None) -> Iterator[Trait]:
    if str(weights.actorder).lower() in ("true", "group", "dynamic"):
        yield "grouped-act-order"
    if weights.type == "int" and inputs and inputs.type == "float":
        yield "fp8-inputs"
    if weights.strategy == "block":
        yield "square-blocks"


def _compressed_tensors(method: str, settings: _Settings, patterns: ConfigPatterns) -> QuantConfig:
    ignore = settings.ignore or []
    config = QuantConfig(method, ignore_key="ignore", ignore_list=ignore, ignores=_ct_matcher(ignore, patterns))
    config.quantized_cache = bool(settings.kv_cache_scheme)
    config.overrides_are_targets = True
    for group in (settings.config_groups or {}).values():
        if isinstance(group, _Group) and group.weights:
            scheme = _ct_scheme(group, group.weights, group.format or settings.format)
            config.overrides.append((_ct_matcher(group.targets, patterns), scheme))
            config.traits.update(_ct_traits(group.weights, group.input_activations))
            if "Linear" in group.targets:
                config.default, config.covers_all = scheme, True
    if isinstance(settings.sparsity_config, dict) and settings.sparsity_config.get("targets"):
        config.traits.add("sparsity")
    if settings.format not in _CT_FORMATS:
        config.unsupported = f"compressed-tensors format {settings.format!r} is not supported"
    config.covers_all &= settings.format != "dense"
    return config


def _modelopt_scheme(settings: _Settings, algorithm: str | None, group_size: int | None) -> Scheme:
    if algorithm is None or algorithm.upper() == "MIXED_PRECISION":
        return Scheme()
    groups = [group for group in (settings.config_groups or {}).values() if isinstance(group, _Group)]
    weight_only = bool(groups) and not any(group.input_activations for group in groups)
    known = _MODELOPT_SCHEMES.get(algorithm.upper(), Scheme(algorithm))
    block = (1, group_size) if known.format == "nvfp4" and group_size and group_size > 0 else known.block
    return Scheme(known.format, block=block, static_inputs=known.static_inputs and not weight_only)


def _quantized_layers(settings: _Settings) -> dict[str, Scheme]:
    layers = settings.quantized_layers or {}
    return {name: _modelopt_scheme(settings, layer.quant_algo, layer.group_size) for name, layer in layers.items()}


def _modelopt(method: str, settings: _Settings, patterns: ConfigPatterns) -> QuantConfig:
    ignore_key = "ignore" if settings.ignore is not None else "exclude_modules"
    ignore = settings.ignore or settings.exclude_modules or []
    default = _modelopt_scheme(settings, settings.quant_algo, settings.group_size)
    # ModelOpt writes `layers.1*` for layer 1 alone, but engines match layers 10 to 19 with it too.
    # See is_layer_excluded in vLLM 0.35.0's quantization/modelopt.py and in SGLang 1.0.1's modelopt_quant.py.
    by_name, by_glob = _with_children(ignore), patterns.globs(filter(is_glob, ignore))
    return QuantConfig(
        method,
        default,
        by_module=_quantized_layers(settings),
        covers_all=default.format is not None,
        ignore_key=ignore_key,
        ignore_list=ignore,
        ignores=lambda module: by_name(module) or by_glob(module),
        quantized_cache=bool(settings.kv_cache_scheme or settings.kv_cache_quant_algo),
        unsupported="compressed block scales are not supported" if settings.weight_scale_encoding else None,
    )


def _not_converted(
    method: str, scheme: Scheme, key: str, entries: list[str] | None, patterns: ConfigPatterns
) -> QuantConfig:
    """In transformers, an entry is a regular expression for a name's start, up to a dot, or a name's literal ending."""
    entries = entries or []

    def translate(entry: str) -> str:
        pattern = ".*".join(map(re.escape, entry.replace(".*", "*").split("*"))) if "\\" not in entry else entry
        return rf"{pattern}(\.|$)"

    by_name = _with_children(entries)
    by_pattern = patterns.regexes(translate(entry) for entry in entries if "*" in entry or "\\" in entry)
    endings = tuple(f".{entry}" for entry in entries if not re.search(r"\d", entry))
    return QuantConfig(
        method,
        scheme,
        covers_all=True,
        ignore_key=key,
        ignore_list=entries,
        ignores=lambda module: module.endswith(endings) or by_name(module) or by_pattern(module),
    )


def _fp8(method: str, settings: _Settings, patterns: ConfigPatterns) -> QuantConfig:
    scheme = Scheme(
        "fp8", block=_block(settings.weight_block_size), static_inputs=settings.activation_scheme == "static"
    )
    key = "ignored_layers" if settings.ignored_layers else "modules_to_not_convert"
    config = _not_converted(method, scheme, key, settings.ignored_layers or settings.modules_to_not_convert, patterns)
    config.quantized_cache = bool(settings.kv_cache_scheme)
    if settings.weight_block_size:
        config.traits.add("square-blocks")
    # ModelOpt can quantize some modules of an FP8 model again, and the rest stay FP8 whatever its `ignore` says.
    # vLLM 0.35.0 learns of that from moe_quant_algo (models/deepseek_v4/quant_config.py).
    config.by_module = _quantized_layers(settings)
    if settings.moe_quant_algo and not config.by_module:
        experts = _modelopt_scheme(settings, settings.moe_quant_algo, settings.group_size)
        config.overrides.append((lambda module: ".experts." in module and not is_in_draft_stack(module), experts))
    return config


def _mxfp4(method: str, settings: _Settings, patterns: ConfigPatterns) -> QuantConfig:
    config = _not_converted(
        method, Scheme("mxfp4"), "modules_to_not_convert", settings.modules_to_not_convert, patterns
    )
    config.covers_all = False  # only the experts are ever quantized
    return config


def _bitsandbytes(method: str, settings: _Settings, patterns: ConfigPatterns) -> QuantConfig:
    return _not_converted(method, Scheme(), "llm_int8_skip_modules", settings.llm_int8_skip_modules, patterns)


def _grouped_int(bits: float | None, group_size: int | None, symmetric: bool | None = None) -> Scheme:
    block = None if group_size is None else (1, max(group_size, 0))
    return Scheme("int", None if bits is None else int(bits), block, symmetric, static_inputs=False)


def _awq(method: str, settings: _Settings, patterns: ConfigPatterns) -> QuantConfig:
    ignore = settings.modules_to_not_convert or []
    version = str(settings.version or "gemm").lower()
    return QuantConfig(
        method,
        _grouped_int(settings.bits or settings.w_bit, settings.group_size or settings.q_group_size),
        covers_all=True,
        ignore_key="modules_to_not_convert",
        ignore_list=ignore,
        ignores=lambda module: any(entry in module for entry in ignore),
        unsupported=None if version.endswith("gemm") else f"AWQ version {version!r} is not supported",
    )


def _gptq_traits(settings: _Settings, overrides: list[_Settings]) -> Iterator[Trait]:
    for own in (settings, *overrides):
        reorders = settings.desc_act if own.desc_act is None else own.desc_act
        if reorders and (own.group_size or settings.group_size) != -1:
            yield "grouped-act-order"
        if own.sym is False:
            yield "asymmetric"


def _gptq(method: str, settings: _Settings, patterns: ConfigPatterns) -> QuantConfig:
    format = (settings.checkpoint_format or settings.format or "gptq").lower()
    rules = convert(settings.dynamic or {}, dict[str, _Settings], "dynamic")
    # The first entry that matches counts. One that starts with `-:` leaves a module unquantized. Any other only changes
    # the settings of a module that is quantized anyway (vLLM 0.35.0, quantization/utils/gptq_utils.py).
    overrides, exclusions = [], []
    for pattern, own in rules.items():
        is_exclusion = pattern.startswith("-:")
        matches = patterns.regexes([pattern.removeprefix("-:" if is_exclusion else "+:")])
        exclusions.append((matches, is_exclusion))
        if not is_exclusion:
            bits, group_size = own.bits or settings.bits, own.group_size or settings.group_size
            overrides.append((matches, _grouped_int(bits, group_size, settings.sym if own.sym is None else own.sym)))
    return QuantConfig(
        method,
        _grouped_int(settings.bits, settings.group_size, settings.sym),
        overrides,
        covers_all=not settings.modules_in_block_to_quantize,
        ignore_key="dynamic",
        ignores=lambda module: next((excluded for matches, excluded in exclusions if matches(module)), False),
        zero_offset=int(format == "gptq"),
        traits=set(_gptq_traits(settings, [own for pattern, own in rules.items() if not pattern.startswith("-:")])),
        unsupported=None if format in ("gptq", "gptq_v2") else f"GPTQ format {format!r} is not supported",
    )


_READERS: dict[str, Callable[[str, _Settings, ConfigPatterns], QuantConfig]] = {
    "compressed-tensors": _compressed_tensors,
    "modelopt": _modelopt,
    "fp8": _fp8,
    "fbgemm-fp8": _fp8,
    "mxfp4": _mxfp4,
    "bitsandbytes": _bitsandbytes,
    "awq": _awq,
    "gptq": _gptq,
}
