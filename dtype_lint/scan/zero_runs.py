"""Runs of zero bytes in a stored tensor. Bytes are searched because zeroed integer codes do not decode to zeros."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels.searches import has_zero_block
from dtype_lint.weights.weight import Weight

# Only the first word of each block is tested, unless it is zero.
_BLOCK = 1024
_WORD = 8
# A shorter run may hold no whole block, so it is found only at the ends of a read.
SHORTEST_RUN = 2 * _BLOCK
_KEPT_RUNS = 16


class ZeroRuns(Struct, frozen=True):
    # Byte offsets in the tensor, in order: the runs at its two ends, and the longest of the others.
    runs: tuple[range, ...]
    # The share of zeros near the runs but outside them. It is high in a pruned matrix.
    scattered: float


class ZeroRunTally:
    def __init__(self, weight: Weight) -> None:
        self._weight = weight
        self._item = max(DTYPES[weight.tensor.dtype].bits // 8, 1)
        self._runs: list[range] = []
        # Of the reads that held a run: their bytes, and how many of those were zeros.
        self._searched = self._zeros = 0

    def add(self, tensor: Tensor, offset: int, raw: Array) -> None:
        """Reads must come in the order of their offsets. Scales and zero points are passed over."""
        size = raw.size
        if not size or tensor.name != self._weight.key:
            return
        ends_hold_data = any(raw[: self._item].data) and any(raw[-self._item :].data)
        if ends_hold_data and not has_zero_block(raw, _BLOCK):
            return
        runs = list(_runs_in(raw, self._item))
        if runs:
            # One zero byte is an ordinary value among codes of 8 bits or fewer, so those are counted in pairs.
            unit = max(self._item, 2)
            units = raw[: size - size % unit].view(f"u{unit}")
            self._searched += units.nbytes
            self._zeros += units.nbytes - int(np.count_nonzero(units)) * unit
        for begin, end in runs:
            self._append(range(offset + begin, offset + end))

    def merge(self, other: "ZeroRunTally") -> None:
        """Take in the tally of the bytes that come next."""
        self._searched += other._searched
        self._zeros += other._zeros
        for run in other._runs:
            self._append(run)

    def finish(self) -> ZeroRuns | None:
        if not self._runs:
            return None
        longest = sorted((run for run in self._runs if len(run) >= SHORTEST_RUN), key=len, reverse=True)
        at_ends = (run for run in self._runs if run.start == 0 or run.stop == self._weight.tensor.nbytes)
        reported = {*longest[:_KEPT_RUNS], *at_ends}
        if not reported:
            return None
        # A run shorter than a row may be pruned columns, unless no other row has one.
        row = self._weight.stored_row_bytes
        in_runs = sum(len(run) for run in self._runs if len(run) >= row or len(self._runs) == 1)
        scattered = max(self._zeros - in_runs, 0) / max(self._searched - in_runs, 1)
        return ZeroRuns(tuple(sorted(reported, key=lambda run: run.start)), scattered)

    def _append(self, run: range) -> None:
        last = self._runs[-1] if self._runs else None
        if last and run.start <= last.stop:
            self._runs[-1] = range(last.start, max(last.stop, run.stop))
        else:
            self._runs.append(run)


def zero_runs_by_row(weights: Sequence[Weight], raw: Array) -> dict[int, ZeroRuns | None]:
    """Each row of `raw` holds the one-byte codes of one weight. Rows that cannot have a run are left out."""
    blocks = raw[:, : raw.shape[1] // _BLOCK * _BLOCK].reshape(len(raw), raw.shape[1] // _BLOCK, _BLOCK)
    suspects = (raw[:, 0] == 0) | (raw[:, -1] == 0) | (blocks[:, :, :_WORD].max(axis=2, initial=0) == 0).any(axis=1)
    by_row = {}
    for row in np.flatnonzero(suspects).tolist():
        tally = ZeroRunTally(weights[row])
        tally.add(weights[row].tensor, 0, raw[row])
        by_row[row] = tally.finish()
    return by_row


def _runs_in(raw: Array, item: int) -> Iterator[tuple[int, int]]:
    """The run at the start, those that hold a whole block, and the one at the end. They may overlap."""
    size = raw.size

    def zeros_in(window: bytes) -> int:
        return (len(window) - len(window.lstrip(b"\0"))) // item * item

    def after(offset: int) -> int:
        return offset + zeros_in(raw[offset : offset + SHORTEST_RUN].tobytes())

    def before(offset: int) -> int:
        return offset - zeros_in(raw[max(offset - SHORTEST_RUN, 0) : offset].tobytes()[::-1])

    if end := after(0):
        yield 0, end
    blocks = raw[: size - size % _BLOCK].view(np.uint64).reshape(-1, _BLOCK // _WORD)
    suspects = np.flatnonzero(blocks[:, 0] == 0)
    empty = suspects[~blocks[suspects].any(axis=1)]
    if empty.size:
        gaps = np.flatnonzero(np.diff(empty) > 1)
        for first, last in zip(empty[np.r_[0, gaps + 1]].tolist(), empty[np.r_[gaps, -1]].tolist(), strict=True):
            yield before(first * _BLOCK), after((last + 1) * _BLOCK)
    if (begin := before(size)) < size:
        yield begin, size
