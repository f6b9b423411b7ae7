"""Finding where patterns match a model."""

from collections.abc import Sequence

from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import Config
from dtype_lint.flow import ops
from dtype_lint.flow.binder import Binder
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.pattern.schema import Pattern
from dtype_lint.flow.pattern.settings import Settings
from dtype_lint.flow.pattern.step import walk
from dtype_lint.flow.stored_names import StoredNames
from dtype_lint.flow.trust import assess
from dtype_lint.util.text import natural_key
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

DRAFT_PART = "the draft layer"


def bind(
    patterns: Sequence[Pattern], model: Model, chosen: Sequence[Weight], *, with_drafts: bool = False
) -> list[Instance]:
    names, usable = StoredNames(model.weights), {weight for weight in chosen if weight.has_values}
    instances = [instance for pattern in patterns for instance in _matches(pattern, model, names, usable)]
    if not all(instance.trust.can_prove for instance in instances):
        # A guess gives way to a pattern that is known to describe the same weights.
        known = {weight for instance in instances if instance.trust.can_prove for weight in instance.weights}
        instances = [each for each in instances if each.trust.can_prove or not (known and each.weights <= known)]
    feeders = [instance for instance in instances if any(isinstance(node.op, ops.Feed) for node in instance.nodes)]
    for instance in instances:
        if any(node.op.takes_features for node in instance.nodes):
            instance.fed_by = [feeder for feeder in feeders if feeder is not instance]
    drafts = [_draft_of(instance, names, usable) for instance in instances if with_drafts and instance.pattern.draft]
    return [*instances, *filter(None, drafts)]


def _draft_of(main: Instance, names: StoredNames, usable: set[Weight]) -> Instance | None:
    """It is an instance of its own, so that nothing that is wrong with it can hold up the model."""
    if not (main.trust.can_prove or main.trust.can_run):
        return None
    pattern = replace(main.pattern, flow=main.pattern.draft, draft=[], part=DRAFT_PART)
    draft = Instance(pattern, main.model, main.prefix, main.settings, drafts_for=main)
    Binder(draft, names, usable, is_configured=True).bind(pattern.flow)
    if draft.weights <= main.weights:
        return None
    # Its misfits are no findings: an engine without speculative decoding loads the model all the same.
    draft.trust, _ = assess(draft, is_configured=True)
    return draft


def _matches(pattern: Pattern, model: Model, names: StoredNames, usable: set[Weight]) -> list[Instance]:
    configs = _configs_for(pattern, model)
    if configs is None:
        return []

    def bound_at(prefix: str, *, is_configured: bool) -> Instance:
        instance = Instance(pattern, model, prefix, Settings(pattern, configs, model.component))
        Binder(instance, names, usable, is_configured=is_configured).bind(pattern.flow)
        if pattern.section:
            _mark_unused(instance)
        return instance

    instances = [bound_at(prefix, is_configured=True) for prefix in sorted(_prefixes(pattern, names))]
    # A composite model can hold a second stack under the same names, which this config does not describe.
    is_wrapped = not pattern.section and any(config.get("model_type") not in pattern.model_types for config in configs)
    is_composite = len(instances) > 1 or is_wrapped
    fitting = [instance for instance in instances if not is_composite or _has_configured_width(instance)]
    main = max(fitting, key=lambda instance: len(instance.weights)) if fitting[1:] else next(iter(fitting), None)
    for position, instance in enumerate(instances):
        is_configured = not pattern.model_types or instance == main
        if not is_configured:
            instance = instances[position] = bound_at(instance.prefix, is_configured=False)
        instance.trust, instance.misfits = assess(instance, is_configured=is_configured)
    return instances


def _mark_unused(instance: Instance) -> None:
    """A model may use only some of its tower. The rest need not be stored, and an overflow in it does no harm."""
    used: set[Node | None] = {
        node for node in instance.nodes if ops.is_output(node) or isinstance(node.op, ops.SquaredLength)
    }
    for node in reversed(instance.nodes):
        if node in used:
            used.update(node.inputs)
    if not used or None in used:
        return
    for node in instance.nodes:
        if node not in used:
            node.is_unused, node.absent = True, []
    layers = [node.layer for node in instance.nodes if node.layer and node in used]
    last = natural_key(layers[-1] if layers else "")
    instance.absent_layers = [layer for layer in instance.absent_layers if natural_key(layer) <= last]


def _configs_for(pattern: Pattern, model: Model) -> list[Config] | None:
    """Where the pattern looks up config keys, or None if this is not its kind of model."""
    configs = model.component.sub_configs()
    if pattern.section:
        section = configs[0].get(pattern.section)
        is_known = not pattern.model_types or configs[0].get("model_type") in pattern.model_types
        return [section if isinstance(section, dict) else configs[0]] if is_known else None
    if not pattern.model_types:
        return configs
    if model.component.diffusers_class in pattern.model_types:
        return configs[:1]
    if not model.component.model_types():
        return configs if pattern.without_config else None
    matching = [config for config in reversed(configs) if config.get("model_type") in pattern.model_types]
    if matching and pattern.exact:
        return _text_model_configs(matching, configs[0], pattern)
    return [*matching, configs[0]] if matching else None


def _text_model_configs(matching: list[Config], outer: Config, pattern: Pattern) -> list[Config]:
    text = outer.get("text_config")
    if isinstance(text, dict) and text.get("model_type", outer.get("model_type")) in pattern.model_types:
        # A wrapper's own hidden_size need not be its text model's, which leaves the key out when it is the default.
        return [text, {key: value for key, value in outer.items() if key != "hidden_size"}]
    # Qwen-VL's vision_config repeats the model_type of the whole, and has sizes of its own.
    tower = outer.get("vision_config") if outer.get("model_type") in pattern.model_types else None
    return [*(config for config in matching if config is not tower), outer]


def _has_configured_width(instance: Instance) -> bool:
    first = next((node.weights[0] for node in instance.nodes if isinstance(node.op, ops.Norm) and node.weights), None)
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
    usable = {weight for weight in model.weights if weight.has_values}
    if doubt := next(
        (match.trust.doubt for match in _matches(pattern, model, names, usable) if match.trust.doubt), None
    ):
        return f"another pattern describes the same weights, and this one gives way to it because {doubt}"
    return "its tensors are there, but not all under one prefix, or --include or --exclude leaves some out"


def _required(pattern: Pattern) -> list[list[str]]:
    """Lists of name templates. A pattern matches at a prefix that has a tensor from each list."""
    if pattern.match:
        return [pattern.match]
    named = [(step, layer) for step, layer in walk(pattern.flow) if step.tensor_names()]
    always = [(step, layer) for step, layer in named if not step.optional and "when" not in step.formulas]
    required = [[name.replace("{layer}", layer) for name in step.tensor_names()] for step, layer in always or named[:1]]
    return [templates for templates in required if templates[0].startswith("{prefix}")] or required[:1]


def _matching(templates: Sequence[str], names: StoredNames) -> set[str]:
    return set().union(*map(names.prefixes, templates))


def _prefixes(pattern: Pattern, names: StoredNames) -> set[str]:
    found = set.intersection(*(_matching(templates, names) for templates in _required(pattern)))
    return found - _matching(pattern.unless, names)
