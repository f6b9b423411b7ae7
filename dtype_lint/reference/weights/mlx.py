"""Comparing a model that was converted to MLX with one that was not."""

from dataclasses import replace

from dtype_lint.reference.weights.matching import Matching
from dtype_lint.reference.weights.parts import Pair, Part
from dtype_lint.weights import mlx_conventions as mlx
from dtype_lint.weights.config_names import layer_name
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


def allow_for_mlx(matching: Matching, model: Model, reference: Model) -> None:
    """What MLX rearranges is set aside, so that it is listed as not compared and raises no alarm."""
    if model.is_mlx == reference.is_mlx:
        return

    def is_rearranged(pair: Pair) -> bool:
        ours, theirs = pair.ours.weight, pair.theirs.weight
        is_reordered = mlx.is_convolution(ours) and not mlx.keeps_order(ours)
        if is_reordered and sorted(ours.shape) == sorted(theirs.shape):
            return True
        # MLX separates the interleaved rows of gpt-oss's gate_up_proj.
        is_interleaved = "gpt_oss" in model.component.model_types() and ".experts." in ours.name
        return is_interleaved or mlx.is_rescaled(model, ours) or mlx.is_rescaled(reference, theirs)

    def with_equal_gains(pair: Pair) -> Pair:
        if mlx.has_raised_gain(model, pair.ours.weight):
            return Pair(pair.ours, replace(pair.theirs, offset=1.0))
        if mlx.has_raised_gain(reference, pair.theirs.weight):
            return Pair(replace(pair.ours, offset=1.0), pair.theirs)
        return pair

    matching.rearranged += [pair.ours for pair in (*matching.pairs, *matching.reshaped) if is_rearranged(pair)]
    matching.pairs = [with_equal_gains(pair) for pair in matching.pairs if not is_rearranged(pair)]
    matching.reshaped = [pair for pair in matching.reshaped if not is_rearranged(pair)]
    matching.lost = [part for part in matching.lost if not mlx.has_no_use_for(model, part.weight)]
    if model.component.config.get("model_type") == reference.component.config.get("model_type"):
        _set_aside_renamed(matching)


def _set_aside_renamed(matching: Matching) -> None:
    """Where a layer or a tower both lacks some weights and has others, MLX has renamed, split or joined them."""

    def holders(parts: list[Part]) -> set[tuple[str, int | None]]:
        return {_holder(part.weight) for part in parts}

    both = holders(matching.added) & holders(matching.lost)
    matching.rearranged += [part for part in matching.added if _holder(part.weight) in both]
    matching.added = [part for part in matching.added if _holder(part.weight) not in both]
    matching.lost = [part for part in matching.lost if _holder(part.weight) not in both]


def _holder(weight: Weight) -> tuple[str, int | None]:
    if mlx.is_in_tower(weight):
        return "tower", None
    layer = layer_name(weight.name)
    return layer.branch if layer else "main", weight.place.layer
