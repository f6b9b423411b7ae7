"""Layers that the config promises and the checkpoint lacks, and the reverse."""

from collections.abc import Iterator, Mapping
from typing import Any

from dtype_lint.checkpoint.model import Config
from dtype_lint.judge.files.whole.counts import Count, draft_count, is_draft
from dtype_lint.judge.files.whole.fault import Fault, HeaderFacts, absent_runs, names_in
from dtype_lint.judge.files.whole.stacks import Outline, Stack
from dtype_lint.knowledge.anatomy import anatomy, ends_in, has_part
from dtype_lint.util.text import counted
from dtype_lint.weights.resolve import Model

_FEWEST_TO_SHOW_A_GAP = 2


def check(facts: HeaderFacts, outline: Outline, counts: Mapping[Stack, Count]) -> Iterator[Fault]:
    for stack, count in counts.items():
        yield from _against_config(facts, outline.model, stack, count)
        yield from _draft_layers(facts, outline, stack, count)
    for stack in outline.stacks:
        if stack not in counts:
            yield from _gaps(facts, stack)


def _against_config(facts: HeaderFacts, model: Model, stack: Stack, count: Count) -> Iterator[Fault]:
    promise: dict[str, Any] = {"key": count.key, "promised": count.layers, "stack": stack.name}
    stored = counted(len(stack.layers), "layer")
    needed = stack.length if _last_used_layer(model, stack, count) <= stack.length < count.layers else count.layers
    for run in absent_runs({*stack.layers, *_layers_without_weights(count.config)}, needed):
        finding = facts.rule("missing-layer").finding(
            "absent",
            stack.name_of(run.start),
            count=run.stop - run.start,
            what=_run_text(stack, run),
            stored=stored,
            **promise,
        )
        yield Fault(finding, names_in(f"{stack.name}.", run))
    expected = count.layers + draft_count(count.config)[1]
    beyond = (layer for layer in stack.layers if layer >= expected)
    if extra := sorted(layer for layer in beyond if not any(map(is_draft, stack.layers[layer]))):
        yield Fault(
            facts.rule("missing-layer").finding(
                "extra", stack.name_of(extra[0]), count=len(extra), stored=stored, **promise
            )
        )


def _last_used_layer(model: Model, stack: Stack, count: Count) -> int:
    """Counted from 1. A language model may take its features from below the top of its vision tower."""
    settings = (item for config in model.component.sub_configs() for item in config.items())
    given = (value for key, value in settings if ends_in(key, anatomy().feature_layers))
    picked = [layer for value in given for layer in (value if isinstance(value, list) else [value])]
    if not has_part(stack.name, [anatomy().towers[0].stack]):
        return count.layers
    depths = (count.layers + 1 + layer if layer < 0 else layer for layer in picked if isinstance(layer, int))
    return max(depths, default=count.layers)


def _run_text(stack: Stack, run: range) -> str:
    first = stack.name_of(run.start)
    return f"{first} is" if run[-1] == run.start else f"{first} to {stack.name_of(run[-1])} are"


def _layers_without_weights(config: Config) -> Iterator[int]:
    """Nemotron's searched architectures can switch off both halves of a layer."""
    blocks = config.get("block_configs")
    for number, block in enumerate(blocks if isinstance(blocks, list) else ()):
        halves = [half for half in block.values() if isinstance(half, dict)] if isinstance(block, dict) else []
        if halves and all(half.get("no_op") for half in halves):
            yield number


def _draft_layers(facts: HeaderFacts, outline: Outline, stack: Stack, count: Count) -> Iterator[Fault]:
    key, drafts = draft_count(count.config)
    if not drafts or stack.length > count.layers:
        return
    if not any(map(is_draft, {weight.place.stack or weight.module for weight in outline.model.weights})):
        yield Fault(facts.rule("missing-layer").finding("draft", stack.name_of(count.layers), key=key, promised=drafts))


def _gaps(facts: HeaderFacts, stack: Stack) -> Iterator[Fault]:
    """With no count to go by, only a gap among layers that are all alike shows anything."""
    present = len(stack.layers)
    if not stack.is_layer_list or present < _FEWEST_TO_SHOW_A_GAP or stack.length - present != 1:
        return
    optional = anatomy().optional_parts
    forms = {frozenset(part for part in parts if not has_part(part, optional)) for parts in stack.layers.values()}
    if len(forms) == 1:
        for run in absent_runs(stack.layers, stack.length):
            yield Fault(facts.rule("missing-layer").finding("gap", stack.name_of(run.start), stack=stack.name))
