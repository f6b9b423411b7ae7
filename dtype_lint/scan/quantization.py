"""What quantizing one plain matrix with a format's real scaling would cost, from one reading of it.

FP8 and NVFP4 take a scale from the matrix's largest value, so nothing can be rounded until all of it has been read.
Which rows and blocks become zero then follows from their largest magnitudes. The rounding error is measured on a
sample of rows. MXFP4's scales are local, so every row is rounded as it is read.
"""

import numpy as np
from msgspec import Struct, field

from dtype_lint.numerics.formats import BF16, E4M3, FP16, FP32, Array
from dtype_lint.numerics.kernels.quantize import NUMBER_BITS, as_floats, count_peaks, magnitudes, rounding_energy
from dtype_lint.numerics.kernels.rows import Coding
from dtype_lint.numerics.quantizers import becomes_zero, largest_code
from dtype_lint.numerics.targets import MXFP4, NVFP4, Target
from dtype_lint.scan.row_sample import RowSample
from dtype_lint.scan.values import Offenders
from dtype_lint.weights.tile import RowTile, Tile
from dtype_lint.weights.weight import Weight, ceil_div, row_chunks

# The worst relative error of an NVFP4 block whose scale is a normal E4M3 number: values halfway
# between codes 4 and 6.
_NVFP4_WORST_ERROR = 0.2
# Stands in for a squared relative error of zero, which has no logarithm.
_NEGLIGIBLE = 1e-12


class QuantizationLoss(Struct):
    peak: Offenders
    # The smallest global scale, for the formats that have one.
    scale: float | None
    live_rows: int
    mean_square: float
    # The length of the change to the whole matrix, relative to its length.
    error: float = 0.0
    # None where a bound showed it to be under the threshold.
    median_error: float | None = None
    lost_rows: Offenders = field(default_factory=Offenders)
    lost_blocks: Offenders = field(default_factory=Offenders)
    live_blocks: int = 0


class _BlockLosses(Struct):
    """What becomes of the blocks of one matrix. Those that are zero already do not count."""

    live: int = 0
    smallest_peak: float = np.inf
    lost: Offenders = field(default_factory=Offenders)


class BlockPeaks:
    """A histogram of the largest magnitudes of a matrix's blocks, which shows the blocks that any global scale loses.

    Each bf16 or fp16 value has a bin to itself. Wider values share a bin with those within 0.1% of them.
    """

    def __init__(self, dtype: str) -> None:
        self._shift = FP32.mantissa_bits - (BF16 if dtype == "BF16" else FP16).mantissa_bits
        # Only the bins from the smallest peak to the largest are stored. `count_peaks` describes them.
        self._lowest = 0
        self._bins: Array = np.zeros((0, 2), np.uint64)

    def add(self, peaks: Array, first: int) -> None:
        """The finite float32 peaks of blocks that are numbered from `first`."""
        bits = peaks.view(np.uint32)
        if largest := int(bits.max()):
            # Subtracting 1 wraps the zeros round to the top.
            smallest = int(bits.min()) or int((bits - np.uint32(1)).min()) + 1
            self._cover(smallest >> self._shift, (largest >> self._shift) + 1)
            count_peaks(peaks, first, self._shift, self._lowest, self._bins)

    def merge(self, other: "BlockPeaks") -> None:
        if len(other._bins):
            ours = self._cover(other._lowest, other._lowest + len(other._bins))
            ours[:, 0] += other._bins[:, 0]
            ours[:, 1] = np.maximum(ours[:, 1], other._bins[:, 1])

    def bins(self) -> tuple[Array, Array, Array]:
        """For each bin in use, in rising order: its count, its largest peak, and the first block with that peak."""
        used = np.flatnonzero(self._bins[:, 0])
        counts, ranks = self._bins[used].T
        bits = (used + self._lowest).astype(np.uint64) << self._shift | ranks >> NUMBER_BITS
        return counts, bits.astype(np.uint32).view(np.float32), ~ranks & ((1 << NUMBER_BITS) - 1)

    def _cover(self, start: int, stop: int) -> Array:
        """Bins [start, stop), which are added if they are not stored yet."""
        bins, lowest = self._bins, self._lowest if len(self._bins) else start
        if start < lowest or stop > lowest + len(bins):
            self._lowest = min(start, lowest)
            self._bins = np.zeros((max(stop, lowest + len(bins)) - self._lowest, 2), np.uint64)
            self._bins[lowest - self._lowest :][: len(bins)] = bins
        return self._bins[start - self._lowest : stop - self._lowest]


