"""Finding where patterns match a model, and how far each match can be trusted."""

from collections.abc import Sequence

from dtype_lint.checkpoint.model import Config
from dtype_lint.flow.binder import Binder
from dtype_lint.flow.graph import Instance
from dtype_lint.flow.pattern import steps
from dtype_lint.flow.pattern.schema import Pattern
from dtype_lint.flow.pattern.settings import Settings
from dtype_lint.flow.shapes import fit_shapes
from dtype_lint.flow.stored_names import StoredNames
from dtype_lint.flow.trust import own_code, unknown_class, unknown_wrapper, unusual_storage
from dtype_lint.knowledge.names import names as known_names
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


def bind(patterns: Sequence[Pattern], model: Model, chosen: Sequence[Weight]) -> list[Instance]:
    names, usable = StoredNames(model.weights), {weight for weight in chosen if weight.has_values}
    instances = [instance for pattern in patterns for instance in _matches(pattern, model, names, usable)]
    if not any(instance.doubt for instance in instances):
        return instances
    # A guess gives way to a pattern that is known to describe the same weights.
    known = {weight for instance in instances if not instance.doubt for weight in instance.weights}
    return [instance for instance in instances if not (instance.doubt and known and instance.weights <= known)]


def _matches(pattern: Pattern, model: Model, names: StoredNames, usable: set[Weight]) -> list[Instance]:
    configs = _configs_for(pattern, model)
    if configs is None:
        return []

    def bound_at(prefix: str, *, is_configured: bool) -> Instance:
        instance = Instance(pattern, model, prefix, Settings(pattern, configs))
        Binder(instance, names, usable, is_configured=is_configured).run(pattern.flow)
        return instance

    instances = [bound_at(prefix, is_configured=True) for prefix in sorted(_prefixes(pattern, names))]
    # A composite model can hold a second stack under the same names, which this config does not describe.
    is_composite = len(instances) > 1 or any(config.get("model_type") not in pattern.model_types for config in configs)
    fitting = [instance for instance in instances if not is_composite or _has_configured_width(instance)]
    main = max(fitting, key=lambda instance: len(instance.weights)) if fitting[1:] else next(iter(fitting), None)
    for position, instance in enumerate(instances):
        mistaken = None
        if pattern.model_types and instance != main:
            instance = instances[position] = bound_at(instance.prefix, is_configured=False)
            mistaken = "the config describes another stack of layers"
        _assess(instance, mistaken or _mistaken_family(instance))
    return instances


def _mistaken_family(instance: Instance) -> str | None:
    pattern, component = instance.pattern, instance.model.component
    if pattern.model_types and not component.model_types():
        return "no config.json names the model_type"
    if not pattern.stock_code_only:
        return None
    return unknown_class(component, pattern.model_types) or unknown_wrapper(component, pattern.model_types)


def _assess(instance: Instance, mistaken: str | None) -> None:
    """Settle what the match is good for: saying which tensors belong, running, and proving."""
    pattern, component = instance.pattern, instance.model.component
    misfits, mismatch = fit_shapes(instance)
    if (
        pattern.exact
        and not (mistaken or instance.doubt)
        and component.complete
        and not _has_foreign_names(instance.model)
    ):
        instance.misfits = misfits
    unknown = (
        mistaken or instance.settings.unknown_arithmetic() or unusual_storage(component) or _raised_gains(instance)
    )
    if unknown:
        instance.misfits = [] if mistaken else [misfit for misfit in instance.misfits if misfit.stored_shape is None]
    instance.obstacle = unknown or _lack(instance) or instance.obstacle or mismatch or _stray_weight(instance)
    instance.doubt = unknown or instance.doubt
    if code := pattern.stock_code_only and own_code(component):
        instance.doubt = instance.doubt or code
        if set(component.model_types()).isdisjoint(known_names().published_with_code):
            instance.obstacle = instance.obstacle or code


def _raised_gains(instance: Instance) -> str | None:
    conventions = instance.model.conventions
    if not any(map(conventions.has_raised_gain, instance.weights)):
        return None
    return f"{conventions.converter} stores its norms' gains with 1 added, which only --probe allows for"


def _lack(instance: Instance) -> str | None:
    node = next((node for node in instance.nodes if node.missing), None)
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


def _configs_for(pattern: Pattern, model: Model) -> list[Config] | None:
    """Where the pattern looks up config keys, or None if this is not its kind of model."""
    configs = model.component.sub_configs()
    if not pattern.model_types:
        return configs
    if not model.component.model_types():
        return configs if pattern.without_config else None
    own = [config for config in reversed(configs) if config.get("model_type") in pattern.model_types]
    if own and pattern.exact:
        return _text_model_configs(own, configs[0], pattern)
    return [*own, configs[0]] if own else None


def _text_model_configs(own: list[Config], outer: Config, pattern: Pattern) -> list[Config]:
    text = outer.get("text_config")
    if isinstance(text, dict) and text.get("model_type", outer.get("model_type")) in pattern.model_types:
        # A wrapper's own hidden_size need not be its text model's, which leaves the key out when it is the default.
        return [text, {key: value for key, value in outer.items() if key != "hidden_size"}]
    # Qwen-VL's vision_config repeats the model_type of the whole, and has sizes of its own.
    tower = outer.get("vision_config") if outer.get("model_type") in pattern.model_types else None
    return [*(config for config in own if config is not tower), outer]


def _has_configured_width(instance: Instance) -> bool:
    first = next(
        (node.weights[0] for node in instance.nodes if isinstance(node.step, steps.Norm) and node.weights), None
    )
    return first is None or instance.settings.stated("hidden_size") in (None, *first.shape[-1:])


def why_unmatched(pattern: Pattern, model: Model) -> str:
    if _configs_for(pattern, model) is None:
        found = ", ".join(model.component.model_types()) or "not given"
        return f"it is for the model_type {' or '.join(pattern.model_types)}, and the config's is {found}"
    names = StoredNames(model.weights)
    for templates in _required(pattern):
        if not _matching(templates, names):
            endings = " or ".join(template.removeprefix("{prefix}") for template in templates)
            return f"no tensor's name ends in {endings}, with or without .weight"
    if _matching(pattern.unless, names):
        return f"its `unless` names a tensor that is there: {' or '.join(pattern.unless)}"
    return "its tensors are there, but not all under one prefix, or --include or --exclude leaves some out"


def _required(pattern: Pattern) -> list[list[str]]:
    """Lists of name templates. A pattern matches at a prefix that has a tensor from each list."""
    if pattern.match:
        return [pattern.match]
    named = [(step, layer) for step, layer in steps.walk(pattern.flow) if step.tensor_names()]
    required = [(step, layer) for step, layer in named if not step.optional and "when" not in step.formulas] or named[
        :1
    ]
    each = [[name.replace("{layer}", layer) for name in step.tensor_names()] for step, layer in required]
    return [templates for templates in each if templates[0].startswith("{prefix}")] or each[:1]


def _matching(templates: Sequence[str], names: StoredNames) -> set[str]:
    return set().union(*map(names.prefixes, templates))


def _prefixes(pattern: Pattern, names: StoredNames) -> set[str]:
    found = set.intersection(*(_matching(templates, names) for templates in _required(pattern)))
    return found - _matching(pattern.unless, names)
