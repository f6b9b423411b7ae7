"""Reading the weights of a source, to complete its `Survey`."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain

from msgspec.structs import replace

from dtype_lint.checkpoint.source import local_path
from dtype_lint.collect.digest import digest
from dtype_lint.collect.downloads import Downloads
from dtype_lint.collect.opening import chosen_weights, open_source
from dtype_lint.collect.probing import probe_model
from dtype_lint.collect.reference import ReferenceOpener
from dtype_lint.collect.running import ModelRunner
from dtype_lint.collect.serving import Habits, habits_of, predicted_servings, serving_of
from dtype_lint.collect.survey import IncompleteSurvey, Seen, Survey
from dtype_lint.collect.tied_heads import compare_tied_head
from dtype_lint.collect.tokenizer_trial import try_tokenizer
from dtype_lint.errors import SourceError
from dtype_lint.flow.bounds.evaluation import Evaluation, vectors_needed, wanted_measures
from dtype_lint.flow.graph import Instance
from dtype_lint.flow.serving import Serving
from dtype_lint.numerics.formats import FP16, Array
from dtype_lint.numerics.targets import Target
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.probe.diffusion.pipeline import Pipelines, in_feeding_order
from dtype_lint.observe.run.passes import MakePasses, Passes
from dtype_lint.scan.batches import weight_bytes
from dtype_lint.scan.measure import Wanted
from dtype_lint.scan.scanner import Scanner
from dtype_lint.scan.tally import ONLY_MULTIPLYING, ScanPlan, WeightScan
from dtype_lint.scan.task import ScanResult
from dtype_lint.scan.values import ValueLimits
from dtype_lint.settings.deployment import Deployment
from dtype_lint.settings.options import Setup
from dtype_lint.util.threads import workers
from dtype_lint.weights.left_out import usually_left_out
from dtype_lint.weights.reader import read_vectors
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

# A download waits on the network, so it pays to have this many threads even with fewer cores.
_MIN_CONNECTIONS = 4
# When this many files in a row fail, the whole source is probably out of reach.
_MAX_FAILED_FILES = 3


def survey(
    source: str,
    targets: list[Target],
    setup: Setup,
    open_reference: ReferenceOpener,
    before_scan: Callable[[Survey], None] = lambda _: None,
    downloads: Downloads | None = None,
    *,
    only_source: bool = True,
    other_gpus: Sequence[Setup] = (),
) -> Survey:
    """`before_scan` is given what the headers and the small files show, with nothing scanned yet.

    A caller that will read the source again afterwards passes its own `downloads`, and closes them.
    `only_source` is false where several sources are checked, so that the baseline must name this one.
    `other_gpus` differ from `setup` only in their GPU.
    """
    is_local = all(local_path(name) for name in (source, setup.reference, setup.base) if name)
    threads = setup.jobs if is_local else max(setup.jobs, _MIN_CONNECTIONS)
    reading = None
    with ExitStack() as cleanup:
        downloads = downloads or cleanup.enter_context(closing(Downloads(setup)))
        make_scanner = cleanup.enter_context(setup.cluster.scanners(source, setup.base)) if setup.cluster else Scanner
        try:
            with workers(threads) as executor:
                unscanned = open_source(source, targets, setup, other_gpus, open_reference, downloads, executor)
                if setup.baseline:
                    baseline = setup.baseline.of_source(unscanned.checkpoint.source, only_source=only_source)
                    unscanned = replace(unscanned, baseline=baseline)
                reading = _Reading(unscanned, threads, make_scanner)
                reading.scan(executor, before_scan)
            reading.probe()
            # A digest would vouch for the tensors that --include or --exclude left unread.
            wants_digest = setup.given.get("digest") and not (setup.include or setup.exclude)
            sha256 = digest(unscanned.checkpoint, setup.progress) if wants_digest else None
            reading.confirm_unchanged()
        except SourceError as error:
            if reading is None:
                raise
            reading.salvage()
            incomplete = IncompleteSurvey(str(error))
            incomplete.survey = reading.finish(str(error))
            raise incomplete from error
    return replace(reading.finish(), digest=sha256)


class _Reading:
    """Reading the weights. Each result is kept as it arrives, so that a failure does not lose the earlier ones."""

    def __init__(self, unscanned: Survey, threads: int, make_scanner: Callable[..., Scanner]) -> None:
        self._unscanned = unscanned
        self._threads = threads
        self._make_scanner = make_scanner
        self._setup = setup = unscanned.setup
        self._store = unscanned.checkpoint.store
        targets = [target for on_gpu in unscanned.by_gpu() for target in on_gpu.targets]
        self._under_fp16 = any(target.is_narrow for target in targets)
        models = unscanned.models
        self._chosen = {model: chosen_weights(model, setup) for model in models}
        self._weights = list(chain.from_iterable(self._chosen.values()))
        self._instances = {
            model: [instance for instance in unscanned.instances if instance.model is model] for model in models
        }
        self._runners = {model: ModelRunner(model, self._instances[model], setup) for model in models}
        self._plan = _scan_plan(targets, self._weights, setup)
        self._bounded: list[Instance] = []
        self._vectors: Mapping[Weight, Array] = {}
        self._wanted: Mapping[Weight, Sequence[Wanted]] = {}
        self._scanned = ScanResult()
        self._probes: dict[Serving, Observation] = {}
        # For each GPU, and what is made of them: one serving for each model and each different set of habits.
        self._habits = [
            {model: habits_of(model, gpu.setup.deployment, gpu.targets if setup.deep else ()) for model in models}
            for gpu in unscanned.by_gpu()
        ]
        self._servings: dict[Model, dict[Habits, Serving]] = {model: {} for model in models}

    def scan(self, executor: Executor, before_scan: Callable[[Survey], None]) -> None:
        setup, store, chosen, reference = self._setup, self._store, self._chosen, self._unscanned.reference
        tied_heads = {model: tied for model in chosen if (tied := compare_tied_head(store, model, chosen[model]))}
        self._unscanned = replace(self._unscanned, tied_heads=tied_heads)
        before_scan(self._unscanned)
        if self._unscanned.merge:
            self._scan_adapter(self._unscanned.merge.adapter.weights, executor)
        bounded = [instance for instance in self._unscanned.instances if self._under_fp16 and instance.weights]
        small = [*map(vectors_needed, bounded), *(runner.small_weights() for runner in self._runners.values())]
        self._vectors = read_vectors(store, chain.from_iterable(small))
        self._bounded, self._wanted = bounded, wanted_measures(bounded, self._vectors)
        for model, servings in self._servings.items():
            is_run = self._runners[model].has_run or setup.probe
            for habits in dict.fromkeys(on_gpu[model] for on_gpu in self._habits):
                servings[habits] = serving_of(model, store, habits) if is_run else Serving()
        size = sum(map(weight_bytes, self._weights))
        with (
            setup.progress(f"Reading {self._unscanned.checkpoint.source}", size) as advance,
            self._make_scanner(store, self._plan, self._wanted, executor, self._threads, advance) as scanner,
        ):
            self._scanned = scanner.result
            for model, runner in self._runners.items():
                runner.run(self._vectors, scanner, self._servings[model].values(), self._passes_for(model))
            scanner.scan(self._weights)
        for model, runner in self._runners.items():
            if not runner.has_tokenized:
                try_tokenizer(model)
            if setup.deep and runner.has_run:
                self._run_deep(model, executor)
        if reference:
            for model in chosen:
                reference.compare(model, scanner)

    def _passes_for(self, model: Model) -> MakePasses:
        if not (reference := self._unscanned.reference):
            return Passes
        instances = [instance for instance in self._instances[model] if not instance.drafts_for]
        return reference.prepare(model, self._chosen[model], instances, self._deployments(model))

    def _run_deep(self, model: Model, executor: Executor) -> None:
        scans, left_out = self._scans(), set(usually_left_out(model))
        quantized = [
            weight
            for weight in self._chosen[model]
            if weight not in left_out and not self._setup.keep_fp32.match(weight.name)
        ]
        new_scanner = partial(self._make_scanner, self._store, ONLY_MULTIPLYING, {}, executor, self._threads)
        for habits, serving in self._servings[model].items():
            predicted = predicted_servings(serving, habits, quantized, scans)
            self._runners[model].run_deep(
                self._vectors, new_scanner, serving, predicted, settles_fp16=FP16 in self._plan.formats
            )

    def _deployments(self, model: Model) -> dict[Serving, Deployment]:
        """Each way of serving a model, with a deployment that leads to it."""
        gpus = zip(self._habits, self._unscanned.by_gpu(), strict=True)
        return {self._servings[model][habits[model]]: gpu.setup.deployment for habits, gpu in gpus}

    def _scan_adapter(self, weights: list[Weight], executor: Executor) -> None:
        plan = ScanPlan(limits=self._plan.limits)
        with (
            self._setup.progress("Reading the adapter", sum(map(weight_bytes, weights))) as advance,
            self._make_scanner(self._store, plan, {}, executor, self._threads, advance) as scanner,
        ):
            scanner.scan(weights)
        scans = {weight: scanner.result.scans[weight.key] for weight in weights}
        self._unscanned = replace(self._unscanned, adapter_scans=scans)

    def probe(self) -> None:
        checkpoint, setup = self._unscanned.checkpoint, self._setup
        whole = [model for model, chosen in self._chosen.items() if len(chosen) == len(model.weights)]
        pipelines = Pipelines(checkpoint.store, whole)
        for model in in_feeding_order(self._unscanned.models):
            for serving in self._servings[model].values() if setup.probe and self._chosen[model] else ():
                runner = self._runners[model]
                self._probes[serving] = probe_model(
                    checkpoint, model, self._scans(), setup, runner, pipelines, serving, under_fp16=self._under_fp16
                )

    def confirm_unchanged(self) -> None:
        self._store.confirm_unchanged()
        if reference := self._unscanned.reference:
            reference.confirm_unchanged()

    def salvage(self) -> None:
        """After a read has failed, scan the files that can still be read."""
        unread = self._unread()
        if self._setup.cluster:
            # Remote files are left out. A worker cannot know that another gave up on the server,
            # so it would wait five minutes for each file.
            unread = [weight for weight in unread if not self._store.is_remote(weight.tensor.file)]
        if not unread:
            return
        with (
            workers(self._threads) as executor,
            self._setup.progress("Reading the remaining files", sum(map(weight_bytes, unread))) as advance,
        ):
            new_scanner = partial(
                self._make_scanner, self._store, self._plan, self._wanted, executor, self._threads, advance
            )
            _scan_readable_files(unread, new_scanner, self._scanned)

    def finish(self, failure: str | None = None) -> Survey:
        unread = frozenset(self._unread())
        assert failure is not None or not unread
        runners = self._runners if self._setup.run else {}
        runs = {
            serving: runner.observations(serving)
            for model, runner in runners.items()
            for serving in self._servings[model].values()
        }
        seen = [self._seen(habits, runs) for habits in self._habits]
        return replace(
            self._unscanned,
            scans=self._scans(),
            bounds=[
                Evaluation(instance, self._vectors, self._scanned.measured)
                for instance in self._bounded
                if unread.isdisjoint(instance.weights)
            ],
            seen=seen[0],
            other_gpus=[gpu._replace(seen=own) for gpu, own in zip(self._unscanned.other_gpus, seen[1:], strict=True)],
            not_run={model: reason for model, runner in runners.items() if (reason := runner.why_not_run)},
            prompts_not_run={model: why for model, runner in runners.items() if (why := runner.why_prompts_not_run)},
            unused_files={model: runner.unused_files for model, runner in runners.items()},
            failure=failure,
            unread=unread,
        )

    def _seen(self, habits: Mapping[Model, Habits], runs: Mapping[Serving, Mapping[Instance, Observation]]) -> Seen:
        servings = {model: own[habits[model]] for model, own in self._servings.items() if habits[model] in own}
        return Seen(
            servings,
            runs={instance: run for serving in servings.values() for instance, run in runs.get(serving, {}).items()},
            probes={model: self._probes[serving] for model, serving in servings.items() if serving in self._probes},
        )

    def _scans(self) -> dict[Weight, WeightScan]:
        scans = self._scanned.scans
        return {weight: scans[weight.key] for weight in self._weights if weight.key in scans}

    def _unread(self) -> list[Weight]:
        return [weight for weight in self._weights if weight.key not in self._scanned.scans]


def _scan_readable_files(weights: Sequence[Weight], new_scanner: Callable[[], Scanner], into: ScanResult) -> None:
    by_file = defaultdict(list)
    for weight in weights:
        by_file[weight.tensor.file].append(weight)
    failures = 0
    for file in sorted(by_file):
        with new_scanner() as scanner:
            try:
                scanner.scan(by_file[file])
                failures = 0
            except SourceError:
                failures += 1
        # Only whole weights are taken: the first reading may have left other pieces of the same rows.
        into.merge(ScanResult(scans=scanner.result.scans, measured=scanner.result.measured))
        if failures == _MAX_FAILED_FILES:
            return


def _scan_plan(targets: list[Target], weights: list[Weight], setup: Setup) -> ScanPlan:
    targets = list(dict.fromkeys(part for target in targets for part in target.parts))
    quantize_to = tuple(target for target in targets if target.element)
    formats = (target.cast or (None if target.block else target.element) for target in targets)
    scaled = any(weight.scales for weight in weights)
    return ScanPlan(
        formats=tuple(dict.fromkeys(filter(None, formats))),
        casts=tuple(dict.fromkeys(target.cast for target in targets if target.cast)),
        quantize_to=quantize_to,
        max_error=setup.rules.check("quantization-error").threshold("median-row-error") if quantize_to else 0,
        tiny_scale=setup.rules.check("scale-unusable").threshold("tiny") if scaled else 0,
        limits=ValueLimits(
            absurd=setup.rules.check("absurd-value").threshold("magnitude"),
            untrained=setup.rules.check("untrained-token").threshold("largest-value"),
        ),
    )
