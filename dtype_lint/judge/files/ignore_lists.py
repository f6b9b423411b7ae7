"""A config's list of unquantized modules that disagrees with the tensors."""

from collections.abc import Iterator

from dtype_lint.collect.facts import Facts
from dtype_lint.judge.deployment.hardware import engine_name
from dtype_lint.judge.files.ignore_matching import EngineList, matching_of
from dtype_lint.knowledge.loaders import loaders
from dtype_lint.knowledge.names import names
from dtype_lint.results.findings import Finding
from dtype_lint.settings.deployment import Deployment
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

_RULE = "ignore-list-mismatch"
_ALWAYS_LINEAR = (
    *(f"self_attn.{name}_proj" for name in "qkvo"),
    *(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
)


def check(facts: Facts) -> Iterator[Finding]:
    for model in facts.models:
        config = model.quantization
        if not config.ignore_key or config.unsupported:
            continue
        if any(weight.scheme for weight in model.weights):
            yield from _quantized_but_ignored(facts, model)
            yield from _float_but_not_ignored(facts, model)
        elif config.covers_all and not config.tool.quantizes_on_loading and model.component.complete:
            yield facts.rule(_RULE).finding("nothing", model.component.prefix.rstrip("/"), method=config.method or "")


def _quantized_but_ignored(facts: Facts, model: Model) -> Iterator[Finding]:
    config, rule, deployment = model.quantization, facts.rule(_RULE), facts.deployment
    by_substring = deployment.is_one_of(loaders().matches_substrings)
    # Only these are taken as the start of a name, since `layers.1` is also how `layers.10` starts.
    numbered: tuple[str, ...] = ()
    if config.tool.lists.matches_prefixes and (by_substring or deployment.engine is None):
        numbered = tuple(entry for entry in config.ignore_list if entry[-1:].isdecimal())
    engine_list = EngineList(model, config, matching_of(model, deployment))
    for weight, _ in facts.scanned(model):
        if weight.scheme is None or not weight.scheme.is_known:
            continue
        name = model.local(weight.module)
        if config.ignores(name):
            yield rule.finding("listed", weight.module, key=config.ignore_key, scheme=weight.scheme.name, name=name)
        elif name.startswith(numbered):
            yield rule.finding(
                "prefix" if by_substring else "prefix-in-vllm",
                weight.module,
                key=config.ignore_key,
                scheme=weight.scheme.name,
                entry=next(filter(name.startswith, numbered)),
            )
        elif (entry := engine_list.wrongly_covers(name)) and not model.is_draft(weight):
            engine = engine_name(deployment)
            yield rule.finding(
                "inside", weight.module, key=config.ignore_key, scheme=weight.scheme.name, entry=entry, engine=engine
            )


def _float_but_not_ignored(facts: Facts, model: Model) -> Iterator[Finding]:
    config = model.quantization
    kinds = {weight.place.kind for weight in model.weights if weight.scheme}
    engine_lists = {
        deployment: EngineList(model, config, matching_of(model, deployment))
        for deployment in facts.deployment.with_each_engine()
    }
    for weight, _ in facts.scanned(model):
        name = model.local(weight.module)
        if not is_linear(weight) or not _should_be_quantized(facts, model, weight, kinds):
            continue
        if config.ignores(name) or config.may_ignore(name):
            yield from _missed_by_engine(facts, weight, engine_lists)
            continue
        is_declared = config.listed(name) is not None and not model.is_draft(weight)
        yield facts.rule(_RULE).finding(
            "draft" if model.is_draft(weight) else "declared" if is_declared else _unlisted_outcome(facts, model),
            weight.module,
            key=config.tool.lists.declared_key if is_declared else config.ignore_key,
            dtype=weight.tensor.dtype,
            name=name,
            entry=config.tool.lists.example % name,
        )


def _missed_by_engine(facts: Facts, weight: Weight, lists: dict[Deployment, EngineList]) -> Iterator[Finding]:
    """A float module that the list names in a way that an engine does not read."""
    is_named = facts.deployment.engine is not None
    for deployment, engine_list in lists.items():
        model, is_unread = engine_list.model, engine_list.matching == "nothing"
        name = model.local(weight.module)
        if (is_named or not is_unread) and not model.is_draft(weight) and engine_list.misses(name):
            yield facts.rule(_RULE).finding(
                "unread" if is_unread else "missed" if is_named else "missed-by-some",
                weight.module,
                key=model.quantization.ignore_key,
                dtype=weight.tensor.dtype,
                engine=engine_name(deployment),
                name=engine_list.spelling(name),
            )
            return


def _unlisted_outcome(facts: Facts, model: Model) -> str:
    config, deployment = model.quantization, facts.deployment
    finders = {} if config.ignore_list else loaders().finds_float_layers.get(config.method or "", {})
    if deployment.is_one_of(finders):
        return "detected"
    return "detected-by-some" if finders and deployment.engine in (None, *finders) else "unlisted"


def is_linear(weight: Weight) -> bool:
    return weight.is_plain_matrix and not names().may_be_lookup_table(weight.module)


def _should_be_quantized(facts: Facts, model: Model, weight: Weight, quantized_kinds: set[tuple[str, str]]) -> bool:
    """Names alone do not say what is a Linear, so this takes a quantized peer or a name that always is one."""
    config, name = model.quantization, model.local(weight.module)
    place, is_draft = weight.place, model.is_draft(weight)
    if is_draft and config.method not in loaders().quantizes_draft_layers.get(facts.deployment.engine or "", ()):
        return False
    if config.listed(name) or (config.overrides_are_targets and config.override(name)):
        return True
    if not config.covers_all:
        return False
    if name == "lm_head":
        return config.tool.quantizes_head and model.component.config.get("tie_word_embeddings") is False
    if is_draft:
        return bool(place.stack) and any(role == place.role for _, role in quantized_kinds)
    in_quantized_stack = bool(place.stack) and any(stack == place.stack for stack, _ in quantized_kinds)
    return place.kind in quantized_kinds or (in_quantized_stack and place.role in _ALWAYS_LINEAR)
