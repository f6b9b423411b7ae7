"""Whether a config asks for the code that a pattern describes, or for a repo's own."""

import re
from collections.abc import Iterator, Sequence

from dtype_lint.checkpoint.model import Component
from dtype_lint.knowledge.names import names


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def unknown_class(component: Component, model_types: Sequence[str]) -> str | None:
    """Why the config's class may not be the usual one: it is named after none of these families, nor after its own."""
    families = {_letters(name.removesuffix("_text")) for name in (*model_types, *component.model_types())}
    endings = "|".join(map(str.lower, names().stock_class_endings))
    stock = re.compile(f"({'|'.join(sorted(families))})(text)?({endings})")
    classes = component.config.get("architectures") or []
    named = map(str, classes if isinstance(classes, list) else [classes])
    other = next((name for name in named if not stock.fullmatch(_letters(name[:200]))), None)
    return other and f"the config's architectures names {other}, which is not one of the family's usual classes"


def unknown_wrapper(component: Component, model_types: Sequence[str]) -> str | None:
    """A model around the pattern's own may change what that computes, unless it is known to only feed it images."""
    outer = component.config.get("model_type")
    if outer in (None, *model_types, *names().wrappers):
        return None
    return f"it is inside a model of type {outer}, which may use it in another way"


def custom_code(component: Component, model_types: Sequence[str]) -> str | None:
    return unknown_class(component, model_types) or own_code(component)


def own_code(component: Component) -> str | None:
    return "the config's auto_map points to the repo's own code, which is never read" if _maps_code(component) else None


def needs_own_code(component: Component) -> bool:
    """Whether transformers has, by all signs, no class of its own for this model."""
    return _maps_code(component) and unknown_class(component, ()) is not None


def _maps_code(component: Component) -> bool:
    maps = (config.get("auto_map") for config in component.sub_configs())
    return any(key.startswith("AutoModel") for classes in maps if isinstance(classes, dict) for key in classes)


def unusual_storage(component: Component) -> str | None:
    """Why the stored weights may give other results than they should, when the family's usual code takes them."""
    sections = (config.get("quantization_config") for config in component.sub_configs())
    for transforms in (section.get("transform_config") for section in sections if isinstance(section, dict)):
        # compressed-tensors 0.20, transform/transform_args.py: the other locations are applied while the model runs.
        if set(_values_under("location", transforms)) - {"weight_input", "weight_output"}:
            return "its transform_config rotates activations while it runs"
    return None


def _values_under(key: str, data: object) -> Iterator[str]:
    pending = [data]
    for each in pending:
        if isinstance(each, dict) and key in each:
            yield str(each[key])
        pending.extend(each.values() if isinstance(each, dict) else each if isinstance(each, list) else ())
