"""Reading a model and its reference side by side, to compare their weights."""

from collections.abc import Sequence

from dtype_lint.collect.reference import Reference
from dtype_lint.compare.limits import Limits
from dtype_lint.compare.matching import match
from dtype_lint.compare.mlx import allow_for_mlx
from dtype_lint.compare.weight_result import WeightComparison
from dtype_lint.compare.weights import Sides, compare_weights, pairs_to_read
from dtype_lint.flow.bind import bind
from dtype_lint.flow.graph import Instance
from dtype_lint.scan.run import Scanner
from dtype_lint.settings.options import Setup
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


def compared_weights(
    model: Model,
    chosen: Sequence[Weight],
    instances: Sequence[Instance],
    reference: Reference,
    scanner: Scanner,
    setup: Setup,
) -> WeightComparison:
    other = reference.models[model]
    bound = bind(setup.rules.patterns_for(other.component.model_types()), other, other.weights)
    transposed = {weight for each in bound for node in each.nodes if node.transposed for weight in node.weights}
    matching = match(model, other, transposed)
    allow_for_mlx(matching, model, other)
    pairs = pairs_to_read(matching, set(chosen))
    size = sum(span.end - span.begin for pair in pairs for part in (pair.ours, pair.theirs) for span in part.spans())
    limits = Limits(setup.rules.check("weight-differs").threshold)
    with setup.progress(f"Comparing with {reference.checkpoint.source}", size) as advance:
        sides = Sides(scanner.store, reference.checkpoint.store, scanner.executor, advance)
        return compare_weights(model, instances, matching, pairs, limits, sides)
