"""Running one flow: choosing its inputs, and passing over the weights for each wave of them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from dtype_lint.flow import ops
from dtype_lint.flow.forward import Forward, reading_order, runnable_nodes
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.ops.rope import UnknownRope
from dtype_lint.flow.pattern.formula import FormulaError
from dtype_lint.flow.rows import CannotRun, Sample, Tokens
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.inputs import Samples
from dtype_lint.observe.run.exposure import ExposureMeter
from dtype_lint.observe.run.observer import RunObserver
from dtype_lint.scan.scanner import Scanner
from dtype_lint.util.threads import PROCESS_SETTINGS
from dtype_lint.weights.weight import Undecodable, Weight

MAX_TOKENS = 4096
# A wave is the inputs of one pass over the weights. Its size, and not the number of prompts, sets the memory used.
_WAVE_TOKENS = 512
_MAX_VECTOR = 1 << 22


@dataclass(frozen=True)
class RunPlan:
    instance: Instance
    nodes: list[Node]
    # Whether its predictions say anything about the checkpoint.
    judges_text: bool

    @classmethod
    def of(cls, instance: Instance, *, has_language_head: bool, judges_text: bool) -> "RunPlan | None":
        """None for a flow that does not start at tokens."""
        nodes = runnable_nodes(instance, with_language_head=has_language_head) if instance.pattern.exact else []
        is_text = any(isinstance(node.op, ops.Affine) for node in nodes)
        return cls(instance, nodes, judges_text) if is_text else None

    def small_weights(self) -> Iterator[Weight]:
        """What is read whole before the run: gains, biases and the like."""
        for node in self.nodes:
            wanted = [*node.biases, *node.extras.values()] if node.op.streams_weights else node.all_weights
            yield from (weight for weight in wanted if math.prod(weight.shape) <= _MAX_VECTOR)

    def _tables(self, *kinds: str) -> Iterator[tuple[ops.Embedding, int]]:
        for node in self.nodes:
            if isinstance(node.op, ops.Embedding) and node.op.of in kinds and node.weights:
                yield node.op, node.weights[0].matrix[0]

    @property
    def vocabulary(self) -> int:
        return min((rows for _, rows in self._tables("tokens", "decoder_tokens")), default=1)

    @property
    def longest_input(self) -> int:
        settings, formula = self.instance.settings, self.instance.pattern.longest_input
        # Past the original context, some kinds of RoPE change their frequencies.
        limits = [settings.stated(key) for key in ("max_position_embeddings", "original_max_position_embeddings")]
        limits += [rows - step.first for step, rows in self._tables("positions")]
        try:
            if formula:
                limits.append(settings.evaluate(formula)[0])
        except FormulaError:
            limits.append(1)
        return min([MAX_TOKENS, *(limit for limit in limits if isinstance(limit, int) and limit > 0)])


def run(
    plan: RunPlan, samples: Samples, vectors: Mapping[Weight, Array], scanner: Scanner, observer: RunObserver
) -> None:
    """Weights that the run does not read are scanned afterwards."""
    order = reading_order(plan.nodes)
    small_weights = {weight: vectors[weight].astype(np.float32) for weight in plan.small_weights() if weight in vectors}
    targets = () if any(weight.scheme for weight in plan.instance.weights) else scanner.plan.quantize_to
    meter = ExposureMeter(plan.nodes, targets) if targets else None
    try:
        with np.errstate(all="ignore"), one_blas_thread():
            for wave in waves(samples.built_in, samples.prompts):
                tokens = Tokens(wave)
                # Only the built-in inputs, which come first, need all of their logits.
                whole_logits = max(
                    (span.stop for sample, span in zip(wave, tokens.spans, strict=True) if sample in samples.built_in),
                    default=0,
                )
                observer.start(wave)
                with scanner.stream(order) as stream:
                    for computed in Forward(plan.instance, plan.nodes, small_weights, stream, tokens, whole_logits):
                        observer.see(computed)
                        if observer.saw_non_finite:
                            return
                        if meter:
                            meter.see(computed)
                if meter:
                    observer.keep_exposures(meter.exposures)
                    meter = None  # the first wave is enough for a ranking
    except (CannotRun, UnknownRope, Undecodable) as problem:
        observer.stop(str(problem))


def waves(first: Sequence[Sample], further: Sequence[Sample]) -> Iterator[list[Sample]]:
    """The inputs of each pass over the weights. All of `first` go into the first."""
    wave = list(first)
    for sample in further:
        if wave and sum(len(taken.ids) for taken in (*wave, sample)) > _WAVE_TOKENS:
            yield wave
            wave = []
        wave.append(sample)
    yield wave


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The scan's own threads already use every core, and BLAS's would compete with them."""
    from threadpoolctl import threadpool_limits

    with PROCESS_SETTINGS, threadpool_limits(1, "blas"):
        yield
