"""Advice before quantizing: the error to expect, the modules that will suffer most, and a list to leave out."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean, median

from dtype_lint.collect.facts import Facts
from dtype_lint.judge.output.kl_limit import predicted_outputs
from dtype_lint.knowledge.advice_names import advice_names
from dtype_lint.knowledge.names import names
from dtype_lint.numerics.targets import Target
from dtype_lint.observe.observation import Exposure
from dtype_lint.results.advice import QuantizationAdvice, RankedModules
from dtype_lint.results.findings import Finding
from dtype_lint.scan.quantization import QuantizationLoss
from dtype_lint.util.text import counted, natural_key
from dtype_lint.weights.left_out import has_unstored_head, tower_weights, usually_left_out
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight, ceil_div

_MAX_RANKED = 10
# At most one group in this many is ranked, or the advice would leave most of a small model unquantized.
_GROUPS_PER_RANKED = 8
# Healthy matrices all have nearly the same error. Without activations, only one this far above the median is ranked.
_STANDS_OUT = 1.25

Group = list[Weight]


def advice_for(facts: Facts, findings: Iterable[Finding]) -> QuantizationAdvice | None:
    """None unless the target quantizes, and the source is one whole model that is not quantized yet."""
    target = facts.target
    if not target.element or facts.partial or any(weight.scheme for weight in facts.scans):
        return None
    if all(model.component.is_adapter for model in facts.models):
        return None
    left_alone = {weight for model in facts.models for weight in usually_left_out(model)}
    losses = {weight: loss for weight, scan in facts.scans.items() if (loss := (scan.losses or {}).get(target))}
    groups = [group for model in facts.models for group in _groups(model, losses.keys() - left_alone)]
    in_fp32 = [group for group in groups if any(facts.keep_fp32.match(weight.name) for weight in group)]
    groups = [group for group in groups if group not in in_fp32]
    if not groups:
        return None
    errors = {weight: losses[weight].error for group in groups for weight in group}
    typical, worst = median(errors.values()), max(errors, key=errors.__getitem__)

    exposures = _exposures(facts)
    if exposures:
        scores = [_stream_error(group, losses, exposures, target) for group in groups]
    else:
        highest = (max(errors[weight] for weight in group) for group in groups)
        scores = [error if error > typical * _STANDS_OUT else 0 for error in highest]
    order = sorted(range(len(groups)), key=lambda number: -scores[number])
    count = min(_MAX_RANKED, ceil_div(len(groups), _GROUPS_PER_RANKED))
    flagged = {module for finding in findings if finding.severity != "note" for module in finding.keep_unquantized}
    chosen = [
        number
        for rank, number in enumerate(order)
        if (rank < count and scores[number]) or any(weight.module in flagged for weight in groups[number])
    ]
    total = sum(scores) if exposures else 0
    ranking = [
        _ranked(groups[number], errors, exposures, target, scores[number] / total if total else None)
        for number in chosen
    ]

    left_out = sorted(left_alone, key=lambda weight: natural_key(weight.name))
    left_out += [weight for group in (*in_fp32, *(groups[number] for number in chosen)) for weight in group]
    ignored = list(dict.fromkeys(pattern for model in facts.models for pattern in _patterns(model, left_out)))
    stored = sum(tensor.nbytes for model in facts.models for weight in model.weights for tensor in weight.parts)
    predictions = (predicted_outputs(facts, model) for model in facts.models)
    outputs = max(filter(None, predictions), key=lambda each: (each.kind == "logits", each.distance), default=None)
    return QuantizationAdvice(
        kl_divergence=outputs.kl_divergence if outputs else None,
        outputs=outputs,
        median_error=typical,
        worst_error=errors[worst],
        worst_module=worst.module,
        ranked_by="activations" if exposures else "weights",
        remark=_remark(facts, errors, exposures),
        ranking=ranking,
        llm_compressor_ignore=list(map(_for_llm_compressor, ignored)),
        modelopt_ignore=list(map(_for_modelopt, ignored)),
        quantized_bytes=stored - sum(_bytes_saved(weight, target) for weight in errors),
        extra_bytes=sum(ranked.extra_bytes for ranked in ranking),
    )


def _groups(model: Model, quantized: set[Weight]) -> list[Group]:
    """Engines load Q, K and V, or gate and up, as one matrix, and all of a layer's experts as one module."""
    first_of = {leaf: group for group in reversed(names().fused_groups) for leaf in group}
    groups = defaultdict(list)
    weights = [weight for weight in model.weights if weight in quantized]
    for weight in sorted(weights, key=lambda weight: natural_key(weight.name)):
        place = weight.place
        key = place.experts_name or place.sibling(first_of.get(place.leaf, [place.leaf])[0]).name
        groups[key].append(weight)
    return list(groups.values())


