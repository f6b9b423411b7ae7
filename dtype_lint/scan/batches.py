"""Cutting weights into pieces, and grouping the pieces into the batches that tasks read."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from dtype_lint.scan.measure import Wanted
from dtype_lint.scan.product import Product
from dtype_lint.storage.store import Span, Store
from dtype_lint.weights.weight import Weight, ceil_div

_LOCAL_BYTES = 32 << 20
_LOCAL_WEIGHTS = 512
_TINY_BYTES = 48 << 10
# Each remote batch costs a few requests, so there are only enough to keep every connection busy.
_REMOTE_BATCHES = 16
_REMOTE_BYTES = (4 << 20, 2 << 30)
# A larger weight would leave the other threads idle, so its rows are shared out.
_SPLIT_BYTES = 256 << 20
_MAX_PIECES = 8
# A forward pass cuts weights into pieces of this size. It is fixed, so that rounding does not depend on the threads.
_PIECE_BYTES = 8 << 20
# In a forward pass, smaller work is not worth handing to another thread.
_LOCAL_STAGE_BYTES = 1 << 20


class WeightPiece(NamedTuple):
    """Rows [start, stop) of a weight."""

    weight: Weight
    start: int
    stop: int
    wanted: tuple[Wanted, ...] = ()
    # One for each copy of the tokens that a forward pass carries.
    products: tuple[Product, ...] = ()

    @property
    def is_whole(self) -> bool:
        return self.stop - self.start == self.weight.matrix[0]

    def spans(self) -> Iterator[Span]:
        return self.weight.spans(self.start, self.stop)


Batch = tuple[WeightPiece, ...]


def weight_bytes(weight: Weight) -> int:
    """What the scan reads of it. The scales of a weight that cannot be decoded are still audited."""
    tensors = weight.parts if weight.skip_reason is None else [scale.tensor for scale in weight.scales]
    return sum([tensor.end - tensor.begin for tensor in tensors])


def piece_bytes(piece: WeightPiece) -> int:
    if piece.is_whole:
        return weight_bytes(piece.weight)
    return weight_bytes(piece.weight) * (piece.stop - piece.start) // piece.weight.matrix[0]


def split_rows(weight: Weight, count: int, wanted: Sequence[Wanted]) -> list[WeightPiece]:
    rows = weight.matrix[0]
    count = max(min(count, rows), 1)
    edges = [rows * part // count for part in range(count + 1)]
    return [WeightPiece(weight, start, stop, tuple(wanted)) for start, stop in pairwise(edges)]


def is_interpreter_bound(batch: Sequence[WeightPiece], store: Store) -> bool:
    """On tiny weights two threads are slower than one: they spend their time handing over the GIL."""
    size = sum(piece.weight.tensor.nbytes for piece in batch)
    return not store.is_remote(batch[0].weight.tensor.file) and size < _TINY_BYTES * len(batch)


def can_be_prefetched(batch: Batch, store: Store) -> bool:
    """A large weight whose rows cannot be split is streamed instead, so that memory stays small."""
    return store.is_remote(batch[0].weight.tensor.file) and sum(map(piece_bytes, batch)) <= 2 * _PIECE_BYTES


def scan_batches(
    weights: Sequence[Weight], wanted: Mapping[Weight, Sequence[Wanted]], store: Store, batch_bytes: int | None = None
) -> list[Batch]:
    """For reading in any order: pieces of large weights, then modules that are neighbours on disk, largest first."""
    modules = defaultdict(list)
    large: list[Batch] = []
    for weight in weights:
        measures = wanted.get(weight, ())
        if weight.tensor.nbytes > _SPLIT_BYTES and weight.has_values and weight.rows_are_contiguous:
            count = min(ceil_div(weight.tensor.nbytes, _SPLIT_BYTES), _MAX_PIECES)
            large += [(piece,) for piece in split_rows(weight, count, measures)]
        else:
            modules[weight.module].append(WeightPiece(weight, 0, weight.matrix[0], tuple(measures)))
    low, high = _REMOTE_BYTES
    is_remote = any(map(store.is_remote, store.files))
    remote_bytes = min(max(sum(map(weight_bytes, weights)) // _REMOTE_BATCHES, low), high) if is_remote else 0

    def is_full(batch: list[WeightPiece], size: int) -> bool:
        if batch_bytes is None and store.is_remote(batch[-1].weight.tensor.file):
            return size >= remote_bytes
        return size >= (batch_bytes or _LOCAL_BYTES) or len(batch) >= _LOCAL_WEIGHTS

    sized = _fill(sorted(modules.values(), key=_position), is_full)
    return large + [batch for batch, _ in sorted(sized, key=lambda pair: -pair[1])]


def stage_batches(weights: Sequence[Weight], wanted: Mapping[Weight, Sequence[Wanted]], store: Store) -> list[Batch]:
    """For the weights that a forward pass needs at once. All threads share them, so the batches are small."""

    def is_full(batch: list[WeightPiece], size: int) -> bool:
        return size >= (_PIECE_BYTES // 2 if store.is_remote(batch[-1].weight.tensor.file) else _LOCAL_STAGE_BYTES)

    pieces = (piece for weight in weights for piece in split_rows(weight, _piece_count(weight), wanted.get(weight, ())))
    return [batch for batch, _ in _fill(([piece] for piece in pieces), is_full)]


def _piece_count(weight: Weight) -> int:
    """One, or else an even number, which two threads can share equally."""
    size = weight_bytes(weight)
    if size <= _PIECE_BYTES or not weight.rows_are_contiguous:
        return 1
    return 2 * ceil_div(size, 2 * _PIECE_BYTES)


def _position(module: list[WeightPiece]) -> tuple[str, int]:
    largest = module[0].weight.tensor
    for piece in module[1:]:
        largest = max(largest, piece.weight.tensor, key=lambda tensor: tensor.nbytes)
    return largest.file, largest.begin


def _fill(
    groups: Iterable[list[WeightPiece]], is_full: Callable[[list[WeightPiece], int], bool]
) -> Iterator[tuple[Batch, int]]:
    """Batches of whole groups in order, each with its size in bytes."""
    batch: list[WeightPiece] = []
    size = 0
    for group in groups:
        batch += group
        size += sum(map(piece_bytes, group))
        if is_full(batch, size):
            yield tuple(batch), size
            batch, size = [], 0
    if batch:
        yield tuple(batch), size
