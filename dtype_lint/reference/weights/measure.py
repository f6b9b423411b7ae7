"""Reading one pair of weights in step, and fitting `ours = row factors x theirs x column factors` on the way."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels.pairs import PairEnergies, fit_rows, pair_energies, quotient
from dtype_lint.numerics.kernels.rows import RowCodes, decode_rows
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


class Factors(Struct):
    rows: Array
    cols: Array
    # The share of our weight's sum of squares that is in each row, and the same for theirs.
    row_shares: Array
    their_row_shares: Array
    # The sum of squares in each column of `rows x theirs`, over the sum of squares of our weight.
    col_weights: Array


class PairMeasurement(Struct, kw_only=True):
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
    blocks: Iterator[tuple[RowCodes, RowCodes]]
    blocks = zip(pair.ours.coded_blocks(our_reader, width), pair.theirs.coded_blocks(their_reader, width), strict=True)
    if smoothing := pair.ours.weight.scale("smoothing"):
        # The error counts where the weight was rounded. Its factors make the channels matter about equally there.
        undone = quotient(np.ones(width, np.float32), our_reader.scale(smoothing)[:width])
        blocks = (
            (RowCodes.of(decode_rows(ours) * undone), RowCodes.of(decode_rows(theirs) * undone))
            for ours, theirs in blocks
        )
    fit = MatrixFit(pair, *next(blocks))
    for ours, theirs in blocks:
        fit.add(ours, theirs)
    return fit.measurement()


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


class MatrixFit:
    """Each block's rows are fitted with the column factors known so far, and then refine those."""

    def __init__(self, pair: PartPair, ours: RowCodes, theirs: RowCodes) -> None:
        """It starts with the first block."""
        self._pair = pair
        self._our_energy = self._their_energy = self._difference = self._worst_row = 0.0
        self._cols: Array = np.ones(ours.cols, np.float32)
        self._products, self._squares = np.zeros(ours.cols), np.zeros(ours.cols)
        self._rows: list[Array] = []
        self._energies: list[PairEnergies] = []
        self._fitted_energy = self._unfitted_difference = 0.0
        # While no block has shown factors, one with at most this squared error is not fitted.
        self._plain_below = 0.0
        self.has_factors = False
        self.add(ours, theirs)
        values = decode_rows(ours), decode_rows(theirs)
        self._sketches = sketch(values[0]), sketch(values[1])
        self._damage = find_damage(pair, *values, (self._rows[0], self._cols) if self.has_factors else None)

    @property
    def rows(self) -> int:
        return sum(map(len, self._rows))

    def add(self, ours: RowCodes, theirs: RowCodes) -> None:
        energies = pair_energies(ours, theirs)
        if not self.add_unfitted(energies):
            self._fit(ours, theirs, *self._add_energies(energies))

    def add_unfitted(self, energies: PairEnergies) -> bool:
        """Adds a block only if it needs no fit, and says whether it did."""
        difference = float(energies.differences.sum())
        if self.has_factors or not difference <= self._plain_below * float(energies.theirs.sum()):
            return False
        self._add_energies(energies)
        self._rows.append(np.ones(len(energies.ours), np.float32))
        self._unfitted_difference += difference
        return True

    def _add_energies(self, energies: PairEnergies) -> tuple[float, float, float]:
        our_energy, their_energy, difference = (float(rows.sum()) for rows in energies)
        self._our_energy += our_energy
        self._their_energy += their_energy
        self._difference += difference
        self._energies.append(energies)
        if their_energy:
            # The floor keeps the rounding of a row that is all but zero from counting.
            floors = np.maximum(energies.theirs, 0.01 * their_energy / len(energies.theirs))
            self._worst_row = max(self._worst_row, float((energies.differences / floors).max()))
        return our_energy, their_energy, difference

    def _fit(self, ours: RowCodes, theirs: RowCodes, our_energy: float, their_energy: float, difference: float) -> None:
        is_first = not self._rows
        if is_first:
            values = decode_rows(theirs)
            self._cols = quotient(*(np.einsum("ij,ij->j", side, values) for side in (decode_rows(ours), values)))
        for _ in range(_MOST_ROUNDS if is_first else 1):
            rows, products, squares = fit_rows(ours, theirs, self._cols)
            sums = self._products + products, self._squares + squares
            previous, self._cols = self._cols, quotient(*sums).astype(np.float32)
            if not is_first or sums[1] @ np.square(self._cols - previous) <= _SETTLED**2 * our_energy:
                break
        before = 0.0 if self.has_factors else self._fitted_residual()
        self._products, self._squares = sums
        self._rows.append(rows)
        self._fitted_energy += our_energy
        if not self.has_factors:
            chance = 1 / ours.cols + (1 / len(rows) if is_first else 0)
            gain = difference - (self._fitted_residual() - before) - _RESOLUTION * our_energy
            self.has_factors = gain > (_WORTHWHILE_GAIN + chance) * difference
        if is_first and their_energy:
            self._plain_below = _WORSE_BLOCK * difference / their_energy

    def _fitted_residual(self) -> float:
        return self._fitted_energy - float(self._products @ quotient(self._products, self._squares))

    def measurement(self) -> PairMeasurement:
        ours, theirs, difference = self._our_energy, self._their_energy, self._difference
        residual = self._fitted_residual() + self._unfitted_difference if self.has_factors else difference
        factors = None
        if self.has_factors and ours:
            our_rows, their_rows, _ = np.concatenate(self._energies, axis=1)
            shares = our_rows / ours, their_rows / theirs
            factors = Factors(np.concatenate(self._rows), self._cols, *shares, self._squares / ours)
        return PairMeasurement(
            pair=self._pair,
            error=relative(difference, theirs),
            residual=relative(residual, ours) if ours else float(theirs > 0),
            worst_row=math.sqrt(self._worst_row),
            factor=(ours + theirs - difference) / 2 / theirs if theirs else 1.0,
            growth=relative(ours, theirs),
            damage=self._damage,
            our_sketch=self._sketches[0],
            their_sketch=self._sketches[1],
            factors=factors,
        )
