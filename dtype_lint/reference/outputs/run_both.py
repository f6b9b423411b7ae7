"""Running a model and its reference on the same inputs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from dtype_lint.collect.running import ModelRunner
from dtype_lint.flow.bind import bind
from dtype_lint.flow.forward import Computed, Forward, reading_order
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.ops.rope import UnknownRope
from dtype_lint.flow.rows import CannotRun, Sample, Tokens
from dtype_lint.flow.trust import unusual_storage
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.inputs import PARAGRAPH, Prompt, make_samples
from dtype_lint.observe.probe.request import make_request
from dtype_lint.observe.run.input_rows import InputFlow
from dtype_lint.observe.run.runner import RunPlan, one_blas_thread, waves
from dtype_lint.reference.outputs.distance import (
    MAX_LOGITS,
    CannotStart,
    FailsToRun,
    NotComparable,
    OutputDistance,
    Trace,
    allowing_for_rotation,
    combined,
)
from dtype_lint.reference.outputs.traces import Run, last_value, text_traces
from dtype_lint.reference.result import Reference
from dtype_lint.reference.weights.differences import WeightComparison
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.scan.batches import weight_bytes
from dtype_lint.scan.scanner import Scanner
from dtype_lint.scan.tally import ScanPlan
from dtype_lint.settings.options import Setup
from dtype_lint.storage.store import Store
from dtype_lint.util.progress import Advance
from dtype_lint.weights.reader import read_vectors
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Undecodable


class Side(NamedTuple):
    model: Model
    # Every tensor is read through this.
    store: Store


def compared_outputs(
    ours: Side, reference: Reference, weights: WeightComparison, setup: Setup, executor: Executor, *, is_whole: bool
) -> OutputSummary:
    """The probe goes first, since it also runs towers and classifier heads."""
    if not is_whole:
        return OutputSummary(not_compared="the model needs the tensors that --include or --exclude leave out")
    theirs = Side(reference.models[ours.model], reference.checkpoint.store)
    outputs = outputs_apart(ours, theirs, setup, executor, by_probe=bool(setup.probe))
    if outputs.not_compared and not outputs.compared_by and setup.probe and setup.run:
        by_run = outputs_apart(ours, theirs, setup, executor, by_probe=False)
        if by_run.not_compared:
            by_run = replace(
                by_run,
                not_compared="; ".join(dict.fromkeys((by_run.not_compared, outputs.not_compared))),
                only_reference_runs=by_run.only_reference_runs or outputs.only_reference_runs,
            )
        outputs = by_run
    return allowing_for_rotation(outputs) if weights.relation == "rotated" else outputs


def outputs_apart(ours: Side, theirs: Side, setup: Setup, executor: Executor, *, by_probe: bool) -> OutputSummary:
    """How far our outputs are from theirs. If they cannot be compared in the way asked for, the summary says why."""
    if not (by_probe or setup.run):
        return OutputSummary(not_compared="--no-run turns that off")
    for name, side in (("this checkpoint", ours), ("the reference", theirs)):
        if reason := unusual_storage(side.model.component):
            return OutputSummary(not_compared=f"{name} cannot be run as it is served: {reason}")
    sides, parting = (ours, theirs), setup.rules.check("outputs-differ").threshold("parting")
    try:
        with np.errstate(all="ignore"):
            outputs = _by_probe(sides, parting, setup) if by_probe else _by_run(sides, parting, setup, executor)
    except FailsToRun as problem:
        outputs = OutputSummary(not_compared=str(problem), only_reference_runs=True)
    except NotComparable as problem:
        return OutputSummary(not_compared=str(problem), only_reference_runs=isinstance(problem, CannotStart))
    return replace(outputs, compared_by="probe" if by_probe else "run")


def _by_probe(sides: tuple[Side, Side], parting: float, setup: Setup) -> OutputSummary:
    request = setup.probe or make_request(setup.prompts, [], [])
    # This loads torch, so it waits until the line above has checked that torch is installed.
    from dtype_lint.reference.outputs.from_probe import compare_by_probe

    choose_texts = partial(_samples, [side.model for side in sides], setup)
    return compare_by_probe(sides, request, choose_texts, parting, setup.progress)


def _by_run(sides: tuple[Side, Side], parting: float, setup: Setup, executor: Executor) -> OutputSummary:
    """The model on text, and each flow that starts at an input, such as a patch embedder."""
    our_instances, our_plan, our_flows = _runnable(sides[0].model, setup)
    _, their_plan, their_flows = _runnable(sides[1].model, setup)
    if not our_plan and (their_plan or (their_flows and not our_flows)):
        obstacle = next((f": {instance.trust.obstacle}" for instance in our_instances if instance.trust.obstacle), "")
        raise CannotStart(f"no pattern can run this checkpoint{obstacle}")
    if not their_plan and (our_plan or not their_flows):
        raise NotComparable(f"no pattern can run {'the reference' if our_plan or our_flows else 'this checkpoint'}")
    summaries = [_on_text(sides, (our_plan, their_plan), parting, setup, executor)] if our_plan and their_plan else []
    # An export may leave out a tower, which the comparison of the weights reports.
    if len(our_flows) == len(their_flows):
        for ours, theirs in zip(our_flows, their_flows, strict=True):
            summaries.append(_on_input(sides, ours, theirs, parting, setup, executor))
    if not summaries:
        raise NotComparable("the patterns find other parts in the reference")
    return combined(summaries)


def _runnable(model: Model, setup: Setup) -> tuple[Sequence[Instance], RunPlan | None, list[InputFlow]]:
    """The patterns that match a model, its plan for text, and its flows that start at an input."""
    instances = bind(setup.rules.patterns_for(model.component.model_types()), model, model.weights)
    plan = ModelRunner(model, instances, setup).main_plan
    return instances, plan, [flow for instance in instances if (flow := InputFlow.of(instance))]


def _on_input(
    sides: Sequence[Side], ours: InputFlow, theirs: InputFlow, parting: float, setup: Setup, executor: Executor
) -> OutputSummary:
    if len(ours.plan.nodes) != len(theirs.plan.nodes) or ours.rows.shape != theirs.rows.shape:
        raise NotComparable(f"the {ours.plan.instance.pattern.id} pattern finds other steps in the reference")
    distance = _distance(sides, (ours.plan, theirs.plan), partial(_last_trace, ours.rows), 1, setup, executor)
    return replace(distance.summary([ours.description], parting), compared_at=ours.plan.nodes[-1].label)


def _on_text(
    sides: Sequence[Side], plans: Sequence[RunPlan], parting: float, setup: Setup, executor: Executor
) -> OutputSummary:
    rows, longest = min(plan.vocabulary for plan in plans), min(plan.longest_input for plan in plans)
    samples = _samples([side.model for side in sides], setup, rows, longest)
    passes = list(waves([], samples))

    def traces(nodes: Sequence[Node], run: Run) -> Iterator[Trace]:
        for wave in passes:
            yield from text_traces(nodes, run, Tokens(wave), max(MAX_LOGITS // rows, 1))

    labels = dict.fromkeys(sample.label for sample in samples)
    summary = _distance(sides, plans, traces, len(passes), setup, executor).summary(list(labels), parting)
    return replace(summary, left_out=[label for label in setup.prompts if label not in labels])


def _last_trace(rows: Array, nodes: Sequence[Node], run: Run) -> Iterator[Trace]:
    yield Trace(last_value(nodes, run, rows), has_logits=False)


def _samples(
    models: Sequence[Model],
    setup: Setup,
    rows: int,
    longest: int,
    tokenize: Callable[[Prompt], list[int]] | None = None,
) -> list[Sample]:
    """`tokenize` is used if neither model has a tokenizer that the run can read."""
    texts = {**setup.prompts, "the built-in paragraph": PARAGRAPH}
    for model in models:
        made = make_samples(model.vocabulary, rows, longest, texts)
        if made.prompts:
            return [*made.prompts, *(sample for sample in made.built_in if sample.is_chat)]
    if tokenize:
        return [Sample(label, tuple(ids)) for label, text in texts.items() if (ids := tokenize(text))]
    return made.built_in[:1]


def _distance(
    sides: Sequence[Side],
    plans: Sequence[RunPlan],
    traces: Callable[[Sequence[Node], Run], Iterable[Trace]],
    passes: int,
    setup: Setup,
    executor: Executor,
) -> OutputDistance:
    """The reference runs first on each piece, so that a failure of the checkpoint alone can be told apart."""
    size = passes * sum(
        weight_bytes(weight) for plan in plans for stage in reading_order(plan.nodes) for weight in stage
    )
    distance = OutputDistance()
    with one_blas_thread(), setup.progress("Comparing outputs", size) as advance, ExitStack() as cleanup:
        our_traces, their_traces = (
            iter(traces(plan.nodes, cleanup.enter_context(_runner(plan, side.store, setup, executor, advance))))
            for side, plan in zip(sides, plans, strict=True)
        )
        while theirs := _next(their_traces, NotComparable, "the reference cannot be run"):
            ours = _next(our_traces, FailsToRun, "only the reference runs")
            assert ours is not None
            distance.add(ours, theirs)
            del ours, theirs  # or they would still be held while the next logits are made
    return distance


def _next(traces: Iterator[Trace], failure: type[NotComparable], words: str) -> Trace | None:
    try:
        return next(traces, None)
    except CannotRun as problem:
        raise failure(f"{words}: {problem}") from None
    except (UnknownRope, Undecodable) as problem:
        # These are limits of dtype-lint, and so no evidence that the checkpoint is broken.
        raise (CannotStart if failure is FailsToRun else NotComparable)(f"{words}: {problem}") from None


@contextmanager
def _runner(plan: RunPlan, store: Store, setup: Setup, executor: Executor, advance: Advance) -> Iterator[Run]:
    vectors = {
        weight: values.astype(np.float32) for weight, values in read_vectors(store, plan.small_weights()).items()
    }

    def run(nodes: Sequence[Node], tokens: Tokens, input_rows: Array | None) -> Iterator[Computed]:
        with scanner.stream(reading_order(nodes)) as stream:
            yield from Forward(plan.instance, nodes, vectors, stream, tokens, tokens.ids.size, input_rows)

    with Scanner(store, ScanPlan(), {}, executor, setup.jobs, advance) as scanner:
        yield run
