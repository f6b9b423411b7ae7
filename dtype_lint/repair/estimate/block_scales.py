"""Estimating NaN and Inf block scales from the codes under them, which are intact.

Each way of estimating is also tried on intact scales of the same tensor, which measures how far off it is.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.numerics.formats import Array
from dtype_lint.reference.weights.parts import Part
from dtype_lint.repair.estimate.sources import MOST_ADDED_ERROR, Estimated, Sources, percent, read_as
from dtype_lint.repair.write.values import decode, encode
from dtype_lint.results.repairs import EstimateBlockScales, SetValues
from dtype_lint.scan.batches import weight_bytes
from dtype_lint.storage.store import Reader
from dtype_lint.util.text import counted
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.weight import Scale, Weight

_TRIED_SCALES = 1024
# Quantizing to 4 bits changes weights by 10 to 15%. Weights further than this from the reference's are not the same.
_SAME_WEIGHTS = 0.3


class _CannotEstimate(Exception):
    """Why a tensor's scales cannot be estimated."""


class _Guess(NamedTuple):
    values: Array
    from_reference: bool
    # How far off the same method is on intact scales. None if there are none.
    trial_error: float | None
    trials: int
    # The error that the estimates add to the whole matrix. With a reference, the blocks' distance from it.
    error: float


def estimate(requests: Sequence[EstimateBlockScales], sources: Sources) -> Estimated:
    result, guesses = Estimated(), []
    weights = [sources.owners[request.tensor][1] for request in requests]
    with sources.survey.setup.progress("Estimating scales", sum(map(weight_bytes, weights))) as advance:
        for request, weight in zip(requests, weights, strict=True):
            try:
                with np.errstate(all="ignore"):
                    blocks = _BlockSums(weight, sources)
                    guess = blocks.from_reference() or blocks.from_neighbours()
            except _CannotEstimate as reason:
                result.left[request.tensor] = str(reason)
                continue
            finally:
                advance(weight_bytes(weight))
            guesses.append(guess)
            result.edits.append(
                SetValues(request.tensor, blocks.lost.tolist(), guess.values.tolist(), read_as(blocks.scale))
            )
    if fitted := [guess for guess in guesses if guess.from_reference]:
        result.basis.append(
            f"For {_count(fitted)}, the value that makes the block's codes match the reference's weights."
        )
        result.added_error.append(
            f"The repaired blocks are within {percent(max(guess.error for guess in fitted))} of the reference's "
            f"weights, which includes the rounding of their codes.{_trial(fitted)}"
        )
    if guessed := [guess for guess in guesses if not guess.from_reference]:
        result.basis.append(
            f"For {_count(guessed)}, the value that makes the block's weights as large as the rest of their row."
        )
        result.added_error.append(
            f"About {percent(max(guess.error for guess in guessed))} in the matrix that is affected most."
            f"{_trial(guessed)}"
        )
    return result


def _count(guesses: list[_Guess]) -> str:
    return f"{counted(sum(guess.values.size for guess in guesses), 'block scale')} in {counted(len(guesses), 'tensor')}"


def _trial(guesses: list[_Guess]) -> str:
    trials = sum(guess.trials for guess in guesses)
    if not trials:
        return ""
    error = math.sqrt(sum(guess.trials * (guess.trial_error or 0) ** 2 for guess in guesses) / trials)
    outcome = f"was off by {percent(error)} (root mean square)" if error else "gave every one exactly"
    return f" Tried on {counted(trials, 'intact scale')} of the same tensors, this method {outcome}."


class _UnitReader(TensorReader):
    """Decodes a weight as if each of its block scales were 1."""

    def scale(self, scale: Scale, start: int = 0, stop: int | None = None) -> Array:
        if scale.role != "weight":
            return super().scale(scale, start, stop)
        return np.ones((scale.tensor.size if stop is None else stop) - start, np.float32)


