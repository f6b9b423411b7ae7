"""Input scales whose range is smaller than the activations that they will meet."""

import math
from collections.abc import Hashable, Iterator

import numpy as np

from dtype_lint.collect.facts import Facts
from dtype_lint.judge.values.scales.inversion_evidence import measured_scales
from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.numerics.formats import VANISHING_RATIO
from dtype_lint.results.findings import Finding
from dtype_lint.rulebook.writer import Writer
from dtype_lint.scan.scales import ScaleTally
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


def check(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        scales, types = facts.scales_in_use(model, "input"), set(model.component.model_types())
        offset = anatomy().gain_offset(types)
        rule = facts.rule("scale-clips") if scales else None
        # The experts of a layer share their norm.
        norms: dict[Hashable, tuple[Weight | None, tuple[float, float] | None]] = {}
        measured = measured_scales(facts, model)
        for weight, tally in scales:
            if weight.scale("smoothing"):
                continue  # its scale is for other values than the module is given
            key = weight.place[:3], weight.shape[-1:]
            if key not in norms:
                norm = _preceding_norm(model, weight, types)
                gain = facts.scans[norm].vector if norm and norm in facts.scans else None
                norms[key] = norm, None if gain is None else _output_sizes(gain.astype(float) + offset)
            stated = [amax for modules, amax in facts.activation_amax if modules.match(weight.module)]
            finding = rule and _judge(rule, weight, tally, stated[0] if stated else None, *norms[key])
            # The other outcomes are no guesses.
            if finding and not (finding.outcome == "norm" and finding.tensor in measured):
                yield finding


def _output_sizes(gain: np.ndarray) -> tuple[float, float]:
    """The typical size of an RMSNorm's outputs, and the most that one can be."""
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.square(gain).mean())), math.sqrt(gain.size) * float(np.abs(gain).max())


def _preceding_norm(model: Model, weight: Weight, model_types: set[str]) -> Weight | None:
    """Found by name and not in a pattern's graph, so that a model with no pattern is checked too."""
    place = weight.place
    if place.layer is None:
        return None
    candidates = (f"{place.layer_name}.{name}" for name in anatomy().norms_feeding(place.role, model_types))
    norm = next(filter(None, map(model.by_module.get, candidates)), None)
    return norm if norm and norm.has_values and not norm.scheme and norm.shape == weight.shape[-1:] else None


def _judge(
    rule: Writer,
    weight: Weight,
    tally: ScaleTally,
    stated: float | None,
    norm: Weight | None,
    sizes: tuple[float, float] | None,
) -> Finding | None:
    scale = tally.scale
    stored = tally.high if scale.divides else tally.low
    amax = scale.multiplier(stored) * scale.code_max
    typical, ceiling = sizes or (0.0, math.inf)
    if stated is not None and amax < stated * rule.threshold("share-of-stated"):
        outcome, needed = "stated", stated
    elif amax < typical * rule.threshold("share-of-gain") < math.inf:
        outcome, needed = "norm", typical
    elif 0 < (needed := min(ceiling, stated or math.inf)) <= amax / VANISHING_RATIO:
        outcome = "vanishes"
    else:
        return None
    return rule.finding(
        outcome,
        weight.module,
        tensor=scale.tensor.name,
        derived_from=[norm.name] if norm else [],
        value=stored,
        role=weight.part_name(scale.tensor.name),
        amax=amax,
        needed=needed,
        norm=norm.module if norm else "",
        wanted=scale.multiplier(needed / scale.code_max),
    )
