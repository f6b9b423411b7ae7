"""A model's weights, arranged into stacks of layers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from msgspec import Struct, field

from dtype_lint.knowledge.anatomy import anatomy, ends_in
from dtype_lint.weights.place import Place, place_of
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

# Weights by their name within a layer or an expert, such as `mlp.up_proj.weight`.
Parts = dict[str, Weight]
# Switch Transformers and NLLB keep their experts in a dictionary.
_NAMED_EXPERT = re.compile(r"(.*\.experts\.expert_)([0-9]{1,6})\.(.*)")


class LayerStack(Struct, eq=False):
    """A numbered list of modules, such as `model.layers`."""

    name: str
    # One expert stands for all the numbered experts of a layer, under the name `mlp.experts.*`.
    layers: dict[int, Parts] = field(default_factory=lambda: defaultdict(dict))

    @property
    def length(self) -> int:
        return max(self.layers) + 1

    @property
    def nbytes(self) -> int:
        return sum(weight.tensor.nbytes for parts in self.layers.values() for weight in parts.values())

    @property
    def is_layer_list(self) -> bool:
        """Whether its name says that it holds layers, and its members are more than single modules."""
        return ends_in(self.name, anatomy().layer_lists) and all(
            any("." in part for part in parts) for parts in self.layers.values()
        )

    def name_of(self, layer: int, part: str = "") -> str:
        return Place(self.name, layer, part, None, False).name

    def inner(self, layer: int) -> list["LayerStack"]:
        """The stacks within one layer, such as the blocks of a stage."""
        stacks: dict[str, LayerStack] = {}
        for part, weight in self.layers[layer].items():
            place = place_of(part)
            if place.layer is not None and place.stack:
                stack = stacks.setdefault(place.stack, LayerStack(self.name_of(layer, place.stack)))
                stack.layers[place.layer][place.role] = weight
        return list(stacks.values())


class Outline(Struct):
    model: Model
    stacks: list[LayerStack]
    # The parts of each numbered expert, by what comes before its number, such as `model.layers.3.mlp.experts.`.
    experts: dict[str, dict[int, Parts]]


def outline_of(model: Model) -> Outline:
    stacks: dict[str, LayerStack] = {}
    experts: dict[tuple[str, int | None, str], dict[int, Parts]] = defaultdict(lambda: defaultdict(dict))
    for weight, part in _parameters(model.weights):
        place = weight.place
        if place.expert is not None:
            holder, _, within = part.partition("*")
            experts[place.stack, place.layer, holder][place.expert][within[1:]] = weight
            part = f"{holder}*"
        elif place.is_routed and (match := _NAMED_EXPERT.fullmatch(part)):
            experts[place.stack, place.layer, match[1]][int(match[2])][match[3]] = weight
            part = f"{match[1]}*"
        if place.layer is not None:
            if place.stack not in stacks:
                stacks[place.stack] = LayerStack(place.stack)
            stacks[place.stack].layers[place.layer][part] = weight
    named = {
        Place(stack, layer, role, None, True).name: by_number for (stack, layer, role), by_number in experts.items()
    }
    return Outline(model, list(stacks.values()), named)


def _parameters(weights: Iterable[Weight]) -> Iterator[tuple[Weight, str]]:
    """Each weight that an unquantized model would have, with the name that it would have within its layer."""
    is_quantization_part = cache(lambda leaf: ends_in(leaf, anatomy().quantization_parts))
    for weight in weights:
        role = weight.place.role
        if weight.skip_reason:
            if not all(is_quantization_part(part.name.rpartition(".")[2]) for part in weight.parts):
                yield weight, role if weight.tensor.name == weight.module else f"{role}.weight".lstrip(".")
        elif weight.name.endswith(".weight") and weight.name != weight.module:
            yield weight, f"{role}.weight".lstrip(".")
        elif weight.scheme or not (is_quantization_part(weight.name.rpartition(".")[2]) or weight.is_buffer):
            yield weight, (role + weight.name.removeprefix(weight.module)).lstrip(".")


def known_shape(weight: Weight) -> tuple[int, ...] | None:
    """None if the weight is empty, or may pack several values into each stored one."""
    return weight.shape if not weight.skip_reason and weight.has_values and weight.is_float else None
