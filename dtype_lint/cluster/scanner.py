"""The scan and the run's multiplications, done by workers that read their own bytes."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.cluster.files import files_for_workers
from dtype_lint.cluster.in_flight import InFlight, TaskQueue
from dtype_lint.cluster.job import Job
from dtype_lint.cluster.sharing import MIN_TASK_BYTES, input_bytes, share_out, with_own_inputs
from dtype_lint.cluster.workers import Workers
from dtype_lint.scan.batches import Batch, Piece, scan_batches, weight_bytes
from dtype_lint.scan.measure import Wanted
from dtype_lint.scan.scanner import Scanner
from dtype_lint.scan.stream import WeightStream
from dtype_lint.scan.tally import ScanPlan
from dtype_lint.scan.task import ScanResult, ScanTask
from dtype_lint.storage.store import Store
from dtype_lint.util.progress import Advance
from dtype_lint.weights.weight import Weight

# With several tasks each, workers finish at about the same time.
_TASKS_PER_SLOT = 8
# Progress moves, and a task is lost with its worker, in steps of about this size.
_MAX_TASK_BYTES = 128 << 20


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
        return _ClusterStream(self, stages)

    def scan(self, weights: Sequence[Weight]) -> None:
        left = [weight for weight in weights if weight not in self.done]
        share = sum(map(weight_bytes, left)) // (_TASKS_PER_SLOT * self.workers.slots)
        batches = scan_batches(left, self.wanted, self.store, min(max(share, MIN_TASK_BYTES), _MAX_TASK_BYTES))
        self.in_flight.side.unsent.extend(ScanTask(self.plan, pieces) for pieces in batches)
        for result in self.in_flight.results(self.in_flight.side):
            self.result.merge(result)

    def _job(self, task: ScanTask) -> Job:
        weights = [piece.weight for piece in task.pieces]
        files = {tensor.file for weight in weights for tensor in (*weight.parts, *_codes_and_scales(weight))}
        return Job(files_for_workers(self.store, sorted(files), self.workers.check_id), task)


class _ClusterStream(WeightStream):
    """A layer needs the outputs of the one before, so all the workers share each layer's rows."""

    def __init__(self, scanner: ClusterScanner, stages: Sequence[Sequence[Weight]]) -> None:
        self._cluster = scanner
        super().__init__(scanner, stages)

    def _results(self, tasks: Sequence[ScanTask], *, is_new: bool) -> Iterator[ScanResult]:
        in_flight, slots = self._cluster.in_flight, self._cluster.workers.slots
        needed: list[Piece] = []
        unreached: list[Piece] = []
        for piece in (piece for task in tasks for piece in task.pieces):
            if _can_wait(piece):
                unreached.append(piece._replace(product=None))
            else:
                needed.append(with_own_inputs(piece))
        if is_new:
            in_flight.side.unsent.extend(ScanTask(tasks[0].plan, pieces) for pieces in share_out(unreached, slots))
        return in_flight.results(TaskQueue(ScanTask(tasks[0].plan, pieces) for pieces in share_out(needed, slots)))

    def _is_downloaded(self, batch: Batch) -> bool:
        return False


def _can_wait(piece: Piece) -> bool:
    """Whether it is of an expert that no token reached, and reading it could not stop the run.

    A further tensor, such as a group index, can show that the weight cannot be decoded, which does stop the run.
    """
    return not input_bytes(piece) and set(piece.weight.parts) <= set(_codes_and_scales(piece.weight))


def _codes_and_scales(weight: Weight) -> list[Tensor]:
    return [weight.tensor, *(scale.tensor for scale in weight.scales)]
