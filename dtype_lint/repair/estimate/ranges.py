"""Setting scales of inputs and of the cache from the largest values that varied texts bring to them."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

import numpy as np

from dtype_lint.collect.running import ModelRunner, fit_limits
from dtype_lint.collect.survey import Survey
from dtype_lint.flow.rounding import Rounder
from dtype_lint.judge.values.scales.inversion_evidence import widest_range
from dtype_lint.knowledge.repairs import repair_facts
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.scale_fits import FitLimits, ScaleFit
from dtype_lint.repair.estimate.sources import Estimated, Sources, read_as
from dtype_lint.repair.plan.input_peers import unreached_experts
from dtype_lint.results.repairs import AddTensor, Recalibrate, SetValues
from dtype_lint.util.text import counted, ratio
from dtype_lint.weights.layouts.fp4 import names_a_divisor
from dtype_lint.weights.place import place_of
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.weight import Scale, ScaleRole

# A range over the peak of these texts. In healthy exports of SmolLM2, single ones are 0.36 to 1.5, and the median
# of each kind of module is 0.78 to 1. So a kind misfits if its median is past the first two, and then so do those of
# its scales that are past the second two.
_STARVED_KIND, _WIDE_KIND = 0.6, 32
_STARVED, _WIDE = 0.8, 16


def estimate(requests: Sequence[Recalibrate], sources: Sources) -> Estimated:
    result, survey = Estimated(), sources.survey
    for model, serving in survey.seen.servings.items():
        wanted = {request: rounder for request in requests if (rounder := _rounder_of(request, model, survey))}
        if not wanted:
            continue
        runner = ModelRunner(
            model, [instance for instance in survey.instances if instance.model is model], survey.setup
        )
        seen = runner.measure_scales(survey.checkpoint.store, serving)
        fits = (
            {} if seen.skipped or seen.non_finite else {key: fit for key, fit in seen.fits.items() if fit.peaks.all()}
        )
        unreached = unreached_experts(serving, fits)
        fits |= unreached
        result.left |= {request.tensor: "no value reached it" for request, key in wanted.items() if key not in fits}
        wanted = {request: rounder for request, rounder in wanted.items() if rounder in fits}
        edits = list(_edits(model, sources, wanted, fits, unreached))
        if edits:
            texts = "varied text" if seen.has_text else "random ids, since there is no tokenizer to read"
            result.edits += edits
            result.basis.append(
                f"For {counted(len(edits), 'scale')}, the largest value on {counted(seen.tokens, 'token')} of {texts}. "
                f"A float format gets a range of {ratio(repair_facts().range_margin)} that value."
            )
            idle = {scale.tensor.name for rounder in unreached for scale in rounder.scales}
            if count := sum(edit.tensor in idle for edit in edits):
                result.basis.append(f"No token reached {count:,} of them, which take the largest of their peers.")
            result.added_error = ["No weight changes. An input that gives still larger values is clipped."]
    return result


def _rounder_of(request: Recalibrate, model: Model, survey: Survey) -> Rounder | None:
    serving = survey.seen.servings[model]
    if request.kind != "input":
        return serving.attention.get((request.module, request.kind))
    return serving.inputs.get(model.by_module[request.module]) if request.module in model.by_module else None


def _edits(
    model: Model,
    sources: Sources,
    wanted: Mapping[Recalibrate, Rounder],
    fits: Mapping[Rounder, ScaleFit],
    unreached: Collection[Rounder],
) -> Iterator[SetValues | AddTensor]:
    survey, names = sources.survey, {request.tensor for request in wanted}
    stored = {scale.tensor.name for rounder in fits for scale in rounder.scales}
    # A lost scale is no sign that the others are wrong.
    chosen = {rounder for request, rounder in wanted.items() if request.tensor in stored}
    if any(rounder.multipliers is not None for rounder in chosen):
        misfits = _misfits(fits, unreached, fit_limits(survey.setup.rules))
        chosen.update(rounder for rounder in misfits if not _is_silenced(rounder, sources))
    # One scale can serve both keys and values.
    multipliers: dict[Scale, Array] = {}
    for rounder, fit in fits.items():
        for scale in rounder.scales:
            multipliers[scale] = np.maximum(_multipliers(fit, survey), multipliers.get(scale, 0))
    too_wide = {
        scale
        for rounder in chosen
        if rounder.multipliers is None or not _is_too_narrow(fits[rounder], is_measured=rounder not in unreached)
        for scale in rounder.scales
    }
    narrow_enough = {
        tally.scale
        for weight in model.weights
        if weight.place.is_routed and (tally := survey.scans[weight].tally("input")) and tally.scale in too_wide
        if tally.high and widest_range(tally) <= _WIDE * multipliers[tally.scale].max() * tally.scale.code_max
    }
    for scale in dict.fromkeys(scale for rounder in fits if rounder in chosen for scale in rounder.scales):
        values = multipliers[scale]
        # The experts of a layer get one range, reached or not. If some were too wide, the others keep their own.
        if scale.tensor.name in names or scale not in narrow_enough:
            values = np.resize(np.repeat(values, max(scale.tensor.size // values.size, 1)), scale.tensor.size)
            new = (1 / values if scale.divides else values).tolist()
            yield SetValues(scale.tensor.name, list(range(len(new))), new, read_as(scale))
    for request, rounder in wanted.items():
        if request.tensor not in stored:
            yield _added(model, request, float(_multipliers(fits[rounder], survey).max()))


def _is_too_narrow(fit: ScaleFit, *, is_measured: bool) -> bool:
    covered, peak = fit.range_and_peak
    return fit.clips if is_measured else covered < peak


def _is_silenced(rounder: Rounder, sources: Sources) -> bool:
    """Whether the user has accepted one of these scales, or would not be told if it did harm."""
    names, selection = [scale.tensor.name for scale in rounder.scales], sources.survey.setup.selection
    places = [rounder.module, *names, *(name.rpartition(".")[0] for name in names)]
    return not (sources.silenced.isdisjoint(names) and selection.wants_in(places, "calibration-error"))


def _multipliers(fit: ScaleFit, survey: Survey) -> Array:
    """A range also covers what --activation-amax says that inputs reach."""
    rounder = fit.rounder
    margin = 1 if rounder.rounding.format is Format.INT else repair_facts().range_margin
    modules = {rounder.module, *(scale.tensor.name.rpartition(".")[0] for scale in rounder.scales)}
    stated = (
        next((amax for globs, amax in survey.setup.activation_amax if globs.match(module)), 0)
        for module in modules
        if rounder.kind == "input"
    )
    return np.maximum(fit.peaks, max(stated, default=0)) * margin / rounder.largest_code


def _misfits(fits: Mapping[Rounder, ScaleFit], unreached: Collection[Rounder], limits: FitLimits) -> Iterator[Rounder]:
    """A calibration that went wrong also leaves many scales that each do too little harm for a finding."""
    kinds: dict[Hashable, dict[Rounder, float]] = defaultdict(dict)
    for rounder, fit in fits.items():
        if rounder.scales and rounder.multipliers is not None and rounder.rounding.symmetric is not False:
            covered, peak = fit.range_and_peak
            kinds[place_of(rounder.module).kind, rounder.kind][rounder] = covered / peak
    for shares in kinds.values():
        # A healthy expert often has a narrower range than the widest of its layer, so only measured ones decide.
        measured = [share for rounder, share in shares.items() if rounder not in unreached] or [1.0]
        low, high = (np.quantile(measured, 0.5, method=method) for method in ("lower", "higher"))
        for rounder, share in shares.items():
            is_starved = (high < _STARVED_KIND and share < _STARVED) or fits[
                rounder
            ].typical_clipping > limits.typical_clipping
            if is_starved or (low > _WIDE_KIND and share > _WIDE):
                yield rounder


def _added(model: Model, request: Recalibrate, multiplier: float) -> AddTensor:
    """It has the dtype and the shape of the model's other scales of its kind."""
    role: ScaleRole = "input" if request.kind == "input" else "kv"
    peers = (scale.tensor for weight in model.weights if (scale := weight.scale(role)) and scale.tensor.size == 1)
    like = next(peers, None)
    neighbours = (weight for weight in model.weights if f"{weight.module}.".startswith(f"{request.module}."))
    value = 1 / multiplier if names_a_divisor(request.tensor) else multiplier
    dtype, shape = (like.dtype, list(like.shape)) if like else ("F32", [])
    return AddTensor(request.tensor, dtype, shape, [value], next(neighbours).tensor.name)
