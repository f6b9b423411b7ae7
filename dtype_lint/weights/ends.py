"""The two ends of a language model: its token embedding and its head."""

import re
from typing import TYPE_CHECKING, NamedTuple

from dtype_lint.checkpoint.checkpoint import Component, Config
from dtype_lint.knowledge.anatomy import anatomy, ends_in
from dtype_lint.knowledge.names import names
from dtype_lint.weights.weight import Weight

if TYPE_CHECKING:
    from dtype_lint.weights.resolve import Model

_TEXT_CONFIGS = ("text_config", "llm_config", "language_config", "decoder")


class Ends(NamedTuple):
    # Both lists are sorted by the number of rows, with the largest first.
    embeddings: list[Weight]
    heads: list[Weight]


def ends_of(model: "Model") -> Ends:
    outer = [
        weight
        for weight in model.weights
        if weight.place.layer is None
        and (len(weight.shape) == 2 or weight.skip_reason or weight.tensor.shape == (0,))
        and not weight.is_bias
    ]
    outer.sort(key=lambda weight: -weight.shape[0])
    return Ends(
        [weight for weight in outer if ends_in(model.local(weight.module), anatomy().token_embeddings)],
        [weight for weight in outer if ends_in(model.local(weight.module), anatomy().heads)],
    )


def has_language_head(component: Component) -> bool:
    """Whether the model is used with one. A config that names no class is taken to be."""
    classes = component.config.get("architectures")
    is_named = not classes or re.search(names().language_model_classes, str(classes)) is not None
    return is_named and not component.is_for_embeddings


def text_config(component: Component) -> Config:
    nested = (component.config.get(key) for key in _TEXT_CONFIGS)
    return next((config for config in nested if isinstance(config, dict)), component.config)


def is_tied(component: Component) -> bool | None:
    """None if the config says both, or if it says nothing and its class may tie them."""
    configs = (component.config, text_config(component))
    answers = {answer for config in configs if isinstance(answer := config.get("tie_word_embeddings"), bool)}
    # A wrapper may take the setting from its text model, so both must be untied by default.
    if not answers and all(config.get("model_type") in anatomy().untied_by_default for config in configs):
        return False
    return answers.pop() if len(answers) == 1 else None
