"""Which modules one engine takes an ignore list to name. `rules/loaders.yaml` says how each engine matches entries."""

import re
from collections.abc import Callable
from functools import cache, cached_property

from msgspec import Struct
from msgspec.structs import replace

from dtype_lint.knowledge.loaders import Matching, loaders
from dtype_lint.settings.deployment import Deployment
from dtype_lint.weights.config_names import layer_name
from dtype_lint.weights.place import place_of
from dtype_lint.weights.quant_config import QuantConfig
from dtype_lint.weights.resolve import Model


def name_in_transformers(model_type: object, name: str) -> str:
    """A module's name once transformers has loaded it."""
    for renaming in loaders().renamed_by_transformers:
        if model_type in renaming.model_types:
            name = re.sub(renaming.stored, renaming.loaded, name)
    return name


def matching_of(model: Model, deployment: Deployment) -> Matching | None:
    """None if no engine is named, or if nothing is known of it beyond what `QuantConfig.ignores` says."""
    method, model_type = model.quantization.method, model.component.config.get("model_type")
    fitting = (
        fact.matching
        for fact in loaders().ignore_matching.get(deployment.engine or "", ())
        if method in fact.methods
        and deployment.assumed_version_in(fact.versions)
        and (not fact.model_types or model_type in fact.model_types)
    )
    return next(fitting, None)


class EngineList(Struct, frozen=True, dict=True):
    """An ignore list as one engine reads it."""

    model: Model
    config: QuantConfig
    matching: Matching | None

    def spelling(self, name: str) -> str:
        """The entry that the engine would find for this stored name."""
        model_type = self.model.component.config.get("model_type")
        return name_in_transformers(model_type, name) if self.matching == "loaded-names" else name

    def misses(self, name: str) -> bool:
        """Whether the engine is sure to build a quantized layer for a module that the list seems to name."""
        if self.matching == "loaded-names":
            loaded = self.spelling(name)
            is_ending = not self.config.tool.lists.marks_regexes and loaded.endswith(tuple(self._entries))
            return loaded != name and not is_ending and not self.config.ignores(loaded)
        if self.matching in (None, "nothing"):
            return self.matching == "nothing"
        if self.config.tool.lists.marks_regexes and (self.config.ignores(name) or self._regexes.may_ignore(name)):
            return False
        return not any(
            spelling in self._whole_names or layer_name(spelling) in self._whole_names or self._entry_inside(spelling)
            for spelling in _spellings(name)
        )

    def wrongly_covers(self, name: str) -> str | None:
        """The entry that the engine finds in the name of this quantized module, if it looks inside names."""
        if self.matching not in ("dotted-parts", "substrings"):
            return None
        return next(filter(None, map(self._entry_inside, _spellings(name))), None)

    @cached_property
    def _entry_inside(self) -> Callable[[str], str | None]:
        return cache(self._find_entry_inside)  # all experts of a layer have one spelling

    def _find_entry_inside(self, name: str) -> str | None:
        if self.matching == "substrings":
            return next((entry for entry in self._entries if entry.removeprefix("model.") in name), None)
        parts = name.split(".")
        if self.matching == "endings":
            runs = [".".join(parts[start:]) for start in range(len(parts))]
        elif self.matching == "dotted-parts":
            runs = [".".join(parts[start:stop]) for stop in range(len(parts) + 1) for start in range(stop)]
        else:
            return None
        return next(filter(None, map(self._by_bare_name.get, runs)), None)

    @cached_property
    def _entries(self) -> list[str]:
        return list(filter(None, self.config.ignore_list))

    @cached_property
    def _by_bare_name(self) -> dict[str, str]:
        return {entry.removeprefix("model.").rstrip("."): entry for entry in self._entries}

    @cached_property
    def _whole_names(self) -> set[object]:
        """The entries, also without the start that engines rename. One expert's entry names all of its layer's."""
        modules = {place_of(entry).experts_name or entry for entry in self._entries}
        return {*modules, *(layer for module in modules if (layer := layer_name(module)) and layer.tail != module)}

    @cached_property
    def _regexes(self) -> QuantConfig:
        return replace(self.config, ignore_list=[entry for entry in self._entries if entry.startswith("re:")])


def _spellings(name: str) -> list[str]:
    """The names that vLLM and SGLang look up: a module's own and its fused layer's, or that of all its experts."""
    place = place_of(name)
    if place.experts_name:
        return [place.experts_name]
    fused = (fused for fused, leaves in loaders().fused_names.items() if place.leaf in leaves)
    return [name, *(place.sibling(leaf).name for leaf in fused)]
