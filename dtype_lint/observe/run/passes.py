"""Which steps of a flow are run, and passing over its weights for each wave of inputs."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager

import numpy as np
from msgspec import Struct

from dtype_lint.flow import ops
from dtype_lint.flow.forward import Computed, Copy, Forward, reading_order, runnable_nodes
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.pattern.formula import FormulaError
from dtype_lint.flow.rows import Sample, Tokens
from dtype_lint.numerics.formats import Array
from dtype_lint.scan.batches import weight_bytes
from dtype_lint.scan.scanner import Scanner
from dtype_lint.scan.stream import WeightStream
from dtype_lint.scan.tally import ONLY_MULTIPLYING
from dtype_lint.storage.store import Store
from dtype_lint.util.progress import Advance, expect_more
from dtype_lint.util.threads import PROCESS_SETTINGS
from dtype_lint.weights.reader import read_vectors
from dtype_lint.weights.weight import Weight

MAX_TOKENS = 4096
# A wave is the inputs of one pass over the weights. Its size, and not the number of prompts, sets the memory used.
WAVE_TOKENS = 512
_MAX_VECTOR = 1 << 22


class RunPlan(Struct, frozen=True):
    instance: Instance
    nodes: list[Node]
    # Whether its predictions say anything about the checkpoint.
    judges_text: bool

    @classmethod
    def of(cls, instance: Instance, *, has_language_head: bool, judges_text: bool) -> "RunPlan | None":
        """None for a flow in which no input reaches a matrix."""
        nodes = runnable_nodes(instance, with_language_head=has_language_head) if instance.pattern.exact else []
        multiplies = any(isinstance(node.op, ops.Affine) for node in nodes)
        return cls(instance, nodes, judges_text) if multiplies else None

    @property
    def media_input(self) -> ops.MediaInput | None:
        """None for a flow that reads only tokens."""
        return next((node.op for node in self.nodes if isinstance(node.op, ops.MediaInput)), None)

    @property
    def outputs(self) -> list[Node]:
        """What it feeds and what its heads give, or else the values that no step takes."""
        nodes, taken = self.nodes, {source for node in self.nodes for source in node.inputs}
        marked = list(filter(ops.is_output, nodes))
        return marked or [node for node in nodes if node not in taken and node.op.gives_token_rows]

    @property
    def multiply_adds_per_row(self) -> int:
        matrices = (weight for node in self.nodes if isinstance(node.op, ops.Affine) for weight in node.weights)
        return sum(math.prod(weight.shape) for weight in matrices)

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
    def reads_tokens(self) -> bool:
        return any(self._tables("tokens", "decoder_tokens"))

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


class Passes:
    """Forward passes of one plan. The scanner also scans each weight that it has not read before."""

    def __init__(self, plan: RunPlan, vectors: Mapping[Weight, Array], scanner: Scanner) -> None:
        self._instance = plan.instance
        self._vectors = {
            weight: vectors[weight].astype(np.float32) for weight in plan.small_weights() if weight in vectors
        }
        self._scanner = scanner

    def expect(self, nodes: Sequence[Node], count: Callable[[], int]) -> None:
        """Tell the progress bar of so many passes. It counts the first reading of each weight already."""

        def further_bytes() -> int:
            unread = {weight for stage in reading_order(nodes) for weight in stage} - self._scanner.done
            return max(count() * bytes_of(nodes) - sum(map(weight_bytes, unread)), 0)

        expect_more(further_bytes)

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
        """See `Forward`. By default all logits are kept."""
        kept = tokens.ids.size if whole_logits is None else whole_logits
        with stream or self._scanner.stream(reading_order(nodes)) as weights:
            yield from Forward(self._instance, nodes, self._vectors, weights, tokens, kept, input_rows, copies)


MakePasses = Callable[[RunPlan, Mapping[Weight, Array], Scanner], Passes]


@contextmanager
def passes_over(plan: RunPlan, store: Store, executor: Executor, threads: int, advance: Advance) -> Iterator[Passes]:
    """For passes that scan nothing."""
    with Scanner(store, ONLY_MULTIPLYING, {}, executor, threads, advance) as scanner:
        yield Passes(plan, read_vectors(store, plan.small_weights()), scanner)


def bytes_of(nodes: Sequence[Node]) -> int:
    """For a progress bar: what a pass over these nodes reads."""
    return sum(weight_bytes(weight) for stage in reading_order(nodes) for weight in stage)


def waves(first: Sequence[Sample], further: Iterable[Sample]) -> Iterator[list[Sample]]:
    """The inputs of each pass over the weights. All of `first` go into the first."""
    wave = list(first)
    for sample in further:
        if wave and sum(map(_rows, (*wave, sample))) > WAVE_TOKENS:
            yield wave
            wave = []
        wave.append(sample)
    yield wave


def _rows(sample: Sample) -> int:
    return max(sample.size, len(sample.media.values) if sample.media else 0)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The scan's own threads already use every core, and BLAS's would compete with them."""
    from threadpoolctl import threadpool_limits

    with PROCESS_SETTINGS, threadpool_limits(1, "blas"):
        yield
