"""What a planner answers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dtype_lint.results.repairs import Repair


class Offer(NamedTuple):
    # Positions in the list of findings that the planner was given.
    findings: Sequence[int]
    # The repair for them, or the reason why there can be none.
    answer: Repair | str


def refusals(reasons: Mapping[int, str]) -> Iterator[Offer]:
    """One offer for each distinct reason. `reasons` is keyed by the position of the finding."""
    positions = defaultdict(list)
    for position, reason in reasons.items():
        positions[reason].append(position)
    return (Offer(found, reason) for reason, found in positions.items())
