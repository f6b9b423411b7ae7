"""Tensors that were lost, added or reshaped since the reference."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate

from dtype_lint.collect.facts import Facts
from dtype_lint.reference.weights.differences import WeightComparison
from dtype_lint.reference.weights.matching import Matching
from dtype_lint.results.findings import Finding
from dtype_lint.util.text import natural_key
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


def unpaired_tensors(facts: Facts, model: Model, reference: Model, weights: WeightComparison) -> Iterator[Finding]:
    matching = weights.matching
    yield from _reshaped(facts, matching)
    yield from _resized(facts, model, matching)
    if matching.is_ours_whole:
        yield from _lost(facts, model, reference, matching)
    if matching.is_theirs_whole and weights.relation != "rotated":
        yield from _added(facts, model, matching)


def _reshaped(facts: Facts, matching: Matching) -> Iterator[Finding]:
    for ours, theirs in {pair.ours.weight: (pair.ours, pair.theirs) for pair in matching.reshaped}.values():
        if ours.weight in facts.scans:
            is_transposed = ours.shape == theirs.shape[::-1] and not ours.is_vector
            yield facts.rule("tensors-differ").finding(
                "transposed" if is_transposed else "reshaped",
                ours.weight.module,
                tensor=ours.weight.tensor.name,
                ours=str(list(ours.weight.shape)),
                theirs=str(list(theirs.weight.shape)),
            )


def _resized(facts: Facts, model: Model, matching: Matching) -> Iterator[Finding]:
    tokens = model.vocabulary.size
    for pair in matching.resized:
        weight, rows, before = pair.ours.weight, pair.ours.stop, pair.theirs.stop
        if weight in facts.scans and not weight.is_bias:
            is_harmless = rows > before or (model.vocabulary.learnt and rows >= tokens)
            yield facts.rule("tensors-differ").finding(
                "padded" if is_harmless else "shortened",
                weight.module,
                tensor=weight.tensor.name,
                ours=f"{rows:,}",
                theirs=f"{before:,}",
            )


def _lost(facts: Facts, model: Model, reference: Model, matching: Matching) -> Iterator[Finding]:
    paired = {pair.theirs.weight for pair in (*matching.pairs, *matching.reshaped, *matching.undecodable)}
    stacks = {weight.place.stack for weight in paired if weight.place.layer is not None}
    classes = [side.component.config.get("architectures") for side in (model, reference)]
    is_other_class = all(classes) and classes[0] != classes[1]
    for container, group in _by_container((part.weight for part in matching.lost), paired):
        first, outcome = group[0], "lost"
        # A stack of draft layers has a few tensors beside its layers.
        layered = [weight for weight in group if weight.place.layer is not None]
        if layered and all(map(reference.is_draft, layered)):
            outcome = "lost-draft"
        elif model.conventions.is_text_only and all(weight.is_in_tower for weight in group):
            outcome = "lost-in-mlx"
        elif is_other_class and first.place.stack not in stacks and first not in reference.ends.embeddings:
            outcome = "lost-with-class"
        holders = (
            name for weight in group for name in (weight.module, weight.place.expert_name, weight.place.layer_name)
        )
        name, tensor = (model.component.prefix + reference.local(theirs) for theirs in (container, first.name))
        yield facts.rule("tensors-differ").finding(
            outcome,
            name,
            tensor=tensor,
            derived_from=dict.fromkeys(
                model.component.prefix + reference.local(holder) for holder in holders if holder
            ),
            count=len(group),
            what=_described(name, tensor, group),
        )


def _added(facts: Facts, model: Model, matching: Matching) -> Iterator[Finding]:
    # One that cannot be decoded is already listed as not checked.
    added = [part.weight for part in matching.added if part.weight in facts.scans and part.weight.has_values]
    for container, group in _by_container(added, set(model.weights) - set(added)):
        tensor = group[0].tensor.name
        what = _described(container, tensor, group)
        yield facts.rule("tensors-differ").finding("added", container, tensor=tensor, count=len(group), what=what)


def _by_container(weights: Iterable[Weight], others: Iterable[Weight]) -> Iterator[tuple[str, list[Weight]]]:
    """Grouped by the largest module that holds none of the others, so that a whole tower or layer is named once."""
    shared = {name for weight in others if not weight.is_buffer for name in _holders(weight)}
    groups = defaultdict(list)
    for weight in sorted(set(weights), key=lambda weight: natural_key(weight.name)):
        groups[next((name for name in _holders(weight) if name not in shared), weight.module)].append(weight)
    for container, group in groups.items():
        yield group[0].module if len(group) == 1 else container, group


def _holders(weight: Weight) -> Iterator[str]:
    return accumulate(weight.module.split("."), lambda outer, inner: f"{outer}.{inner}")


def _described(container: str, tensor: str, group: list[Weight]) -> str:
    return tensor if len(group) == 1 else f"{len(group):,} weights under {container}"
