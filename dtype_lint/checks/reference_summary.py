"""The part of a report that says how far the checkpoint is from its reference."""

from dtype_lint.checks.reference_outputs import output_summary
from dtype_lint.checks.weight_summary import weight_summary
from dtype_lint.collect.facts import Facts
from dtype_lint.results.findings import ReferenceSummary


def reference_summary(facts: Facts) -> ReferenceSummary | None:
    if facts.reference is None:
        return None
    by_model = {
        model.component.prefix.rstrip("/") or model.component.weight_set.label: comparison.outputs
        for model, comparison in facts.reference_comparisons.items()
    }
    return ReferenceSummary(
        source=facts.reference.source,
        revision=facts.reference.revision,
        weights=weight_summary(facts),
        outputs=output_summary(facts),
        outputs_by_model=by_model if len(facts.models) > 1 else {},
    )
