"""Where the config, the engine and the GPU put rounding, and how the engine merges the stored scales."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.flow.rounding import Kind, Rounder, can_round
from dtype_lint.flow.serving import FP8_CACHE, Serving
from dtype_lint.knowledge.hardware import Layout, LayoutFact
from dtype_lint.knowledge.names import names
from dtype_lint.numerics.formats import E5M2, FP32, NVFP4_MAX, Array
from dtype_lint.numerics.targets import Target
from dtype_lint.scan.tally import WeightScan
from dtype_lint.settings.deployment import Deployment
from dtype_lint.storage.memory import MemoryReader, read_stretches
from dtype_lint.storage.store import Store
from dtype_lint.util.progress import in_steps
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.scheme import MX_FORMATS, PER_ROW, PER_TENSOR, UNROUNDED, Format, Rounding, Scheme
from dtype_lint.weights.weight import Scale, Weight

# More than any model has experts or heads. A larger tensor is no scale of activations, and has a finding of its own.
_MAX_SCALE_VALUES = 1 << 14
_LATENT_EXPANSION = "kv_b_proj"


class Habits(NamedTuple):
    """All that a deployment decides about one model's rounding. GPUs with the same habits share a run."""

    # The schemes whose inputs are rounded, each with whether that is in routed experts.
    rounded: frozenset[tuple[Scheme, bool]]
    powers_of_two: bool
    # None if the engine merges no scales, or else the groups of projections that it keeps apart.
    apart: frozenset[str] | None
    has_cache: bool
    reads_cache_scales: bool
    queries: str
    # Why the cache cannot be rounded as the engine would round it.
    unknown_cache: str | None
    # The targets to predict, each with whether its inputs would be rounded too.
    predicted: tuple[tuple[Target, bool], ...]


def habits_of(model: Model, deployment: Deployment, predicted: Iterable[Target] = ()) -> Habits:
    config, assumed = model.quantization, deployment.or_reference_engine
    engine, traits = assumed.engine_facts, frozenset(config.traits)
    assert engine is not None
    kinds = {(weight.scheme, weight.place.is_routed) for weight in model.weights if weight.scheme}

    def holds(facts: list[LayoutFact], layout: Layout) -> bool:
        return bool(assumed.current(filter(layout.fits, facts)))

    def is_rounded(scheme: Scheme, is_routed: bool) -> bool:
        layout = Layout(scheme.name, config.method, mxfp8=scheme.weights.format is Format.MXFP8, traits=traits)
        # An engine's own fallback is for plain layers only.
        falls_back = deployment.engine and not is_routed and holds(engine.weights_only, layout)
        return not (falls_back or deployment.runs_weight_only(layout.name, config.method))

    is_latent = config.quantized_cache and any(_latent_expansions(model))
    whole = Layout("", config.method, traits=traits | {"latent-cache"} if is_latent else traits)
    is_ignored = holds(engine.ignores_cache, whole)
    has_cache = deployment.quantizes_cache(by_config=config.quantized_cache and not is_ignored)
    unknown_cache = _unknown_cache(model, assumed, has_cache=has_cache)
    apart = frozenset(name for fact in assumed.current(engine.keeps_apart) for name in fact.groups)
    return Habits(
        rounded=frozenset(kind for kind in kinds if is_rounded(*kind)),
        powers_of_two=config.has_power_of_two_scales or holds(engine.powers_of_two, whole),
        apart=apart if engine.fuses_projections else None,
        has_cache=has_cache and not unknown_cache,
        reads_cache_scales=is_latent or not is_ignored,
        queries=assumed.current(engine.queries)[0].rounded if has_cache else "never",
        unknown_cache=unknown_cache,
        predicted=tuple(
            (target, not deployment.runs_weight_only(target.scheme))
            for target in predicted
            if target.element and not kinds
        ),
    )


def _unknown_cache(model: Model, deployment: Deployment, *, has_cache: bool) -> str | None:
    by_default = names().own_fp8_caches.get(str(model.component.config.get("model_type")))
    if by_default is not None and (has_cache or deployment.quantizes_cache(by_config=deployment.engine in by_default)):
        return "its FP8 cache has a layout of its own. Give --kv-cache-dtype bfloat16 if its cache is not FP8"
    is_fp8 = model.quantization.cache_is_fp8 or deployment.fp8_cache
    return "its cache is not symmetric FP8 by tensor or by head" if has_cache and not is_fp8 else None


