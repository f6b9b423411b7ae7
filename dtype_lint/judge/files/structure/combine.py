"""Running the checks of this folder, and reporting each fault once."""

from collections.abc import Iterable, Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.flow.trust import custom_code
from dtype_lint.judge.files.structure import (
    config_sizes,
    config_values,
    draft_models,
    embedding_and_head,
    experts,
    layer_peers,
    layers,
    task_heads,
    tensor_names,
    token_ids,
    unloadable_shapes,
)
from dtype_lint.judge.files.structure.fault import HeaderFacts, StructureFault
from dtype_lint.judge.files.structure.layer_counts import inner_counts, layer_counts
from dtype_lint.judge.files.structure.needed_tensors import faults_of
from dtype_lint.judge.files.structure.outline import outline_of
from dtype_lint.results.findings import SEVERITIES, Finding
from dtype_lint.weights.ends import Ends
from dtype_lint.weights.place import lineage
from dtype_lint.weights.resolve import Model

_STAND_IN = "the model has its own code, and a class of transformers was run in its place"


def check_structure(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        probed: list[StructureFault] = []
        if result := facts.probes.get(model):
            faults = faults_of(facts, model, result.misfits, "the model's class in transformers")
            probed = [fault.doubted(_STAND_IN if result.is_stand_in else None) for fault in faults]
        yield from _check_model(facts, model, probed)


def check_headers(facts: HeaderFacts) -> Iterator[Finding]:
    """The same checks before the scan, and so without what the probe finds."""
    for model in facts.models:
        yield from _check_model(facts, model, [])


def _check_model(facts: HeaderFacts, model: Model, probed: list[StructureFault]) -> Iterator[Finding]:
    component = model.component
    is_whole = component.complete and not component.is_adapter and bool(component.config)
    yield from config_values.check(facts, model)
    faults = [*unloadable_shapes.check(facts, model), *unloadable_shapes.half_filled_bytes(facts, model)]
    if is_whole or (component.complete and component.is_adapter):
        faults += [*unloadable_shapes.flattened(facts, model), *tensor_names.unpaired(facts, model)]
    if is_whole:
        doubt, ends = custom_code(component), model.ends
        wrapped = tensor_names.wrapped(facts, model)
        # Under a wrapper's names, every weight would be reported as missing too.
        faults += [wrapped.doubted(doubt)] if wrapped else _against_config(facts, model, ends, doubt)
        probed = [] if wrapped else probed
        yield from token_ids.check(facts, model, ends, doubt is not None)
    yield from _one_per_module([*faults, *probed])


def _against_config(facts: HeaderFacts, model: Model, ends: Ends, doubt: str | None) -> Iterator[StructureFault]:
    outline = outline_of(model)
    counts = layer_counts(outline)
    for stack, count in list(counts.items()):
        counts |= inner_counts(stack, count)
    instances = [instance for instance in facts.instances if instance.model is model]
    yield from experts.check(facts, outline)
    yield from draft_models.check(facts, model, ends)
    for faults in (
        layers.check(facts, outline, counts),
        layers.check_absent_stacks(facts, outline),
        embedding_and_head.check(facts, outline, ends, doubt is not None),
        task_heads.check(facts, outline),
        layer_peers.check(facts, outline, counts),
    ):
        yield from (fault.doubted(doubt) for fault in faults)
    for instance in instances:
        needed = faults_of(facts, model, instance.misfits, f"the {instance.pattern.id} architecture")
        yield from (fault.doubted(instance.trust.doubt or doubt) for fault in needed)
    # A repo's own code may give the config's keys another meaning.
    if doubt is None:
        yield from config_sizes.tables(facts, model)
        if not any(instance.pattern.exact for instance in instances):
            yield from config_sizes.check(facts, counts)


def _one_per_module(faults: Iterable[StructureFault]) -> Iterator[Finding]:
    """Of several faults in one module, keep the most severe, and among equals the one that covers the most."""
    covered: set[str] = set()
    for fault in sorted(faults, key=_rank):
        if covered.isdisjoint(lineage(fault.finding.module)):
            covered.update((fault.finding.module, *fault.covers))
            yield fault.finding


def _rank(fault: StructureFault) -> tuple[int, bool, bool, int]:
    finding = fault.finding
    depth = 0 if finding.tensor else finding.module.count(".")
    return SEVERITIES.index(finding.severity), finding.tensor is not None, not fault.covers, depth
