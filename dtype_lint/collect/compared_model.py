"""Comparing one model with its reference."""

import posixpath
from collections.abc import Sequence

from dtype_lint.checkpoint.folder import Folder
from dtype_lint.collect.compared_outputs import Side, compared_outputs
from dtype_lint.collect.reference import Reference
from dtype_lint.compare.config import Flows
from dtype_lint.compare.file_result import FileComparison, Folders
from dtype_lint.compare.files import compare_files, compare_pipeline_files
from dtype_lint.compare.limits import Limits
from dtype_lint.compare.matching import match
from dtype_lint.compare.mlx import allow_for_mlx
from dtype_lint.compare.result import ReferenceComparison
from dtype_lint.compare.weight_result import WeightComparison
from dtype_lint.compare.weights import Sides, compare_weights, pairs_to_read
from dtype_lint.flow.bind import bind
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
    other = reference.models[model]
    flows = instances, bind(setup.rules.patterns_for(other.component.model_types()), other, other.weights)
    weights = _compared_weights(model, chosen, flows, reference, scanner, setup)
    ours, is_whole = Side(model, scanner.store), len(chosen) == len(model.weights)
    outputs = compared_outputs(ours, reference, weights, setup, scanner.executor, is_whole=is_whole)
    folders = Folders(
        Folder(scanner.store, model.component.folder),
        Folder(reference.checkpoint.store, other.component.folder),
        FileComparison(),
    )
    if not weights.is_another_model:
        compare_files(folders, model, other, flows, weights)
        # The parts of a pipeline that have no weights are reported once, with its first model.
        root = posixpath.dirname(model.component.folder)
        beside = [each for each in reference.models if posixpath.dirname(each.component.folder) == root]
        if len(beside) > 1 and model is beside[0]:
            compare_pipeline_files(folders)
    return ReferenceComparison(reference=other, weights=weights, outputs=outputs, files=folders.result)


def _compared_weights(
    model: Model, chosen: Sequence[Weight], flows: Flows, reference: Reference, scanner: Scanner, setup: Setup
) -> WeightComparison:
    other = reference.models[model]
    transposed = {weight for each in flows[1] for node in each.nodes if node.transposed for weight in node.weights}
    matching = match(model, other, transposed)
    allow_for_mlx(matching, model, other)
    pairs = pairs_to_read(matching, set(chosen))
    size = sum(span.end - span.begin for pair in pairs for part in (pair.ours, pair.theirs) for span in part.spans())
    limits = Limits(setup.rules.check("weight-differs").threshold)
    with setup.progress(f"Comparing with {reference.checkpoint.source}", size) as advance:
        sides = Sides(scanner.store, reference.checkpoint.store, scanner.executor, advance)
        return compare_weights(model, flows[0], matching, pairs, limits, sides)
