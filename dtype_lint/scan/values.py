"""What is wrong with one weight's values: not finite, unlike trained ones, too large for a format, or lost in it."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec import Struct, field

from dtype_lint.knowledge.names import names
from dtype_lint.numerics.formats import Array, FloatFormat
from dtype_lint.numerics.kernels.rows import GROUP
from dtype_lint.results.findings import ChannelProfile
from dtype_lint.weights.tile import Tile
from dtype_lint.weights.weight import Weight, ceil_div

PROFILE_BINS = 128

Key = TypeVar("Key")


class ValueLimits(NamedTuple):
    """What training can leave, whatever the target."""

    # No weight reaches this magnitude.
    absurd: float = math.inf
    # A trained token's embedding row has a value above this.
    untrained: float = 0.0


class Offenders(Struct):
    """How many values or rows have a fault, and the worst of them."""

    count: int = 0
    value: float = 0.0
    row: int = 0
    col: int = 0

    def add(self, count: int, value: float, row: int, col: int = 0) -> None:
        if not self.count or abs(value) > abs(self.value):
            self.value, self.row, self.col = value, row, col
        self.count += count

    def merge(self, other: "Offenders") -> None:
        if other.count:
            self.add(other.count, other.value, other.row, other.col)


def merge_offenders(ours: dict[Key, Offenders], theirs: dict[Key, Offenders]) -> None:
    for key, offenders in theirs.items():
        ours.setdefault(key, Offenders()).merge(offenders)


class ValueFaults(Struct):
    nan: Offenders = field(default_factory=Offenders)
    inf: Offenders = field(default_factory=Offenders)
    absurd: Offenders = field(default_factory=Offenders)
    zero_rows: Offenders = field(default_factory=Offenders)
    # Only for a table of tokens.
    untrained_rows: list[int] = field(default_factory=list)
    overflow: dict[FloatFormat, Offenders] = field(default_factory=dict)
    lost_rows: dict[FloatFormat, Offenders] = field(default_factory=dict)
    lost_groups: dict[FloatFormat, Offenders] = field(default_factory=dict)
    # Which rows were lost, for a weight that a BatchNorm may follow.
    lost_channels: dict[FloatFormat, list[int]] = field(default_factory=dict)
    profile: ChannelProfile | None = None

    def merge(self, other: "ValueFaults") -> None:
        self.nan.merge(other.nan)
        self.inf.merge(other.inf)
        self.absurd.merge(other.absurd)
        self.zero_rows.merge(other.zero_rows)
        self.untrained_rows += other.untrained_rows
        merge_offenders(self.overflow, other.overflow)
        merge_offenders(self.lost_rows, other.lost_rows)
        merge_offenders(self.lost_groups, other.lost_groups)
        for format, channels in other.lost_channels.items():
            self.lost_channels.setdefault(format, []).extend(channels)


def channel_profile(magnitudes: Array) -> ChannelProfile:
    step = ceil_div(magnitudes.size, PROFILE_BINS)
    return ChannelProfile(step, np.fmax.reduceat(magnitudes, np.arange(0, magnitudes.size, step)).tolist())


def _larger(ours: Array | None, theirs: Array | None) -> Array | None:
    return theirs if ours is None else ours if theirs is None else np.maximum(ours, theirs)


class ValueTally:
    _MAX_LISTED_CHANNELS = 1 << 16

    def __init__(
        self, weight: Weight, formats: Sequence[FloatFormat], casts: Sequence[FloatFormat], limits: ValueLimits
    ) -> None:
        self._weight = weight
        self._formats = formats
        self._casts = casts
        self._has_rows = len(weight.shape) > 1
        self._has_groups = bool(casts) and not weight.scheme and len(weight.shape) == 2 and weight.shape[1] % GROUP == 0
        self._limits = limits
        self._is_token_table = len(weight.shape) == 2 and names().is_token_table(weight.module)
        self._ceiling = min([limits.absurd, *(format.overflow_edge for format in formats)])
        self._flush_edge = max((format.flush_edge for format in casts), default=0.0)
        self._floor = max(self._flush_edge, limits.untrained if self._is_token_table else 0.0)
        self._faults: ValueFaults | None = None
        # For weights whose tiles hold only a part of each row.
        self._row_peaks: Array | None = None
        self._bins: Array | None = None

    def add(self, tile: Tile) -> None:
        whole_rows = tile.shape[1] == self._weight.matrix[1]
        if whole_rows and self._has_groups:
            self._add_groups(tile)
        floor, ceiling = tile.peak_range()
        if ceiling < self._ceiling and (floor > self._floor or not self._has_rows):
            if self._has_rows and not whole_rows:
                # Only peaks that are too small are reported, so the floor can stand for the true ones.
                self._raise_row_peaks(tile, floor)
            return
        values = tile.values()
        magnitudes = np.abs(values)
        peaks = magnitudes.max(axis=1)
        if not peaks.max() < self._ceiling:
            self._inspect(tile, values, magnitudes)
        if self._has_rows and whole_rows:
            self._add_row_peaks(tile.row, peaks)
        elif self._has_rows:
            self._raise_row_peaks(tile, peaks)

    def merge(self, other: "ValueTally") -> None:
        if other._faults:
            self._ensure_faults().merge(other._faults)
        self._row_peaks = _larger(self._row_peaks, other._row_peaks)
        self._bins = _larger(self._bins, other._bins)

    def finish(self) -> ValueFaults | None:
        """None for a healthy weight, so that a large model's results stay small."""
        if self._row_peaks is not None:
            self._add_row_peaks(0, self._row_peaks)
        if self._faults and self._bins is not None:
            self._faults.profile = ChannelProfile(self._bin_step(), self._bins.tolist())
        return self._faults

    def _ensure_faults(self) -> ValueFaults:
        self._faults = self._faults or ValueFaults()
        return self._faults

    def _raise_row_peaks(self, tile: Tile, peaks: Array | float) -> None:
        if self._row_peaks is None:
            self._row_peaks = np.zeros(self._weight.matrix[0])
        known = self._row_peaks[tile.rows]
        np.maximum(known, peaks, out=known)

    def _inspect(self, tile: Tile, values: Array, magnitudes: Array) -> None:
        def record(offenders: Offenders, mask: Array, ranking: Array) -> None:
            if count := int(np.count_nonzero(mask)):
                row, col = map(int, np.unravel_index(ranking.argmax(), tile.shape))
                offenders.add(count, float(values[row, col]), tile.row + row, tile.col + col)

        faults = self._ensure_faults()
        nan, inf = np.isnan(values), np.isinf(values)
        record(faults.nan, nan, nan)
        record(faults.inf, inf, inf)
        finite = np.where(nan | inf, 0, magnitudes)
        record(faults.absurd, finite >= self._limits.absurd, finite)
        for format in self._formats:
            record(faults.overflow.setdefault(format, Offenders()), finite >= format.overflow_edge, finite)
        self._add_to_profile(tile, finite)

    def _channels(self) -> int:
        weight = self._weight
        return weight.shape[bool(weight.experts)] if weight.shape else 1

    def _bin_step(self) -> int:
        return ceil_div(self._channels(), PROFILE_BINS)

    def _add_to_profile(self, tile: Tile, magnitudes: Array) -> None:
        if self._bins is None:
            self._bins = np.zeros(ceil_div(self._channels(), self._bin_step()))
        span, peaks = (tile.rows, magnitudes.max(axis=1)) if self._has_rows else (tile.cols, magnitudes[0])
        np.maximum.at(self._bins, np.arange(span.start, span.stop) % self._channels() // self._bin_step(), peaks)

    def _add_groups(self, tile: Tile) -> None:
        if tile.group_floor() > self._flush_edge:
            return
        # A group is lost only if its first value is, which spares looking at nearly all of the others.
        groups = tile.values().reshape(-1, GROUP)
        suspects = np.flatnonzero(np.abs(groups[:, 0]) <= self._flush_edge)
        peaks = np.abs(groups[suspects]).max(axis=1)
        for format in self._casts:
            lost = np.where(peaks <= format.flush_edge, peaks, 0)
            if count := int(np.count_nonzero(lost)):
                row, col = divmod(int(suspects[lost.argmax()]) * GROUP, tile.shape[1])
                self._ensure_faults().lost_groups.setdefault(format, Offenders()).add(
                    count, float(lost.max()), tile.row + row, col
                )

    def _add_row_peaks(self, first_row: int, peaks: Array) -> None:
        if peaks.min() > self._floor:
            return
        faults = self._ensure_faults()
        if self._is_token_table:
            faults.untrained_rows += (np.flatnonzero(peaks <= self._limits.untrained) + first_row).tolist()
        zero = peaks == 0
        if zero.any():
            faults.zero_rows.add(int(zero.sum()), 0.0, first_row + int(zero.argmax()))
        for format in self._casts:
            lost = np.flatnonzero((peaks <= format.flush_edge) & ~zero)
            if lost.size:
                worst = int(lost[peaks[lost].argmax()])
                faults.lost_rows.setdefault(format, Offenders()).add(lost.size, float(peaks[worst]), first_row + worst)
                if self._weight.matrix[0] <= self._MAX_LISTED_CHANNELS:
                    faults.lost_channels.setdefault(format, []).extend((lost + first_row).tolist())
