"""The weights that quantizers leave as they are, although they could take them."""

import re

from dtype_lint.knowledge.anatomy import anatomy, ends_in
from dtype_lint.knowledge.names import names
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


def usually_left_out(model: Model) -> list[Weight]:
    """The head, the routers, and the towers for images and sound, which the recipes of both tools leave out."""
    routers = [*anatomy().routers, *anatomy().other_routers]
    gates = (weight for weight in model.weights if weight.is_quantizable and ends_in(weight.module, routers))
    return [*model.ends.heads, *gates, *tower_weights(model)]


def tower_weights(model: Model) -> dict[Weight, str]:
    """Each weight of a language model's towers, with the name of its tower."""
    if not (model.ends.heads or has_unstored_head(model)):
        return {}
    quantizable = (weight for weight in model.weights if weight.is_quantizable)
    return {weight: tower for weight in quantizable if (tower := anatomy().towers.tower_of(weight.module))}


def has_unstored_head(model: Model) -> bool:
    classes = str(model.component.config.get("architectures"))
    return not model.ends.heads and re.search(names().language_model_classes, classes) is not None
