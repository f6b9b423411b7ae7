"""The scan and the run's multiplications, done by workers that read their own bytes."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from itertools import accumulate, groupby

import numpy as np
from msgspec.structs import replace

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.cluster.in_flight import InFlight, TaskQueue
from dtype_lint.cluster.job import WorkerJob, files_for_workers
from dtype_lint.cluster.workers import Workers
from dtype_lint.numerics.formats import Array
from dtype_lint.scan.batches import Batch, WeightPiece, piece_bytes, scan_batches, weight_bytes
from dtype_lint.scan.measure import Wanted
from dtype_lint.scan.scanner import Scanner
from dtype_lint.scan.stream import WeightStream
from dtype_lint.scan.tally import ScanPlan
from dtype_lint.scan.task import ScanResult, ScanTask
from dtype_lint.storage.store import Store
from dtype_lint.util.progress import Advance
from dtype_lint.weights.weight import Weight, ceil_div

# With several tasks each, workers finish at about the same time.
_TASKS_PER_SLOT = 8
# Progress moves, and a task is lost with its worker, in steps of about this size.
_MAX_SCAN_TASK_BYTES = 128 << 20
# A smaller task costs more to send than to do.
_MIN_TASK_BYTES = 1 << 20
# A larger task can keep the whole run waiting on one slow worker.
_MAX_RUN_TASK_BYTES = 64 << 20
_MAX_PIECES = 512
# Every task carries a copy of its layer's inputs, which all leave through one machine's network.
# So a task reads at least this many times their size, even if it is then larger than the limit above.
_BYTES_PER_INPUT_BYTE = 4


class ClusterScanner(Scanner):
    def __init__(
        self,
        store: Store,
        plan: ScanPlan,
        wanted: Mapping[Weight, Sequence[Wanted]],
        executor: Executor,
        threads: int,
        advance: Advance,
        *,
        workers: Workers,
    ) -> None:
        """`executor` is still this process's own pool of threads."""
        super().__init__(store, plan, wanted, executor, threads, advance)
        self.workers = workers
        self.in_flight = InFlight(workers, self._job, advance, self.result.merge)

    def __exit__(self, *_: object) -> None:
        self.in_flight.cancel()
        super().__exit__()

    def stream(self, stages: Sequence[Sequence[Weight]]) -> WeightStream:
        return _ClusterStream(self, [self.batches(weights) for weights in stages])

    def scan(self, weights: Sequence[Weight]) -> None:
        left = [weight for weight in weights if weight not in self.done]
        share = sum(map(weight_bytes, left)) // (_TASKS_PER_SLOT * self.workers.slots)
        batches = scan_batches(left, self.wanted, self.store, min(max(share, _MIN_TASK_BYTES), _MAX_SCAN_TASK_BYTES))
        self.in_flight.side.unsent.extend(ScanTask(self.plan, pieces) for pieces in batches)
        for result in self.in_flight.results(self.in_flight.side):
            self.result.merge(result)

    def _job(self, task: ScanTask) -> WorkerJob:
        weights = [piece.weight for piece in task.pieces]
        files = {tensor.file for weight in weights for tensor in (*weight.parts, *_codes_and_scales(weight))}
        return WorkerJob(files_for_workers(self.store, sorted(files), self.workers.check_id), task)


class _ClusterStream(WeightStream):
    """A layer needs the outputs of the one before, so all the workers share each layer's rows."""

    def __init__(self, scanner: ClusterScanner, stages: Sequence[Sequence[Batch]]) -> None:
        self._cluster = scanner
        super().__init__(scanner, stages)

    def _results(self, tasks: Sequence[ScanTask], *, is_new: bool) -> Iterator[ScanResult]:
        in_flight, slots = self._cluster.in_flight, self._cluster.workers.slots
        needed: list[WeightPiece] = []
        unreached: list[WeightPiece] = []
        for piece in (piece for task in tasks for piece in task.pieces):
            if _can_wait(piece):
                unreached.append(piece._replace(products=()))
            else:
                needed.append(_with_own_inputs(piece))
        if is_new:
            in_flight.side.unsent.extend(ScanTask(tasks[0].plan, pieces) for pieces in _share_out(unreached, slots))
        return in_flight.results(TaskQueue(ScanTask(tasks[0].plan, pieces) for pieces in _share_out(needed, slots)))

    def _is_downloaded(self, batch: Batch) -> bool:
        return False


def _can_wait(piece: WeightPiece) -> bool:
    """Whether the run can go on without it: no token reached its expert, and it cannot fail to decode.

    Only a further tensor, such as a group index, can show that a weight cannot be decoded, which stops the run.
    """
    is_reached = any(len(inputs) for product in piece.products for inputs in product.inputs)
    return not is_reached and set(piece.weight.parts) <= set(_codes_and_scales(piece.weight))


def _codes_and_scales(weight: Weight) -> list[Tensor]:
    return [weight.tensor, *(scale.tensor for scale in weight.scales)]


def _share_out(pieces: Sequence[WeightPiece], slots: int) -> Iterator[tuple[WeightPiece, ...]]:
    """Groups of about equal size, one or a few for each slot. Each holds neighbours in the file, to share a request.

    The pieces are those that one process would read, so the results are the same to the last bit.
    """
    pieces = sorted(pieces, key=lambda piece: (piece.weight.tensor.file, piece.weight.tensor.begin))
    sizes = [max(piece_bytes(piece), 1) for piece in pieces]
    total = sum(sizes)
    smallest = max([_MIN_TASK_BYTES, *(_BYTES_PER_INPUT_BYTE * _input_bytes(piece) for piece in pieces)])
    wanted = slots * ceil_div(total, slots * _MAX_RUN_TASK_BYTES)
    count = max(min(wanted, total // smallest), ceil_div(len(pieces), _MAX_PIECES))
    middles = (end - size // 2 - 1 for end, size in zip(accumulate(sizes), sizes, strict=True))
    for _, group in groupby(zip(middles, pieces, strict=True), key=lambda pair: pair[0] * count // total):
        yield tuple(piece for _, piece in group)


def _input_bytes(piece: WeightPiece) -> int:
    return sum(inputs.nbytes for product in piece.products for inputs in product.inputs)


def _with_own_inputs(piece: WeightPiece) -> WeightPiece:
    """A piece of a stack of experts, without the inputs of the experts that it does not cover."""
    if not piece.weight.experts:
        return piece
    height = piece.weight.matrix[0] // piece.weight.experts
    covered = range(piece.start // height, ceil_div(piece.stop, height))
    nothing = np.empty((0, 0), np.float32)

    def own(inputs: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(tokens if expert in covered else nothing for expert, tokens in enumerate(inputs))

    return piece._replace(products=tuple(replace(product, inputs=own(product.inputs)) for product in piece.products))
