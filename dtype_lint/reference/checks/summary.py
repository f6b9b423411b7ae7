"""The part of a report that says how far the checkpoint is from its reference."""

from statistics import median

from dtype_lint.collect.facts import Facts
from dtype_lint.reference.result import Reference
from dtype_lint.reference.weights.differences import WeightError
from dtype_lint.results.findings import ModuleError, ReferenceSummary, WeightSummary
from dtype_lint.results.outputs import OutputSummary

# A matrix counts as rescaled if its error is this many times smaller once the factors that cancel are taken out.
_RESCALED = 1.5


def reference_summary(facts: Facts, reference: Reference) -> ReferenceSummary:
    by_model = {
        model.component.prefix.rstrip("/") or model.component.weight_set.label: comparison.outputs
        for model, comparison in reference.comparisons.items()
    }
    return ReferenceSummary(
        source=reference.checkpoint.source,
        revision=reference.checkpoint.store.revision,
        weights=_weight_summary(reference),
        outputs=_output_summary(reference),
        outputs_by_model=by_model if len(facts.models) > 1 else {},
    )


def _output_summary(reference: Reference) -> OutputSummary | None:
    """The outputs of the model that is furthest from its reference."""
    summaries = (comparison.outputs for comparison in reference.comparisons.values())
    return max(summaries, key=lambda summary: (not summary.not_compared, summary.distance), default=None)


def _weight_summary(reference: Reference) -> WeightSummary:
    compared = [comparison.weights for comparison in reference.comparisons.values()]
    errors = [error for weights in compared for error in weights.errors]
    modules = [_module_error(measured) for measured in errors if measured.as_stored]
    quantized = [measured.error for measured in errors if measured.is_quantized]
    rescaled = sum(
        measured.as_stored > _RESCALED * measured.error and not measured.part.is_vector for measured in errors
    )
    return WeightSummary(
        compared=len(errors),
        identical=len(errors) - len(modules),
        median_error=median(quantized) if quantized else None,
        worst=max(modules, key=lambda module: module.error, default=None),
        rescaled=rescaled,
        stream_factor=next((weights.stream_factor for weights in compared if weights.stream_factor != 1), None),
        rotated=any(weights.relation == "rotated" for weights in compared),
        modules=modules,
    )


def _module_error(measured: WeightError) -> ModuleError:
    weight = measured.part.weight
    return ModuleError(
        module=measured.part.label,
        layer=weight.place.layer_name,
        projection=None if measured.part.is_vector else weight.place.role,
        scheme=weight.scheme_name,
        error=measured.error,
        error_as_stored=measured.as_stored,
    )
