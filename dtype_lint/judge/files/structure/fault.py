"""What the checks in this folder are given, and what they return."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from dtype_lint.collect.tied_heads import TiedHead
from dtype_lint.flow.graph import Instance
from dtype_lint.results.findings import Finding
from dtype_lint.rulebook.writer import Writer
from dtype_lint.weights.place import place_of
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

_LONGEST_RUN = 2048


class HeaderFacts(Protocol):
    """The part of `Facts` that is known before the scan."""

    @property
    def models(self) -> Sequence[Model]: ...
    @property
    def instances(self) -> Sequence[Instance]: ...
    @property
    def tied_heads(self) -> Mapping[Model, TiedHead]: ...
    def rule(self, id: str) -> Writer: ...


class StructureFault(NamedTuple):
    finding: Finding
    # Further modules that this finding explains. Nothing in them is reported again.
    covers: Sequence[str] = ()

    def doubted(self, reason: str | None) -> "StructureFault":
        """Lower an error to a warning, if there is a reason to think that the model is meant to be like this."""
        if reason is None or self.finding.severity != "error":
            return self
        return self._replace(finding=milder(self.finding, f"This may be intended, because {reason}."))


def wrong_shape(facts: HeaderFacts, outcome: str, weight: Weight, needed: Sequence[object], **words: Any) -> Finding:
    return facts.rule("shape-mismatch").finding(
        outcome, weight.module, tensor=weight.key, stored=str(list(weight.shape)), needed=str(list(needed)), **words
    )


def milder(finding: Finding, why: str) -> Finding:
    """Lower an error to a warning, or a warning to a note."""
    return replace(finding, severity="warning" if finding.severity == "error" else "note", how=f"{finding.how} {why}")


def how_widespread(tensors: Sequence[str]) -> str:
    """The end of a message about one of several weights that contradict the same config key."""
    layers = {place_of(tensor).layer_name for tensor in tensors} - {None}
    return f" ({len(tensors):,} weights in {len(layers):,} layers disagree with it)" if len(layers) > 1 else ""


def names_in(stem: str, run: range) -> list[str]:
    """The names of a run of layers or experts. A run longer than any real model is cut to its two ends."""
    return [f"{stem}{number}" for number in {*run[:_LONGEST_RUN], *run[-_LONGEST_RUN:]}]


def absent_runs(present: Iterable[int], count: int) -> Iterator[range]:
    """The runs of numbers below `count` that are not present. A config can give a count of billions."""
    start = 0
    for number in (*sorted(number for number in present if number < count), count):
        if number > start:
            yield range(start, number)
        start = number + 1
