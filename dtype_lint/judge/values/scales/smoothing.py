"""Smoothing factors that a weight was divided by, and that are no longer stored beside it."""

from collections import defaultdict
from collections.abc import Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.knowledge.names import names
from dtype_lint.results.findings import Finding
from dtype_lint.weights.quant_config import Smoothing
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

# The factors are stored in 16 bits, so the range that they leave is not exactly 1.
_UNIT_RANGE_TOLERANCE = 0.01


def check(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        for weights, bare in _kinds_that_lack_factors(facts, model):
            has_unit_ranges = len(bare) > 1 and all(_has_unit_range(facts, weight) for weight in bare)
            for weight in bare:
                input_scale, tensor = weight.scale("input"), None
                if len(bare) < len(weights):
                    outcome = "smoothing"
                elif _is_promised(model, weight):
                    outcome = "promised-smoothing"
                elif input_scale and has_unit_ranges and _declared(model, weight) is Smoothing.UNSTATED:
                    outcome, tensor = "unit-range", input_scale.tensor.name
                else:
                    continue
                role = model.quantization.tool.smoothing_role or ""
                yield facts.rule("scale-missing").finding(outcome, weight.module, tensor=tensor, role=role)


def may_have_lost_factors(facts: Facts, model: Model) -> bool:
    """Whether the files look the same as if it had never been smoothed."""
    return any(
        len(bare) == len(weights)
        and _declared(model, bare[0]) is Smoothing.PERHAPS_BRANCH_ENDS
        and names().ends_a_branch(bare[0].module)
        for weights, bare in _kinds_that_lack_factors(facts, model)
    )


def _kinds_that_lack_factors(facts: Facts, model: Model) -> Iterator[tuple[list[Weight], list[Weight]]]:
    """The same module of each layer, and those of them with no factors. An expert that no token reached has none."""
    if model.quantization.tool.smoothing_role is None or not model.component.complete:
        return
    kinds = defaultdict(list)
    for weight, _ in facts.scanned(model):
        if weight.scheme and weight.has_values and not weight.place.is_routed:
            kinds[weight.place.kind, weight.scheme].append(weight)
    for weights in kinds.values():
        if bare := [weight for weight in weights if not weight.scale("smoothing")]:
            yield weights, bare


def _declared(model: Model, weight: Weight) -> Smoothing | None:
    return model.quantization.declared(model.local(weight.module)).smoothing


def _is_promised(model: Model, weight: Weight) -> bool:
    match _declared(model, weight):
        case Smoothing.ALL:
            return True
        case Smoothing.BRANCH_ENDS:
            return names().ends_a_branch(weight.module)
        case Smoothing.GROUPED_HEADS if weight.place.leaf == "o_proj":
            values = model.sibling(weight, "v_proj")
            return values is not None and values.has_values and values.matrix[0] != weight.matrix[1]
    return False


def _has_unit_range(facts: Facts, weight: Weight) -> bool:
    """By default SmoothQuant divides each channel by its largest value, so the input's range becomes 1."""
    tally = facts.scans[weight].tally("input")
    return tally is not None and abs(tally.high * tally.scale.code_max - 1) < _UNIT_RANGE_TOLERANCE
