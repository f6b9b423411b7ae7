"""Zeros where a broken copy, merge or export should have left weights."""

from collections.abc import Iterator
from itertools import groupby

from dtype_lint.collect.facts import Facts
from dtype_lint.judge.values.stored_values import decoded_with
from dtype_lint.judge.values.zero_stretches import Stretch, ZeroCause, ZeroClassifier
from dtype_lint.results.findings import Finding
from dtype_lint.util.text import counted, index_text, some

_WHOLE = {
    ZeroCause.MATRIX: "matrix",
    ZeroCause.MATRIX_IN_EVERY_LAYER: "every-layer",
    ZeroCause.NEW_LAYER: "new-layer",
    ZeroCause.GAIN: "gain",
    ZeroCause.GAIN_IN_EVERY_LAYER: "every-gain",
}
_PARTIAL = {ZeroCause.CUT: "within", ZeroCause.EXPERT: "expert", ZeroCause.ROWS: "rows"}
_DAMAGE = {*_WHOLE, *_PARTIAL} - {ZeroCause.GAIN_IN_EVERY_LAYER, ZeroCause.NEW_LAYER}


def check(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        if not any(scan.zeros for _, scan in facts.scanned(model)):
            continue
        classifier = ZeroClassifier(facts, model)
        pruned: list[Stretch] = []
        for chain in _chains(classifier.stretches):
            total = sum(len(stretch.run) for stretch in chain)
            causes = [(stretch, classifier.cause_of(stretch, total)) for stretch in chain]
            pruned += [stretch for stretch, cause in causes if cause is ZeroCause.PRUNED]
            yield from _chain_findings(facts, causes, total)
        if pruned:
            yield _pruned(facts, pruned)


def _chains(stretches: list[Stretch]) -> Iterator[list[Stretch]]:
    """Stretches that continue each other from the end of one weight into the next weight of the file."""
    chain: list[Stretch] = []
    for stretch in stretches:
        if chain and not stretch.continues(chain[-1]):
            yield chain
            chain = []
        chain.append(stretch)
    if chain:
        yield chain


def _chain_findings(facts: Facts, causes: list[tuple[Stretch, ZeroCause]], total: int) -> Iterator[Finding]:
    damaged = [(stretch, cause) for stretch, cause in causes if cause in _DAMAGE]
    run_start: list[str] = []
    if len(damaged) > 1 or (damaged and damaged[0][1] in _PARTIAL):
        first, cause = damaged[0]
        run_start = [first.weight.tensor.name]
        yield _run(facts, "across" if len(damaged) > 1 else _PARTIAL[cause], first, causes, total)
    for stretch, cause in causes:
        if cause in _WHOLE:
            weight = stretch.weight
            yield facts.rule("all-zeros").finding(
                "codes" if weight.scheme and cause not in (ZeroCause.GAIN, ZeroCause.NEW_LAYER) else _WHOLE[cause],
                weight.module,
                tensor=weight.tensor.name,
                derived_from=[*run_start, *decoded_with(weight)[1:]],
                count=weight.tensor.size,
                value=0.0,
                shape=str(list(weight.tensor.shape)),
            )


def _run(facts: Facts, outcome: str, first: Stretch, causes: list[tuple[Stretch, ZeroCause]], total: int) -> Finding:
    weight, start, end = first.weight, causes[0][0], causes[-1][0]
    tensors = [stretch.weight.tensor.name for stretch, _ in causes]
    return facts.rule("zero-run").finding(
        outcome,
        weight.module,
        tensor=weight.tensor.name,
        count=total,
        value=0.0,
        size=_size(total),
        file=weight.tensor.file,
        offset=f"{start.weight.tensor.begin + start.run.start:,}",
        start=_position(start, start.run.start),
        end=_position(end, end.run.stop - 1),
        others=counted(len(tensors) - 1, "other tensor"),
        tensors=some(tensors, 6),
        rows=counted(len(first.whole_rows), "row"),
        expert=str(first.first_whole_expert),
    )


def _pruned(facts: Facts, pruned: list[Stretch]) -> Finding:
    weights = [weight for weight, _ in groupby(pruned, lambda stretch: stretch.weight)]
    longest = max(pruned, key=lambda stretch: len(stretch.run))
    return facts.rule("zero-run").finding(
        "pruned",
        longest.weight.module,
        tensor=longest.weight.tensor.name,
        count=len(longest.run),
        value=0.0,
        rows=counted(len(longest.whole_rows), "row"),
        start=_position(longest, longest.run.start),
        end=_position(longest, longest.run.stop - 1),
        tensors=some([weight.tensor.name for weight in weights], 6),
    )


def _position(stretch: Stretch, byte: int) -> str:
    tensor = stretch.weight.tensor
    return tensor.name + index_text(byte * tensor.size // tensor.nbytes, tensor.shape)


def _size(count: int) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return counted(count, "byte")
