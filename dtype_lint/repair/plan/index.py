"""Making an index say where the tensors are. An entry for a tensor that is really missing is never removed."""

import posixpath
from collections.abc import Hashable, Iterator, Sequence

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.collect.facts import Facts
from dtype_lint.repair.plan.offer import Answer, NoRepair, Offer
from dtype_lint.results.findings import Finding
from dtype_lint.results.repairs import Edit, Repair, SetJson
from dtype_lint.util.text import counted
from dtype_lint.weights.ends import is_tied
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

_OF_ANOTHER_EXPORT = ("stale-index", "other-shards")
_MISSING = (
    "The index names tensors that are in none of its shards, and removing their entries would only hide that they are "
    "missing. Download or export the checkpoint again."
)
_STALE = (
    "Nothing shows that the model uses this tensor. It may be left from an earlier export, and entering it in the "
    "index would only hide that. Export the checkpoint again, into an empty folder."
)
_DUPLICATE = "Nothing says which of the two copies is the right one."


def plan(facts: Facts, findings: Sequence[Finding]) -> Iterator[Answer]:
    reported = {position: finding for position, finding in enumerate(findings) if finding.rule == "index-mismatch"}
    if not reported:
        return
    for model in facts.models:
        faults = model.component.index_faults
        named = {fault.name for fault in faults}
        absent_shards = {fault.file for fault in faults if fault.kind in ("absent-shard", *_OF_ANOTHER_EXPORT)}
        in_model = {
            position: finding
            for position, finding in reported.items()
            if (finding.tensor in named if finding.tensor else not absent_shards.isdisjoint(finding.derived_from))
        }
        if in_model:
            yield from _plan_one(model, in_model, _not_known_to_be_used(facts, model))


def _not_known_to_be_used(facts: Facts, model: Model) -> set[str]:
    """The tensors that the index omits, and that neither a pattern nor the listed tensors call for."""
    unlisted = {fault.name for fault in model.component.index_faults if fault.kind == "unlisted-tensor"}
    instances = [instance for instance in facts.instances if instance.model is model and instance.trust.can_prove]
    in_patterns = {weight for instance in instances if not instance.drafts_for for weight in instance.weights}
    described = {weight.place.stack for weight in in_patterns}
    tied_heads = model.ends.heads if is_tied(model.component) else []

    def kind(weight: Weight, tensor: Tensor) -> Hashable:
        return weight.place.kind, weight.part_name(tensor.name)

    listed = [(weight, part) for weight in model.weights for part in weight.parts if part.name not in unlisted]
    listed_kinds = {kind(weight, part) for weight, part in listed if weight.place.layer is not None}
    listed_parts = {(weight.scheme_name, weight.part_name(part.name)) for weight, part in listed}
    listed_weights = {weight for weight, _ in listed}

    def is_used(weight: Weight, tensor: Tensor) -> bool:
        if weight.skip_reason or weight.faults or weight in tied_heads:
            return False
        if weight.name in model.component.unstored:
            return True  # the index is from before quantization
        is_scale = any(scale.used and scale.tensor == tensor for scale in weight.scales)
        if weight.scheme and not is_scale and (weight.scheme_name, weight.part_name(tensor.name)) not in listed_parts:
            return False
        if weight in in_patterns or weight in listed_weights:
            return True
        is_left_over = model.is_draft(weight) or (weight.has_values and weight.place.stack in described)
        return not is_left_over and kind(weight, tensor) in listed_kinds

    parts = ((weight, part) for weight in model.weights for part in weight.parts if part.name in unlisted)
    return {part.name for weight, part in parts if not is_used(weight, part)}


def _plan_one(model: Model, findings: dict[int, Finding], stale: set[str]) -> Iterator[Answer]:
    component = model.component
    doubled = {fault.name for fault in component.index_faults if fault.kind == "duplicate-tensor"}
    # An index from before quantization names `weight` where the shards hold `weight_packed` or `qweight`.
    is_whole = all(name in model.by_name and model.by_name[name].has_values for name in component.unstored)
    can_remove = is_whole and not doubled
    repaired = []
    for position, finding in findings.items():
        if finding.tensor in doubled:
            yield NoRepair([position], _DUPLICATE)
        elif finding.tensor in stale:
            yield NoRepair([position], _STALE)
        elif finding.tensor not in component.tensors and not can_remove:
            yield NoRepair([position], _DUPLICATE if is_whole else _MISSING)
        else:
            repaired.append(position)
    index = component.weight_set.index
    if index is None or not repaired:
        return

    def shard(name: str) -> str:
        return posixpath.relpath(component.tensors[name].file, component.folder or ".")

    edits: list[Edit]
    is_of_another_export = any(fault.kind in _OF_ANOTHER_EXPORT for fault in component.index_faults)
    if (component.unstored or is_of_another_export) and can_remove:
        summary = f"Write the list of tensors in {index} again, from the shards."
        names = sorted(component.tensors.keys() - stale)
        edits = [SetJson(index, ["weight_map"], {model.local(name): shard(name) for name in names})]
    else:
        names = sorted({name for position in repaired if (name := findings[position].tensor)})
        if not names:
            return
        summary = f"Enter the right shard for {counted(len(names), 'tensor')} in {index}."
        edits = [SetJson(index, ["weight_map", model.local(name)], shard(name)) for name in names]
    yield Offer(repaired, Repair(kind="correction", summary=summary, edits=edits))
