"""Reading weights in the order of a forward pass: each is multiplied and scanned in one reading."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.scan.batches import Batch, can_be_prefetched
from dtype_lint.scan.product import Product
from dtype_lint.scan.tally import ONLY_MULTIPLYING
from dtype_lint.scan.task import ScanResult, ScanTask
from dtype_lint.storage.memory import MemoryReader, prefetch
from dtype_lint.storage.store import Reader
from dtype_lint.util.threads import ThreadPool
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.weight import Undecodable, Weight

if TYPE_CHECKING:
    from dtype_lint.scan.scanner import Scanner

_DOWNLOADS_AHEAD = 8
Item = TypeVar("Item")


class WeightStream:
    def __init__(self, scanner: "Scanner", stages: Sequence[Sequence[Batch]]) -> None:
        """Each call of `multiply` takes the weights of the next stage."""
        self._scanner = scanner
        self._stages = deque(stages)
        self._to_download = deque(batch for stage in self._stages for batch in stage if self._is_downloaded(batch))
        self._downloads: deque[Future[MemoryReader]] = deque()
        self._downloader = ThreadPool(_DOWNLOADS_AHEAD, "dtype-lint-download")

    def __enter__(self) -> Self:
        try:
            self._download_ahead()
        except BaseException:
            # After Ctrl-C here, `with` would not stop the downloads that have begun.
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._downloader.shutdown(wait=False, cancel_futures=True)

    def stretch(self, table: Weight, start: int, stop: int) -> Array:
        with self._scanner.store.reader() as reader:
            return table.dense(TensorReader(reader), start, stop)

    def rows(self, table: Weight, ids: Array) -> Array:
        """Some rows of an embedding. They are read by themselves, since a tied table is needed again at the end."""

        def read(row: int) -> Array:
            return self.stretch(table, row, row + 1).ravel()

        wanted, places = np.unique(ids, return_inverse=True)
        spread = self._downloader.map if self._scanner.store.is_remote(table.tensor.file) else map
        rows: Array = np.stack(list(spread(read, wanted.tolist())))[places]
        return rows

    def matrix(self, weight: Weight) -> Array:
        """The next stage's only weight, for a step that uses each of its values far more often than it is read."""
        return self.multiply([{weight: Product.identity(weight)}])[0][weight.key][0]

    def in_threads(self, work: Callable[[Item], None], items: Sequence[Item]) -> None:
        for _ in self._scanner.executor.map(work, items):
            pass

    def multiply(self, copies: Sequence[Mapping[Weight, Product]]) -> list[dict[str, list[Array]]]:
        """For each copy of the tokens and by `Weight.key`, an array of [outputs, tokens] for each of its matrices."""
        scanner, weights = self._scanner, copies[0].keys()
        outputs = [{weight.key: _empty_outputs(weight, product) for weight, product in copy.items()} for copy in copies]
        is_new = scanner.done.isdisjoint(weights)
        tasks = [self._task(batch, copies, is_new=is_new) for batch in self._stages.popleft()]
        for result in self._results(tasks, is_new=is_new):
            for copy, key, share in result.products:
                outputs[copy][key][share.expert][share.first :][: len(share.values)] += share.values
            if is_new:
                scanner.result.merge(result)
        if is_new:
            scanner.done.update(weights)
        for weight in weights:
            if (scan := scanner.result.scans.get(weight.key)) and scan.skip_reason:
                raise Undecodable(f"{weight.key} cannot be decoded: {scan.skip_reason}")
        return outputs

    def _task(self, batch: Batch, copies: Sequence[Mapping[Weight, Product]], *, is_new: bool) -> ScanTask:
        """A weight that was scanned before is only multiplied."""
        pieces = tuple(
            piece._replace(products=tuple(copy[piece.weight] for copy in copies), wanted=piece.wanted if is_new else ())
            for piece in batch
        )
        return ScanTask(self._scanner.plan if is_new else ONLY_MULTIPLYING, pieces)

    def _results(self, tasks: Sequence[ScanTask], *, is_new: bool) -> Iterator[ScanResult]:
        running: deque[Future[ScanResult]] = deque()
        for task in tasks:
            most, work = self._most_running(task), self._work(task)
            if len(tasks) == 1 and task.pieces[0].weight.rows_are_contiguous:
                yield work()
                continue
            running.append(self._scanner.executor.submit(work))
            if len(running) > most:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def _most_running(self, task: ScanTask) -> int:
        """A task holds its download in memory."""
        return _DOWNLOADS_AHEAD // 2 if self._is_downloaded(task.pieces) else 2 * self._scanner.threads

    def _work(self, task: ScanTask) -> Callable[[], ScanResult]:
        open_reader = self._opener(task)

        def work() -> ScanResult:
            with open_reader() as reader:
                return task.run_on(reader, self._scanner.on_bytes)

        return work

    def _opener(self, task: ScanTask) -> Callable[[], Reader]:
        """Tasks must ask in their order. Another thread can then open the reader."""
        if not self._is_downloaded(task.pieces):
            return partial(self._scanner.store.reader, [span for piece in task.pieces for span in piece.spans()])
        download = self._downloads.popleft()
        self._download_ahead()
        return download.result

    def _download_ahead(self) -> None:
        while self._to_download and len(self._downloads) < _DOWNLOADS_AHEAD:
            spans = [span for piece in self._to_download.popleft() for span in piece.spans()]
            self._downloads.append(self._downloader.submit(prefetch, self._scanner.store, spans))

    def _is_downloaded(self, batch: Batch) -> bool:
        return can_be_prefetched(batch, self._scanner.store)


def _empty_outputs(weight: Weight, product: Product) -> list[Array]:
    count = weight.matrix[1] if product.transposed else weight.matrix[0] // len(product.inputs)
    widths = (len(inputs) if product.full_tokens is None else product.full_tokens + 2 for inputs in product.inputs)
    return [np.zeros((count, width), np.float32) for width in widths]
