"""Running the checks of this folder, and reporting each fault once."""

from collections.abc import Iterable, Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.flow.trust import custom_code
from dtype_lint.judge.files.whole import (
    config_values,
    drafts,
    empty,
    ends,
    experts,
    layers,
    naming,
    peers,
    sizes,
    task_heads,
    tokenizer,
    towers,
)
from dtype_lint.judge.files.whole.counts import inner_counts, layer_counts
from dtype_lint.judge.files.whole.fault import Fault, HeaderFacts
from dtype_lint.judge.files.whole.misfits import faults_of
from dtype_lint.judge.files.whole.stacks import outline_of
from dtype_lint.results.findings import SEVERITIES, Finding
from dtype_lint.weights.ends import Ends, ends_of
from dtype_lint.weights.place import lineage
from dtype_lint.weights.resolve import Model

_STAND_IN = "the model has its own code, and a class of transformers was run in its place"


def check(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        probed: list[Fault] = []
        if result := facts.probes.get(model):
            found = faults_of(facts, model, result.misfits, "the model's class in transformers")
            probed = [fault.doubted(_STAND_IN if result.is_stand_in else None) for fault in found]
        yield from _check_model(facts, model, probed)


def check_headers(facts: HeaderFacts) -> Iterator[Finding]:
    """What can be said before the scan."""
    for model in facts.models:
        yield from _check_model(facts, model, [])


def _check_model(facts: HeaderFacts, model: Model, probed: list[Fault]) -> Iterator[Finding]:
    component = model.component
    is_whole = component.complete and not component.is_adapter and bool(component.config)
    yield from config_values.check(facts, model)
    faults = [*empty.check(facts, model), *empty.half_filled_bytes(facts, model)]
    if is_whole or (component.complete and component.is_adapter):
        faults += [*empty.flattened(facts, model), *naming.unpaired(facts, model)]
    if is_whole:
        doubt, model_ends = custom_code(component, ()), ends_of(model)
        wrapped = naming.wrapped(facts, model)
        # Under a wrapper's names, every weight would be reported as missing too.
        faults += [wrapped.doubted(doubt)] if wrapped else _against_config(facts, model, model_ends, doubt)
        probed = [] if wrapped else probed
        yield from tokenizer.check(facts, model, model_ends, doubt is not None)
    yield from _once_each([*faults, *probed])


def _against_config(facts: HeaderFacts, model: Model, model_ends: Ends, doubt: str | None) -> Iterator[Fault]:
    outline = outline_of(model)
    counts = layer_counts(outline)
    counts |= {inner: own for stack, count in counts.items() for inner, own in inner_counts(stack, count).items()}
    instances = [instance for instance in facts.instances if instance.model is model]
    yield from experts.check(facts, outline)
    yield from drafts.check(facts, model, model_ends)
    for found in (
        layers.check(facts, outline, counts),
        towers.check(facts, outline),
        ends.check(facts, outline, model_ends, doubt is not None),
        task_heads.check(facts, outline),
        peers.check(facts, outline, counts),
    ):
        yield from (fault.doubted(doubt) for fault in found)
    for instance in instances:
        needed = faults_of(facts, model, instance.misfits, f"the {instance.pattern.id} architecture")
        yield from (fault.doubted(instance.trust.doubt or doubt) for fault in needed)
    # A repo's own code may give the config's keys another meaning.
    if doubt is None:
        yield from sizes.tables(facts, model)
        if not any(instance.pattern.exact for instance in instances):
            yield from sizes.check(facts, counts)


def _once_each(faults: Iterable[Fault]) -> Iterator[Finding]:
    """Of several faults in one module, the surest stands. Among equals, the one that accounts for the most does."""
    covered: set[str] = set()
    for fault in sorted(faults, key=_rank):
        if covered.isdisjoint(lineage(fault.finding.module)):
            covered.update((fault.finding.module, *fault.covers))
            yield fault.finding


def _rank(fault: Fault) -> tuple[int, bool, bool, int]:
    finding = fault.finding
    depth = 0 if finding.tensor else finding.module.count(".")
    return SEVERITIES.index(finding.severity), finding.tensor is not None, not fault.covers, depth
