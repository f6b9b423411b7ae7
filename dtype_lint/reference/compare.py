"""Comparing each model of a source with its reference, and handing the results to the core."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from dtype_lint.checkpoint.folder import Folder
from dtype_lint.collect.facts import Facts
from dtype_lint.collect.reference import OpenReference
from dtype_lint.collect.serving import habits_of, serving_of
from dtype_lint.flow.bind import bind
from dtype_lint.flow.graph import Instance
from dtype_lint.flow.serving import Serving, Side
from dtype_lint.flow.trust import unusual_storage
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.run.passes import MakePasses, Passes, RunPlan
from dtype_lint.reference.checks import outputs as output_checks
from dtype_lint.reference.checks import weights as weight_checks
from dtype_lint.reference.checks.summary import reference_summary
from dtype_lint.reference.files.config import Flows
from dtype_lint.reference.files.folder_pair import FileComparison, FolderPair
from dtype_lint.reference.files.model_folder import compare_files, compare_pipeline_files
from dtype_lint.reference.outputs.run_both import compared_outputs
from dtype_lint.reference.outputs.run_pair import RunPair
from dtype_lint.reference.result import Reference, ReferenceComparison
from dtype_lint.reference.shared_pass import SharedPasses, Sharing
from dtype_lint.reference.weights.conventions import allow_for_conventions
from dtype_lint.reference.weights.differences import WeightComparison
from dtype_lint.reference.weights.in_pieces import PieceMeasurer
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
        self._work: dict[Model, _ModelWork] = {}

    def prepare(
        self,
        model: Model,
        chosen: Sequence[Weight],
        instances: Sequence[Instance],
        servings: Mapping[Serving, Deployment],
    ) -> MakePasses:
        if model not in self.reference.models or not chosen:
            return Passes
        self._work[model] = _ModelWork(model, chosen, instances, servings, self.reference, self._setup)
        return self._work[model].passes

    def compare(self, model: Model, scanner: Scanner) -> None:
        if not (work := self._work.pop(model, None)):
            return
        weights = work.weights(scanner)
        outputs = work.outputs(weights, scanner)
        self._outputs |= outputs
        self.reference.comparisons[model] = ReferenceComparison(
            reference=self.reference.models[model],
            weights=weights,
            outputs=next(iter(outputs.values())),
            files=_compared_files(model, work.flows, weights, self.reference, scanner.store),
        )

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


class _ModelWork:
    """The comparison of one model's weights and outputs. The model's own run does a part of it."""

    def __init__(
        self,
        model: Model,
        chosen: Sequence[Weight],
        instances: Sequence[Instance],
        servings: Mapping[Serving, Deployment],
        reference: Reference,
        setup: Setup,
    ) -> None:
        self._model, self._other = model, reference.models[model]
        self._checkpoint, self._setup, self._servings = reference.checkpoint, setup, servings
        self._is_whole = len(chosen) == len(model.weights)
        other = self._other
        self.flows = instances, bind(setup.rules.patterns_for(other.component), other, other.weights)
        nodes = (node for instance in self.flows[1] for node in instance.nodes)
        self._matching = match(model, other, {weight for node in nodes if node.transposed for weight in node.weights})
        allow_for_conventions(self._matching, model, other)
        self._pairs = pairs_to_read(self._matching, set(chosen))
        self._measurer = PieceMeasurer(self._pairs)
        self._runs = RunPair((model, other), setup, self.flows)

    @cached_property
    def _theirs(self) -> dict[Serving, Side]:
        """By our serving. A reference that is quantized itself is rounded too."""
        other, store = self._other, self._checkpoint.store
        if not (self._setup.run or self._setup.probe):
            return dict.fromkeys(self._servings, Side(other, store))
        # An FP8 cache that the user asks for is not the reference's own.
        habits = {
            serving: habits_of(other, replace(deployment, cache_dtype="auto") if deployment.fp8_cache else deployment)
            for serving, deployment in self._servings.items()
        }
        sides = {each: Side(other, store, serving_of(other, store, each)) for each in set(habits.values())}
        return {serving: sides[each] for serving, each in habits.items()}

    def passes(self, plan: RunPlan, vectors: Mapping[Weight, Array], scanner: Scanner) -> Passes:
        is_unusual = any(unusual_storage(model.component) for model in (self._model, self._other))
        text = self._runs.text if self._is_whole and not (self._setup.probe or is_unusual) else None
        if not (text and text.jobs[0].plan.instance is plan.instance and all(job.last for job in text.jobs)):
            return Passes(plan, vectors, scanner)
        # A cluster's workers read only the source.
        theirs = [] if self._setup.cluster else list({side.serving: side for side in self._theirs.values()}.values())
        return SharedPasses(plan, vectors, scanner, Sharing(self._runs, text, self._measurer, theirs))

    def weights(self, scanner: Scanner) -> WeightComparison:
        progress = partial(self._setup.progress, f"Comparing with {self._checkpoint.source}")
        stores = scanner.store, self._checkpoint.store
        reading = WeightReading(*stores, scanner.executor, progress, self._measurer.measured)
        limits = ErrorLimits(self._setup.rules.check("weight-differs").threshold)
        return compare_weights(self._model, self.flows[0], self._matching, self._pairs, limits, reading)

    def outputs(self, weights: WeightComparison, scanner: Scanner) -> dict[Serving, OutputSummary]:
        if not self._is_whole:
            reason = "the model needs the tensors that --include or --exclude leave out"
            return dict.fromkeys(self._servings, OutputSummary(not_compared=reason))
        return {
            serving: compared_outputs(
                Side(self._model, scanner.store, serving), theirs, self._runs, weights, self._setup, scanner.executor
            )
            for serving, theirs in self._theirs.items()
        }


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
