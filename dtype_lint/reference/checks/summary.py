"""The part of a report that says how far the checkpoint is from its reference."""

from dtype_lint.collect.facts import Facts
from dtype_lint.reference.checks.outputs import output_summary
from dtype_lint.reference.checks.weight_summary import weight_summary
from dtype_lint.reference.result import Reference
from dtype_lint.results.findings import ReferenceSummary


def reference_summary(facts: Facts, reference: Reference) -> ReferenceSummary:
    by_model = {
        model.component.prefix.rstrip("/") or model.component.weight_set.label: comparison.outputs
        for model, comparison in reference.comparisons.items()
    }
    return ReferenceSummary(
        source=reference.checkpoint.source,
        revision=reference.checkpoint.store.revision,
        weights=weight_summary(reference),
        outputs=output_summary(reference),
        outputs_by_model=by_model if len(facts.models) > 1 else {},
    )
