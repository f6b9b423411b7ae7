"""Choosing the transformers class that runs a checkpoint."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any, NamedTuple

import transformers
from transformers.models.auto import modeling_auto

from dtype_lint.flow.pattern.settings import arithmetic_keys
from dtype_lint.flow.trust import own_code
from dtype_lint.knowledge.names import names
from dtype_lint.observe.probe.failures import CannotProbe
from dtype_lint.observe.probe.loading import conversion
from dtype_lint.observe.probe.loading.size_limits import limited_modules
from dtype_lint.observe.probe.loading.sources import Source
from dtype_lint.weights.resolve import Model

_HEADS = (
    "CAUSAL_LM",
    "IMAGE_TEXT_TO_TEXT",
    "SEQ_TO_SEQ_CAUSAL_LM",
    "SPEECH_SEQ_2_SEQ",
    "MASKED_LM",
    "IMAGE_CLASSIFICATION",
)


class ClassChoice(NamedTuple):
    module: Any
    sources: dict[str, Source]
    # The class that the config names, if only its base model is run.
    headless_class: str | None = None


def choose(
    config: Any, model: Model, *, is_embedder: bool, eager_attention: bool, model_class: Any = None
) -> ClassChoice:
    """`is_embedder` says that the repo is a sentence-transformers one, whose users never run a head."""

    def built(model_class: Any, config: Any) -> Any:
        with limited_modules(model):
            return conversion.build_on_meta(model_class, config, eager_attention=eager_attention)

    def best(modules: list[Any]) -> ClassChoice:
        return max((ClassChoice(module, conversion.find_sources(module, model)) for module in modules), key=_fit)

    if model_class:
        return best([built(model_class, config)])
    choice = best([built(candidate, config) for candidate in _candidates(config)])
    if not _is_base_model(choice, model, is_embedder):
        return choice
    # Built by itself, a base model can have a pooler that it lacks under a head.
    base = choice.module.base_model
    return best([base, built(type(base), base.config)])._replace(headless_class=type(choice.module).__name__)


def why_stand_in(config: Any, model: Model) -> str | None:
    """Why the checkpoint seems to be made for other code than transformers' own."""
    auto_map = model.component.config.get("auto_map")
    entries = auto_map.items() if isinstance(auto_map, dict) else ()
    mapped = next((str(name) for key, name in entries if key.startswith("AutoModel")), None)
    named = _existing(config.architectures or [])
    if config.architectures and not named:
        return f"the config names {config.architectures[0]}, which is not part of transformers"
    if mapped and not (named and _package(named[0]) == _package(type(config))):
        return f"the config names {mapped}, which is not part of transformers"
    # Many releases keep the auto_map from the time before transformers took in their code, so it is not enough.
    if own_code(model.component) and (key := next(_ignored_arithmetic(config, model.component.config), None)):
        return f"the config has an auto_map and sets {key}, which transformers ignores"
    return None


def _ignored_arithmetic(config: Any, stored: dict[str, Any]) -> Iterator[str]:
    """Keys that seem to change the arithmetic, and that the config's class keeps without knowing them."""
    known = {*names().harmless_settings, *dir(type(config)), *(field.name for field in fields(config))}
    yield from (key for key in arithmetic_keys(stored) if key in vars(config) and key not in known)
    for key, value in stored.items():
        if isinstance(value, dict) and isinstance(nested := vars(config).get(key), transformers.PreTrainedConfig):
            yield from _ignored_arithmetic(nested, value)


def _package(cls: type) -> str:
    return cls.__module__.rpartition(".")[0]


def _existing(class_names: list[Any]) -> list[Any]:
    """The model classes that transformers has under these names."""
    values = (getattr(transformers, name, None) for name in dict.fromkeys(class_names) if isinstance(name, str))
    return [value for value in values if isinstance(value, type) and issubclass(value, transformers.PreTrainedModel)]


def _candidates(config: Any) -> list[Any]:
    tables = [
        *(getattr(modeling_auto, f"MODEL_FOR_{head}_MAPPING_NAMES") for head in _HEADS),
        modeling_auto.MODEL_MAPPING_NAMES,
    ]
    classes = _existing(config.architectures or [])[:1] or _existing([table.get(config.model_type) for table in tables])
    if not classes:
        raise CannotProbe(f"transformers has no model class for {config.model_type!r}")
    return classes


def _fit(choice: ClassChoice) -> int:
    """Higher for a class whose parameters the checkpoint supplies better."""
    return len(choice.sources) - 2 * len(choice.module.state_dict().keys() - choice.sources.keys())


def _is_base_model(choice: ClassChoice, model: Model, is_embedder: bool) -> bool:
    """Whether the checkpoint was meant to have no head, as opposed to having lost it."""
    module, sources = choice.module, choice.sources
    if module.base_model is module or not isinstance(module.base_model, transformers.PreTrainedModel):
        return False
    prefix = f"{module.base_model_prefix}."
    head = [name for name in module.state_dict() if not name.startswith(prefix)]
    # A tied parameter has the source of another name.
    if all(name in sources for name in head) or any(name in sources and sources[name].name == name for name in head):
        return False
    saved_from_base = not any(model.local(weight.name).startswith(prefix) for weight in model.weights)
    # An engine would serve a generating class with a random head, however its tensors are named.
    return is_embedder or (saved_from_base and not module.can_generate())