def serving_of(model: Model, store: Store, habits: Habits) -> Serving:
    """It reads the scales of the inputs and of the cache."""
    weights = in_steps("Finding rounded inputs", model.weights, len(model.weights))
    roundings = {weight: rounding for weight in weights if (rounding := _input_rounding(weight, habits))}
    unknown = next((weight for weight, rounding in roundings.items() if not can_round(rounding)), None)
    roundings = {weight: rounding for weight, rounding in roundings.items() if can_round(rounding)}
    static = [weight for weight, rounding in roundings.items() if rounding.static]
    cache_scales = [weight for weight in model.weights if weight.scale("kv")] if habits.has_cache else []
    smoothed = [weight for weight in roundings if weight.scale("smoothing")]
    stored = _StoredValues(store, [*dict.fromkeys((*static, *smoothed)), *cache_scales])
    smoothing = {weight: stored.smoothing(weight) for weight in smoothed}
    inputs = {}
    groups = list(_sharing_groups(roundings, smoothing, habits))
    for members in in_steps("Reading input scales", groups, len(groups)):
        rounding = roundings[members[0]]
        if rounding.static:
            rounder = _merged(members, rounding, stored)
        else:
            rounder = Rounder(rounding=rounding, powers_of_two=habits.powers_of_two, cap=model.quantization.input_cap)
        inputs.update(dict.fromkeys(members, replace(rounder, smoothing=smoothing.get(members[0]))))
    attention = dict(_attention_rounders(model, cache_scales if habits.reads_cache_scales else [], habits, stored))
    rounds_queries = habits.queries != "if-stored" or any(kind == "q" for _, kind in attention)
    cached: tuple[Kind, ...] = ("q", "k", "v") if habits.queries != "never" and rounds_queries else ("k", "v")
    return Serving(
        inputs=inputs,
        cached=cached if habits.has_cache else (),
        attention=attention,
        latent={weight: weight.place.parent.name for weight in _latent_expansions(model)} if habits.has_cache else {},
        unknown=f"the format of the input of {unknown.module} is not known" if unknown else habits.unknown_cache,
    )


def predicted_servings(
    serving: Serving, habits: Habits, quantized: Collection[Weight], scans: Mapping[Weight, WeightScan]
) -> dict[Target, Serving]:
    """The same model once these weights are converted to each target, with input scales that fit."""
    predicted = {}
    for target, rounds_inputs in habits.predicted:
        losses = {weight: loss for weight in quantized if (loss := (scans[weight].losses or {}).get(target))}
        format = Format.FP8_E5M2 if target.element == E5M2 else Format(target.scheme or "")
        rounder = Rounder(rounding=Rounding(format, block=PER_TENSOR, static=False))
        if losses:
            predicted[target] = replace(
                serving,
                inputs=dict.fromkeys(losses, rounder) if rounds_inputs else {},
                weights={weight: (target, abs(loss.peak.value)) for weight, loss in losses.items()},
            )
    return predicted


def _latent_expansions(model: Model) -> Iterator[Weight]:
    return (weight for weight in model.by_module.values() if weight.module.endswith(_LATENT_EXPANSION))


def _input_rounding(weight: Weight, habits: Habits) -> Rounding | None:
    scheme = weight.scheme
    if scheme is None or not weight.has_values or (scheme, weight.place.is_routed) not in habits.rounded:
        return None
    if scheme.inputs is None:
        # With no word from the config, a stored scale shows that the inputs have the format of the weights.
        return Rounding(scheme.weights.format, scheme.weights.bits, PER_TENSOR) if weight.scale("input") else None
    if scheme.inputs == UNROUNDED:
        return None
    # Where the config leaves it open, vLLM has a dynamic scale for each token, but only one for all of the experts.
    block = scheme.inputs.block or (PER_TENSOR if weight.place.is_routed or scheme.inputs.static else PER_ROW)
    is_static = scheme.inputs.static and scheme.inputs.format not in MX_FORMATS
    return replace(scheme.inputs, block=block, static=is_static)


def _sharing_groups(
    roundings: Mapping[Weight, Rounding], smoothing: Mapping[Weight, Array], habits: Habits
) -> Iterable[list[Weight]]:
    """An engine rounds the input of fused projections once, and likewise that of all the experts of a layer.

    Modules that smooth their input differently cannot share that.
    """
    if habits.apart is None:
        return ([weight] for weight in roundings)
    fused = (group for group in reversed(names().fused_groups) if group[0] not in habits.apart)
    first_of = {leaf: group[0] for group in fused for leaf in group}
    groups: dict[Hashable, list[Weight]] = defaultdict(list)
    for weight, rounding in roundings.items():
        place = weight.place
        parent, _, leaf = place.role.rpartition(".")
        factors = smoothing[weight].tobytes() if weight in smoothing else None
        groups[place.stack, place.layer, parent, first_of.get(leaf, leaf), rounding, factors].append(weight)
    return groups.values()


def _zero_point(weight: Weight) -> Tensor | None:
    tensor = weight.input_zero_point
    return tensor if tensor and tensor.size == 1 else None


