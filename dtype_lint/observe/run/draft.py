"""Running a draft layer on the hidden states of the model's own run, one wave at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from msgspec.structs import replace

from dtype_lint.flow import ops
from dtype_lint.flow.forward import Computed, Copy
from dtype_lint.flow.graph import Node
from dtype_lint.flow.rows import Sample, Tokens
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.observation import DeepRun, Observation
from dtype_lint.observe.run.deep import START_TOKENS
from dtype_lint.observe.run.observer import RunObserver
from dtype_lint.observe.run.passes import Passes, RunPlan, waves
from dtype_lint.observe.run.runner import stopping
from dtype_lint.results.findings import Skipped


class DraftRun:
    """It looks only for overflows, so nothing is rounded and no scale is judged."""

    def __init__(self, plan: RunPlan, passes: Passes, observer: RunObserver, *, is_deep: bool) -> None:
        main = plan.instance.drafts_for
        assert main is not None
        self._passes = passes
        self._observer = observer
        self._is_deep = is_deep
        self._source = next((node for node in reversed(main.nodes) if isinstance(node.op, ops.Norm)), None)
        self._body = [node for node in plan.nodes if not ops.is_output(node)]
        # A short run reads each weight once, so it leaves out a head that is the model's own.
        shares_head = not main.weights.isdisjoint(
            weight for node in filter(ops.is_output, plan.nodes) for weight in node.weights
        )
        self._nodes = self._body if shares_head and not is_deep else plan.nodes
        # The starts of the first inputs, on which the idle experts are tried.
        self._starts: dict[Sample, Array] = {}

    @contextmanager
    def following(self, main: RunObserver) -> Iterator[None]:
        """Around the model's own run."""
        if self._is_deep:
            self._observer.start_deep()
        main.follower = self._see
        try:
            yield
        finally:
            main.follower = None
        if self._is_deep and not main.has_stopped:
            self._finish_deep()

    def _see(self, computed: Computed) -> None:
        if computed.node is not self._source or not computed.copy.is_as_served or self._observer.has_stopped:
            return
        texts = [(sample, rows) for sample, rows in computed.output.by_sample() if sample.ids[1:] and not sample.media]
        if not texts:
            return
        inputs = [(Sample(sample.label, sample.ids[1:]), rows[:-1]) for sample, rows in texts]
        starts = self._starts | {sample.cut(START_TOKENS): rows[:START_TOKENS].copy() for sample, rows in inputs}
        self._starts = {sample: starts[sample] for sample in next(waves([], starts))}
        self._observer.start([sample for sample, _ in inputs])
        with stopping([self._observer]):
            for step in self._forward(self._nodes, inputs, Copy()):
                self._observer.see(step)

    def _finish_deep(self) -> None:
        observer = self._observer
        if self._starts and not observer.has_stopped and (idle := observer.idle_experts()):
            with stopping([observer]):
                for step in self._forward(self._body, list(self._starts.items()), Copy(experts_to_try=idle)):
                    observer.see_trial(step)
        if self._starts and not observer.has_stopped:
            observer.finish_deep(DeepRun(None, {}))

    def _forward(self, nodes: Sequence[Node], inputs: Sequence[tuple[Sample, Array]], copy: Copy) -> Iterator[Computed]:
        tokens, hidden = Tokens([sample for sample, _ in inputs]), np.concatenate([rows for _, rows in inputs])
        return self._passes.forward(nodes, tokens, [copy], whole_logits=0, input_rows=hidden)


def apart_from_the_model(seen: Observation) -> Observation:
    """The model's output does not depend on a draft layer, so it shows nothing of those weights or of a NaN there."""
    skipped = seen.skipped
    if seen.non_finite:
        reason = f"{seen.non_finite.module} gives NaN or Inf even in float32"
        skipped = [*skipped, Skipped("the run of the draft layer", reason)]
    return replace(seen, used=set(), non_finite=None, skipped=skipped)