def _exposures(facts: Facts) -> dict[Weight, tuple[Exposure, int]]:
    """For each weight, the exposure of its step and how many weights share that step, which is one for each expert."""
    return {
        weight: (exposure, len(node.weights))
        for instance, run in facts.trusted_runs.items()
        for index, exposure in run.exposures.items()
        for node in [instance.nodes[index]]
        for weight in node.weights
        if not run.non_finite
    }


def _stream_error(
    group: Group,
    losses: Mapping[Weight, QuantizationLoss],
    exposures: Mapping[Weight, tuple[Exposure, int]],
    target: Target,
) -> float:
    """The squared error that the group adds to the residual stream, relative to the stream."""
    total = 0.0
    for weight in (weight for weight in group if weight in exposures):
        loss, (exposure, experts) = losses[weight], exposures[weight]
        total += (
            loss.mean_square * (loss.error**2 * exposure.to_weight_error + exposure.to_input_error[target]) / experts
        )
    return total


def _ranked(
    group: Group,
    errors: Mapping[Weight, float],
    exposures: Mapping[Weight, tuple[Exposure, int]],
    target: Target,
    share: float | None,
) -> RankedModules:
    seen = [exposures[weight][0] for weight in group if weight in exposures]
    return RankedModules(
        modules=list(dict.fromkeys(weight.place._replace(expert=None).name for weight in group)),
        weight_error=max(errors[weight] for weight in group),
        input_error=fmean(exposure.input_error[target] for exposure in seen) if seen else None,
        input_outlier=max(exposure.input_peak_over_rms for exposure in seen) if seen else None,
        share=share if seen else None,
        extra_bytes=sum(_bytes_saved(weight, target) for weight in group),
    )


def _bytes_saved(weight: Weight, target: Target) -> int:
    assert target.element is not None
    rows, columns = weight.matrix
    block_scales = rows * ceil_div(columns, target.block) if target.block else 0
    return weight.tensor.nbytes - rows * columns * target.element.bits // 8 - block_scales


def _patterns(model: Model, left_out: Iterable[Weight]) -> Iterator[str]:
    """Names of loaded modules, in which `*` stands for any text. One name covers all of a layer's experts."""
    # A tied head has no tensor of its own, and quantizers take it all the same.
    if has_unstored_head(model):
        yield advice_names().tied_heads.get(str(model.component.config.get("model_type")), "lm_head")
    in_model, towers = set(model.weights), tower_weights(model)
    for weight in (weight for weight in left_out if weight in in_model):
        if weight in towers:
            yield f"*{towers[weight]}.*"
        else:
            experts = weight.place.experts_name
            yield from _as_loaded(model, model.local(f"{experts}.*" if experts else weight.module))


def _as_loaded(model: Model, name: str) -> Iterator[str]:
    for renaming in advice_names().renamed_on_loading:
        if not renaming.model_types or model.component.config.get("model_type") in renaming.model_types:
            renamed = re.sub(renaming.stored, renaming.loaded, name)
            if renaming.keeps_stored and renamed != name:
                yield name
            name = renamed
    yield name


def _for_llm_compressor(pattern: str) -> str:
    """It takes an exact name, or a regular expression after `re:`."""
    if "*" not in pattern:
        return pattern
    return "re:" + re.escape(pattern).replace(r"\.", "[.]").replace(r"\*", ".*") + "$"


def _for_modelopt(pattern: str) -> str:
    """It matches globs against the names of quantizers, which are inside the modules."""
    return pattern if pattern.endswith("*") else f"{pattern}.*"


def _remark(facts: Facts, quantized: Iterable[Weight], exposures: Mapping[Weight, object]) -> str | None:
    if not exposures:
        if not facts.runs_models:
            return "the run is turned off"
        return next(iter(facts.not_run.values()), "the run gave no usable activations")
    if unseen := sum(weight not in exposures for weight in quantized):
        return f"{counted(unseen, 'module')} outside the layers that were run could not be ranked"
    return None
