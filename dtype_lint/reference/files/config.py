"""Comparing config.json with the reference's."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from dtype_lint.checkpoint.checkpoint import Component, Config
from dtype_lint.flow import ops
from dtype_lint.flow.graph import Instance
from dtype_lint.flow.ops.rope import UnknownRope
from dtype_lint.flow.pattern.settings import Settings
from dtype_lint.flow.pattern.step import Step, walk
from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.knowledge.reference_names import reference_names
from dtype_lint.reference.files.folder_pair import FolderPair
from dtype_lint.reference.files.settings import (
    RULE,
    changed_keys,
    compare_settings,
    is_ignored,
    is_same,
    report_dropped,
)
from dtype_lint.reference.weights.differences import WeightComparison
from dtype_lint.weights.ends import text_config
from dtype_lint.weights.resolve import Model

_FILE = "config.json"
_CLASS_KEYS = ("model_type", "architectures")
_ROPE_SECTIONS = ("rope_scaling", "rope_parameters")
# transformers 5 moves these into rope_parameters.
_ROPE_KEYS = ("rope_theta", "partial_rotary_factor", "original_max_position_embeddings")
_ROPE_OPTIONS = ("parameters", "theta", "share")

# The patterns that match the model, and those that match its reference.
Flows = tuple[Sequence[Instance], Sequence[Instance]]


def compare_config(
    folders: FolderPair, model: Model, reference: Model, flows: Flows, weights: WeightComparison
) -> None:
    ours, theirs = _sections(model.component), _sections(reference.component)
    # Where tensors were lost, the comparison of the weights says that the class changed.
    if not weights.matching.lost:
        for key in _CLASS_KEYS:
            ours[""][key], theirs[""][key] = model.component.config.get(key), reference.component.config.get(key)
    _allow_for_rescaling(ours, theirs, weights.norm_input_factors)
    their_flows = {instance.pattern.id: instance for instance in flows[1] if _describes_the_model(instance)}
    described = [
        instance for instance in flows[0] if _describes_the_model(instance) and instance.pattern.id in their_flows
    ]
    known_to_patterns = {key for instance in their_flows.values() if described for key in _keys_read(instance)}
    for section in theirs:
        if section not in ours:
            continue
        compare_settings(folders, _FILE, ours[section], theirs[section], section)
        dropped = {key: value for key, value in theirs[section].items() if section or key not in known_to_patterns}
        report_dropped(folders, _FILE, ours[section], dropped, section)
    reported = set(changed_keys(ours[""], theirs[""]))
    for instance in described:
        their_settings = their_flows[instance.pattern.id].settings
        for key in _keys_that_change_steps(instance, their_settings, reported, weights.norm_input_factors):
            folders.report(RULE, "changed", _FILE, key, ours[""].get(key), theirs[""].get(key))


def _describes_the_model(instance: Instance) -> bool:
    return bool(instance.pattern.exact and instance.pattern.model_types and instance.trust.can_prove)


def _sections(component: Component) -> dict[str, Config]:
    """The sections of the config, by path. The text model's count as outermost, since versions move them around."""
    text, sections = text_config(component), {}
    outer = {key: value for key, value in component.config.items() if value is not text}
    pending = [("", reference_names().config_defaults | outer | text)]
    for path, config in pending:
        inner = {key: value for key, value in config.items() if _is_section(key, value)}
        pending += ((f"{path}{key}.", value) for key, value in inner.items() if not is_ignored(key))
        elsewhere = {*inner, *_CLASS_KEYS, *_ROPE_SECTIONS, *reference_names().generation_defaults}
        elsewhere.update(anatomy().draft_counts)
        elsewhere.update(key for key, origin in reference_names().derived_settings.items() if origin in config)
        sections[path] = {key: value for key, value in config.items() if key not in elsewhere} | _rope(config)
    return sections


def _is_section(key: str, value: object) -> bool:
    return isinstance(value, dict) and (key.endswith("_config") or "model_type" in value)


