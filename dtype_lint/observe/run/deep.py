"""The long run of --deep: many varied inputs, without rounding, as served, and as each target would quantize them.

Each of these takes its own pass over the weights, so that memory does not grow with their number.
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from dtype_lint.flow.forward import Copy
from dtype_lint.flow.rows import Sample, Tokens
from dtype_lint.flow.serving import Serving
from dtype_lint.numerics.targets import Target
from dtype_lint.observe.observation import Damage, DeepRun
from dtype_lint.observe.outputs.distance import OutputDistance, Perplexity
from dtype_lint.observe.outputs.job import Job, ignore
from dtype_lint.observe.run.observer import RunObserver
from dtype_lint.observe.run.passes import Passes, RunPlan, waves
from dtype_lint.observe.run.runner import stopping

# So few that the starts of all the built-in texts fit into one pass.
START_TOKENS = 16


def deep_bytes(job: Job, samples: Sequence[Sample], serving: Serving, predicted: Mapping[Target, Serving]) -> int:
    """For a progress bar."""
    return (1 + serving.rounds + len(predicted)) * sum(job.bytes_read(Tokens(wave)) for wave in waves([], samples))


def run_deep(
    job: Job,
    samples: Sequence[Sample],
    passes: Passes,
    observer: RunObserver,
    predicted: Mapping[Target, Serving],
    *,
    settles_fp16: bool,
) -> None:
    serving, rows, perplexity = observer.serving, job.logit_rows, Perplexity()
    distances = {other: OutputDistance() for other in (serving, *predicted.values()) if other.rounds or other.weights}
    observer.start_deep()
    with stopping([observer]):
        for wave in waves([], samples):
            tokens = Tokens(wave)
            observer.start(wave)
            # The values of a model that is not converted yet are no findings.
            others = {
                other: job.traces(passes, tokens, Copy(other), rows, observer.see if other is serving else ignore)
                for other in distances
            }
            for unrounded in job.traces(
                passes, tokens, Copy(serving, observer.meter, rounds=False), rows, observer.see
            ):
                if observer.saw_non_finite:
                    return
                for other, traces in others.items():
                    distances[other].add(next(traces), unrounded)
                if not serving.rounds:
                    perplexity.add(unrounded)
                del unrounded  # or it would still be held while the next logits are made
        if settles_fp16:
            _try_idle_experts(job, samples, passes, observer)
        labels = [sample.label for sample in samples]
        damage = Damage.of(distances[serving], samples, covers_every_input=True) if serving.rounds else None
        if damage:
            observer.keep_damage(damage)
        outputs = {
            target: replace(distances[other].summary(labels), compared_by="run", rounded=other.in_words())
            for target, other in predicted.items()
        }
        observer.finish_deep(DeepRun(damage.outputs.perplexity if damage else perplexity.value, outputs))


def _try_idle_experts(job: Job, samples: Sequence[Sample], passes: Passes, observer: RunObserver) -> None:
    """One more pass, on the start of each text, in which the experts that no token reached are given some."""
    if not (idle := observer.idle_experts()):
        return
    wave = next(waves([], [sample.cut(START_TOKENS) for sample in samples]))
    for computed in passes.forward(job.body, Tokens(wave), [Copy(observer.serving, rounds=False, experts_to_try=idle)]):
        observer.see_trial(computed)


def measure_scales(plan: RunPlan, inputs: Sequence[Sequence[Sample]], passes: Passes, observer: RunObserver) -> None:
    """Only what reaches each scale, with nothing rounded. `inputs` are in waves."""
    with stopping([observer]):
        for wave in inputs:
            copy = Copy(observer.serving, observer.meter, rounds=False)
            observer.start(wave)
            for computed in passes.forward(plan.nodes, Tokens(wave), [copy], whole_logits=0):
                observer.see(computed)
