"""Grouping the pieces of the run's weights into tasks.

The pieces are those that one process would read, so the results are the same to the last bit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby

import numpy as np

from dtype_lint.scan.batches import Piece, piece_bytes
from dtype_lint.weights.weight import ceil_div

# A smaller task costs more to send than to do. A larger one can keep the whole run waiting on one slow worker.
MIN_TASK_BYTES = 1 << 20
_MAX_TASK_BYTES = 64 << 20
_MAX_PIECES = 512
# Every task carries a copy of its layer's inputs, which all leave through one machine's network.
# So a task reads at least this many times their size, even if it is then larger than the limit above.
_BYTES_PER_INPUT_BYTE = 4


def share_out(pieces: Sequence[Piece], slots: int) -> Iterator[tuple[Piece, ...]]:
    """Groups of about equal size, one or a few for each slot. Each holds neighbours in the file, to share a request."""
    pieces = sorted(pieces, key=lambda piece: (piece.weight.tensor.file, piece.weight.tensor.begin))
    sizes = [max(piece_bytes(piece), 1) for piece in pieces]
    total = sum(sizes)
    smallest = max([MIN_TASK_BYTES, *(_BYTES_PER_INPUT_BYTE * input_bytes(piece) for piece in pieces)])
    wanted = slots * ceil_div(total, slots * _MAX_TASK_BYTES)
    count = max(min(wanted, total // smallest), ceil_div(len(pieces), _MAX_PIECES))
    middles = (end - size // 2 - 1 for end, size in zip(accumulate(sizes), sizes, strict=True))
    for _, group in groupby(zip(middles, pieces, strict=True), key=lambda pair: pair[0] * count // total):
        yield tuple(piece for _, piece in group)


def input_bytes(piece: Piece) -> int:
    return sum(inputs.nbytes for inputs in piece.product.inputs) if piece.product else 0


def with_own_inputs(piece: Piece) -> Piece:
    """A piece of a stack of experts, without the inputs of the experts that it does not cover."""
    if piece.product is None or not piece.weight.experts:
        return piece
    height = piece.weight.matrix[0] // piece.weight.experts
    covered = range(piece.start // height, ceil_div(piece.stop, height))
    nothing = np.empty((0, 0), np.float32)
    inputs = tuple(each if expert in covered else nothing for expert, each in enumerate(piece.product.inputs))
    return piece._replace(product=replace(piece.product, inputs=inputs))
