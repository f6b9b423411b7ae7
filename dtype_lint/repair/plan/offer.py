"""What a planner answers. It refers to a finding by its position in the list that it was given."""

from collections.abc import Sequence
from typing import NamedTuple

from dtype_lint.results.repairs import Repair


class Offer(NamedTuple):
    findings: Sequence[int]
    repair: Repair


class NoRepair(NamedTuple):
    findings: Sequence[int]
    reason: str


Answer = Offer | NoRepair


class CannotRepair(Exception):
    """Ends the planning of one repair. The planner catches it, and its message becomes the reason of a `NoRepair`."""
