"""The short run of one flow, which reads the weights once however many ways of serving it are tried."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np

from dtype_lint.flow.ops.rope import UnknownRope
from dtype_lint.flow.rows import CannotRun, Rows, Tokens
from dtype_lint.flow.serving import Serving
from dtype_lint.numerics.targets import Target
from dtype_lint.observe.inputs import Samples
from dtype_lint.observe.observation import Damage
from dtype_lint.observe.outputs.distance import NotComparable, OutputDistance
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
    with stopping(observers):
        for wave in waves(samples.built_in, samples.prompts):
            tokens = Tokens(wave)
            # Only the built-in inputs, which come first, need all of their logits.
            built_in = sum(sample in samples.built_in for sample in wave)
            whole_logits = tokens.spans[built_in - 1].stop if built_in else 0
            copies = [copy for observer in observers for copy in observer.start(wave)]
            served: dict[Serving, Rows] = {}
            with closing(passes.forward(plan.nodes, tokens, copies, whole_logits=whole_logits)) as steps:
                for computed in steps:
                    copy = computed.copy
                    observer = by_serving[copy.serving]
                    observer.see(computed)
                    if observer.saw_non_finite and all(other.saw_non_finite for other in observers):
                        return
                    if copy.rounds and copy.serving in meters:
                        meters[copy.serving].see(computed)
                    if computed.node is job.last and built_in:
                        if copy.rounds:
                            served[copy.serving] = computed.output
                        else:
                            observer.keep_damage(_damage(job, served[copy.serving], computed.output, samples))
            # The first wave is enough for a ranking.
            while meters:
                serving, meter = meters.popitem()
                by_serving[serving].keep_exposures(meter.exposures)


def _damage(job: Job, served: Rows, unrounded: Rows, samples: Samples) -> Damage | None:
    distance, count = OutputDistance(), len(samples.built_in)
    try:
        distance.add(job.trace(served, count), job.trace(unrounded, count))
    except NotComparable:
        return None
    return Damage.of(distance, samples.built_in, covers_every_input=not samples.prompts)


@contextmanager
def stopping(observers: Sequence[RunObserver]) -> Iterator[None]:
    """Around the passes of a run. What the checkpoint does not allow ends them, and leaves a gap."""
    try:
        with np.errstate(all="ignore"), one_blas_thread():
            yield
    except (CannotRun, UnknownRope, Undecodable, NotComparable) as problem:
        for observer in observers:
            observer.stop(str(problem))
