"""What is known about one intermediate value."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from dtype_lint.numerics.formats import FP16, Array
from dtype_lint.weights.tile import Gain

# The most values of a tensor that is read whole, before the scan.
MAX_VECTOR = 1 << 20


class Normalized(Struct, frozen=True, dict=True):
    """The value is gain * x + offset, for some x of length sqrt(n), and of mean zero if centred."""

    gain: Array
    offset: Array | None
    centred: bool
    epsilon: float

    @cached_property
    def column_gain(self) -> Gain:
        return Gain.of(self.gain)

    def apply(self, inputs: Array) -> Array:
        if self.centred:
            inputs = inputs - inputs.mean(axis=-1, keepdims=True)
        spread = np.sqrt(np.square(inputs).mean(axis=-1, keepdims=True) + self.epsilon)
        outputs: Array = inputs / spread * self.gain.astype(inputs.dtype)
        return outputs if self.offset is None else outputs + self.offset.astype(inputs.dtype)


class Pixels(Struct, frozen=True):
    """The value comes straight from an image: `low` for black and `high` for white, then perhaps one norm."""

    low: tuple[float, ...] = (0.0,)
    high: tuple[float, ...] = (1.0,)
    # A wider range that holds for sure, where the processor's settings are not known.
    outer: float | None = None
    colour_innermost: bool = True
    norm: Normalized | None = None


class Witnesses(Struct, frozen=True):
    """Outputs of real inputs. `ordinary` is [inputs, channels]; `constructed` aims one input at each channel."""

    labels: list[str]
    ordinary: Array
    constructed: Array


class Value(Struct, frozen=True):
    # No input exceeds this in any channel. Inf where nothing is known, and None when even the width is not.
    peak: Array | None = None
    # Some vector gets this close. None when the bound is loose.
    attained: Array | None = None
    # The middle of the range that `attained` is the far end of. Without it, both signs count as attained.
    middle: Array | None = None
    # A bound on the vector's length, where one tighter than that of `peak` is known.
    length: float | None = None
    norm: Normalized | None = None
    pixels: Pixels | None = None
    witnesses: Witnesses | None = None
    # For an embedding, the row that holds each channel's peak.
    rows: Array | None = None
    # For a standardization, the stored mean and spread of its input.
    statistics: tuple[Array, Array] | None = None

    def attained_ends(self) -> Array:
        """The lowest and the highest value that some vector gets to, as [2, channels]."""
        assert self.attained is not None
        middle = 0 if self.middle is None else self.middle
        radius = self.attained - np.abs(middle)
        return np.stack([middle - radius, middle + radius])


UNKNOWN = Value()
# Sums chain through every layer, so each makes room for its own rounding.
SUM_ROUNDING = 1 + 2.0**-FP16.mantissa_bits


def unbounded(width: int) -> Value:
    return Value(np.full(width, np.inf))
