"""How far the match of a pattern can be trusted: to say which tensors belong, to be run, and to prove."""

import re
from collections.abc import Iterator, Sequence

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.flow.graph import Instance, Trust
from dtype_lint.flow.shapes import fit_shapes
from dtype_lint.knowledge.names import names
from dtype_lint.weights.misfit import Misfit
from dtype_lint.weights.resolve import Model


def assess(instance: Instance, *, is_configured: bool) -> tuple[Trust, list[Misfit]]:
    """The trust, and the misfits that can be blamed on the checkpoint. Of several reasons, the first is given."""
    pattern, component = instance.pattern, instance.model.component
    misfits, wrong_shape = fit_shapes(instance)
    wrong_family = _wrong_family(instance) if is_configured else "the config describes another stack of layers"
    other_arithmetic = (
        wrong_family or instance.settings.unknown_arithmetic() or unusual_storage(component) or _raised_gains(instance)
    )
    unresolved = next(iter(instance.unresolved), None)
    code = own_code(component) if pattern.stock_code_only else None
    # Engines run some families with their own code, whatever the repo brings.
    code_in_use = code if set(component.model_types()).isdisjoint(names().published_with_code) else None
    trust = Trust(
        doubt=other_arithmetic or unresolved or code,
        obstacle=(
            other_arithmetic
            or _lack(instance)
            or unresolved
            or wrong_shape
            or _stray_weight(instance)
            or _unwanted_bias(instance)
            or code_in_use
        ),
    )
    if wrong_family or unresolved or not (pattern.exact and component.complete) or _has_foreign_names(instance.model):
        return trust, []
    # Other arithmetic may need other shapes, but it still needs the tensors.
    return trust, [misfit for misfit in misfits if not other_arithmetic or misfit.stored_shape is None]


def _wrong_family(instance: Instance) -> str | None:
    pattern, component = instance.pattern, instance.model.component
    if component.diffusers_class in pattern.model_types:
        library = component.foreign_library
        return f"model_index.json takes its class from {library!r}" if library else own_code(component)
    if pattern.model_types and not component.model_types():
        return "no config.json names the model_type"
    if not pattern.stock_code_only:
        return None
    return unknown_class(component, pattern.model_types) or _unknown_wrapper(component, pattern.model_types)


def _raised_gains(instance: Instance) -> str | None:
    conventions = instance.model.conventions
    if not any(map(conventions.has_raised_gain, instance.weights)):
        return None
    return f"{conventions.converter} stores its norms' gains with 1 added, which only --probe allows for"


def _lack(instance: Instance) -> str | None:
    node = next((node for node in instance.nodes if node.missing and not node.is_unused), None)
    if node is None:
        return None
    return f"there is no {node.absent[0]}" if node.absent else f"{node.label} cannot be decoded, or was left out"


def _has_foreign_names(model: Model) -> bool:
    """A tool whose layout is not known may name a weight as it likes, so a name's absence shows nothing."""
    is_unknown = any(
        weight.skip_reason and not weight.faults and weight.scheme and not weight.scheme.is_known
        for weight in model.weights
    )
    return bool(model.conventions.converter or is_unknown or model.quantization.unsupported)


def _stray_weight(instance: Instance) -> str | None:
    """A weight inside a layer that no step takes, such as an adapter or a smoothing factor, changes its result."""
    if not instance.pattern.exact:
        return None
    used, layers = instance.weights, {node.layer for node in instance.nodes if node.layer}
    others = [weight for weight in instance.model.weights if weight not in used and weight.place.layer_name in layers]
    others = [weight for weight in others if weight.is_computed_with]
    # Layers that share another's K and V may still store projections of their own.
    known = {weight.place.kind for weight in used} if others else set()
    stray = next((weight for weight in others if weight.place.kind not in known), None)
    return f"it has no step for {stray.name}" if stray else None


def _unwanted_bias(instance: Instance) -> str | None:
    """transformers drops such a bias, and vLLM refuses it. Quantizers add biases of zeros, which engines expect."""
    for node in instance.nodes:
        is_off = node.biases and "needs_bias" in node.op.formulas and not node.op.requires_bias
        if is_off and not any(weight.scheme for weight in node.weights):
            return f"the config gives {node.module} no bias, and one is stored"
    return None


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def unknown_class(component: Component, model_types: Sequence[str]) -> str | None:
    """Why the config's class may not be the usual one: it is named after none of these families, nor after its own."""
    stems = (names().class_names.get(name, name) for name in (*model_types, *component.model_types()))
    families = {_letters(stem.removesuffix("_text")) for stem in stems}
    endings = "|".join(map(str.lower, names().stock_class_endings))
    stock = re.compile(f"({'|'.join(sorted(families))})(text)?({endings})")
    classes = component.config.get("architectures") or []
    named = map(str, classes if isinstance(classes, list) else [classes])
    other = next((name for name in named if not stock.fullmatch(_letters(name[:200]))), None)
    return other and f"the config's architectures names {other}, which is not one of the family's usual classes"


def _unknown_wrapper(component: Component, model_types: Sequence[str]) -> str | None:
    """A model around the pattern's own may change what that computes, unless it is known to only feed it images."""
    outer = component.config.get("model_type")
    if outer in (None, *model_types, *names().wrappers):
        return None
    return f"it is inside a model of type {outer}, which may use it in another way"


def custom_code(component: Component) -> str | None:
    return unknown_class(component, ()) or own_code(component)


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
    for value in pending:
        if isinstance(value, dict):
            if key in value:
                yield str(value[key])
            pending += value.values()
        elif isinstance(value, list):
            pending += value
