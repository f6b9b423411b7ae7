"""Running each model that a pattern describes, with inputs that the probe can share."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path

from msgspec.structs import replace

from dtype_lint.collect.engine import kept_in_fp32
from dtype_lint.flow import ops
from dtype_lint.flow.graph import Instance
from dtype_lint.flow.rows import Sample
from dtype_lint.flow.serving import Serving
from dtype_lint.flow.trust import unusual_storage
from dtype_lint.numerics.formats import FP16, Array
from dtype_lint.numerics.targets import Target
from dtype_lint.observe.force_upcast import asks_for_upcast, honour_force_upcast
from dtype_lint.observe.inputs import Prompt, Samples, make_samples
from dtype_lint.observe.media.makers import media_samples
from dtype_lint.observe.media.request import MediaRequest, Purpose
from dtype_lint.observe.observation import DeepRun, Observation
from dtype_lint.observe.outputs.job import Job
from dtype_lint.observe.prediction import Prediction
from dtype_lint.observe.probe.diffusion.pipeline import name_in_reports
from dtype_lint.observe.run.deep import deep_bytes, measure_scales, run_deep
from dtype_lint.observe.run.draft import DraftRun, apart_from_the_model
from dtype_lint.observe.run.observer import OverflowLimits, RunObserver
from dtype_lint.observe.run.parts import count_waves, run_part
from dtype_lint.observe.run.passes import MAX_TOKENS, MakePasses, Passes, RunPlan, bytes_of, passes_over, waves
from dtype_lint.observe.run.runner import run
from dtype_lint.observe.scale_fits import FitLimits
from dtype_lint.observe.texts import deep_texts
from dtype_lint.observe.tokenizer import NoTokenizer, Tokenizer
from dtype_lint.rulebook.load import Rulebook
from dtype_lint.scan.scanner import Scanner
from dtype_lint.settings.options import Setup
from dtype_lint.storage.store import Store
from dtype_lint.util.progress import Advance
from dtype_lint.util.text import counted
from dtype_lint.util.threads import workers
from dtype_lint.weights.ends import has_language_head
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

# Spelling a mistake loads the tokenizer again, so it is done only from this rank on, where a finding may show it.
_WORTH_SPELLING = 2
_CONTEXT_TOKENS = 8


def fit_limits(rules: Rulebook) -> FitLimits:
    rule = rules.check("calibration-error")
    return FitLimits(rule.threshold("relative-error"), rule.threshold("typical-clipping"))


class ModelRunner:
    """Plans and makes the runs of one model: one for each pattern that can run a part of it."""

    def __init__(self, model: Model, instances: Sequence[Instance], setup: Setup) -> None:
        self._model = model
        self._setup = setup
        component = model.component
        has_head = has_language_head(component)
        self.judges_text = has_head and not unusual_storage(component)
        exact = [instance for instance in instances if instance.pattern.exact and setup.run]
        self._exact = [instance for instance in exact if not instance.drafts_for]
        # By the instance that each drafts for.
        self._drafts = {
            instance.drafts_for: RunPlan.of(instance, has_language_head=True, judges_text=False)
            for instance in exact
            if instance.drafts_for and instance.trust.can_run
        }
        plans = (
            RunPlan.of(instance, has_language_head=has_head, judges_text=self.judges_text)
            for instance in self._exact
            if instance.trust.can_run
        )
        runnable = [plan for plan in plans if plan]
        self._plans = [plan for plan in runnable if not plan.media_input]
        # Those that start at an image or a sound. A part comes after any that feeds it.
        self.parts = sorted(
            (plan for plan in runnable if plan.media_input), key=lambda plan: bool(plan.instance.fed_by)
        )
        self._features: dict[Instance, list[Sample]] = {}
        self._samples: Samples | None = None
        self._observers: dict[tuple[Serving, Instance], RunObserver] = {}

    def small_weights(self) -> Iterator[Weight]:
        plans = (*self.parts, *self._plans, *filter(None, self._drafts.values()))
        return (weight for plan in plans for weight in plan.small_weights())

    def samples(self) -> Samples:
        if self._samples is None:
            reads_text = self._plans or any(plan.reads_tokens for plan in self.parts)
            deep = deep_texts(self._model.component) if self._setup.deep and reads_text else {}
            self._samples = self.make_samples(self._setup.prompts if self._plans else {}, further=deep)
        return self._samples

    def make_samples(
        self,
        prompts: Mapping[str, Prompt],
        older_files: Path | None = None,
        further: Mapping[str, Prompt] | None = None,
    ) -> Samples:
        vocabulary = self._model.vocabulary
        token_count = max(vocabulary.size, 1)
        plans = self._plans or [plan for plan in self.parts if plan.reads_tokens]
        rows = min((plan.vocabulary for plan in plans), default=token_count)
        longest = min((plan.longest_input for plan in plans), default=MAX_TOKENS)
        return make_samples(vocabulary, rows, longest, prompts, older_files, further)

    @property
    def main_plan(self) -> RunPlan | None:
        """The plan of the model itself, and not of a tower or a draft layer."""
        return max(self._plans, key=lambda plan: len(plan.nodes), default=None)

    @property
    def has_run(self) -> bool:
        return bool(self._plans or self.parts)

    @property
    def has_tokenized(self) -> bool:
        return bool(self._samples and self._samples.are_text)

    @property
    def why_not_run(self) -> str | None:
        if self._plans:
            return None
        # The largest stack is the model itself, and any other is a tower or a draft layer.
        blocked = (
            instance
            for instance in self._exact
            if instance.trust.obstacle and not (self.parts and instance.pattern.part)
        )
        if main := max(blocked, key=lambda instance: len(instance.nodes), default=None):
            return f"the {main.pattern.id} pattern cannot run it: {main.trust.obstacle}"
        if not self.parts:
            return "dtype-lint cannot run this kind of model by itself"
        in_parts = {weight for plan in self.parts for weight in plan.instance.weights}
        return None if in_parts.issuperset(self._model.ends.embeddings) else "no pattern describes its text model"

    @property
    def why_prompts_not_run(self) -> str | None:
        if not self._setup.prompts:
            return None
        if not self._plans:
            return self.why_not_run or "the model does not start from a text"
        return self._samples.prompts_problem if self._samples else None

    @property
    def unused_files(self) -> set[str]:
        """Those of --image and --audio that were given, and that no part starts from."""
        options = (("--image", self._setup.images, ops.Image), ("--audio", self._setup.sounds, ops.Sound))
        taken = {type(plan.media_input) for plan in self.parts}
        return {option for option, files, kind in options if files and kind not in taken}

    def _observer(self, plan: RunPlan, serving: Serving) -> RunObserver:
        setup = self._setup
        limits = OverflowLimits(
            keep_fp32=kept_in_fp32(setup, [self._model], under_fp16=True),
            headroom=setup.rules.check("low-headroom").threshold("headroom"),
            eager_attention=setup.deployment.eager_attention,
            fp16_norms=setup.deployment.fp16_norms,
        )
        return RunObserver(
            plan.instance,
            self.samples() if plan.reads_tokens else Samples(),
            serving,
            limits,
            fit_limits(setup.rules),
            judges_text=plan.judges_text,
            sketches=bool(setup.probe) and not plan.media_input,
        )

    def media_request(
        self,
        plan: RunPlan,
        purpose: Purpose,
        features: Mapping[Instance, Sequence[Sample]],
        observers: Sequence[RunObserver] = (),
    ) -> MediaRequest:
        """With --deep, the user's files wait for the long run."""

        def remark(sentence: str) -> None:
            for observer in observers:
                observer.remark(sentence)

        takes_files = purpose == "deep" or not self._setup.deep
        return MediaRequest(
            plan=plan,
            purpose=purpose,
            feeds_text=any(plan.instance in text.instance.fed_by for text in self._plans),
            images=self._setup.images if takes_files else {},
            sounds=self._setup.sounds if takes_files else {},
            text=self.samples,
            features=[sample for feeder in plan.instance.fed_by for sample in features.get(feeder, ())],
            remark=remark,
        )

    def _run_part(self, plan: RunPlan, purpose: Purpose, passes: Passes, observers: Sequence[RunObserver]) -> None:
        samples = media_samples(self.media_request(plan, purpose, self._features, observers))
        # To count them, the inputs are made twice. All at once could fill the memory.
        passes.expect(plan.nodes, lambda: count_waves(media_samples(self.media_request(plan, purpose, self._features))))
        feeds = any(plan.instance in other.instance.fed_by for other in (*self.parts, *self._plans))
        self._features[plan.instance] = run_part(plan, samples, passes, observers, keeps_features=feeds)

    def run(
        self, vectors: Mapping[Weight, Array], scanner: Scanner, servings: Collection[Serving], make_passes: MakePasses
    ) -> None:
        self._run_short(vectors, scanner, servings, "short", make_passes)
        if any(observer.needs_whole_inputs for observer in self._observers.values()):
            self._run_short(vectors, scanner, servings, "whole", Passes)

    def _run_short(
        self,
        vectors: Mapping[Weight, Array],
        scanner: Scanner,
        servings: Collection[Serving],
        purpose: Purpose,
        make_passes: MakePasses,
    ) -> None:
        """With --deep, the user's prompts wait for the long run."""
        for plan in (*self.parts, *self._plans):
            observers = [self._observer(plan, serving) for serving in servings]
            passes = make_passes(plan, vectors, scanner)
            self._observers |= {(observer.serving, plan.instance): observer for observer in observers}
            if plan.media_input:
                self._run_part(plan, purpose, passes, observers)
                continue
            samples = replace(self.samples(), prompts=[]) if self._setup.deep else self.samples()
            # Features share the one reading of the weights, unless they would distort what is measured of the text.
            is_apart = scanner.plan.quantize_to or any(serving.rounds for serving in servings)
            if not is_apart:
                fed = media_samples(self.media_request(plan, purpose, self._features))
                samples = replace(samples, prompts=[*fed, *samples.prompts])
            with ExitStack() as drafts:
                for observer in observers if FP16 in scanner.plan.formats else ():
                    drafts.enter_context(self._with_draft(plan, vectors, scanner, observer, is_deep=False))
                run(plan, samples, passes, observers, scanner.plan.quantize_to)
            if is_apart and (FP16 in scanner.plan.formats or self._setup.images):
                self._run_part(plan, purpose, passes, [observer for observer in observers if not observer.has_stopped])

    def _with_draft(
        self, plan: RunPlan, vectors: Mapping[Weight, Array], scanner: Scanner, main: RunObserver, *, is_deep: bool
    ) -> AbstractContextManager[None]:
        """Within it, the model's draft layer follows its run. Only one that followed the short run follows the long."""
        draft = self._drafts.get(plan.instance)
        if draft and not is_deep:
            self._observers[main.serving, draft.instance] = self._observer(draft, main.serving)
        if not (draft and (observer := self._observers.get((main.serving, draft.instance)))):
            return nullcontext()
        return DraftRun(draft, Passes(draft, vectors, scanner), observer, is_deep=is_deep).following(main)

    def run_deep(
        self,
        vectors: Mapping[Weight, Array],
        new_scanner: Callable[[Advance], Scanner],
        serving: Serving,
        predicted: Mapping[Target, Serving],
        *,
        settles_fp16: bool,
    ) -> None:
        self._features = {}
        for plan in (*self.parts, *self._plans):
            observer = self._observers[serving, plan.instance]
            if not observer.has_stopped and (plan.media_input or plan.instance.fed_by):
                self._run_part_deep(plan, vectors, new_scanner, observer)
        for plan in self._plans:
            observer, job = self._observers[serving, plan.instance], Job.of(plan)
            samples = [*self.samples().further, *self.samples().prompts]
            if observer.has_stopped or not samples:
                continue
            label = f"Running {counted(sum(len(sample.ids) for sample in samples), 'token')}"
            size = deep_bytes(job, samples, serving, predicted)
            if settles_fp16 and (draft := self._drafts.get(plan.instance)):
                size += bytes_of(draft.nodes) * len(list(waves([], samples)))
            with (
                self._setup.progress(label, size) as advance,
                new_scanner(advance) as scanner,
                self._with_draft(plan, vectors, scanner, observer, is_deep=True),
            ):
                run_deep(job, samples, Passes(plan, vectors, scanner), observer, predicted, settles_fp16=settles_fp16)

    def _run_part_deep(
        self,
        plan: RunPlan,
        vectors: Mapping[Weight, Array],
        new_scanner: Callable[[Advance], Scanner],
        observer: RunObserver,
    ) -> None:
        observer.start_deep()
        if not plan.media_input and not all(map(self._features.get, plan.instance.fed_by)):
            observer.leave_unsettled()
        label = f"Running {plan.instance.pattern.part or 'the model'}{'' if plan.media_input else ' on features'}"
        with self._setup.progress(label, bytes_of(plan.nodes)) as advance, new_scanner(advance) as scanner:
            self._run_part(plan, "deep", Passes(plan, vectors, scanner), [observer])
        if plan.media_input and not observer.has_stopped:
            observer.finish_deep(DeepRun(None, {}))

    def measure_scales(self, store: Store, serving: Serving) -> Observation:
        """What the inputs of --deep bring to each scale, with nothing rounded. The model must have a plan."""
        plan, setup = self.main_plan, self._setup
        assert plan is not None
        self._samples = self.make_samples(setup.prompts, further=deep_texts(self._model.component))
        inputs = list(waves([], [*self._samples.further, *self._samples.prompts]))
        observer = self._observer(plan, serving)
        with (
            workers(setup.jobs) as executor,
            setup.progress("Measuring activations", len(inputs) * bytes_of(plan.nodes)) as advance,
            passes_over(plan, store, executor, setup.jobs, advance) as passes,
        ):
            measure_scales(plan, inputs, passes, observer)
        return observer.observation()

    def observations(self, serving: Serving) -> dict[Instance, Observation]:
        """What each run has seen, also if the source failed while it ran."""
        observers, component = self._observers.items(), self._model.component
        observations = {
            instance: observer.observation() for (served, instance), observer in observers if served is serving
        }
        for observation in observations.values():
            observation.predictions = self.spelled(observation.predictions)
            if asks_for_upcast(component):
                pipeline = component.pipeline.get("_class_name")
                honour_force_upcast(observation, component.config, name_in_reports(component), pipeline)
        return {
            instance: apart_from_the_model(seen) if instance.drafts_for else seen
            for instance, seen in observations.items()
        }

    def spelled(self, predictions: list[Prediction]) -> list[Prediction]:
        """Puts each typical mistake into words, unless the model predicted one of the texts well."""
        if min((prediction.rank for prediction in predictions), default=0) < _WORTH_SPELLING:
            return predictions
        try:
            spell = Tokenizer(self._model.vocabulary).decode
        except NoTokenizer:
            return predictions

        def mistake(prediction: Prediction) -> str:
            context = spell(prediction.context[-_CONTEXT_TOKENS:])
            predicted = spell([prediction.predicted]) or f"token {prediction.predicted}"
            return f"After {context!r} it predicts {predicted!r} in place of {spell([prediction.expected])!r}"

        return [replace(prediction, mistake=mistake(prediction)) for prediction in predictions]