def _rope(config: Config) -> Config:
    """The RoPE settings in one form. A config with no section for them has no scaling, whatever wrote it."""
    rope = next((section for key in _ROPE_SECTIONS if (section := config.get(key)) and isinstance(section, dict)), {})
    by_layer_type = [section for _, section in sorted(rope.items()) if isinstance(section, dict)]
    scalings = [scaling for section in by_layer_type or [rope] if (scaling := _scaling(section))]
    is_one = bool(scalings) and all(is_same(scalings[0], other) for other in scalings)
    settings: Config = {key: value for key, value in rope.items() if key in _ROPE_KEYS or "mrope" in key}
    return settings | {"rope_scaling": scalings[0] if is_one else scalings or "none"}


def _scaling(section: Config) -> Config | None:
    kind = section.get("rope_type") or section.get("type") or "default"
    # Older Phi-3 configs call LongRoPE "yarn".
    kind = "longrope" if "short_factor" in section else kind
    others = {key: value for key, value in section.items() if key not in ("rope_type", "type", *_ROPE_KEYS)}
    return None if is_same(kind, "default") else {"rope_type": kind} | others


def _allow_for_rescaling(ours: dict[str, Config], theirs: dict[str, Config], factors: Collection[float]) -> None:
    for section in ours.keys() & theirs.keys():
        for key in changed_keys(ours[section], theirs[section]):
            if "eps" in key and _follows_a_rescale(ours[section][key], theirs[section][key], factors):
                ours[section][key] = theirs[section][key]


def _follows_a_rescale(ours: Any, theirs: Any, factors: Collection[float]) -> bool:
    """A norm whose input is k times as large gives the same result with k squared times the epsilon."""
    are_numbers = isinstance(ours, float) and isinstance(theirs, float)
    # The factor is measured on weights that may be quantized.
    return are_numbers and any(math.isclose(ours, theirs * factor**2, rel_tol=0.1) for factor in factors if factor != 1)


def _keys_that_change_steps(
    instance: Instance, theirs: Settings, reported: set[str], factors: Collection[float]
) -> Iterator[str]:
    """A pattern knows the defaults, so it can judge a key that only one config states."""
    ours = instance.settings
    for step, option, layer in _options(instance):
        (our_step, our_bases, _), (their_step, their_bases, _) = ours.resolve(step, layer), theirs.resolve(step, layer)
        if isinstance(our_step, ops.Rope) and isinstance(their_step, ops.Rope) and option in _ROPE_OPTIONS:
            is_new = reported.isdisjoint((*_ROPE_KEYS, "rope_scaling")) and our_step.head_size == their_step.head_size
            if is_new and _frequencies(our_step, ours) != _frequencies(their_step, theirs):
                yield "partial_rotary_factor" if our_step.share != their_step.share else "rope_theta"
        elif option in our_bases and option in their_bases:
            values = getattr(our_step, option), getattr(their_step, option)
            if is_same(*values) or (option == "epsilon" and _follows_a_rescale(*values, factors)):
                continue
            keys = our_bases[option].config_keys | their_bases[option].config_keys
            if not any(key in reported or is_ignored(key) for key in keys):
                yield from (key for key in keys if (ours.stated(key) is None) != (theirs.stated(key) is None))


def _keys_read(instance: Instance) -> Iterator[str]:
    yield from (*_ROPE_KEYS, *instance.pattern.defaults)
    for step, _, layer in _options(instance):
        yield from (key for basis in instance.settings.resolve(step, layer)[1].values() for key in basis.config_keys)


def _options(instance: Instance) -> Iterator[tuple[Step, str, int]]:
    """Each step, option and layer that the config decides: the options of steps that run, and every condition."""
    used = {formula for node in instance.nodes for formula in node.op.formulas.values()}
    layers = {weight.place.layer or 0 for weight in instance.weights}
    for step, _ in walk(instance.pattern.flow, branches=True):
        for option, formula in step.formulas.items():
            if formula in used or option in ("when", "holds"):
                yield from ((step, option, layer) for layer in layers)


def _frequencies(step: ops.Rope, settings: Settings) -> list[float] | None:
    try:
        return list(step.rotation(settings, step.head_size).frequencies.astype("f4")) if step.head_size else None
    except UnknownRope:
        return None
