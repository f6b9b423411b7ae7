"""Outputs that are further from the reference's than an honest export's are."""

from collections.abc import Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.reference.result import Reference
from dtype_lint.results.causes import ANY_SUBJECT, WHOLE_MODEL
from dtype_lint.results.findings import Finding
from dtype_lint.weights.resolve import Model


def check(facts: Facts, reference: Reference) -> Iterator[Finding]:
    for model, comparison in reference.comparisons.items():
        outputs = comparison.outputs
        if finding := _finding(facts, reference, model):
            yield finding
        elif outputs.only_reference_runs and not comparison.weights.is_another_model:
            yield facts.rule("outputs-differ").finding(
                "fails-to-run" if outputs.compared_by else "not-started",
                model.component.prefix.rstrip("/"),
                derived_from=_possible_causes(reference, model),
                reason=outputs.not_compared or "",
            )


def outputs_differ(facts: Facts, reference: Reference, model: Model) -> bool:
    return _finding(facts, reference, model) is not None


def _finding(facts: Facts, reference: Reference, model: Model) -> Finding | None:
    comparison, rule = reference.comparisons[model], facts.rule("outputs-differ")
    outputs, distance = comparison.outputs, comparison.outputs.distance
    if outputs.not_compared or comparison.weights.is_another_model:
        return None
    if outputs.top_token_agreement is None:
        measure, measured = "hidden-state", f"{outputs.compared_values} are off by {distance:.0%}"
    else:
        measure, measured = "kl", f"the KL divergence is {distance:.3g}"
    if agreement := outputs.agreement_in_words:
        measured += f", and {agreement}"
    for outcome, level in (("far", "error"), ("apart", "warning")):
        limit = rule.threshold(f"{measure}-{level}")
        is_out_of_order = outputs.order_agreement is not None and outputs.order_agreement < rule.threshold(
            f"order-{level}"
        )
        if distance > limit or is_out_of_order:
            return rule.finding(
                outcome,
                outputs.parts_at or model.component.prefix.rstrip("/"),
                value=distance,
                limit=limit,
                count=outputs.tokens,
                derived_from=_possible_causes(reference, model),
                measured=measured,
                place=f"The residual streams part at {outputs.parts_at}."
                if outputs.parts_at
                else "The layer where they part cannot be told.",
            )
    return None


def _possible_causes(reference: Reference, model: Model) -> list[str]:
    """A fault in one model of a source does not explain the outputs of another."""
    if len(reference.comparisons) == 1:
        return [ANY_SUBJECT]
    differences = reference.comparisons[model].weights.differences
    return [
        model.component.prefix.rstrip("/") or WHOLE_MODEL,
        *(difference.part.weight.module for difference in differences[:1]),
    ]
