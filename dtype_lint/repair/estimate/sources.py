"""What every kind of estimate starts from, and what it gives back."""

from collections import defaultdict
from functools import cached_property

import numpy as np
from msgspec import Struct, field

from dtype_lint.judge.judgement import silenced_findings
from dtype_lint.reference.compare import comparisons_behind, reference_behind
from dtype_lint.reference.weights.parts import PartPair
from dtype_lint.repair.checked import Checked
from dtype_lint.results.repairs import Edit
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Scale, Weight

# As much as the rounding of a 4-bit format. A matrix that would get more error than this is left as it is.
MOST_ADDED_ERROR = 0.1


class Estimated(Struct):
    edits: list[Edit] = field(default_factory=list)
    # Sentences for the report: where the values come from, and how much error they add.
    basis: list[str] = field(default_factory=list)
    added_error: list[str] = field(default_factory=list)
    # Why a tensor got no estimate, by its name.
    left: dict[str, str] = field(default_factory=dict)


class Sources:
    def __init__(self, checked: Checked) -> None:
        self.survey = checked.survey
        self.reference = reference_behind(self.survey.reference)
        self._facts = checked.facts

    @cached_property
    def silenced(self) -> set[str | None]:
        """The tensors that a silenced finding is about."""
        return {finding.tensor for finding in silenced_findings(self.survey, self._facts)}

    @cached_property
    def owners(self) -> dict[str, tuple[Model, Weight]]:
        """Each quantized weight with its model, by the name of any of its tensors."""
        quantized = ((model, weight) for model in self.survey.models for weight in model.weights if weight.scheme)
        return {part.name: (model, weight) for model, weight in quantized for part in weight.parts}

    @cached_property
    def pairs(self) -> dict[Weight, list[PartPair]]:
        """The pieces of each weight, beside the same pieces of the reference."""
        pairs = defaultdict(list)
        for comparison in comparisons_behind(self.survey.reference).values():
            if comparison.weights.is_another_model:
                continue
            for pair in comparison.weights.matching.pairs:
                pairs[pair.ours.weight].append(pair)
        return dict(pairs)


def read_as(scale: Scale) -> str | None:
    return scale.dtype if scale.dtype != scale.tensor.dtype else None


def percent(share: float) -> str:
    """With two significant digits."""
    return f"{np.format_float_positional(100 * share, precision=2, fractional=False, trim='-')}%"
