"""Running each model that a pattern describes, with inputs that the probe can share."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from dtype_lint.flow.graph import Instance
from dtype_lint.flow.run.result import ModelRuns, RunResult
from dtype_lint.flow.run.runner import MAX_TOKENS, RunPlan, run
from dtype_lint.flow.wiring import unusual_storage
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.inputs import Samples, make_samples
from dtype_lint.observe.prediction import Prediction
from dtype_lint.observe.tokenizer import NoTokenizer, Tokenizer
from dtype_lint.scan.run import Scanner
from dtype_lint.settings.options import Setup
from dtype_lint.weights.ends import has_language_head
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

# A prediction from this rank on may end up in a finding, and spelling it means loading the tokenizer again.
_WORTH_SPELLING = 2
_CONTEXT_TOKENS = 8


class ModelRunner:
    def __init__(self, model: Model, instances: Sequence[Instance], setup: Setup) -> None:
        self._model = model
        self._setup = setup
        component = model.component
        has_head = has_language_head(component)
        self.judges_text = has_head and not unusual_storage(component)
        exact = [instance for instance in instances if instance.pattern.exact and setup.run]
        plans = (
            RunPlan.of(each, has_language_head=has_head, judges_text=self.judges_text)
            for each in exact
            if not each.obstacle
        )
        self._plans = [plan for plan in plans if plan]
        # The largest stack is the model itself, and any other is a tower or a draft layer.
        stopped = sorted((each for each in exact if each.obstacle), key=lambda each: -len(each.nodes))
        self._stopped = RunResult(stopped[0], obstacle=stopped[0].obstacle) if stopped and not self._plans else None
        self._samples: Samples | None = None

    def small_weights(self) -> Iterator[Weight]:
        return (weight for plan in self._plans for weight in plan.small_weights())

    def samples(self) -> Samples:
        if self._samples is None:
            vocabulary = self._model.vocabulary
            everything = max([vocabulary.learnt, 1, *(id + 1 for id in vocabulary.added.values())])
            rows = min((plan.vocabulary for plan in self._plans), default=everything)
            longest = min((plan.longest_input for plan in self._plans), default=MAX_TOKENS)
            self._samples = make_samples(vocabulary, rows, longest, self._setup.prompts if self._plans else {})
        return self._samples

    @property
    def main_plan(self) -> RunPlan | None:
        """That of the model itself, and not of a tower or a draft layer."""
        return max(self._plans, key=lambda plan: len(plan.nodes), default=None)

    @property
    def has_run(self) -> bool:
        return bool(self._plans)

    def run(self, vectors: Mapping[Weight, Array], scanner: Scanner) -> ModelRuns:
        results = [
            run(plan, self.samples(), vectors, scanner, sketches=bool(self._setup.probe)) for plan in self._plans
        ]
        for result in results:
            result.predictions = self.spelled(result.predictions)
        results += [self._stopped] if self._stopped else []
        finished = [result for result in results if not result.obstacle]
        if finished:
            return ModelRuns(finished, None, self.samples().prompts_problem)
        if results:
            reason = f"the {results[0].instance.pattern.id} pattern cannot run it: {results[0].obstacle}"
        else:
            reason = "no pattern describes a forward pass of this model on text"
        return ModelRuns([], reason, reason if self._setup.prompts else None)

    def spelled(self, predictions: list[Prediction]) -> list[Prediction]:
        """With the typical mistake of each in words, unless the model predicted one of the texts well."""
        if min((prediction.rank for prediction in predictions), default=0) < _WORTH_SPELLING:
            return predictions
        try:
            spell = Tokenizer(self._model.vocabulary).decode
        except NoTokenizer:
            return predictions
        return [
            replace(
                each,
                mistake=f"After {spell(each.context[-_CONTEXT_TOKENS:])!r} it predicts "
                f"{spell([each.predicted]) or f'token {each.predicted}'!r} in place of {spell([each.expected])!r}",
            )
            for each in predictions
        ]
