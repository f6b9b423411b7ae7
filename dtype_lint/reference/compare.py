"""Comparing each model of a source with its reference, and handing the results to the core."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from dtype_lint.checkpoint.folder import Folder
from dtype_lint.collect.facts import Facts
from dtype_lint.collect.reference import OpenReference
from dtype_lint.collect.serving import habits_of, serving_of
from dtype_lint.flow.bind import bind
from dtype_lint.flow.graph import Instance
from dtype_lint.flow.serving import Serving, Side
from dtype_lint.reference.checks import outputs as output_checks
from dtype_lint.reference.checks import weights as weight_checks
from dtype_lint.reference.checks.summary import reference_summary
from dtype_lint.reference.files.config import Flows
from dtype_lint.reference.files.folder_pair import FileComparison, FolderPair
from dtype_lint.reference.files.model_folder import compare_files, compare_pipeline_files
from dtype_lint.reference.outputs.run_both import compared_outputs
from dtype_lint.reference.result import Reference, ReferenceComparison
from dtype_lint.reference.weights.conventions import allow_for_conventions
from dtype_lint.reference.weights.differences import WeightComparison
from dtype_lint.reference.weights.limits import ErrorLimits
from dtype_lint.reference.weights.matching import match
from dtype_lint.reference.weights.whole_model import WeightReading, compare_weights, pairs_to_read
from dtype_lint.results.findings import Finding, ReferenceSummary, Skipped
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.scan.scanner import Scanner
from dtype_lint.settings.deployment import Deployment
from dtype_lint.settings.options import Setup
from dtype_lint.storage.store import Store
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


class Comparer(OpenReference):
    def __init__(self, reference: Reference, setup: Setup) -> None:
        self.reference = reference
        self._setup = setup
        self._outputs: dict[Serving, OutputSummary] = {}

    def compare(
        self,
        model: Model,
        chosen: Sequence[Weight],
        instances: Sequence[Instance],
        scanner: Scanner,
        servings: Mapping[Serving, Deployment],
    ) -> None:
        reference, setup = self.reference, self._setup
        if model not in reference.models or not chosen:
            return
        other = reference.models[model]
        flows = instances, bind(setup.rules.patterns_for(other.component), other, other.weights)
        weights = _compared_weights(model, chosen, flows, reference, scanner, setup)
        for serving, deployment in servings.items():
            if len(chosen) < len(model.weights):
                outputs = OutputSummary(
                    not_compared="the model needs the tensors that --include or --exclude leave out"
                )
            else:
                ours, theirs = Side(model, scanner.store, serving), _as_served(other, reference, deployment, setup)
                outputs = compared_outputs(ours, theirs, weights, setup, scanner.executor)
            self._outputs[serving] = outputs
        files = _compared_files(model, flows, weights, reference, scanner.store)
        first = self._outputs[next(iter(servings))]
        reference.comparisons[model] = ReferenceComparison(reference=other, weights=weights, outputs=first, files=files)

    def as_served(self, servings: Mapping[Model, Serving]) -> "Comparer":
        comparisons = {
            model: replace(comparison, outputs=self._outputs[servings[model]])
            for model, comparison in self.reference.comparisons.items()
        }
        return Comparer(replace(self.reference, comparisons=comparisons), self._setup)

    def confirm_unchanged(self) -> None:
        self.reference.checkpoint.store.confirm_unchanged()

    def outputs(self, model: Model) -> OutputSummary | None:
        comparison = self.reference.comparisons.get(model)
        return comparison.outputs if comparison else None

    def gaps(self, models: Sequence[Model]) -> Iterator[Skipped]:
        for model in models:
            if model not in self.reference.models:
                yield Skipped(model.component.weight_set.label, "the reference has no model to compare it with")
        for comparison in self.reference.only_for(models).comparisons.values():
            yield from comparison.gaps

    def findings(self, facts: Facts) -> Iterator[Finding]:
        reference = self.reference.only_for(facts.models)
        yield from output_checks.check(facts, reference)
        yield from weight_checks.check(facts, reference)

    def summary(self, facts: Facts) -> ReferenceSummary:
        return reference_summary(facts, self.reference.only_for(facts.models))

    def remarks(self) -> list[str]:
        return list(self.reference.checkpoint.store.remarks())


def reference_behind(opened: OpenReference | None) -> Reference | None:
    """The core sees a reference only through `OpenReference`. This gives repair/ the details."""
    return opened.reference if isinstance(opened, Comparer) else None


def comparisons_behind(opened: OpenReference | None) -> Mapping[Model, ReferenceComparison]:
    reference = reference_behind(opened)
    return reference.comparisons if reference else {}


def _as_served(model: Model, reference: Reference, deployment: Deployment, setup: Setup) -> Side:
    """A reference that is quantized itself is rounded too, but an FP8 cache that the user asks for is not its own."""
    store = reference.checkpoint.store
    if not (setup.run or setup.probe):
        return Side(model, store)
    own = replace(deployment, cache_dtype="auto") if deployment.fp8_cache else deployment
    return Side(model, store, serving_of(model, store, habits_of(model, own)))


def _compared_files(
    model: Model, flows: Flows, weights: WeightComparison, reference: Reference, store: Store
) -> FileComparison:
    other = reference.models[model]
    folders = FolderPair(
        Folder(store, model.component.folder),
        Folder(reference.checkpoint.store, other.component.folder),
        FileComparison(),
    )
    if not weights.is_another_model:
        compare_files(folders, model, other, flows, weights)
        # The parts of a pipeline that have no weights are reported once, with its first model.
        root = posixpath.dirname(model.component.folder)
        beside = [paired for paired in reference.models if posixpath.dirname(paired.component.folder) == root]
        if len(beside) > 1 and model is beside[0]:
            compare_pipeline_files(folders)
    return folders.result


def _compared_weights(
    model: Model, chosen: Sequence[Weight], flows: Flows, reference: Reference, scanner: Scanner, setup: Setup
) -> WeightComparison:
    other = reference.models[model]
    transposed = {
        weight for instance in flows[1] for node in instance.nodes if node.transposed for weight in node.weights
    }
    matching = match(model, other, transposed)
    allow_for_conventions(matching, model, other)
    pairs = pairs_to_read(matching, set(chosen))
    size = sum(span.end - span.begin for pair in pairs for part in (pair.ours, pair.theirs) for span in part.spans())
    limits = ErrorLimits(setup.rules.check("weight-differs").threshold)
    with setup.progress(f"Comparing with {reference.checkpoint.source}", size) as advance:
        reading = WeightReading(scanner.store, reference.checkpoint.store, scanner.executor, advance)
        return compare_weights(model, flows[0], matching, pairs, limits, reading)