class _BlockSums:
    """Sums over the blocks whose scale is lost, and over a sample of the others.

    A "unit" is a weight as it decodes with a block scale of 1, and an "energy" is a sum of squares.
    """

    def __init__(self, weight: Weight, sources: Sources) -> None:
        scale_map = weight.scale_map
        assert scale_map is not None
        self._map = scale_map
        self._weight, self.scale = weight, next(scale for scale in weight.scales if scale.role == "weight")
        survey, pairs = sources.survey, sources.pairs.get(weight, [])
        if sum(math.prod(pair.ours.shape) for pair in pairs) < math.prod(weight.shape) or any(
            pair.ours.parity is not None for pair in pairs
        ):
            pairs = []
        with survey.checkpoint.store.reader() as reader:
            self._choose(TensorReader(reader))
            for pair in pairs:
                assert sources.reference is not None
                with sources.reference.checkpoint.store.reader(pair.theirs.spans()) as other:
                    width = pair.theirs.shape[1]
                    self._add(pair.ours, reader, width, pair.theirs.blocks(TensorReader(other), width))
            if not pairs:
                for part in Part.all_of(weight):
                    self._add(part, reader, part.shape[1], repeat(None))

    def _choose(self, read: TensorReader) -> None:
        size = self.scale.tensor.size
        sample = np.sort(np.random.default_rng(0).choice(size, min(size, _TRIED_SCALES), replace=False))
        chosen, stored = [], []
        for first, page in read.scale_pages(self.scale):
            is_chosen = ~np.isfinite(page)
            is_chosen[sample[(first <= sample) & (sample < first + page.size)] - first] = True
            chosen.append(first + np.flatnonzero(is_chosen))
            stored.append(page[is_chosen])
        self._chosen, self._stored = np.concatenate(chosen), np.concatenate(stored).astype(np.float64)
        self._is_lost = ~np.isfinite(self._stored)
        self.lost: Array = self._chosen[self._is_lost]
        self._count, self._unit_energy, self._unit_peak, self._product, self._their_energy, self._their_peak = np.zeros(
            (6, self._chosen.size)
        )
        self._row_energy, self._row_count = np.zeros((2, int(self._map.rows(np.array(size - 1))) + 1))
        self._has_negative = False

    def _add(self, part: Part, reader: Reader, width: int, reference: Iterator[Array | None]) -> None:
        weight, read = self._weight, TensorReader(reader)
        groups = self._map.column_groups
        order = read.values(groups).astype(np.int64) if groups else None
        base, row = (part.expert or 0) * weight.shape[-2], part.start
        for units, theirs in zip(part.blocks(_UnitReader(reader), width), reference, strict=False):
            if not np.isfinite(units).all():
                raise _CannotEstimate("the weight's own codes are NaN or Inf too")
            down, across = np.arange(row, row + len(units))[:, None], np.arange(units.shape[1])[None, :]
            row += len(units)
            rows, cols = (across, down) if part.turned else (down, across)
            col_groups = cols // self._map.group_size if order is None else order[cols]
            positions = self._map.positions(base + rows, col_groups).reshape(-1)
            self._add_block(positions, units.reshape(-1).astype(np.float64), theirs, read)

    def _add_block(self, positions: Array, units: Array, theirs: Array | None, read: TensorReader) -> None:
        first = int(positions.min())
        scales = read.values(self.scale.tensor, first, int(positions.max()) + 1, self.scale.dtype)[positions - first]
        is_intact = np.isfinite(scales)
        self._has_negative |= bool(np.any(scales[is_intact] < 0))
        rows = self._map.rows(positions[is_intact])
        self._row_energy += np.bincount(rows, np.square(units * scales)[is_intact], self._row_energy.size)
        self._row_count += np.bincount(rows, minlength=self._row_count.size)

        slots = np.minimum(np.searchsorted(self._chosen, positions), self._chosen.size - 1)
        inside = self._chosen[slots] == positions
        slots, units = slots[inside], units[inside]
        np.add.at(self._count, slots, 1.0)
        np.add.at(self._unit_energy, slots, np.square(units))
        np.maximum.at(self._unit_peak, slots, np.abs(units))
        if theirs is not None:
            values = theirs.reshape(-1)[inside].astype(np.float64)
            np.add.at(self._product, slots, units * values)
            np.add.at(self._their_energy, slots, np.square(values))
            np.maximum.at(self._their_peak, slots, np.abs(values))

    def from_reference(self) -> _Guess | None:
        """None if there is no reference, or if this weight was changed on purpose, as smoothing does."""
        if not self._their_energy.sum() > 0:
            return None
        intact = ~self._is_lost
        if intact.any() and not self._distance(self._stored, intact) <= _SAME_WEIGHTS:
            return None
        # Most quantizers map a block's largest weight to the largest code. Least squares suits all the others.
        candidates = map(self._storable, (self._product / self._unit_energy, self._their_peak / self._unit_peak))
        values = min(candidates, key=lambda candidate: self._trial_error(candidate) or 0)
        distance = self._distance(values, self._is_lost)
        if not distance <= _SAME_WEIGHTS:
            raise _CannotEstimate("the codes under the lost scales do not match the reference's weights either")
        return _Guess(values[self._is_lost], True, self._trial_error(values), self._trials(), distance)

    def from_neighbours(self) -> _Guess:
        if self._has_negative or not self._trials():
            raise _CannotEstimate("its intact scales are too few, or have both signs, and the reference does not match")
        # An intact block is left out of its own row, so that the trial is as hard as the real estimate.
        block_energy = np.where(self._is_lost, 0, np.square(self._stored) * self._unit_energy)
        block_count = np.where(self._is_lost, 0, self._count)
        rows = self._map.rows(self._chosen)
        energy, count = self._row_energy[rows] - block_energy, self._row_count[rows] - block_count
        whole = (self._row_energy.sum() - block_energy) / (self._row_count.sum() - block_count)
        mean_square = np.where((count > 0) & (energy > 0), energy / count, whole)
        values = self._storable(np.sqrt(mean_square * self._count / self._unit_energy))
        trial_error = self._trial_error(values) or 0.0
        lost_energy = float((np.square(values) * self._unit_energy)[self._is_lost].sum())
        error = trial_error * math.sqrt(lost_energy / (lost_energy + self._row_energy.sum()))
        if not error <= MOST_ADDED_ERROR:
            raise _CannotEstimate(f"an estimate would add an error of {percent(error)} to the matrix")
        return _Guess(values[self._is_lost], False, trial_error, self._trials(), error)

    def _storable(self, values: Array) -> Array:
        """Rounded to the tensor's dtype. A block whose codes are all zero needs no particular scale."""
        intact = np.abs(self._stored[~self._is_lost & (self._stored != 0)])
        usable = np.isfinite(values) & (values != 0)
        known = intact if intact.size else np.abs(values[usable])
        values = np.where(usable, values, np.median(known) if known.size else np.nan)
        if (format := DTYPES[self.scale.dtype].format) is not None:
            values = np.copysign(np.clip(np.abs(values), format.min_positive, format.max), values)
        return decode(encode(values, self.scale.dtype), self.scale.dtype)

    def _is_tried(self) -> Array:
        tried: Array = ~self._is_lost & (self._stored != 0) & (self._unit_energy > 0)
        return tried

    def _trials(self) -> int:
        return int(self._is_tried().sum())

    def _trial_error(self, values: Array) -> float | None:
        """The error that these scales would give the intact blocks, relative to their weights."""
        tried = self._is_tried()
        stored, energy = self._stored[tried], self._unit_energy[tried]
        return (
            math.sqrt(np.square(values[tried] - stored) @ energy / (np.square(stored) @ energy))
            if tried.any()
            else None
        )

    def _distance(self, values: Array, chosen: Array) -> float:
        """The relative distance from the reference that the chosen blocks have with these scales."""
        squares = np.square(values) * self._unit_energy - 2 * values * self._product + self._their_energy
        difference, whole = float(squares[chosen].sum()), float(self._their_energy[chosen].sum())
        return math.sqrt(max(difference, 0) / whole) if whole and math.isfinite(difference) else difference
