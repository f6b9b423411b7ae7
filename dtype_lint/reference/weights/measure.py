"""Reading one pair of weights in step, and fitting `ours = row factors x theirs x column factors` on the way."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.reference.weights.damage import Damage, find_damage, sketch
from dtype_lint.reference.weights.parts import PartPair
from dtype_lint.weights.reader import TensorReader

# A few large values can slow the fit down, so the first block is fitted until its factors move less than this.
_SETTLED, _MOST_ROUNDS = 5e-4, 60
# Factors are taken to be real once they remove this share of the squared error, beyond what chance removes.
_WORTHWHILE_GAIN = 0.12
# A later block is fitted too if its squared error is this many times that of the first.
_WORSE_BLOCK = 2.0
# The fit is found from float32 sums, which cannot resolve a smaller squared error.
_RESOLUTION = 4e-6
# What is left after fitting factors to an unrelated weight is nearly all of it.
UNRELATED = 0.8


@dataclass(slots=True)
class Factors:
    rows: Array
    cols: Array
    # The share of our weight's sum of squares that is in each row.
    row_shares: Array
    # The sum of squares in each column of `rows x theirs`, over the sum of squares of our weight.
    col_weights: Array


@dataclass(slots=True, kw_only=True)
class PairMeasurement:
    pair: PartPair
    # Lengths of differences, relative to the length of the weight: as stored, and after fitting the factors.
    error: float
    residual: float
    worst_row: float = 0.0
    # The one number that best turns theirs into ours, and the ratio of their lengths.
    factor: float
    growth: float
    damage: Damage | None = None
    our_sketch: Array
    their_sketch: Array
    # None where a matrix shows no factors for its rows or columns.
    factors: Factors | None = None
    # Only for a vector: ours and theirs.
    values: tuple[Array, Array] | None = None


def relative(difference: float, whole: float) -> float:
    """The relative error, from two sums of squares. Against a reference of zeros, any difference counts as 1."""
    return math.sqrt(max(difference, 0) / whole) if whole else float(difference > 0)


def measure(pair: PartPair, our_reader: TensorReader, their_reader: TensorReader) -> PairMeasurement:
    if pair.ours.is_vector:
        return _measure_vectors(pair, pair.ours.vector(our_reader), pair.theirs.vector(their_reader))
    width = pair.theirs.shape[1]
    fit = _Fit(width)
    blocks: Iterator[tuple[Array, Array]]
    blocks = zip(pair.ours.blocks(our_reader, width), pair.theirs.blocks(their_reader, width), strict=True)
    if smoothing := pair.ours.weight.scale("smoothing"):
        # The error counts where the weight was rounded. Its factors make the channels matter about equally there.
        undone = quotient(np.ones(width, np.float32), our_reader.scale(smoothing)[:width])
        blocks = ((ours * undone, theirs * undone) for ours, theirs in blocks)
    ours, theirs = next(blocks)
    fit.add(ours, theirs)
    sketches = sketch(ours), sketch(theirs)
    damage = find_damage(pair, ours, theirs, fit.factors())
    for ours, theirs in blocks:
        fit.add(ours, theirs)
    shared = (fit.our_energy + fit.their_energy - fit.difference) / 2
    return PairMeasurement(
        pair=pair,
        error=relative(fit.difference, fit.their_energy),
        residual=relative(fit.residual(), fit.our_energy) if fit.our_energy else float(fit.their_energy > 0),
        worst_row=math.sqrt(fit.worst_row),
        factor=shared / fit.their_energy if fit.their_energy else 1.0,
        growth=relative(fit.our_energy, fit.their_energy),
        damage=damage,
        our_sketch=sketches[0],
        their_sketch=sketches[1],
        factors=fit.result(),
    )


def _measure_vectors(pair: PartPair, ours: Array, theirs: Array) -> PairMeasurement:
    same = (ours == theirs) & ~np.isfinite(ours)
    ours, theirs = np.where(same, 0, ours), np.where(same, 0, theirs)
    our_energy, their_energy = float(ours @ ours), float(theirs @ theirs)
    factor = float(ours @ theirs) / their_energy if their_energy else 1.0
    return PairMeasurement(
        pair=pair,
        error=relative(float(np.square(ours - theirs).sum()), their_energy),
        residual=relative(float(np.square(ours - factor * theirs).sum()), our_energy),
        factor=factor,
        growth=relative(our_energy, their_energy),
        our_sketch=sketch(ours),
        their_sketch=sketch(theirs),
        values=(ours, theirs),
    )


def quotient(top: Array, bottom: Array) -> Array:
    """`top / bottom`, and 1 where `bottom` is zero."""
    result: Array = np.divide(top, bottom, out=np.ones_like(top), where=bottom != 0)
    return result


class _Fit:
    """Each block's rows are fitted with the column factors known so far, and then refine those."""

    def __init__(self, width: int) -> None:
        self.our_energy = self.their_energy = self.difference = self.worst_row = 0.0
        self._cols: Array = np.ones(width, np.float32)
        self._products, self._squares = np.zeros(width), np.zeros(width)
        self._rows: list[Array] = []
        self._row_energies: list[Array] = []
        self._fitted_energy = self._unfitted_difference = 0.0
        # While no block has shown factors, one with at most this squared error is not fitted, which halves the work.
        self._plain_below = 0.0
        self._has_factors = False

    def add(self, ours: Array, theirs: Array) -> None:
        delta = ours - theirs
        differences, their_rows = np.vecdot(delta, delta), np.vecdot(theirs, theirs)
        difference, their_energy = float(differences.sum()), float(their_rows.sum())
        our_rows = np.vecdot(ours, ours) if difference else their_rows
        our_energy, is_first = float(our_rows.sum()), not self._rows
        self.our_energy += our_energy
        self.their_energy += their_energy
        self.difference += difference
        self._row_energies.append(our_rows)
        if their_energy:
            # The floor keeps the rounding of a row that is all but zero from counting.
            floor = 0.01 * their_energy / len(theirs)
            self.worst_row = max(self.worst_row, float((differences / np.maximum(their_rows, floor)).max()))
        if not self._has_factors and difference <= self._plain_below * their_energy:
            self._rows.append(np.ones(len(ours), np.float32))
            self._unfitted_difference += difference
            return
        products, squares = np.multiply(ours, theirs, out=delta), np.square(theirs)
        if is_first:
            self._cols = quotient(products.sum(axis=0), squares.sum(axis=0))
        for _ in range(_MOST_ROUNDS if is_first else 1):
            rows = quotient(products @ self._cols, squares @ np.square(self._cols))
            sums = self._products + rows @ products, self._squares + np.square(rows) @ squares
            previous, self._cols = self._cols, quotient(*sums).astype(np.float32)
            if sums[1] @ np.square(self._cols - previous) <= _SETTLED**2 * our_energy:
                break
        before = self._fitted_residual()
        self._products, self._squares = sums
        self._rows.append(rows)
        self._fitted_energy += our_energy
        chance = 1 / ours.shape[1] + (1 / len(ours) if is_first else 0)
        gain = difference - (self._fitted_residual() - before) - _RESOLUTION * our_energy
        self._has_factors |= gain > (_WORTHWHILE_GAIN + chance) * difference
        if is_first and their_energy:
            self._plain_below = _WORSE_BLOCK * difference / their_energy

    def _fitted_residual(self) -> float:
        return self._fitted_energy - float(self._products @ quotient(self._products, self._squares))

    def residual(self) -> float:
        return self._fitted_residual() + self._unfitted_difference if self._has_factors else self.difference

    def factors(self) -> tuple[Array, Array] | None:
        return (np.concatenate(self._rows), self._cols) if self._has_factors else None

    def result(self) -> Factors | None:
        factors = self.factors()
        if factors is None or not self.our_energy:
            return None
        weights = self._squares / self.our_energy
        return Factors(*factors, np.concatenate(self._row_energies) / self.our_energy, weights)
