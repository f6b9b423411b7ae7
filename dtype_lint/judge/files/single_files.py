"""Recognising a weight file that has no config by its tensor names."""

from collections.abc import Iterator

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.collect.facts import Facts
from dtype_lint.knowledge.single_files import KnownFile, known_files


def recognised(component: Component) -> list[KnownFile]:
    if component.config or component.is_adapter:
        return []

    def shapes_of(ending: str) -> Iterator[tuple[int, ...]]:
        whole_words = f".{ending}"
        for name, tensor in component.tensors.items():
            if name.endswith(whole_words) or name == component.prefix + ending:
                yield tensor.shape

    def holds(ending: str) -> bool:
        return next(shapes_of(ending), None) is not None

    return [
        known
        for known in known_files()
        if all(map(holds, known.has))
        and not any(map(holds, known.lacks))
        and all(shape in shapes_of(ending) for ending, shape in known.shapes.items())
    ]


def remarks(facts: Facts) -> Iterator[str]:
    for model in facts.models:
        if names := [known.name for known in recognised(model.component)]:
            yield (
                f"{model.component.weight_set.label} has no config. By its tensor names it holds "
                f"{' and '.join(names)}, which decides the advisories. --probe needs a folder with a config.json."
            )
