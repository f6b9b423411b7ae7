"""One unit of the scan's work, and its result. Both can be pickled, and results merge in any order."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import numpy as np
from msgspec import Struct, field

from dtype_lint.errors import SourceError
from dtype_lint.scan.batches import WeightPiece
from dtype_lint.scan.measure import Measured
from dtype_lint.scan.product import OutputShare, ProductTally
from dtype_lint.scan.small_weights import runs_of_small, scan_together, stackable_groups
from dtype_lint.scan.tally import ScanPlan, WeightScan, WeightTally
from dtype_lint.storage.memory import MemoryReader, read_stretches
from dtype_lint.storage.store import Reader, Store
from dtype_lint.weights.tile import Tile

OnBytes = Callable[[int], None]


def _ignore(_: int) -> None:
    pass


class ScanResult(Struct):
    # By `Weight.key`.
    scans: dict[str, WeightScan] = field(default_factory=dict)
    measured: dict[Hashable, Measured] = field(default_factory=dict)
    # Tallies of weights whose other rows have not arrived yet, by `Weight.key` and by their rows.
    pieces: dict[str, dict[range, WeightTally]] = field(default_factory=dict)
    # `merge` leaves these out, because the forward pass takes them from each task's result at once.
    # Each is for one copy of the tokens, by its number, and for one weight, by its key.
    products: list[tuple[int, str, OutputShare]] = field(default_factory=list)

    def add(self, tally: WeightTally) -> None:
        self.scans[tally.weight.key], measured = tally.finish()
        for wanted, result in measured:
            self._add_measured(wanted.key, result)

    def merge(self, other: "ScanResult") -> None:
        self.scans.update(other.scans)
        for key, result in other.measured.items():
            self._add_measured(key, result)
        for name, pieces in other.pieces.items():
            for rows, tally in pieces.items():
                self._join(name, rows, tally)

    def _add_measured(self, key: Hashable, result: Measured) -> None:
        self.measured[key] = self.measured[key].merged(result) if key in self.measured else result

    def _join(self, name: str, rows: range, tally: WeightTally) -> None:
        """Neighbouring pieces are joined as soon as both are here, so few are held at a time."""
        pieces = self.pieces.setdefault(name, {})
        with np.errstate(all="ignore"):
            for other in list(pieces):
                if other.stop == rows.start:
                    pieces[other].merge(tally)
                    rows, tally = range(other.start, rows.stop), pieces.pop(other)
                elif other.start == rows.stop:
                    tally.merge(pieces.pop(other))
                    rows = range(rows.start, other.stop)
            if len(rows) < tally.weight.matrix[0]:
                pieces[rows] = tally
                return
            del self.pieces[name]
            self.add(tally)


class UnfinishedTask(SourceError):
    """A read failed during a task."""

    # The weights that the task had finished by then.
    result: ScanResult


@contextmanager
def _attached_to_failure(result: ScanResult) -> Iterator[None]:
    try:
        yield
    except SourceError as cause:
        unfinished = UnfinishedTask(str(cause))
        unfinished.result = result
        raise unfinished from cause


class ScanTask(Struct, frozen=True):
    plan: ScanPlan
    pieces: tuple[WeightPiece, ...]

    def run(self, store: Store, on_bytes: OnBytes = _ignore) -> ScanResult:
        with store.reader(span for piece in self.pieces for span in piece.spans()) as reader:
            return self.run_on(reader, on_bytes)

    def run_on(self, reader: Reader, on_bytes: OnBytes = _ignore) -> ScanResult:
        result = ScanResult()
        with np.errstate(all="ignore"), _attached_to_failure(result):
            for pieces, are_small in runs_of_small(self.pieces):
                if are_small:
                    self._scan_small(pieces, reader, on_bytes, result)
                else:
                    self._scan_singly(pieces, reader, on_bytes, result)
        return result

    def _scan_small(self, pieces: list[WeightPiece], reader: Reader, on_bytes: OnBytes, result: ScanResult) -> None:
        spans = [(tensor.file, tensor.begin, tensor.end) for piece in pieces for tensor in piece.weight.parts]
        on_bytes(sum(end - begin for _, begin, end in spans))
        held = MemoryReader(read_stretches(reader, spans))
        for group in stackable_groups(pieces):
            if scanned := scan_together(group, self.plan, held):
                result.merge(ScanResult(*scanned))
            else:
                self._scan_singly(group, held, _ignore, result)

    def _scan_singly(self, pieces: list[WeightPiece], reader: Reader, on_bytes: OnBytes, result: ScanResult) -> None:
        for piece in pieces:
            for _ in self.tiles(piece, reader, on_bytes, result):
                pass

    def tiles(
        self, piece: WeightPiece, reader: Reader, on_bytes: OnBytes, result: ScanResult, *, are_kept: bool = False
    ) -> Iterator[Tile]:
        """Scans one of its pieces as the tiles are taken. After the last of them, the piece is in `result`."""
        weight, tally = piece.weight, WeightTally(piece.weight, self.plan, piece.wanted)
        products = [ProductTally(product, weight, piece.start, piece.stop) for product in piece.products]
        yield from tally.tiles(reader, piece.start, piece.stop, on_bytes, products, are_kept=are_kept)
        for copy, product in enumerate(products):
            result.products += [(copy, weight.key, share) for share in product.finish()]
        if piece.is_whole:
            result.add(tally)
        else:
            result.pieces.setdefault(weight.key, {})[range(piece.start, piece.stop)] = tally
