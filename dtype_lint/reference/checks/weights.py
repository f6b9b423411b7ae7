"""Weights that differ from the reference's by more than an honest export explains."""

from collections.abc import Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.reference.checks.files import changed_files
from dtype_lint.reference.checks.outputs import outputs_differ
from dtype_lint.reference.checks.tensors import unpaired_tensors
from dtype_lint.reference.result import Reference
from dtype_lint.reference.weights.differences import Difference, WeightComparison
from dtype_lint.results.findings import Finding
from dtype_lint.util.text import some
from dtype_lint.weights.resolve import Model


def check(facts: Facts, reference: Reference) -> Iterator[Finding]:
    for model, comparison in reference.comparisons.items():
        weights = comparison.weights
        if doubt := _doubt(reference, model, weights):
            yield _wrong_reference(facts, reference, model, weights, doubt)
        yield from changed_files(facts, comparison.files)
        if not weights.is_another_model and weights.relation != "other-names":
            yield from unpaired_tensors(facts, model, comparison.reference, weights)
            yield from _differences(facts, reference, model, weights)


def _doubt(reference: Reference, model: Model, weights: WeightComparison) -> str | None:
    """The outcome of the rule `wrong-reference`, if it has one."""
    if weights.relation not in ("same", "rotated"):
        return weights.relation
    if reference.is_the_source:
        return "itself"
    is_quantized, was_quantized = (
        any(weight.scheme for weight in side.weights) for side in (model, reference.models[model])
    )
    return "reversed" if was_quantized and not is_quantized else None


def _wrong_reference(
    facts: Facts, reference: Reference, model: Model, weights: WeightComparison, outcome: str
) -> Finding:
    matching = weights.matching
    return facts.rule("wrong-reference").finding(
        outcome,
        model.component.prefix.rstrip("/"),
        reference=reference.checkpoint.source,
        matched=f"{len(matching.pairs):,}",
        total=f"{len(matching.pairs) + len(matching.reshaped) + len(matching.added):,}",
    )


def _differences(facts: Facts, reference: Reference, model: Model, weights: WeightComparison) -> Iterator[Finding]:
    # A fused matrix can have been compared in pieces.
    distinct: dict[tuple[str, str], Difference] = {}
    for difference in weights.differences:
        distinct.setdefault((difference.part.label, difference.cause), difference)
    for part, cause, error, limit, factor, others in distinct.values():
        weight = part.weight
        name = weight.name if weight.is_bias else facts.short_name(weight.module)
        yield facts.rule("weight-differs").finding(
            "unexplained-harmful"
            if cause in ("unexplained", "changed", "rows") and outputs_differ(facts, reference, model)
            else cause,
            weight.module,
            tensor=weight.tensor.name,
            value=error,
            limit=limit,
            derived_from=[weight.module, *(tensor.name for tensor in weight.parts)],
            name=name if part.expert is None else f"expert {part.expert} of {name}",
            error=f"{error:.1%}",
            allowed=f"{limit:.1%}",
            factor=f"{factor:.3g}",
            others=some(list(dict.fromkeys(other.label for other in others))) if others else "",
        )
