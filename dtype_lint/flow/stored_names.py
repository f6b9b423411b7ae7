"""Looking up a pattern's name templates among a model's weights."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter

from dtype_lint.weights.place import lineage
from dtype_lint.weights.weight import Weight

_LAST_NUMBER = re.compile(r"(.*\.)([0-9]{1,9})(\..*)?", re.DOTALL)
_WEIGHT_LEAVES = (".weight", ".gamma", "")


def _logical_name(weight: Weight) -> str:
    """A weight in a layout that is not known is named after its largest tensor, and still stands for its module."""
    return (
        f"{weight.module}.weight" if weight.skip_reason and weight.name == weight.key != weight.module else weight.name
    )


def _without_numbers(name: str) -> str:
    return re.sub(r"\d+(?=\.)(?<![a-z]\d)|\{expert\}", "*", name)


class StoredNames:
    """It holds the weights that cannot be decoded too, because they show what the model has."""

    def __init__(self, weights: Sequence[Weight]) -> None:
        self._by_name = {_logical_name(weight): weight for weight in weights if weight.is_float}
        self.integers = {weight.name: weight for weight in weights if not weight.is_float}
        self._by_last_part: dict[str, list[str]] = defaultdict(list)
        for name in self._by_name:
            stem = name.removesuffix(".weight").removesuffix(".gamma")
            self._by_last_part[stem.rpartition(".")[2].rpartition("/")[2]].append(stem)

    @cached_property
    def _by_expert(self) -> dict[str, list[Weight]]:
        groups = defaultdict(list)
        for name, weight in self._by_name.items():
            if match := _LAST_NUMBER.fullmatch(name):
                groups[f"{match[1]}{{expert}}{match[3] or ''}"].append((int(match[2]), weight))
        return {name: [weight for _, weight in sorted(group, key=itemgetter(0))] for name, group in groups.items()}

    def find(self, name: str, leaves: Sequence[str] = _WEIGHT_LEAVES) -> list[Weight]:
        for leaf in leaves:
            if name + leaf in self._by_name:
                return [self._by_name[name + leaf]]
            if "{expert}" in name and name + leaf in self._by_expert:
                return list(self._by_expert[name + leaf])
        return []

    def has_module(self, module: str) -> bool:
        return _without_numbers(module) in self._starts

    def familiar_parts(self, name: str) -> int:
        """How many of a name's first parts some stored name has too, in any layer or expert."""
        return sum(start in self._starts for start in lineage(_without_numbers(name)))

    @cached_property
    def _starts(self) -> set[str]:
        return {start for name in set(map(_without_numbers, self._by_name)) for start in lineage(name)}

    def prefixes(self, template: str) -> set[str]:
        template = template.removesuffix(".weight")
        source = re.escape(template)
        for placeholder, regex in (("prefix", "((?:.*[./])?)"), ("outer", "((?:.*[./])?)")):
            source = source.replace(re.escape(f"{{{placeholder}}}"), regex)
        source = re.sub(r"\\\{(n|expert)\\\}", r"\\d+", source)
        pattern = re.compile(source if "(" in source.replace(r"\(", "") else f"((?:.*/)?){source}", re.DOTALL)
        last = re.split(r"[./]|\{prefix\}|\{outer\}", template)[-1]
        groups = self._by_last_part.values() if "{" in last else [self._by_last_part.get(last, [])]
        return {match[1] for stems in groups for stem in stems if (match := pattern.fullmatch(stem))}

    def layers(self, template: str) -> set[int]:
        before, _, after = template.partition("{n}")
        pattern = re.compile(rf"{re.escape(before)}([0-9]{{1,6}}){re.escape(after)}\.")
        return {int(match[1]) for name in self._by_name if (match := pattern.match(name))}
