"""Running a part on images, sounds or another part's features, and keeping the features that it gives."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from dtype_lint.flow import ops
from dtype_lint.flow.forward import Computed
from dtype_lint.flow.rows import CannotRun, Media, Sample, Tokens
from dtype_lint.flow.serving import Serving
from dtype_lint.observe.outputs.distance import Trace
from dtype_lint.observe.run.observer import RunObserver
from dtype_lint.observe.run.passes import Passes, RunPlan, waves
from dtype_lint.observe.run.runner import damage_between, observed, stopping


class FedFeatures:
    """What a part's `feed` steps gave, as a sample for each input."""

    def __init__(self) -> None:
        self._first: dict[str, Media] = {}
        self._later: dict[str, Media] = {}

    def see(self, computed: Computed, inputs: Sequence[Sample]) -> None:
        op = computed.node.op
        if not isinstance(op, ops.Feed):
            return
        for source, (sample, values) in zip(inputs, computed.output.by_sample(), strict=True):
            media = Media(values, sample.grid, is_whole=source.media is None or source.media.is_whole)
            if op.after_layer is None:
                self._first[source.label] = media
            else:
                self._later.setdefault(source.label, media).later[op.after_layer] = values

    def samples(self) -> list[Sample]:
        return [
            Sample(label, media=replace(media, later=self._later.get(label, media).later))
            for label, media in self._first.items()
        ]


def run_part(
    plan: RunPlan, samples: Iterable[Sample], passes: Passes, observers: Sequence[RunObserver], *, keeps_features: bool
) -> list[Sample]:
    """Returns its features, as the first observer's serving gives them."""
    by_serving, features = {observer.serving: observer for observer in observers}, FedFeatures()
    last = plan.outputs[-1]
    with stopping(observers):
        for wave in filter(None, waves([], _while_they_can_be_made(samples, observers))):
            copies = [copy for observer in observers for copy in observer.start(wave)]
            if not plan.media_input:
                # The scales of a text model are judged by what they do to text.
                copies = [replace(copy, meter=None) for copy in copies if copy.rounds]
            whole_logits = None if any(sample.scored for sample in wave) else 0
            served: dict[Serving, Trace] = {}
            steps = passes.forward(plan.nodes, Tokens(wave), copies, whole_logits=whole_logits)
            for computed in observed(steps, observers):
                copy = computed.copy
                if keeps_features and copy is copies[0]:
                    features.see(computed, wave)
                if computed.node is last and computed.output.whole_rows is None:
                    trace = Trace(computed.output.values, "vectors")
                    if copy.rounds:
                        served[copy.serving] = trace
                    elif damage := damage_between(served[copy.serving], trace, samples=wave, are_all=True):
                        by_serving[copy.serving].keep_worst_damage(damage)
            if all(observer.saw_non_finite for observer in observers):
                return []
    return features.samples()


def count_waves(samples: Iterable[Sample]) -> int:
    count = 0
    with suppress(CannotRun):
        for _ in filter(None, waves([], samples)):
            count += 1
    return count


def _while_they_can_be_made(samples: Iterable[Sample], observers: Sequence[RunObserver]) -> Iterator[Sample]:
    """An input that cannot be made leaves a gap, and those before it are still run."""
    try:
        yield from samples if observers else ()
    except CannotRun as problem:
        for observer in observers:
            observer.stop(str(problem))
