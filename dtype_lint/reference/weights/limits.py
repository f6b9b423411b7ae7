"""How much error a weight may have, from the thresholds of the rule `weight-differs`."""

import math
from collections.abc import Callable

from msgspec import Struct

from dtype_lint.reference.weights.parts import PartPair
from dtype_lint.weights.scheme import Format, Precision


class ErrorLimits(Struct, frozen=True):
    threshold: Callable[[str], float]

    def error(self, pair: PartPair) -> float:
        """The most that an honest export gives. A reference that is quantized itself adds its own error."""
        errors = [self.threshold(precision.value) for precision in _precisions(pair)]
        return math.hypot(*errors) if errors else self.threshold("unquantized")

    def factor(self, pair: PartPair) -> float:
        """The largest harmless factor. Rounding to few bits, and clipping, shrink a weight a little."""
        return 1 + min(self.error(pair), self.threshold("factor") - 1)

    def is_off(self, pair: PartPair, factor: float) -> bool:
        return not 1 / self.factor(pair) <= factor <= self.factor(pair)


def is_quantized(pair: PartPair) -> bool:
    return bool(_precisions(pair))


def has_integers(pair: PartPair) -> bool:
    """The error of an integer scheme grows with the outliers of a matrix. That of a float scheme hardly does."""
    return Format.INT in (pair.ours.weight.format, pair.theirs.weight.format)


def _precisions(pair: PartPair) -> list[Precision]:
    return [precision for part in (pair.ours, pair.theirs) if (precision := part.weight.precision)]