class QuantizationTally:
    """Stacked experts are quantized one by one, so each of them is a matrix here."""

    def __init__(self, weight: Weight, target: Target, max_error: float) -> None:
        self.target = target
        self._max_error = max_error
        self._dtype = weight.tensor.dtype
        rows, self._cols = weight.matrix
        self._height = rows // max(weight.experts, 1)
        self._first_row = rows
        self._peak = Offenders()
        self._peaks = np.zeros(rows)
        self._energy = np.zeros(rows)
        self._error = np.zeros(rows if target == MXFP4 else 0)
        self._sample = RowSample(rows, self._cols)
        # By matrix. A histogram gives way to its outcome as soon as the whole matrix has been read.
        self._histograms: dict[int, BlockPeaks] = {}
        self._blocks: dict[int, _BlockLosses] = {}

    def add(self, tile: Tile) -> None:
        values = _values_for_kernels(tile)
        peaks, energy, blocks = magnitudes(values, self.target.block)
        self._first_row = min(self._first_row, tile.row)
        self._peaks[tile.rows] = np.maximum(self._peaks[tile.rows], peaks)
        self._energy[tile.rows] += energy
        row = int(peaks.argmax())
        if not peaks[row] <= FP32.max:
            return
        if peaks[row] > abs(self._peak.value):
            floats = as_floats(values[row])
            col = int(np.abs(floats).argmax())
            self._peak = Offenders(1, float(floats[col]), tile.row + row, tile.col + col)
        if self.target == MXFP4:
            self._error[tile.rows] += rounding_energy(values, MXFP4, peaks)
        else:
            self._sample.add(tile, values, self._peaks)
        if blocks is not None:
            self._add_blocks(tile, blocks)

    def merge(self, other: "QuantizationTally") -> None:
        """Take in the tally of the rows that come next."""
        self._peak = max(self._peak, other._peak, key=lambda peak: abs(peak.value))
        np.maximum(self._peaks, other._peaks, out=self._peaks)
        self._energy += other._energy
        self._error += other._error
        self._sample.merge(other._sample)
        self._blocks |= other._blocks
        for matrix, histogram in other._histograms.items():
            self._histograms.setdefault(matrix, BlockPeaks(self._dtype)).merge(histogram)

    def finish(self) -> QuantizationLoss | None:
        live = self._peaks > 0
        if not live.any() or not self._peaks.max() <= FP32.max:
            return None
        for matrix in list(self._histograms):
            self._settle_blocks(matrix)
        amax = np.repeat(self._peaks.reshape(-1, self._height).max(axis=1), self._height)
        scale = None if self.target == MXFP4 else float(amax[live].min()) / largest_code(self.target)
        loss = QuantizationLoss(self._peak, scale, int(live.sum()), float(self._energy.mean()) / self._cols)
        if self._is_cleared_by_bound(live, amax):
            rows = self._sample.few_rows(self._peaks)
            error, energy = self._sampled_error(rows, amax).sum(), self._energy[rows].sum()
            loss.error = float(np.sqrt(error / energy)) if energy else 0.0
            return loss
        lost = np.where(becomes_zero(self._peaks, self.target, amax), self._peaks, 0)
        loss.lost_rows.add(int(np.count_nonzero(lost)), float(lost.max()), int(lost.argmax()))
        for _, blocks in sorted(self._blocks.items()):
            loss.lost_blocks.merge(blocks.lost)
            loss.live_blocks += blocks.live
        errors = self._error if self.target == MXFP4 else self._estimated_error(live, lost > 0, amax)
        loss.error = float(np.sqrt(errors.sum() / self._energy.sum()))
        loss.median_error = float(np.median(np.sqrt(errors[live] / self._energy[live])))
        return loss

    def _add_blocks(self, tile: Tile, peaks: Array) -> None:
        assert self.target.block
        height, width = self._height, ceil_div(self._cols, self.target.block)
        for matrix in range(tile.row // height, ceil_div(tile.rows.stop, height)):
            top, bottom = matrix * height, (matrix + 1) * height
            first = max(tile.row, top)
            histogram = self._histograms.setdefault(matrix, BlockPeaks(self._dtype))
            histogram.add(
                peaks[first - tile.row : bottom - tile.row].reshape(-1), first * width + tile.col // self.target.block
            )
            if self._first_row <= top and bottom <= tile.rows.stop and tile.cols.stop == self._cols:
                self._settle_blocks(matrix)

    def _settle_blocks(self, matrix: int) -> None:
        assert self.target.block
        counts, peaks, numbers = self._histograms.pop(matrix).bins()
        blocks = self._blocks[matrix] = _BlockLosses(int(counts.sum()), float(peaks.min(initial=np.inf)))
        amax = self._peaks[matrix * self._height :][: self._height].max(keepdims=True)
        if (lost := np.flatnonzero(becomes_zero(peaks, self.target, amax))).size:
            row, block = divmod(int(numbers[lost[-1]]), ceil_div(self._cols, self.target.block))
            blocks.lost.add(int(counts[lost].sum()), float(peaks[lost[-1]]), row, block * self.target.block)

    def _is_cleared_by_bound(self, live: Array, amax: Array) -> bool:
        """Whether nothing can become zero, and the median row's error cannot pass the threshold."""
        element = self.target.element
        if self.target == MXFP4 or element is None:
            return False
        if self.target == NVFP4:
            smallest = min(blocks.smallest_peak for blocks in self._blocks.values())
            scales_are_normal = smallest >= amax.max() * E4M3.min_normal / E4M3.max
            return bool(scales_are_normal and self._max_error >= _NVFP4_WORST_ERROR)
        flush = amax[live] / element.max * element.flush_edge
        rms = np.sqrt(self._energy[live] / self._cols)
        worst_error = np.hypot(2.0 ** -(element.mantissa_bits + 1), flush / rms)
        return bool(np.median(worst_error) <= self._max_error and np.all(self._peaks[live] > flush * 1.001))

    def _sampled_error(self, rows: Array, amax: Array) -> Array:
        values, amax = self._sample.values(rows), amax[rows]
        chunks = (slice(*chunk) for chunk in row_chunks(0, rows.size, self._cols))
        return np.concatenate([rounding_energy(values[chunk], self.target, amax[chunk]) for chunk in chunks])

    def _estimated_error(self, live: Array, lost: Array, amax: Array) -> Array:
        """Each row's squared error. It is exact for the sampled rows, and for those that become zero.

        A row's relative error depends on how small the row is beside its matrix's largest value. So each of the
        other rows takes its relative error from the two sampled rows that are nearest to it in that respect.
        """
        rows = self._sample.rows(self._peaks)
        rows = rows[live[rows]]
        measured = self._sampled_error(rows, amax)
        sizes = np.log(self._energy) - 2 * np.log(amax)
        relative = np.log(np.maximum(measured / self._energy[rows], _NEGLIGIBLE))
        order = np.argsort(sizes[rows], kind="stable")
        estimated = np.exp(np.interp(sizes, sizes[rows][order], relative[order]))
        errors: Array = np.where(live & ~lost, estimated, 1) * self._energy
        errors[rows] = measured
        return errors


def _values_for_kernels(tile: Tile) -> Array:
    """The kernels take bf16 as it is stored, which spares decoding it."""
    if isinstance(tile, RowTile) and tile.codes.coding == Coding.BF16:
        return tile.codes.raw.view(np.uint16)
    return tile.values()
