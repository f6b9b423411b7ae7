"""Recognising the ways in which an exporter scrambles a matrix, from the first block of its rows."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.reference.weights.parts import PartPair

Damage = Literal["nibbles", "transposed", "zero-points"]

SKETCH_SIZE = 128
# A rearrangement is the cause if it lifts the cosine between the two weights from below this to above it.
_ALIKE = 0.6
_CLEAR_GAIN = 0.3
_FEWEST_VALUES = 64
_SAMPLE_ROWS = 64
# No integer layout shares a zero point among fewer columns.
_GROUP = 16
# A shift by one step is sqrt(12) times the rounding error. Methods such as GPTQ add error, which lowers the ratio.
_ONE_STEP = (1.5, 5.2)


def sketch(values: Array) -> Array:
    """A few values from places that depend only on the shape, with square roots taken so that none dominates."""
    flat = values.reshape(-1)
    places = np.arange(SKETCH_SIZE) * 2_654_435_761 % len(flat)
    picked = np.sign(flat[places]) * np.sqrt(np.abs(flat[places]))
    unit: Array = (picked / (np.linalg.norm(picked) or 1)).astype(np.float16)
    return unit


def find_damage(pair: PartPair, ours: Array, theirs: Array, factors: tuple[Array, Array] | None) -> Damage | None:
    top, their_top = ours[:_SAMPLE_ROWS], theirs[:_SAMPLE_ROWS]
    as_stored = _cosine(top, their_top)
    if as_stored < _ALIKE:
        for damage, our_values, their_values in _rearrangements(pair, ours, theirs):
            if our_values.size >= _FEWEST_VALUES and _cosine(our_values, their_values) > max(
                _ALIKE, as_stored + _CLEAR_GAIN
            ):
                return damage
    if pair.ours.weight.as_stored.has_zero_points:
        fitted = [factors[0][:_SAMPLE_ROWS, None] * their_top * factors[1]] if factors else []
        if any(_is_shifted(top - expected) for expected in (their_top, *fitted)):
            return "zero-points"
    return None


def _rearrangements(pair: PartPair, ours: Array, theirs: Array) -> Iterator[tuple[Damage, Array, Array]]:
    height, (rows, cols) = pair.theirs.shape[0], ours.shape
    if pair.ours.weight.scheme:
        top = min(rows, _SAMPLE_ROWS) // 4 * 4
        # The two halves of a byte are neighbouring columns in most layouts. 7 reverses the eight codes of a word.
        if cols % 8 == 0:
            for flip in (1, 7):
                yield "nibbles", ours[:top, np.arange(cols) ^ flip], theirs[:top]
        # They are neighbouring rows in ModelOpt's stacked experts, and two rows apart in AWQ.
        for flip in (1, 2):
            yield "nibbles", ours[np.arange(top) ^ flip], theirs[:top]
    # Where each value of the first rows lands when the transpose is stored under the old shape.
    places = np.arange(cols) * height + np.arange(rows)[:, None]
    seen = places < ours.size
    yield "transposed", ours.reshape(-1)[places[seen]], theirs[seen]
    yield "transposed", ours[seen], theirs.reshape(-1)[places[seen]]


def _cosine(first: Array, second: Array) -> float:
    """The cosine between the signed square roots, because a few large values would otherwise decide it."""
    first, second = (np.sign(values) * np.sqrt(np.abs(values)) for values in (first, second))
    lengths = float(np.linalg.norm(first) * np.linalg.norm(second))
    return float(np.vdot(first, second)) / lengths if lengths else 0.0


def _is_shifted(differences: Array) -> bool:
    """Whether each group of columns is off by about one quantization step."""
    if differences.shape[1] < _GROUP:
        return False
    groups = differences[:, : differences.shape[1] // _GROUP * _GROUP].reshape(-1, _GROUP)
    noise = groups.std(axis=1)
    ratios = np.abs(groups.mean(axis=1))[noise > 0] / noise[noise > 0]
    return bool(ratios.size) and _ONE_STEP[0] < float(np.median(ratios)) < _ONE_STEP[1]
