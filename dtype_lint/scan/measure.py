"""How a bound asks the scan for something about a weight, and what it gets back."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from dtype_lint.numerics.formats import Array
from dtype_lint.weights.tile import Tile
from dtype_lint.weights.weight import Weight


class Measure(ABC):
    """How to gather some statistics for each output channel, as an array of [statistics, channels].

    Over several weights or stacked experts, each statistic is folded to its largest magnitude as
    results arrive, so memory does not grow with the number of experts.
    """

    # Whether each output channel is a row, so that several matrices can be stacked and measured as one.
    is_by_rows = False
    # Whether it needs the values of each tile, and not only their energies.
    decodes = True

    def __init__(self, weights: Sequence[Weight], statistics: int, channels: int) -> None:
        self.shape = statistics, channels
        self.folded = len(weights) > 1 or weights[0].experts > 0

    def start(self, weight: Weight) -> Array:
        return np.zeros((self.shape[0], self.shape[1] * max(weight.experts, 1)))

    @abstractmethod
    def add(self, total: Array, tile: Tile) -> None:
        """Add a tile's share to the array from `start`."""

    def merge(self, total: Array, other: Array) -> None:
        """Add to `total` what was gathered from other rows of the same weight."""
        total += other

    def finish(self, total: Array) -> Array:
        """Turn one weight's sums into its statistics."""
        return total


class Wanted(NamedTuple):
    """A measure of one weight, which is number `position` of those that the measure folds together."""

    key: Hashable
    measure: Measure
    position: int = 0


class Measured(Struct, frozen=True):
    statistics: Array
    # For each channel, the position of the weight whose first statistic is the largest.
    owners: Array

    @classmethod
    def of(cls, wanted: Wanted, total: Array | None) -> "Measured":
        """`total` is None for a weight that could not be decoded, which then bounds nothing."""
        measure = wanted.measure
        statistics = np.full(measure.shape, np.inf) if total is None else measure.finish(total)
        statistics[np.isnan(statistics)] = np.inf
        if measure.folded:
            statistics = np.abs(statistics).reshape(measure.shape[0], -1, measure.shape[1]).max(axis=1)
        return cls(statistics, np.broadcast_to(np.int32(wanted.position), statistics.shape[1:]))

    @classmethod
    def of_several(cls, wanted: Sequence[Wanted], total: Array) -> "Measured":
        """For stacked weights: `total` has all the channels of the first, then those of the second, and so on."""
        measure, positions = wanted[0].measure, np.array([request.position for request in wanted], np.int32)
        statistics = np.abs(measure.finish(total)).reshape(measure.shape[0], len(wanted), -1)
        statistics[np.isnan(statistics)] = np.inf
        order = positions.argsort()
        return cls(statistics.max(axis=1), positions[order[statistics[0, order].argmax(axis=0)]])

    def merged(self, other: "Measured") -> "Measured":
        ours, theirs = self.statistics[0], other.statistics[0]
        # Ties go to the first weight, so that the order of arrival changes nothing.
        taken = (theirs > ours) | ((theirs == ours) & (other.owners < self.owners))
        return Measured(np.maximum(self.statistics, other.statistics), np.where(taken, other.owners, self.owners))
