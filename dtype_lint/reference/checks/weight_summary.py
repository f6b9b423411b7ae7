"""How far the weights are from the reference's, in figures."""

from statistics import median

from dtype_lint.reference.result import Reference
from dtype_lint.reference.weights.result import WeightError
from dtype_lint.results.findings import ModuleError, WeightSummary

# Factors are said to have moved where allowing for them lowers the error this many times.
_RESCALED = 1.5


def weight_summary(reference: Reference) -> WeightSummary:
    compared = [comparison.weights for comparison in reference.comparisons.values()]
    errors = [error for weights in compared for error in weights.errors]
    modules = [_module_error(each) for each in errors if each.as_stored]
    quantized = [each.error for each in errors if each.is_quantized]
    rescaled = sum(each.as_stored > _RESCALED * each.error and not each.part.is_vector for each in errors)
    return WeightSummary(
        compared=len(errors),
        identical=len(errors) - len(modules),
        median_error=median(quantized) if quantized else None,
        worst=max(modules, key=lambda each: each.error, default=None),
        rescaled=rescaled,
        stream_factor=next((each.stream_factor for each in compared if each.stream_factor != 1), None),
        rotated=any(weights.relation == "rotated" for weights in compared),
        modules=modules,
    )


def _module_error(each: WeightError) -> ModuleError:
    weight = each.part.weight
    return ModuleError(
        module=each.part.label,
        layer=weight.place.layer_name,
        projection=None if each.part.is_vector else weight.place.role,
        scheme=weight.scheme_name,
        error=each.error,
        error_as_stored=each.as_stored,
    )
