"""Which part of the config describes each stack, and how many layers it promises."""

import re
from collections import defaultdict
from typing import NamedTuple

from dtype_lint.checkpoint.checkpoint import Config
from dtype_lint.judge.files.structure.fault import absent_runs
from dtype_lint.judge.files.structure.outline import LayerStack, Outline
from dtype_lint.knowledge.anatomy import anatomy, ends_in, has_part
from dtype_lint.weights.resolve import Model


class Count(NamedTuple):
    """The number of layers that a config gives for one stack."""

    # As a message gives it, such as `text_config.num_hidden_layers`.
    key: str
    layers: int
    config: Config


def positive_int(value: object) -> int | None:
    return value if isinstance(value, int) and not isinstance(value, bool) and value > 0 else None


def config_for(model: Model, name: str) -> tuple[str, Config]:
    """The innermost config that describes a module, and the path to it, such as `vision_config.`."""
    path, config, name = "", model.component.config, model.local(name)
    while key := _nested_key(config, name):
        path, config = f"{path}{key}.", config[key]
    return path, config


def _nested_key(config: Config, name: str) -> str | None:
    nested = [
        key
        for key, value in config.items()
        if isinstance(value, dict) and (key.endswith("_config") or "model_type" in value)
    ]
    for part in name.split("."):
        for key in nested:
            if key.removesuffix("_config") in (part, part.removesuffix("_model")):
                return key
    for tower in anatomy().towers.configs.values():
        if has_part(name, [tower.stack]):
            return next((key for key in nested if re.fullmatch(tower.config, key)), None)
    return None


def layer_counts(outline: Outline) -> dict[LayerStack, Count]:
    """A key counts one stack. Where several could be meant, it is the one of that length, or else the largest."""
    model = outline.model
    claims: dict[tuple[str, bool], list[tuple[LayerStack, Count]]] = defaultdict(list)
    for stack in outline.stacks:
        if stack.is_layer_list and not is_draft(stack.name) and (count := _count_for(model, stack)):
            # One key can count both the encoder and the decoder.
            claims[count.key, has_part(stack.name, ["decoder"])].append((stack, count))
    counts: dict[LayerStack, Count] = {}
    for rivals in claims.values():
        exact = [rival for rival in rivals if rival[0].length == rival[1].layers]
        counts.update(exact or [max(rivals, key=lambda rival: rival[0].nbytes)])
    taken = {(id(count.config), count.key.rpartition(".")[2]) for count in counts.values()}
    spare = {
        positive_int(value)
        for config in model.component.sub_configs()
        for key, value in config.items()
        if (id(config), key) not in taken and ends_in(key, anatomy().any_layer_count) and not is_draft(key)
    }
    return {stack: count for stack, count in counts.items() if not _is_miscounted(stack, count, spare)}


def is_draft(name: str) -> bool:
    return has_part(name, anatomy().draft_parts)


def draft_count(config: Config) -> tuple[str, int]:
    """The key that declares draft layers, and their number."""
    return next(((key, count) for key in anatomy().draft_counts if (count := positive_int(config.get(key)))), ("", 0))


def _count_for(model: Model, stack: LayerStack) -> Count | None:
    path, config = config_for(model, stack.name)
    if any(
        section.get("model_type") in anatomy().uncounted_model_types for section in (config, model.component.config)
    ):
        return None
    for entry in anatomy().layer_counts:
        if not ends_in(stack.name, [entry.stack]):
            continue
        for key in entry.keys:
            value = config.get(key)
            if layers := len(value) if isinstance(value, list) else positive_int(value):
                return Count(path + key, layers, config)
    return None


def _is_miscounted(stack: LayerStack, count: Count, spare: set[int | None]) -> bool:
    """Whether the key probably counts something else. `spare` holds the config's counts that no stack has taken."""
    gaps = len(list(absent_runs(stack.layers, stack.length)))
    if gaps:
        return gaps > 1 and stack.length > count.layers  # an nn.Sequential, whose activations have numbers too
    return stack.length != count.layers and stack.length in spare


def inner_counts(stack: LayerStack, count: Count) -> dict[LayerStack, Count]:
    """The blocks of each stage, for models such as ResNet and Swin."""
    key = count.key.rpartition(".")[2]
    depths = count.config[key] if key in anatomy().stage_depths else None
    if not isinstance(depths, list):
        return {}
    counts = {}
    for stage in stack.layers:
        inner = [nested for nested in stack.inner(stage) if nested.is_layer_list]
        if len(inner) == 1 and stage < len(depths) and (depth := positive_int(depths[stage])):
            counts[inner[0]] = Count(f"{count.key}[{stage}]", depth, {})
    return counts
