"""Scales that are missing, misshapen or named for the other convention, and zero points that contradict the config."""

from collections import defaultdict
from collections.abc import Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.knowledge.loaders import loaders
from dtype_lint.results.findings import Finding
from dtype_lint.util.text import counted, tensor_noun
from dtype_lint.weights.place import Place
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import LayoutFault, Weight

_ZERO_POINT_FAULTS = ("shifted-zeros", "varied-zeros", "spilled-zeros")


def check(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        for weight, scan in facts.scanned(model):
            for fault in (*weight.faults, scan.fault):
                if fault and fault.kind not in _ZERO_POINT_FAULTS:
                    yield _describe(facts, weight, fault)
            for tally in scan.scales:
                scale = tally.scale
                if scale.foreign and scale.used:
                    names = model.quantization.packing.nvfp4_names
                    misread = scale.code_max / scale.multiplier(tally.high) if tally.high else 0.0
                    yield facts.rule("scale-convention").finding(
                        "foreign",
                        weight.module,
                        tensor=scale.tensor.name,
                        value=tally.high,
                        role=scale.tensor.name.rpartition(".")[2],
                        method=model.quantization.method or "",
                        expected=names.global_scale if scale.role == "global" else names.input_scale,
                        amax=misread,
                    )
        yield from _zero_points(facts, model)
        yield from _misshapen_cache_scales(facts, model)
        if model.component.complete:
            yield from _missing_among_experts(facts, model)
            if not facts.partial:
                yield from _missing_cache_scales(facts, model)


def _describe(facts: Facts, weight: Weight, fault: LayoutFault) -> Finding:
    role = weight.part_name(fault.tensor)
    if fault.kind == "shape":
        return facts.rule("scale-shape").finding(
            "shape", weight.module, tensor=fault.tensor, role=tensor_noun(role), detail=fault.detail
        )
    outcome = "weight" if fault.kind == "missing-weight-scale" else "input"
    if outcome == "input" and facts.deployment.runs_weight_only(weight.scheme_name):
        outcome = "unused"
    return facts.rule("scale-missing").finding(outcome, weight.module, tensor=fault.tensor, role=role)


def _zero_points(facts: Facts, model: Model) -> Iterator[Finding]:
    """A quantizer writes all of a model's zero points the same way, so each kind of fault is one finding."""
    gpu = facts.deployment.gpu
    is_nvidia = gpu is None or gpu.facts.capability is not None
    are_ignored = is_nvidia and facts.deployment.is_one_of(loaders().ignores_symmetric_zero_points)
    faults = [scan.fault for _, scan in facts.scanned(model) if scan.fault]
    for kind, outcome in (("shifted-zeros", "ignored" if are_ignored else "shifted"), ("varied-zeros", "asymmetric")):
        if of_kind := [fault for fault in faults if fault.kind == kind]:
            yield facts.rule("zero-point-mismatch").finding(
                outcome,
                model.component.prefix.rstrip("/"),
                tensor=of_kind[0].tensor,
                count=len(of_kind),
                weights=counted(len(of_kind), "weight"),
                detail=of_kind[0].detail,
            )


def _missing_among_experts(facts: Facts, model: Model) -> Iterator[Finding]:
    """If one expert of a layer has an input scale, all need one, even where no config says so."""
    peers = defaultdict(list)
    for weight, _ in facts.scanned(model):
        if weight.scheme and weight.has_values and not weight.faults and weight.place.expert is not None:
            peers[weight.place.layer, weight.place.kind].append(weight)
    for experts in peers.values():
        example = next(((weight, scale) for weight in experts if (scale := weight.scale("input"))), None)
        if example and example[1].used:
            suffix = example[1].tensor.name.removeprefix(example[0].module)
            for weight in experts:
                if weight.scale("input") is None:
                    yield _describe(facts, weight, LayoutFault("missing-input-scale", weight.module + suffix))


def _misshapen_cache_scales(facts: Facts, model: Model) -> Iterator[Finding]:
    """vLLM 0.35 takes one value, or one for each head if the config says so: compressed_tensors.py and kv_cache.py."""
    config = model.quantization
    if not (config.quantized_cache and config.cache_is_fp8):
        return
    sizes, expected = [1], "one"
    if "cache-by-head" in config.traits:
        sizes += (count for each in model.component.sub_configs() for key, count in each.items() if "heads" in key)
        expected = "one for each head"
    for weight, _ in facts.scanned(model):
        scale = weight.scale("kv")
        if scale and facts.is_used(weight, scale) and scale.tensor.size and scale.tensor.size not in sizes:
            detail = f"has {scale.tensor.size:,} values, and the config asks for {expected}"
            yield _describe(facts, weight, LayoutFault("shape", scale.tensor.name, detail))


def _missing_cache_scales(facts: Facts, model: Model) -> Iterator[Finding]:
    stored: dict[Place, set[str]] = defaultdict(set)
    for weight in model.weights:
        scale = weight.scale("kv")
        if scale and facts.is_used(weight, scale):
            stored[weight.place.attention].add(weight.cache_role)
    is_declared = model.quantization.quantized_cache
    if is_declared and facts.deployment.quantizes_cache(by_config=is_declared) and not stored:
        yield facts.rule("scale-missing").finding("no-cache-scales")
    if not stored:
        return
    # The same stack's other layers should have what these have.
    kinds = {place.kind for place in stored}
    attentions = (weight.place.attention for weight in model.by_module.values() if _is_calibrated_key(model, weight))
    for place in dict.fromkeys([*stored, *(place for place in attentions if place.kind in kinds)]):
        # Where one projection gives both K and V, as in Gemma 4's global layers, its one scale serves both.
        shares_key = f"{place.name}.k_proj" in model.by_module and f"{place.name}.v_proj" not in model.by_module
        absent = [role for role in ("k_scale", "v_scale")[: 1 if shares_key else 2] if role not in stored[place]]
        if absent and "kv_scale" not in stored[place]:
            outcome = "key" if absent == ["k_scale"] else "cache"
            yield facts.rule("scale-missing").finding(outcome, place.name, role=" or ".join(absent))


def _is_calibrated_key(model: Model, weight: Weight) -> bool:
    """Some tools store no cache scales for attention on their ignore list, and none calibrates a draft layer."""
    if weight.place.leaf != "k_proj" or model.is_draft(weight):
        return False
    config = model.quantization
    return config.tool.calibrates_ignored_attention or not config.ignores(model.local(weight.module))
