"""Reading a model and its reference in step, so that one reading serves both runs and the comparison of the weights.

The model's run leads. When it needs a stage whose weights have partners, the reference's run goes on until it needs
those. Each task then takes the same rows of both.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, compress, count

import numpy as np

from dtype_lint.reference.weights.blocks import block_height
from dtype_lint.reference.weights.in_pieces import PieceMeasurer
from dtype_lint.scan.batches import Batch, WeightPiece
from dtype_lint.scan.scanner import Scanner
from dtype_lint.scan.stream import WeightStream
from dtype_lint.scan.task import ScanResult, ScanTask
from dtype_lint.weights.weight import Weight

Stages = Sequence[Sequence[Weight]]


def paired_stages(ours: Stages, theirs: Stages, measurer: PieceMeasurer) -> list[bool]:
    """For each of their stages, whether our stage of that number holds the partners of its weights."""
    return [
        len(own) == len(other) and all(pair in measurer.pairs for pair in zip(own, other, strict=True))
        for own, other in zip(ours, theirs, strict=False)
    ]


class LeadingStream(WeightStream):
    """The model's weights. `following` has the reference's."""

    def __init__(
        self, scanners: tuple[Scanner, Scanner], stages: tuple[Stages, Stages], measurer: PieceMeasurer
    ) -> None:
        paired = paired_stages(*stages, measurer)
        ours, theirs = (list(map(scanner.batches, own)) for scanner, own in zip(scanners, stages, strict=True))
        for number in compress(count(), paired):
            partners = dict(zip(stages[1][number], stages[0][number], strict=True))
            theirs[number] = [batch for batch in map(_in_whole_blocks, theirs[number]) if batch]
            ours[number] = [
                tuple(_same_rows(piece, partners[piece.weight], scanners[0]) for piece in batch)
                for batch in theirs[number]
            ]
        super().__init__(scanners[0], ours)
        self.following = _FollowingStream(scanners[1], theirs, paired, self, measurer)
        # The steps of the reference's run, which takes its weights from `following`.
        self.their_steps: Iterator[object] = iter(())
        self._paired = deque(paired)

    def _results(self, tasks: Sequence[ScanTask], *, is_new: bool) -> Iterator[ScanResult]:
        if self._paired and self._paired.popleft():
            self.following.our_tasks = deque(tasks)
            for _ in self.their_steps:
                if not self.following.our_tasks:
                    break
            # They are left over only if the reference's run has failed.
            if not self.following.our_tasks:
                return self.following.take_our_results()
        return super()._results(tasks, is_new=is_new)


class _FollowingStream(WeightStream):
    def __init__(
        self,
        scanner: Scanner,
        stages: Sequence[Sequence[Batch]],
        paired: Sequence[bool],
        leader: WeightStream,
        measurer: PieceMeasurer,
    ) -> None:
        super().__init__(scanner, stages)
        self.our_tasks: deque[ScanTask] = deque()
        self._our_results: list[ScanResult] = []
        self._paired = deque(paired)
        self._is_paired = False
        self._leader = leader
        self._measurer = measurer

    def take_our_results(self) -> Iterator[ScanResult]:
        results, self._our_results = self._our_results, []
        return iter(results)

    def _results(self, tasks: Sequence[ScanTask], *, is_new: bool) -> Iterator[ScanResult]:
        self._is_paired = self._paired.popleft()
        yield from super()._results(tasks, is_new=is_new)
        self._measurer.finish_pieces()

    def _most_running(self, task: ScanTask) -> int:
        own = super()._most_running(task)
        return min(own, self._leader._most_running(self.our_tasks[0])) if self._is_paired else own

    def _work(self, task: ScanTask) -> Callable[[], ScanResult]:
        if not self._is_paired:
            return super()._work(task)
        our_task, our_result, result = self.our_tasks.popleft(), ScanResult(), ScanResult()
        self._our_results.append(our_result)
        open_ours, open_theirs = self._leader._opener(our_task), self._opener(task)

        def work() -> ScanResult:
            with open_ours() as our_reader, open_theirs() as reader, np.errstate(all="ignore"):
                for our_piece, piece in zip(our_task.pieces, task.pieces, strict=True):
                    ours = our_task.tiles(
                        our_piece, our_reader, self._leader._scanner.on_bytes, our_result, are_kept=True
                    )
                    theirs = task.tiles(piece, reader, self._scanner.on_bytes, result, are_kept=True)
                    self._measurer.see(self._measurer.pairs[our_piece.weight, piece.weight], piece.start, ours, theirs)
                    for _ in chain(ours, theirs):
                        pass  # the runs also need the tiles that the comparison did not take
            return result

        return work


def _in_whole_blocks(batch: Batch) -> Batch:
    def edge(piece: WeightPiece, row: int) -> int:
        rows, width = piece.weight.matrix
        return row if row == rows else row - row % block_height(width)

    pieces = (piece._replace(start=edge(piece, piece.start), stop=edge(piece, piece.stop)) for piece in batch)
    return tuple(piece for piece in pieces if piece.start < piece.stop)


def _same_rows(piece: WeightPiece, weight: Weight, scanner: Scanner) -> WeightPiece:
    return WeightPiece(weight, piece.start, piece.stop, tuple(scanner.wanted.get(weight, ())))
