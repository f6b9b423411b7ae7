"""Running a model and its reference on the same inputs."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from dtype_lint.collect.reference import Reference
from dtype_lint.collect.running import ModelRunner
from dtype_lint.compare.outputs import allowing_for_rotation, combined, compare_outputs, last_value, trace
from dtype_lint.compare.weight_result import WeightComparison
from dtype_lint.flow.bind import bind
from dtype_lint.flow.rope import UnknownRope
from dtype_lint.flow.run.forward import Forward
from dtype_lint.flow.run.input_rows import InputFlow
from dtype_lint.flow.run.linear import stages
from dtype_lint.flow.run.result import CannotRun
from dtype_lint.flow.run.rows import Tokens
from dtype_lint.flow.run.runner import RunPlan, one_blas_thread
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.inputs import Sample, make_samples
from dtype_lint.probe.request import make_request
from dtype_lint.probe.result import CannotProbe
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.scan.batches import weight_bytes
from dtype_lint.scan.run import Scanner
from dtype_lint.scan.tally import ScanPlan
from dtype_lint.settings.options import Setup
from dtype_lint.storage.store import Store
from dtype_lint.weights.reader import read_vectors
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Undecodable

_PARAGRAPH = (
    "The town library opens at nine in the morning and closes at six. Last winter its roof began to leak, so the "
    "council moved 4,000 books to the school across the river. Teachers soon noticed that the children were reading "
    "more than before, and they asked whether some of the books could stay."
)
_MAX_TOKENS = 256
# The logits of both sides are held at once, and this many take 80 MB.
_MAX_LOGITS = 20_000_000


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
    if outputs.not_compared and setup.probe and setup.run:
        by_run = outputs_apart(ours, theirs, setup, executor, by_probe=False)
        reasons = "; ".join(dict.fromkeys(filter(None, (by_run.not_compared, outputs.not_compared))))
        outputs = OutputSummary(not_compared=reasons) if by_run.not_compared else by_run
    return allowing_for_rotation(outputs) if weights.relation == "rotated" else outputs


def outputs_apart(ours: Side, theirs: Side, setup: Setup, executor: Executor, *, by_probe: bool) -> OutputSummary:
    """How far our outputs are from theirs. If they cannot be compared in the way asked for, the summary says why."""
    if not (by_probe or setup.run):
        return OutputSummary(not_compared="the run is turned off")
    sides, parting = (ours, theirs), setup.rules.check("outputs-differ").threshold("parting")
    try:
        with np.errstate(all="ignore"):
            if by_probe:
                return replace(combined(_by_probe(sides, parting, setup)), compared_by="probe")
            with one_blas_thread():
                return replace(combined([*_by_run(sides, parting, setup, executor)]), compared_by="run")
    except CannotProbe as problem:
        return OutputSummary(not_compared=f"the probe cannot run both models: {problem}")
    except (CannotRun, UnknownRope, Undecodable) as problem:
        return OutputSummary(not_compared=str(problem))
    except (ValueError, LookupError, ArithmeticError):
        return OutputSummary(not_compared="the shapes of the tensors do not fit each other or the config")


def _by_probe(sides: tuple[Side, Side], parting: float, setup: Setup) -> list[OutputSummary]:
    request = setup.probe or make_request(setup.prompts, [], [])
    # This loads torch, so it waits until the line above has checked that torch is installed.
    from dtype_lint.compare.probed_outputs import compare_by_probe

    choose_texts = partial(_samples, [side.model for side in sides], setup)
    return compare_by_probe(sides, request, choose_texts, parting, setup.progress)


def _by_run(sides: tuple[Side, Side], parting: float, setup: Setup, executor: Executor) -> Iterator[OutputSummary]:
    """One summary for the model on text, and one for each flow that starts at an input, such as a patch embedder."""
    models = [side.model for side in sides]
    bound = [bind(setup.rules.patterns_for(model.component.model_types()), model, model.weights) for model in models]
    plans = [ModelRunner(model, instances, setup).main_plan for model, instances in zip(models, bound, strict=True)]
    flows = [[flow for instance in instances if (flow := InputFlow.of(instance))] for instances in bound]
    if bool(plans[0]) != bool(plans[1]) or not (plans[0] or all(flows)):
        has_ours = plans[0] or (flows[0] and not plans[1])
        raise CannotRun(f"no pattern can run {'the reference' if has_ours else 'this checkpoint'}")
    if text_plans := [plan for plan in plans if plan]:
        rows, longest = min(plan.vocabulary for plan in text_plans), min(plan.longest_input for plan in text_plans)
        samples = _samples(models, setup, rows, longest)
        traces = []
        for plan, side in zip(text_plans, sides, strict=True):
            with _forward(plan, side.store, Tokens(samples), setup, executor) as forward:
                traces.append(trace(plan.nodes, forward))
        yield compare_outputs(traces[0], traces[1], [sample.label for sample in samples], parting)
    # An export may leave out a tower, which the comparison of the weights reports.
    for own, other in zip(*flows, strict=True) if len(flows[0]) == len(flows[1]) or not text_plans else ():
        if len(own.plan.nodes) != len(other.plan.nodes):
            raise CannotRun(f"the {own.plan.instance.pattern.id} pattern finds other steps in the reference")
        tokens = Tokens([Sample(own.description, (0,))] * len(own.rows))
        traces = []
        for flow, side in zip((own, other), sides, strict=True):
            with _forward(flow.plan, side.store, tokens, setup, executor, own.rows) as forward:
                traces.append(last_value(forward))
        summary = compare_outputs(traces[0], traces[1], [own.description], parting)
        yield replace(summary, compared_at=own.plan.nodes[-1].label)


def _samples(
    models: Sequence[Model], setup: Setup, rows: int, longest: int, tokenize: Callable[[str], list[int]] | None = None
) -> list[Sample]:
    """The user's prompts come first, and the last input that fits is cut short.

    `tokenize` is used if neither model has a tokenizer that the run can read.
    """
    texts = {**setup.prompts, "the built-in paragraph": _PARAGRAPH}
    for model in models:
        made = make_samples(model.vocabulary, rows, longest, texts)
        if made.prompts:
            break
    wanted = [*made.prompts, *(each for each in made.built_in if each.is_chat)] or made.built_in[:1]
    if tokenize and not made.prompts:
        wanted = [Sample(label, tuple(ids)) for label, text in texts.items() if (ids := tokenize(text))]
    room, chosen = max(min(_MAX_TOKENS, _MAX_LOGITS // rows), 1), []
    for sample in wanted:
        if room > 0:
            label = sample.label if len(sample.ids) <= room else f"the start of {sample.label}"
            chosen.append(Sample(label, sample.ids[:room]))
        room -= len(sample.ids)
    return chosen


@contextmanager
def _forward(
    plan: RunPlan, store: Store, tokens: Tokens, setup: Setup, executor: Executor, input_rows: Array | None = None
) -> Iterator[Forward]:
    order = [[weight for node in stage for weight in node.weights] for stage in stages(plan.nodes)]
    vectors = {weight: each.astype(np.float32) for weight, each in read_vectors(store, plan.small_weights()).items()}
    size = sum(weight_bytes(weight) for stage in order for weight in stage)
    with (
        setup.progress("Comparing outputs", size) as advance,
        Scanner(store, ScanPlan(), {}, executor, setup.jobs, advance) as scanner,
        scanner.stream(order) as stream,
    ):
        yield Forward(plan.instance, plan.nodes, vectors, stream, tokens, tokens.ids.size, input_rows)
