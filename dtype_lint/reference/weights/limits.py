"""How much error a weight may have, from the thresholds of the rule `weight-differs`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.reference.weights.parts import Pair
from dtype_lint.weights.awq_gptq import ColumnPackedWeight
from dtype_lint.weights.integer import IntegerWeight
from dtype_lint.weights.mlx import AffineWeight
from dtype_lint.weights.weight import Weight

_Integers = IntegerWeight | ColumnPackedWeight | AffineWeight


@dataclass(frozen=True)
class Limits:
    threshold: Callable[[str], float]

    def error(self, pair: Pair) -> float:
        """The most that an honest export gives. A reference that is quantized itself adds its own error."""
        kinds = [kind for part in (pair.ours, pair.theirs) if (kind := _kind(part.weight))]
        return math.hypot(*map(self.threshold, kinds or ["unquantized"]))

    def factor(self, pair: Pair) -> float:
        """The largest harmless factor. Rounding to few bits, and clipping, shrink a weight a little."""
        return 1 + min(self.error(pair), self.threshold("factor") - 1)

    def is_off(self, pair: Pair, factor: float) -> bool:
        return not 1 / self.factor(pair) <= factor <= self.factor(pair)


def is_quantized(pair: Pair) -> bool:
    return bool(_kind(pair.ours.weight) or _kind(pair.theirs.weight))


def has_integers(pair: Pair) -> bool:
    """The error of an integer scheme grows with the outliers of a matrix. That of a float scheme hardly does."""
    return any(
        _kind(part.weight) == "int8" or isinstance(part.weight.as_stored, _Integers)
        for part in (pair.ours, pair.theirs)
    )


def _kind(weight: Weight) -> str | None:
    weight = weight.as_stored
    if isinstance(weight, _Integers):
        return "int8" if weight.bits == 8 else "four-bits" if weight.bits >= 4 else "fewer-bits"
    if weight.tensor.dtype.startswith("F8") and not weight.tensor.dtype.startswith("F8_E8"):
        return "fp8-e5m2" if "E5M2" in weight.tensor.dtype else "fp8"
    if weight.scheme == "mlx-mxfp8":
        return "fp8"
    if weight.scheme:
        return "int8" if weight.scheme == "bnb8" else "four-bits"
    return "four-bits" if DTYPES[weight.tensor.dtype].bits < 8 else None
