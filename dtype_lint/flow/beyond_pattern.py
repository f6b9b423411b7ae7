"""The weights outside a pattern that a rescale must change too: those of draft layers, and the ends of towers."""

from fnmatch import fnmatchcase
from typing import NamedTuple

from dtype_lint.flow.graph import Instance
from dtype_lint.knowledge.anatomy import anatomy, ends_in, has_part
from dtype_lint.knowledge.repairs import repair_facts
from dtype_lint.weights.weight import Weight


class DraftEnds(NamedTuple):
    # Every weight of the draft layers.
    weights: list[Weight]
    embeddings: list[Weight]
    final_norms: list[Weight]
    heads: list[Weight]


def draft_ends(instance: Instance) -> DraftEnds:
    model, names, in_flow = instance.model, repair_facts().draft_ends, instance.weights
    weights = [
        weight
        for weight in model.weights
        if weight not in in_flow
        and (model.is_draft(weight) or has_part(model.local(weight.module), anatomy().draft_parts))
    ]

    def named(endings: list[str]) -> list[Weight]:
        return [weight for weight in weights if weight.has_values and ends_in(weight.module, endings)]

    return DraftEnds(weights, named(names.embeddings), named(names.final_norms), named(names.heads))


class UnknownTower(Exception):
    """The weights that give a tower's features cannot be found. The message says why."""


def tower_outputs(instance: Instance) -> list[Weight]:
    """The weights that give the features of the towers that no pattern describes. They replace token embeddings."""
    model = instance.model
    kind = model.component.config.get("model_type")
    endings = repair_facts().tower_outputs.get(str(kind), [])
    start = "a tower's features enter the residual stream"
    if not (endings or instance.fed_by):
        raise UnknownTower(f"{start}, and the layer that gives them is not known for this {kind} model")
    in_flows = instance.weights.union(*(tower.weights for tower in instance.fed_by))
    others = (weight for weight in model.weights if weight not in in_flows)
    outputs = [weight for weight in others if _is_named(model.local(weight.module), endings)]
    if not (instance.fed_by or any(_is_named(model.local(weight.module), endings[:1]) for weight in outputs)):
        raise UnknownTower(f"{start}, and there is no {endings[0]} that gives them")
    if unread := next((weight for weight in outputs if not weight.has_values), None):
        raise UnknownTower(f"{unread.name} cannot be decoded")
    return outputs


def _is_named(module: str, endings: list[str]) -> bool:
    return any(fnmatchcase(f".{module}", f"*.{ending}") for ending in endings)
