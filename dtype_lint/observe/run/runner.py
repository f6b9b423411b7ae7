"""The short run of one flow, which reads the weights once however many ways of serving it are tried."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np

from dtype_lint.flow.forward import Computed
from dtype_lint.flow.ops.rope import UnknownRope
from dtype_lint.flow.rows import CannotRun, Rows, Sample, Tokens
from dtype_lint.flow.serving import Serving
from dtype_lint.numerics.targets import Target
from dtype_lint.observe.inputs import Samples
from dtype_lint.observe.observation import Damage
from dtype_lint.observe.outputs.distance import NotComparable, OutputDistance, Trace
from dtype_lint.observe.outputs.job import Job
from dtype_lint.observe.run.exposure import ExposureMeter
from dtype_lint.observe.run.observer import RunObserver
from dtype_lint.observe.run.passes import Passes, RunPlan, one_blas_thread, waves
from dtype_lint.weights.weight import Undecodable


def run(
    plan: RunPlan,
    samples: Samples,
    passes: Passes,
    observers: Sequence[RunObserver],
    quantize_to: Sequence[Target],
) -> None:
    """There is an observer for each serving. Weights that the run does not read are scanned afterwards."""
    job, by_serving = Job.of(plan), {observer.serving: observer for observer in observers}
    is_ranked = quantize_to and not any(weight.scheme for weight in plan.instance.weights)
    meters = {serving: ExposureMeter(plan.nodes, quantize_to) for serving in by_serving if is_ranked}
    inputs = list(waves(samples.built_in, samples.prompts))
    passes.expect(plan.nodes, lambda: len(inputs))
    with stopping(observers):
        for wave in inputs:
            tokens = Tokens(wave)
            # Only the built-in inputs, which come first, need all of their logits.
            built_in = sum(sample in samples.built_in for sample in wave)
            whole_logits = tokens.spans[built_in - 1].stop if built_in else 0
            copies = [copy for observer in observers for copy in observer.start(wave)]
            served: dict[Serving, Rows] = {}
            for computed in observed(passes.forward(plan.nodes, tokens, copies, whole_logits=whole_logits), observers):
                copy = computed.copy
                if copy.rounds and copy.serving in meters:
                    meters[copy.serving].see(computed)
                if computed.node is job.last and built_in:
                    if copy.rounds:
                        served[copy.serving] = computed.output
                    else:
                        traces = (job.trace(rows, built_in) for rows in (served[copy.serving], computed.output))
                        damage = damage_between(*traces, samples=samples.built_in, are_all=not samples.prompts)
                        by_serving[copy.serving].keep_damage(damage)
            if all(observer.saw_non_finite for observer in observers):
                return
            # The first wave is enough for a ranking.
            while meters:
                serving, meter = meters.popitem()
                by_serving[serving].keep_exposures(meter.exposures)


def observed(steps: Generator[Computed, None, None], observers: Sequence[RunObserver]) -> Iterator[Computed]:
    """Each step is shown to its serving's observer first. They end once every observer has seen NaN or Inf."""
    by_serving = {observer.serving: observer for observer in observers}
    with closing(steps):
        for computed in steps:
            by_serving[computed.copy.serving].see(computed)
            if all(observer.saw_non_finite for observer in observers):
                return
            yield computed


def damage_between(served: Trace, unrounded: Trace, *, samples: Sequence[Sample], are_all: bool) -> Damage | None:
    """There is an unrounded copy only once a scale is a suspect."""
    distance = OutputDistance()
    try:
        distance.add(served, unrounded)
    except NotComparable:
        return None
    return Damage.of(distance, samples, covers_every_input=are_all)


@contextmanager
def stopping(observers: Sequence[RunObserver]) -> Iterator[None]:
    """Around the passes of a run. What the checkpoint does not allow ends them, and leaves a gap."""
    try:
        with np.errstate(all="ignore"), one_blas_thread():
            yield
    except (CannotRun, UnknownRope, Undecodable, NotComparable) as problem:
        for observer in observers:
            observer.stop(str(problem))
