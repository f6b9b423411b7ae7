"""Comparing two models, of which a tool has converted one to its own names and axes."""

from dataclasses import replace

from dtype_lint.reference.weights.matching import Matching
from dtype_lint.reference.weights.parts import Part, PartPair
from dtype_lint.weights.config_names import layer_name
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


def allow_for_conventions(matching: Matching, model: Model, reference: Model) -> None:
    """What the converter rearranges is set aside, so that it is listed as not compared and raises no alarm."""
    ours, theirs = model.conventions, reference.conventions
    if ours.converter == theirs.converter:
        return
    matching.converter = ours.converter or theirs.converter

    def is_rearranged(pair: PartPair) -> bool:
        weight, original = pair.ours.weight, pair.theirs.weight
        is_turned = ours.has_channels_last(weight) or theirs.has_channels_last(weight)
        if is_turned and not _keeps_order(weight) and sorted(weight.shape) == sorted(original.shape):
            return True
        is_reordered = ours.has_reordered_rows(weight) or theirs.has_reordered_rows(weight)
        return is_reordered or ours.is_rescaled(weight) or theirs.is_rescaled(original)

    def with_equal_gains(pair: PartPair) -> PartPair:
        if ours.has_raised_gain(pair.ours.weight):
            return PartPair(pair.ours, replace(pair.theirs, offset=1.0))
        if theirs.has_raised_gain(pair.theirs.weight):
            return PartPair(replace(pair.ours, offset=1.0), pair.theirs)
        return pair

    matching.rearranged += [pair.ours for pair in (*matching.pairs, *matching.reshaped) if is_rearranged(pair)]
    matching.pairs = [with_equal_gains(pair) for pair in matching.pairs if not is_rearranged(pair)]
    matching.reshaped = [pair for pair in matching.reshaped if not is_rearranged(pair)]
    matching.lost = [part for part in matching.lost if not ours.leaves_out(part.weight)]
    if model.component.config.get("model_type") == reference.component.config.get("model_type"):
        _set_aside_renamed(matching)


def _keeps_order(kernel: Weight) -> bool:
    """Whether moving the input channels leaves the values in the same order, as when there is only one."""
    return sum(size > 1 for size in kernel.shape[1:]) <= 1


def _set_aside_renamed(matching: Matching) -> None:
    """Where a layer or a tower both lacks some weights and has others, they were renamed, split or joined."""

    def holders(parts: list[Part]) -> set[tuple[str, int | None]]:
        return {_holder(part.weight) for part in parts}

    both = holders(matching.added) & holders(matching.lost)
    matching.rearranged += [part for part in matching.added if _holder(part.weight) in both]
    matching.added = [part for part in matching.added if _holder(part.weight) not in both]
    matching.lost = [part for part in matching.lost if _holder(part.weight) not in both]


def _holder(weight: Weight) -> tuple[str, int | None]:
    if weight.is_in_tower:
        return "tower", None
    layer = layer_name(weight.name)
    return layer.branch if layer else "main", weight.place.layer
