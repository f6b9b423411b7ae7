"""Findings for the tensors that a pattern or the probe needed, and did not find as it needed them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from dtype_lint.judge.files.structure.fault import HeaderFacts, StructureFault, how_widespread
from dtype_lint.util.text import counted, natural_key
from dtype_lint.weights.misfit import Misfit
from dtype_lint.weights.place import lineage, module_of, place_of
from dtype_lint.weights.resolve import Model


def faults_of(facts: HeaderFacts, model: Model, misfits: Sequence[Misfit], needed_by: str) -> Iterator[StructureFault]:
    yield from _misshapen(facts, [misfit for misfit in misfits if misfit.stored_shape is not None], needed_by)
    if misnamed := {misfit.tensor: misfit.stored_as for misfit in misfits if misfit.stored_as}:
        yield _misnamed(facts, misnamed, needed_by)
    absent: dict[str | None, list[str]] = defaultdict(list)
    for misfit in misfits:
        if misfit.stored_shape is None and not misfit.stored_as:
            absent[misfit.doubt].append(misfit.tensor)
    for doubt, names in absent.items():
        yield from (fault.doubted(doubt) for fault in _absent(facts, model, names, needed_by))


def _misnamed(facts: HeaderFacts, stored_as: Mapping[str, str], needed_by: str) -> StructureFault:
    """One finding, since one wrong conversion renames many tensors."""
    first, others = min(stored_as, key=natural_key), len(stored_as) - 1
    finding = facts.rule("missing-weight").finding(
        "misnamed",
        module_of(first),
        tensor=stored_as[first],
        count=len(stored_as),
        expected=first,
        needed_by=needed_by,
        also=f", nor {counted(others, 'more tensor')} with a wrong name" if others else "",
    )
    return StructureFault(finding, [module_of(name) for name in stored_as])


def _misshapen(facts: HeaderFacts, misfits: Sequence[Misfit], needed_by: str) -> Iterator[StructureFault]:
    by_keys: dict[tuple[str, ...], list[Misfit]] = defaultdict(list)
    for misfit in misfits:
        by_keys[misfit.config_keys].append(misfit)
    for keys, group in by_keys.items():
        # One wrong config key gives many wrong shapes, and a report folds them under the one that it lists first.
        # That order is not known here, so each finding derives from the first tensor of every kind.
        firsts = {place_of(misfit.tensor).kind: misfit.tensor for misfit in reversed(group)}
        also = how_widespread([misfit.tensor for misfit in group])
        for misfit in group:
            finding = facts.rule("shape-mismatch").finding(
                "config" if keys else "architecture",
                module_of(misfit.tensor),
                tensor=misfit.tensor,
                derived_from=firsts.values() if keys else [],
                stored=str(list(misfit.stored_shape or ())),
                needed=str(list(misfit.needed_shape)) if misfit.needed_shape else "another shape",
                keys=" and ".join(keys),
                needed_by=needed_by,
                also=also,
            )
            yield StructureFault(finding)


def _absent(facts: HeaderFacts, model: Model, names: Sequence[str], needed_by: str) -> Iterator[StructureFault]:
    stored = {start for weight in model.weights for start in lineage(weight.module)}
    blocks: dict[str, list[str]] = defaultdict(list)
    for name in names:
        if place_of(name).layer_name == name:
            yield StructureFault(facts.rule("missing-layer").finding("needed", module_of(name), needed_by=needed_by))
        else:
            starts = lineage(name.partition(".*")[0])
            blocks[next((start for start in starts if start not in stored), name)].append(name)
    rule = facts.rule("missing-weight")
    for block, tensors in blocks.items():
        if len(set(map(module_of, tensors))) > 1 and any(place_of(name).layer is not None for name in tensors):
            yield StructureFault(rule.finding("needed-block", block, needed_by=needed_by))
        else:
            yield from (
                StructureFault(rule.finding("needed", module_of(name), tensor=name, needed_by=needed_by))
                for name in tensors
            )
