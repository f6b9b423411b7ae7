"""The first pass of a model's own run, which takes the comparison's text along and leads the reference's run."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

import numpy as np

from dtype_lint.flow import ops
from dtype_lint.flow.forward import Computed, Copy, reading_order
from dtype_lint.flow.graph import Node
from dtype_lint.flow.ops.rope import UnknownRope
from dtype_lint.flow.rows import CannotRun, Rows, Sample, Tokens
from dtype_lint.flow.serving import Serving, Side
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.outputs.job import BodyTrace, Job
from dtype_lint.observe.run.passes import WAVE_TOKENS, Passes, RunPlan
from dtype_lint.reference.in_step import LeadingStream, paired_stages
from dtype_lint.reference.outputs.run_pair import RunPair, TextWork
from dtype_lint.reference.weights.in_pieces import PieceMeasurer
from dtype_lint.scan.scanner import Scanner
from dtype_lint.scan.stream import WeightStream
from dtype_lint.scan.tally import ONLY_MULTIPLYING
from dtype_lint.weights.reader import read_vectors
from dtype_lint.weights.weight import Undecodable, Weight

# Each value in the widest step takes about 32 bytes on its way. What would go past this gets a pass of its own.
_MOST_VALUES = 5 << 20


class Sharing(NamedTuple):
    """Results go into `pair` and `measurer`. Whatever is missing there afterwards is done apart."""

    pair: RunPair
    text: TextWork
    measurer: PieceMeasurer
    # The reference, once for each way in which it is served. Empty if its weights cannot be read in step.
    theirs: Sequence[Side]


class SharedPasses(Passes):
    def __init__(self, plan: RunPlan, vectors: Mapping[Weight, Array], scanner: Scanner, sharing: Sharing) -> None:
        super().__init__(plan, vectors, scanner)
        self._sharing = sharing
        self._is_first = True

    def forward(
        self,
        nodes: Sequence[Node],
        tokens: Tokens,
        copies: Sequence[Copy] = (),
        *,
        whole_logits: int | None = None,
        input_rows: Array | None = None,
        stream: WeightStream | None = None,
    ) -> Generator[Computed, None, None]:
        """It yields only the steps of the run's own copies."""
        pair, ((job, _), (wave, *_)), _, theirs = self._sharing
        # The last bits of an output depend on its batch, and equal models must give equal outputs.
        reusable = tokens.samples if pair.is_quantized_otherwise else ()
        riders = {copy.serving: _Rider(job, wave, reusable, copy.serving) for copy in copies if self._is_first}
        self._is_first = False
        room = _most_tokens(job) - len(copies) * tokens.ids.size - sum(rider.added_rows for rider in riders.values())
        riders = riders if room >= 0 else {}
        added = [rider.copy for rider in riders.values() if rider.copy]
        with ExitStack() as cleanup:
            leader = self._leading_stream(nodes, cleanup) if riders and len(theirs) * wave.ids.size <= room else None
            steps = super().forward(
                nodes,
                tokens,
                [*copies, *added],
                whole_logits=whole_logits,
                input_rows=input_rows,
                stream=leader or stream,
            )
            for computed in cleanup.enter_context(closing(steps)):
                if computed.copy.rounds and computed.copy.serving in riders:
                    riders[computed.copy.serving].see(computed)
                if computed.copy not in added:
                    yield computed
            for _ in leader.their_steps if leader else ():
                pass
        for serving, rider in riders.items():
            if rider.body and rider.body.hidden:
                pair.bodies[job.plan.instance, serving] = rider.body

    def _leading_stream(self, nodes: Sequence[Node], cleanup: ExitStack) -> LeadingStream | None:
        _, (jobs, _), measurer, theirs = self._sharing
        stages = reading_order(nodes), reading_order(jobs[1].body)
        if not theirs or len(stages[1]) > len(stages[0]) or not any(paired_stages(*stages, measurer)):
            return None
        # The two advance together, so the model's bytes stand for both in the progress.
        own = self._scanner
        scanner = cleanup.enter_context(
            Scanner(theirs[0].store, ONLY_MULTIPLYING, {}, own.executor, own.threads, lambda _: None)
        )
        leader = LeadingStream((own, scanner), stages, measurer)
        leader.their_steps = cleanup.enter_context(closing(self._their_steps(scanner, leader.following)))
        return leader

    def _their_steps(self, scanner: Scanner, stream: WeightStream) -> Generator[None, None, None]:
        pair, ((_, job), (wave, *_)), _, theirs = self._sharing
        passes = Passes(job.plan, read_vectors(scanner.store, job.plan.small_weights()), scanner)
        bodies = {side.serving: BodyTrace(job) for side in theirs}
        # The comparison meets such a failure again, and reports it.
        with suppress(CannotRun, UnknownRope, Undecodable):
            for computed in passes.forward(job.body, wave, list(map(Copy, bodies)), stream=stream):
                bodies[computed.copy.serving].see(computed.node, computed.output)
                yield
            pair.bodies |= {(job.plan.instance, serving): body for serving, body in bodies.items()}


def _most_tokens(job: Job) -> int:
    """How many can be on their way at once, in both models together."""
    chosen = max((node.op.top for node in job.body if isinstance(node.op, ops.Route)), default=1)
    weights = (weight for stage in reading_order(job.body) for weight in stage)
    widths = (max(weight.shape[-2:]) * (chosen if weight.place.is_routed else 1) for weight in weights)
    return min(WAVE_TOKENS, _MOST_VALUES // max(widths, default=1))


class _Rider:
    """The comparison's inputs, for one serving. Those `in_run` are not run a second time."""

    def __init__(self, job: Job, wave: Tokens, in_run: Sequence[Sample], serving: Serving) -> None:
        self.body: BodyTrace | None = BodyTrace(job)
        self._wave = wave
        own = [sample for sample in wave.samples if serving.depends_on_batch or sample not in in_run]
        self.added_rows = sum(sample.size for sample in own)
        self.copy = Copy(serving, tokens=Tokens(own), last=self.body.end) if own else None
        self._values: dict[Sample, Array] = {}

    def see(self, computed: Computed) -> None:
        """It is given each step of the run's copy, and then the same of its own."""
        output = computed.output
        if not (self.body and self.body.wants(computed.node)):
            return
        if output.routing or len(output.values) != output.tokens.ids.size or output.tokens.samples[0].grid:
            self.body = None  # its rows cannot be told apart by input
            return
        self._values |= dict(output.by_sample())
        if computed.copy is self.copy or not self.copy:
            values = np.concatenate([self._values[sample] for sample in self._wave.samples])
            self.body.see(computed.node, Rows(values, Tokens(self._wave.samples, output.tokens.decoder_start)))
            self._values = {}
