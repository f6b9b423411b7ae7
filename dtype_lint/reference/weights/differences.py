"""What comparing the weights of a model with those of its reference found."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from dtype_lint.reference.weights.damage import Damage
from dtype_lint.reference.weights.matching import Matching
from dtype_lint.reference.weights.parts import Part
from dtype_lint.results.findings import Skipped

# Each is an outcome of the rule `weight-differs`.
Cause = (
    Damage
    | Literal["factor", "copy", "left-behind", "column-factors", "row-factors", "tied-head", "unrelated"]
    | Literal["erased", "changed", "rows", "unpaired-factors", "unexplained"]
)
# How the model as a whole stands to its reference.
Relation = Literal["same", "rotated", "retrained", "other-names", "other-values", "other-shapes"]


class Difference(NamedTuple):
    part: Part
    cause: Cause
    error: float
    limit: float
    factor: float
    # The weights that the cause involves: the one that it equals, or those that should cancel its factors.
    others: tuple[Part, ...]


class WeightError(NamedTuple):
    part: Part
    # Without the factors that cancel along the flow, and with them.
    error: float
    as_stored: float
    is_quantized: bool


class WeightComparison(Struct, frozen=True):
    relation: Relation
    matching: Matching
    errors: Sequence[WeightError] = ()
    differences: Sequence[Difference] = ()
    gaps: Sequence[Skipped] = ()
    # The factor by which the whole residual stream was rescaled.
    stream_factor: float = 1.0
    # The factors by which the inputs of norms were rescaled. An epsilon that follows one changes by its square.
    norm_input_factors: Collection[float] = ()

    @property
    def is_another_model(self) -> bool:
        return self.relation in ("other-values", "other-shapes")
