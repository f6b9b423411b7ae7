"""Experts that are missing, or unlike the others of their layer."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from dtype_lint.judge.files.structure.blocks import without_companions
from dtype_lint.judge.files.structure.fault import HeaderFacts, StructureFault, absent_runs, names_in, wrong_shape
from dtype_lint.judge.files.structure.layer_counts import config_for, is_draft, positive_int
from dtype_lint.judge.files.structure.outline import Outline, Parts, known_shape, outline_of
from dtype_lint.knowledge.anatomy import anatomy, ends_in
from dtype_lint.results.findings import Skipped
from dtype_lint.util.text import counted
from dtype_lint.weights.place import module_of, place_of
from dtype_lint.weights.resolve import Model


def check(facts: HeaderFacts, outline: Outline) -> Iterator[StructureFault]:
    model = outline.model
    promise_for = cache(lambda stack, layer: _promise(model, stack, layer))
    for stem, experts in outline.experts.items():
        place = place_of(stem)
        yield from _numbered(facts, stem, experts, promise_for(place.stack, place.layer))
        yield from _unlike_the_others(facts, stem, experts)
        yield from without_companions(facts, f"{stem}*", {part for parts in experts.values() for part in parts})
    reported = set()
    for weight in model.weights:
        place = weight.place
        if place.is_routed and place.expert is None and weight.experts and known_shape(weight):
            key, promised = promise_for(place.stack, place.layer)
            if promised and weight.experts != promised and place.layer_name not in reported:
                reported.add(place.layer_name)
                finding = facts.rule("missing-expert").finding(
                    "stacked", weight.module, tensor=weight.key, stored=weight.experts, key=key, promised=promised
                )
                yield StructureFault(finding, [place.parent.name])
    yield from _routers_without_experts(facts, outline)


def gaps_without_config(model: Model) -> Iterator[Skipped]:
    """A file with no config may hold one rank's experts. That is no fault, but it cannot pass as a whole model."""
    if model.component.config or model.component.is_adapter or not model.component.complete:
        return
    for stem, experts in outline_of(model).experts.items():
        if absent := max(experts) + 1 - len(experts):
            yield Skipped(stem.rpartition(".")[0], f"the checkpoint lacks {counted(absent, 'expert')} of this layer")


def _promise(model: Model, stack: str, layer: int | None = None) -> tuple[str, int]:
    """The key that counts a layer's experts, and its value. That is 0 if the config has none, or several."""
    if model.component.config.get("model_type") in anatomy().uncounted_experts:
        return "", 0
    path, config = config_for(model, stack)
    keys = anatomy().expert_counts
    if is_draft(stack) or (layer or 0) >= (positive_int(config.get("num_hidden_layers")) or math.inf):
        keys = [key for key in config if ends_in(key, anatomy().draft_expert_counts) and config[key]] or keys
    given = {count: key for key in keys if (count := positive_int(config.get(key)))}
    return next(((path + key, count) for count, key in given.items() if len(given) == 1), ("", 0))


def _numbered(
    facts: HeaderFacts, stem: str, experts: Mapping[int, Parts], promise: tuple[str, int]
) -> Iterator[StructureFault]:
    rule, (key, promised) = facts.rule("missing-expert"), promise
    details: dict[str, Any] = {
        "key": key,
        "promised": promised,
        "holder": stem.rpartition(".")[0],
        "stored": counted(len(experts), "expert"),
    }
    for run in absent_runs(experts, promised or max(experts)):
        first = f"{stem}{run.start}"
        what = f"{first} is" if run[-1] == run.start else f"{first} to {run[-1]} are"
        finding = rule.finding("absent" if promised else "gap", first, count=run.stop - run.start, what=what, **details)
        yield StructureFault(finding, names_in(stem, run))
    if promised and (extra := [number for number in experts if number >= promised]):
        yield StructureFault(rule.finding("extra", f"{stem}{min(extra)}", count=len(extra), **details))


def _unlike_the_others(facts: HeaderFacts, stem: str, experts: Mapping[int, Parts]) -> Iterator[StructureFault]:
    # Quantizers add a bias to the layers that they convert, so only weights are compared.
    experts_with = Counter(part for parts in experts.values() for part in parts if not part.endswith("bias"))
    usual = max((parts.keys() & experts_with.keys() for parts in experts.values()), key=len)
    for part in sorted(usual):
        having = f"{experts_with[part]:,} of the {len(experts):,} experts of this layer"
        shapes = {number: known_shape(parts[part]) for number, parts in experts.items() if part in parts}
        for number in experts.keys() - shapes.keys():
            if (experts[number].keys() & experts_with.keys()) < usual:
                name = f"{stem}{number}.{part}"
                yield StructureFault(
                    facts.rule("missing-weight").finding("peers", module_of(name), tensor=name, having=having)
                )
        (shape, agreeing), *others = Counter(shapes.values()).most_common()
        if shape and others and agreeing > len(shapes) / 2:
            for number in (number for number, stored in shapes.items() if stored not in (None, shape)):
                weight = experts[number][part]
                yield StructureFault(
                    wrong_shape(facts, "peers", weight, shape, having=f"{agreeing:,} other experts of this layer")
                )


def _routers_without_experts(facts: HeaderFacts, outline: Outline) -> Iterator[StructureFault]:
    for stack in outline.stacks:
        key, promised = _promise(outline.model, stack.name)
        if not promised:
            continue
        for layer, parts in stack.layers.items():
            for router in (module_of(part) for part in parts if part.endswith(".weight")):
                if not ends_in(router, anatomy().routers):
                    continue
                block = router.rpartition(".")[0]
                beside = (part for part in parts if part.startswith(f"{block}.") and not part.startswith(f"{router}."))
                has_experts = any("experts" in part.split(".") for part in parts)
                if not has_experts and all("shared" in part or part.endswith("bias") for part in beside):
                    holder = stack.name_of(layer, f"{block}.experts")
                    yield StructureFault(
                        facts.rule("missing-expert").finding("all", holder, key=key, promised=promised)
                    )
