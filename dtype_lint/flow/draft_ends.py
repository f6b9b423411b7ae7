"""The weights of a model's draft layers that stand for its embedding, its final norm and its head."""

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
