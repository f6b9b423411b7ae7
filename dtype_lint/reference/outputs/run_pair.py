"""What is worked out once for a model and its reference, however many ways of serving them are compared."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

from dtype_lint.collect.running import ModelRunner
from dtype_lint.flow.bind import bind
from dtype_lint.flow.graph import Instance
from dtype_lint.flow.rows import Sample, Tokens
from dtype_lint.flow.serving import Serving
from dtype_lint.observe.inputs import Prompt, make_samples
from dtype_lint.observe.outputs.job import BodyTrace, Job
from dtype_lint.observe.run.input_rows import InputFlow
from dtype_lint.observe.run.passes import waves
from dtype_lint.observe.texts import compared_texts, deep_texts
from dtype_lint.settings.options import Setup
from dtype_lint.weights.resolve import Model


class Runnable(NamedTuple):
    """The patterns that match a model, their plans, and the flows that start at an `input`."""

    instances: Sequence[Instance]
    runner: ModelRunner
    flows: list[InputFlow]


class TextWork(NamedTuple):
    """Our job and theirs, and the inputs of each pass."""

    jobs: list[Job]
    inputs: list[Tokens]


class RunPair:
    def __init__(
        self,
        models: tuple[Model, Model],
        setup: Setup,
        instances: Sequence[Sequence[Instance]] = (),
        *,
        by_hidden_states: bool = False,
    ) -> None:
        """`instances` are those of each model, if they are bound already."""
        self.by_hidden_states = by_hidden_states
        # What the check's own run found out about the text's first wave, so that only a head is left to run.
        self.bodies: dict[tuple[Instance, Serving], BodyTrace] = {}
        self._models = models
        self._setup = setup
        self._instances = instances

    @property
    def is_quantized_otherwise(self) -> bool:
        ours, theirs = ({weight.scheme_name for weight in model.weights} for model in self._models)
        return ours != theirs

    @cached_property
    def runnables(self) -> list[Runnable]:
        setup, models = self._setup, self._models
        bound = self._instances or [
            bind(setup.rules.patterns_for(model.component), model, model.weights) for model in models
        ]
        return [
            Runnable(instances, ModelRunner(model, instances, setup), list(filter(None, map(InputFlow.of, instances))))
            for model, instances in zip(models, bound, strict=True)
        ]

    @cached_property
    def text(self) -> TextWork | None:
        """None unless both models can be run on text."""
        plans = [plan for runnable in self.runnables if (plan := runnable.runner.main_plan)]
        if len(plans) < len(self._models):
            return None
        samples = self.samples(min(plan.vocabulary for plan in plans), min(plan.longest_input for plan in plans))
        jobs = [Job.of(plan, by_hidden_states=self.by_hidden_states) for plan in plans]
        if jobs[0].kind != jobs[1].kind:
            # A head or a pooling was lost, which the comparison of the weights or of the files reports.
            jobs = [Job.of(plan, by_hidden_states=True) for plan in plans]
        return TextWork(jobs, [Tokens(wave) for wave in waves([], samples)])

    def samples(self, rows: int, longest: int, tokenize: Callable[[Prompt], list[int]] | None = None) -> list[Sample]:
        """`tokenize` is used if neither model has a tokenizer that the run can read."""
        prompts, component = self._setup.prompts, self._models[1].component
        texts = deep_texts(component) if self._setup.deep else compared_texts(component)
        for model in self._models:
            made = make_samples(model.vocabulary, rows, longest, prompts, further=texts)
            if made.are_text:
                chats = [] if self._setup.deep else [sample for sample in made.built_in if sample.is_chat]
                return [*made.prompts, *made.further, *chats]
        if tokenize:
            return [
                Sample(label, tuple(ids)) for label, text in {**prompts, **texts}.items() if (ids := tokenize(text))
            ]
        return made.further if len(made.further) > 1 else made.built_in[:1]
