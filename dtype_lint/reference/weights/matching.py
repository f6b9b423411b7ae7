"""Pairing each weight of a model with the same weight of its reference, from the headers alone."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import accumulate

from msgspec import Struct, field

from dtype_lint.knowledge.reference_names import reference_names
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.reference.weights.parts import Part, PartPair
from dtype_lint.weights.ends import is_tied
from dtype_lint.weights.place import lineage, module_of
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

# The parts of a module's name, and then the parameter's.
_Key = tuple[str, ...]


class Matching(Struct):
    pairs: list[PartPair] = field(default_factory=list)
    reshaped: list[PartPair] = field(default_factory=list)
    # One side or the other cannot be decoded.
    undecodable: list[PartPair] = field(default_factory=list)
    added: list[Part] = field(default_factory=list)
    lost: list[Part] = field(default_factory=list)
    # Embeddings and heads whose vocabularies differ in size. The rows that both sides have are in `pairs`.
    resized: list[PartPair] = field(default_factory=list)
    # Our weights that cannot be compared, because `converter` stores them in another order or at another scale.
    rearranged: list[Part] = field(default_factory=list)
    converter: str | None = None

    # Whether either side may be only a part of a model, so that a tensor's absence from it proves nothing.
    is_ours_whole: bool = True
    is_theirs_whole: bool = True

    @property
    def misses(self) -> int:
        return len(self.reshaped) + len(self.added) + len(self.lost)

    @property
    def is_another_shape(self) -> bool:
        """Whether most matrices fit none in the reference. Norms of one width would fit in any model."""
        misfits = [*(pair.ours for pair in self.reshaped), *(self.added if self.is_theirs_whole else ())]
        fitting = [pair.ours for pair in (*self.pairs, *self.undecodable)]
        return not fitting or sum(not part.is_vector for part in misfits) > sum(not part.is_vector for part in fitting)


def match(model: Model, reference: Model, transposed: Collection[Weight] = ()) -> Matching:
    """`transposed` holds the weights of the reference that it stores as [inputs, outputs], as GPT-2 does."""
    ours, theirs = _keyed(model), _keyed(reference)
    if len(ours.keys() & theirs.keys()) < len(ours) / 2:
        ours, theirs = max(
            (
                (_keyed(model, drop=our_drop), _keyed(reference, drop=their_drop))
                for our_drop in range(3)
                for their_drop in range(3)
            ),
            key=lambda sides: len(sides[0].keys() & sides[1].keys()),
        )
    types = reference.component.model_types()
    interleaved = {leaf for name in types for leaf in reference_names().interleaved.get(name, ())}
    best = _pair(_parts(ours), _parts(theirs), interleaved)
    if best.misses:
        # Some families stack their experts as [inputs, outputs], which only the shapes can tell.
        stacks = {weight for weight in (*model.weights, *reference.weights) if weight.experts}
        # Quantizers and converters turn GPT-2's Conv1D into a linear layer.
        is_converted = model.conventions.converter is not None
        linear = {theirs[key] for key, weight in ours.items() if (weight.scheme or is_converted) and key in theirs}
        for our_turned, their_turned in ((stacks, set()), (set(), stacks), (set(), linear & set(transposed))):
            if our_turned or their_turned:
                best = min(
                    best,
                    _pair(_parts(ours, our_turned), _parts(theirs, their_turned), interleaved),
                    key=lambda matching: matching.misses,
                )
    best.is_ours_whole, best.is_theirs_whole = model.component.complete, reference.component.complete
    _allow_for_resizing(best, model)
    _allow_for_tying(best, model, reference)
    _allow_for_unknown_layouts(best)
    best.lost = [part for part in best.lost if not _is_unused(part.weight, model)]
    best.added = [part for part in best.added if not _is_unused(part.weight, model)]
    return best


def _is_unused(weight: Weight, model: Model) -> bool:
    classes = str(model.component.config.get("architectures"))
    return any(
        re.search(unused.tensors, weight.name) and re.search(unused.classes, classes)
        for unused in reference_names().unused
    )


def _keyed(model: Model, drop: int = 0) -> dict[_Key, Weight]:
    """The weights by a name that both sides share: without wrapper modules, and without its first `drop` parts."""
    known, keyed = reference_names(), {}
    for weight in model.weights:
        if weight.is_buffer or not (weight.has_values or weight.skip_reason):
            continue
        module = weight.module if weight.scheme else module_of(weight.name)
        parameter = "weight" if weight.scheme or module == weight.name else weight.name.rpartition(".")[2]
        path = f".{model.local(module)}."
        for newer, older in known.renamed.items():
            path = path.replace(f".{newer}.", f".{older}.")
        parts = path[1:-1].split(".")
        short = [known.synonyms.get(part, part) for part in parts if part not in known.wrappers]
        key = (*short[min(drop, max(len(short) - 1, 0)) :], known.synonyms.get(parameter, parameter))
        # Two names can differ only in a wrapper, and neither weight may be dropped.
        keyed[key if key not in keyed else ("", *weight.name.split("."))] = weight
    return keyed


def _parts(weights: dict[_Key, Weight], turned: Collection[Weight] = ()) -> dict[_Key, Part]:
    return {
        key if part.expert is None else (*key[:-2], str(part.expert), *key[-2:]): part
        for key, weight in weights.items()
        for part in Part.all_of(weight, turned=weight in turned)
    }


def _pair(ours: dict[_Key, Part], theirs: dict[_Key, Part], interleaved: Collection[str]) -> Matching:
    ours, theirs = dict(_biases_like(ours, theirs)), dict(_biases_like(theirs, ours))
    ours, theirs = dict(_split_like(ours, theirs, interleaved)), dict(_split_like(theirs, ours, interleaved))
    matching = Matching(lost=[part for key, part in theirs.items() if key not in ours])
    for key, part in ours.items():
        if key not in theirs:
            matching.added.append(part)
            continue
        pair = PartPair(part, theirs[key])
        if part.weight.skip_reason or pair.theirs.weight.skip_reason:
            matching.undecodable.append(pair)
        else:
            (matching.pairs if _fits(pair) else matching.reshaped).append(pair)
    return matching


def _biases_like(parts: dict[_Key, Part], others: dict[_Key, Part]) -> Iterator[tuple[_Key, Part]]:
    """With the stacked biases of experts taken apart, if the other side has no such stack."""
    for key, part in parts.items():
        weight = part.weight
        is_stack = weight.place.is_routed and len(weight.shape) == 2 and key[-2:-1] and key[-2].endswith("_bias")
        if not is_stack or key in others:
            yield key, part
            continue
        for expert in range(weight.shape[0]):
            yield (
                (*key[:-2], str(expert), key[-2].removesuffix("_bias"), "bias"),
                Part(weight, 0, weight.shape[1], expert),
            )


def _split_like(
    parts: dict[_Key, Part], others: dict[_Key, Part], interleaved: Collection[str]
) -> Iterator[tuple[_Key, Part]]:
    """With each fused projection cut into those that the other side stores one by one."""
    fused = reference_names().fused
    for key, part in parts.items():
        members = fused.get(key[-2], []) if len(key) > 1 and key not in others else []
        keys = [(*key[:-2], member, key[-1]) for member in members]
        if not keys or any(member_key not in others or member_key in parts for member_key in keys):
            yield key, part
            continue
        if key[-2] in interleaved:
            yield from ((member_key, replace(part, parity=parity)) for parity, member_key in enumerate(keys))
            continue
        edges = [0, *accumulate(others[member_key].shape[0] for member_key in keys)]
        for member_key, start, stop in zip(keys, edges, edges[1:], strict=False):
            # Where the sizes do not add up, every member is reported as reshaped.
            yield member_key, replace(part, start=start, stop=stop) if edges[-1] == part.stop else part


def _fits(pair: PartPair) -> bool:
    (rows, cols), (their_rows, their_cols) = pair.ours.shape, pair.theirs.shape
    same_kind = pair.ours.is_vector == pair.theirs.is_vector
    return same_kind and rows == their_rows and 0 <= cols - their_cols <= pair.ours.weight.as_stored.most_padded_cols


def _allow_for_unknown_layouts(matching: Matching) -> None:
    """A tool that we do not know may rename, split or join the weights of a layer, and store others beside them."""

    def layer(part: Part) -> tuple[int | None, bool]:
        return part.weight.place.layer, part.weight.is_in_tower

    def unknown(parts: Iterable[Part]) -> dict[tuple[int | None, bool], Part]:
        """Of what is in an unknown layout, one part for each layer. A stray scale is no such weight."""
        skipped = (part for part in parts if part.weight.skip_reason and not part.weight.faults)
        return {layer(part): part for part in skipped if not DTYPES[part.weight.tensor.dtype].is_wide_float}

    ours, theirs = unknown(matching.added), unknown(matching.lost)
    matching.undecodable += [PartPair(ours[layer(part)], part) for part in matching.lost if layer(part) in ours]
    matching.undecodable += [PartPair(part, theirs[layer(part)]) for part in matching.added if layer(part) in theirs]
    skipped = {pair.ours.weight.module for pair in matching.undecodable if pair.ours.weight.skip_reason}
    their_skipped = {pair.theirs.weight.module for pair in matching.undecodable if pair.theirs.weight.skip_reason}

    def is_unexplained(part: Part, modules: set[str]) -> bool:
        is_inside = not modules.isdisjoint(lineage(part.weight.module)) and not part.weight.is_bias
        return not (is_inside or layer(part) in ours or layer(part) in theirs)

    if matching.undecodable:
        matching.added = [part for part in matching.added if is_unexplained(part, skipped)]
        matching.lost = [part for part in matching.lost if is_unexplained(part, their_skipped)]


def _allow_for_resizing(matching: Matching, model: Model) -> None:
    """Exporters pad a vocabulary to a round size, or cut such padding off."""
    ends = model.ends
    modules = {weight.module for weight in (*ends.embeddings, *ends.heads)}
    for pair in [pair for pair in matching.reshaped if pair.ours.weight.module in modules]:
        rows = min(pair.ours.stop, pair.theirs.stop)
        shared = PartPair(replace(pair.ours, stop=rows), replace(pair.theirs, stop=rows))
        if _fits(shared):
            matching.reshaped.remove(pair)
            matching.resized.append(pair)
            matching.pairs.append(shared)


def _allow_for_tying(matching: Matching, model: Model, reference: Model) -> None:
    """A head that is tied to the embedding, and a second name for an embedding, may be stored on one side only."""
    ours, theirs = model.ends, reference.ends
    embeddings = [pair for pair in matching.pairs if pair.ours.weight in ours.embeddings]
    # By their shapes as stored, which differ where the vocabulary was resized.
    our_shapes = {pair.ours.weight.shape: pair for pair in embeddings}
    their_shapes = {pair.theirs.weight.shape for pair in embeddings}
    is_shared = is_tied(reference.component) is not False
    copies = {*ours.embeddings, *(ours.heads if is_shared else ())}
    for part in [part for part in matching.added if part.weight in copies and part.weight.shape in our_shapes]:
        original = our_shapes[part.weight.shape].theirs
        matching.added.remove(part)
        pair = PartPair(replace(part, stop=original.stop), original)
        (matching.undecodable if part.weight.skip_reason else matching.pairs).append(pair)
    stays_tied = is_shared and is_tied(model.component) is not False
    spare = {*theirs.embeddings, *(theirs.heads if stays_tied else ())}
    matching.lost = [part for part in matching.lost if not (part.weight in spare and part.weight.shape in their_shapes)]
