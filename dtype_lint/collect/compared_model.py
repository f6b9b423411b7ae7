"""Comparing one model with its reference."""

from collections.abc import Sequence

from dtype_lint.collect.compared_outputs import Side, compared_outputs
from dtype_lint.collect.compared_weights import compared_weights
from dtype_lint.collect.reference import Reference
from dtype_lint.compare.result import ReferenceComparison
from dtype_lint.flow.graph import Instance
from dtype_lint.scan.run import Scanner
from dtype_lint.settings.options import Setup
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


def compared_model(
    model: Model,
    chosen: Sequence[Weight],
    instances: Sequence[Instance],
    reference: Reference,
    scanner: Scanner,
    setup: Setup,
) -> ReferenceComparison:
    weights = compared_weights(model, chosen, instances, reference, scanner, setup)
    ours, is_whole = Side(model, scanner.store), len(chosen) == len(model.weights)
    outputs = compared_outputs(ours, reference, weights, setup, scanner.executor, is_whole=is_whole)
    return ReferenceComparison(reference=reference.models[model], weights=weights, outputs=outputs)