class _StoredValues:
    """The activation scales of some weights, read at once."""

    def __init__(self, store: Store, weights: Sequence[Weight]) -> None:
        scales = (scale for weight in weights for scale in weight.scales if scale.role in ("input", "kv"))
        tensors = [scale.tensor for scale in scales if scale.tensor.size <= _MAX_SCALE_VALUES]
        tensors += (scale.tensor for weight in weights if (scale := weight.scale("smoothing")))
        spans = sorted(tensor.span for tensor in (*tensors, *filter(None, map(_zero_point, weights))) if tensor.size)
        with store.reader(spans) as reader:
            self._read = TensorReader(MemoryReader(read_stretches(reader, spans)))

    def multipliers(self, scale: Scale) -> Array:
        """With NaN for each that no engine could use."""
        if not 0 < scale.tensor.size <= _MAX_SCALE_VALUES:
            return np.full(1, np.nan)
        with np.errstate(all="ignore"):
            values = self._read.values(scale.tensor, dtype=scale.dtype).astype(np.float64)
            values = 1 / values if scale.divides else values
        # One that is larger still rounds everything to zero just the same, and its range would overflow.
        usable = np.minimum(values, FP32.max / NVFP4_MAX / 2)
        return np.where((values >= FP32.min_normal) & np.isfinite(values), usable, np.nan)

    def smoothing(self, weight: Weight) -> Array:
        """With 1 for each factor that is unusable, and so has a finding of its own."""
        scale = weight.scale("smoothing")
        assert scale is not None
        with np.errstate(all="ignore"):
            factors = self._read.values(scale.tensor).astype(np.float32)
        return np.where(np.isfinite(factors) & (np.abs(factors) >= FP32.min_normal), factors, np.float32(1))

    def zero_point(self, weight: Weight) -> float:
        tensor = _zero_point(weight)
        return float(np.nan_to_num(self._read.values(tensor)[0])) if tensor else 0.0


class _Usable(NamedTuple):
    multiplier: float
    weight: Weight
    scale: Scale


def _merged(members: list[Weight], rounding: Rounding, stored: _StoredValues) -> Rounder:
    """Engines take the widest range. Only for fused NVFP4 scales that divide do they take the narrowest."""
    scales = {weight: scale for weight in members if (scale := weight.scale("input"))}
    found = (_Usable(np.fmax.reduce(stored.multipliers(scale)), weight, scale) for weight, scale in scales.items())
    usable = [entry for entry in found if entry.multiplier > 0]
    if not usable:
        return Rounder(rounding=rounding, module=members[0].module, scales=tuple(scales.values()))
    takes_narrowest = usable[0].scale.divides and not members[0].place.is_routed
    chosen = (min if takes_narrowest else max)(usable, key=lambda entry: entry.multiplier)
    rounder = Rounder(
        rounding=rounding,
        module=chosen.weight.module,
        scales=(chosen.scale, *(scale for scale in scales.values() if scale is not chosen.scale)),
        multipliers=np.full(1, chosen.multiplier),
    )
    if rounding.format is not Format.INT or rounding.symmetric is not False:
        return rounder
    # Ranges that are not centred on zero are joined.
    codes = np.array([-rounder.largest_code - 1, rounder.largest_code])
    ends = np.array([(codes - stored.zero_point(entry.weight)) * entry.multiplier for entry in usable])
    step = np.ptp(ends) / np.ptp(codes)
    return replace(rounder, multipliers=np.full(1, step), zero_point=round(codes[0] - ends.min() / step))


def _attention_rounders(
    model: Model, weights: list[Weight], habits: Habits, stored: _StoredValues
) -> Iterator[tuple[tuple[str, Kind], Rounder]]:
    by_module: dict[str, dict[str, Scale]] = defaultdict(dict)
    for weight in weights:
        by_module[weight.place.attention.name][weight.cache_role] = weight.scales[0]
    for module, scales in by_module.items():
        key = scales.get("k_scale") or scales.get("kv_scale")
        shared = key if model.quantization.tool.key_scale_serves_values else scales.get("kv_scale")
        query = scales.get("q_scale") if habits.queries in ("with-scale", "if-stored") else None
        chosen: dict[Kind, Scale | None] = {"q": query, "k": key, "v": scales.get("v_scale") or shared}
        for kind, scale in chosen.items():
            if scale is None:
                continue
            multipliers = stored.multipliers(scale)
            # vLLM keeps one scale for all the queries that share a head of keys.
            if (
                kind == "q"
                and habits.queries == "with-scale"
                and key
                and multipliers.size % max(key.tensor.size, 1) == 0
            ):
                multipliers = multipliers.reshape(max(key.tensor.size, 1), -1).max(axis=1)
            usable = None if np.isnan(multipliers).any() else multipliers
            yield (
                (module, kind),
                Rounder(rounding=FP8_CACHE, kind=kind, module=module, scales=(scale,), multipliers=usable),
            )
