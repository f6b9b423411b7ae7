"""Recognising a weight file that has no config by its tensor names, from `rules/single_files.yaml`."""

from collections.abc import Iterator

from msgspec import Struct

from dtype_lint.checkpoint.model import Component
from dtype_lint.collect.facts import Facts
from dtype_lint.knowledge.shipped import shipped_data


class KnownFile(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    has: list[str]
    config: dict[str, str | float]
    lacks: list[str] = []
    shapes: dict[str, tuple[int, ...]] = {}
    only_if: str | None = None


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
        for known in shipped_data("single_files.yaml", list[KnownFile])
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
