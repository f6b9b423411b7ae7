"""Running each model that a pattern describes, with inputs that the probe can share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from dtype_lint.collect.engine import kept_in_fp32
from dtype_lint.flow.graph import Instance
from dtype_lint.flow.trust import unusual_storage
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.inputs import Prompt, Samples, make_samples
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.prediction import Prediction
from dtype_lint.observe.run.observer import OverflowLimits, RunObserver
from dtype_lint.observe.run.runner import MAX_TOKENS, RunPlan, run
from dtype_lint.observe.tokenizer import NoTokenizer, Tokenizer
from dtype_lint.scan.scanner import Scanner
from dtype_lint.settings.options import Setup
from dtype_lint.weights.ends import has_language_head
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

# Spelling a mistake loads the tokenizer again, so it is done only from this rank on, where a finding may show it.
_WORTH_SPELLING = 2
_CONTEXT_TOKENS = 8


class ModelRunner:
    """Plans and makes the runs of one model: one for each pattern that can run a part of it."""

    def __init__(self, model: Model, instances: Sequence[Instance], setup: Setup) -> None:
        self._model = model
        self._setup = setup
        component = model.component
        has_head = has_language_head(component)
        self.judges_text = has_head and not unusual_storage(component)
        self._exact = [instance for instance in instances if instance.pattern.exact and setup.run]
        plans = (
            RunPlan.of(instance, has_language_head=has_head, judges_text=self.judges_text)
            for instance in self._exact
            if instance.trust.can_run
        )
        self._plans = [plan for plan in plans if plan]
        self._samples: Samples | None = None
        self._observers: dict[Instance, RunObserver] = {}

    def small_weights(self) -> Iterator[Weight]:
        return (weight for plan in self._plans for weight in plan.small_weights())

    def samples(self) -> Samples:
        if self._samples is None:
            self._samples = self.make_samples(self._setup.prompts if self._plans else {})
        return self._samples

    def make_samples(self, prompts: Mapping[str, Prompt], older_files: Path | None = None) -> Samples:
        vocabulary = self._model.vocabulary
        token_count = max(vocabulary.size, 1)
        rows = min((plan.vocabulary for plan in self._plans), default=token_count)
        longest = min((plan.longest_input for plan in self._plans), default=MAX_TOKENS)
        return make_samples(vocabulary, rows, longest, prompts, older_files)

    @property
    def main_plan(self) -> RunPlan | None:
        """The plan of the model itself, and not of a tower or a draft layer."""
        return max(self._plans, key=lambda plan: len(plan.nodes), default=None)

    @property
    def has_run(self) -> bool:
        return bool(self._plans)

    @property
    def has_tokenized(self) -> bool:
        return bool(self._samples and self._samples.spellings)

    @property
    def why_not_run(self) -> str | None:
        if self._plans:
            return None
        # The largest stack is the model itself, and any other is a tower or a draft layer.
        blocked = (instance for instance in self._exact if instance.trust.obstacle)
        if main := max(blocked, key=lambda instance: len(instance.nodes), default=None):
            return f"the {main.pattern.id} pattern cannot run it: {main.trust.obstacle}"
        return "dtype-lint cannot run this kind of model by itself"

    @property
    def why_prompts_not_run(self) -> str | None:
        if not self._setup.prompts:
            return None
        return self.why_not_run or (self._samples.prompts_problem if self._samples else None)

    def run(self, vectors: Mapping[Weight, Array], scanner: Scanner) -> None:
        setup = self._setup
        for plan in self._plans:
            limits = OverflowLimits(
                keep_fp32=kept_in_fp32(setup, [self._model], under_fp16=True),
                headroom=setup.rules.check("low-headroom").threshold("headroom"),
                eager_attention=setup.deployment.eager_attention,
                fp16_norms=setup.deployment.fp16_norms,
            )
            observer = self._observers[plan.instance] = RunObserver(
                plan.instance, self.samples(), limits, judges_text=plan.judges_text, sketches=bool(setup.probe)
            )
            run(plan, self.samples(), vectors, scanner, observer)

    def observations(self) -> dict[Instance, Observation]:
        """What each run has seen, also if the source failed while it ran."""
        observations = {instance: observer.observation() for instance, observer in self._observers.items()}
        for observation in observations.values():
            observation.predictions = self.spelled(observation.predictions)
        return observations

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
