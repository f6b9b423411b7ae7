"""Layers that the config promises and the checkpoint lacks, and the reverse."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from dtype_lint.checkpoint.checkpoint import Config
from dtype_lint.judge.files.structure.embedding_and_head import class_with_head
from dtype_lint.judge.files.structure.fault import HeaderFacts, StructureFault, absent_runs, names_in
from dtype_lint.judge.files.structure.layer_counts import Count, draft_count, is_draft, positive_int
from dtype_lint.judge.files.structure.outline import LayerStack, Outline
from dtype_lint.knowledge.anatomy import anatomy, ends_in, has_part
from dtype_lint.util.text import counted
from dtype_lint.weights.ends import text_config
from dtype_lint.weights.resolve import Model

_FEWEST_TO_SHOW_A_GAP = 2
# As in `layer_0`, and EAGLE's `midlayer`.
_NAMES_A_LAYER = re.compile(r"\d|layer\.|block")


def check(facts: HeaderFacts, outline: Outline, counts: Mapping[LayerStack, Count]) -> Iterator[StructureFault]:
    for stack, count in counts.items():
        yield from _against_config(facts, outline.model, stack, count)
        yield from _draft_layers(facts, outline, stack, count)
    for stack in outline.stacks:
        if stack not in counts:
            yield from _gaps(facts, stack)


def check_absent_stacks(facts: HeaderFacts, outline: Outline) -> Iterator[StructureFault]:
    """Stacks that are gone altogether, so that there is nothing left to count."""
    model, rule = outline.model, facts.rule("missing-layer")
    config, architecture = model.component.config, class_with_head(model)
    if not architecture:
        return
    stacks = [stack.name for stack in outline.stacks if not is_draft(stack.name)]
    if not outline.stacks:
        is_promised = positive_int(text_config(model.component).get("num_hidden_layers"))
        if is_promised and not any(_NAMES_A_LAYER.search(model.local(weight.name)) for weight in model.weights):
            yield StructureFault(rule.finding("no-layers", what="the stack of layers", architecture=architecture))
    elif len(stacks) == 1 and architecture.endswith("ForConditionalGeneration"):
        vision = config.get("vision_config")
        if config.get("is_encoder_decoder"):
            for present, absent in (("encoder", "decoder"), ("decoder", "encoder")):
                if has_part(stacks[0], [present]):
                    module = stacks[0].partition(present)[0] + absent
                    yield StructureFault(rule.finding("no-layers", module, what=module, architecture=architecture))
        elif isinstance(vision, dict) and positive_int(vision.get("depth") or vision.get("num_hidden_layers")):
            roots = {weight.place.stack or weight.module for weight in model.weights}
            if not config.get("language_model_only") and not any(map(anatomy().towers.may_be_for_vision, roots)):
                yield StructureFault(rule.finding("tower", architecture=architecture))


def _against_config(facts: HeaderFacts, model: Model, stack: LayerStack, count: Count) -> Iterator[StructureFault]:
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
        yield StructureFault(finding, names_in(f"{stack.name}.", run))
    expected = count.layers + draft_count(count.config)[1]
    beyond = (layer for layer in stack.layers if layer >= expected)
    if extra := sorted(layer for layer in beyond if not any(map(is_draft, stack.layers[layer]))):
        yield StructureFault(
            facts.rule("missing-layer").finding(
                "extra", stack.name_of(extra[0]), count=len(extra), stored=stored, **promise
            )
        )


def _last_used_layer(model: Model, stack: LayerStack, count: Count) -> int:
    """Counted from 1. A language model may not use the last layers of its vision tower, which can then be absent."""
    settings = (item for config in model.component.sub_configs() for item in config.items())
    given = (value for key, value in settings if ends_in(key, anatomy().feature_layers))
    picked = [layer for value in given for layer in (value if isinstance(value, list) else [value])]
    if not anatomy().towers.is_vision_stack(stack.name):
        return count.layers
    depths = (count.layers + 1 + layer if layer < 0 else layer for layer in picked if isinstance(layer, int))
    return max(depths, default=count.layers)


def _run_text(stack: LayerStack, run: range) -> str:
    first = stack.name_of(run.start)
    return f"{first} is" if run[-1] == run.start else f"{first} to {stack.name_of(run[-1])} are"


def _layers_without_weights(config: Config) -> Iterator[int]:
    """Nemotron's searched architectures can switch off both halves of a layer."""
    blocks = config.get("block_configs")
    if not isinstance(blocks, list):
        return
    for number, block in enumerate(blocks):
        if not isinstance(block, dict):
            continue
        halves = [half for half in block.values() if isinstance(half, dict)]
        if halves and all(half.get("no_op") for half in halves):
            yield number


def _draft_layers(facts: HeaderFacts, outline: Outline, stack: LayerStack, count: Count) -> Iterator[StructureFault]:
    key, drafts = draft_count(count.config)
    if not drafts or stack.length > count.layers:
        return
    if not any(map(is_draft, {weight.place.stack or weight.module for weight in outline.model.weights})):
        yield StructureFault(
            facts.rule("missing-layer").finding("draft", stack.name_of(count.layers), key=key, promised=drafts)
        )


def _gaps(facts: HeaderFacts, stack: LayerStack) -> Iterator[StructureFault]:
    """For a stack that the config does not count. One absent number among layers that are all alike is a fault."""
    present = len(stack.layers)
    if not stack.is_layer_list or present < _FEWEST_TO_SHOW_A_GAP or stack.length - present != 1:
        return
    optional = anatomy().optional_parts
    forms = {frozenset(part for part in parts if not has_part(part, optional)) for parts in stack.layers.values()}
    if len(forms) == 1:
        for run in absent_runs(stack.layers, stack.length):
            yield StructureFault(facts.rule("missing-layer").finding("gap", stack.name_of(run.start), stack=stack.name))
