"""The ledger: one entry for each weight and each site, which says how far it was checked, and why no further."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple, NewType

from msgspec import Struct

from dtype_lint.results.findings import Coverage, SiteCounts, Skipped, TensorCounts
from dtype_lint.results.questions import QuestionName
from dtype_lint.util.text import counted, natural_key

# The name of a weight's main tensor.
WeightId = NewType("WeightId", str)

# checked: read, and put to every test that the target has for it. unread: it cannot be decoded,
# or the source failed. excluded: the user left it out.
# uncovered: read, but no pattern says what the model does with it, and no input of the probe reached it.
# untried: read, but not put through the target's quantization.
WeightState = Literal["checked", "unread", "excluded", "uncovered", "untried"]
SiteState = Literal["proved", "probed", "flagged", "unproven"]


class SiteId(NamedTuple):
    component: str
    # A pattern's id and the prefix that it matched, with the step's number. For the probe: None and a module.
    pattern: str | None
    where: str
    step: int = 0


class WeightEntry(NamedTuple):
    state: WeightState
    name: str
    # How many stored tensors it is made of.
    tensors: int
    reason: str = ""


class SiteEntry(NamedTuple):
    state: SiteState
    # For people. Two sites can have the same label.
    label: str
    reason: str = ""


class Gap(NamedTuple):
    """What is neither a weight nor a site and was not checked, such as an absent shard or a kind of input."""

    # The question that it leaves open.
    question: QuestionName
    skipped: Skipped


class Ledger(Struct, frozen=True):
    weights: Mapping[WeightId, WeightEntry]
    sites: Mapping[SiteId, SiteEntry]
    gaps: tuple[Gap, ...] = ()

    @property
    def is_settled(self) -> bool:
        """Whether everything was checked, and every site was shown to fit."""
        return (
            not self.gaps
            and all(entry.state == "checked" for entry in self.weights.values())
            and all(entry.state in ("proved", "probed") for entry in self.sites.values())
        )

    def coverage(self, patterns: list[str]) -> Coverage:
        tensors: Counter[WeightState] = Counter()
        for entry in self.weights.values():
            tensors[entry.state] += entry.tensors
        unchecked = [entry for entry in self.weights.values() if entry.state != "checked"]
        skipped = [Skipped(entry.name, entry.reason) for entry in unchecked if entry.state in ("unread", "untried")]
        if tensors["excluded"]:
            skipped.append(Skipped(counted(tensors["excluded"], "tensor"), "left out by --include or --exclude"))
        unproven = [entry for entry in self.sites.values() if entry.state == "unproven"]
        return Coverage(
            tensors=TensorCounts(tensors.total(), tensors.total() - tensors["unread"] - tensors["excluded"]),
            sites=SiteCounts(**Counter(str(entry.state) for entry in self.sites.values())),
            skipped=[*(gap.skipped for gap in self.gaps), *skipped],
            patterns=patterns,
            unproven_sites=[entry.label for entry in unproven],
            uncovered=sorted((entry.name for entry in unchecked if entry.state == "uncovered"), key=natural_key),
            partial=bool(tensors["excluded"]),
            unproven_reasons=dict(Counter(entry.reason for entry in unproven).most_common()),
        )
