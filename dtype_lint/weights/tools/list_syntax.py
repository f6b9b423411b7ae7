"""How a config lists the modules that stay unquantized, for the code that reads, judges and corrects such lists."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from dtype_lint.weights.config_patterns import ConfigPatterns, Matcher
from dtype_lint.weights.quant_config import Declared, QuantConfig, self_and_parents

if TYPE_CHECKING:
    from dtype_lint.weights.tools.tool import Tool


class ListSyntax(Struct, frozen=True):
    """By default it is a JSON list of module names, under `QuantConfig.ignore_key`."""

    # Keys that mean the same, where one config can have several of them.
    synonyms: tuple[str, ...] = ()
    # The key that gives some modules settings of their own, by name. Empty if there is none.
    declared_key: str = ""
    # An entry as a user would write it, with %s for the module.
    example: str = '"%s"'
    # Whether loaders choose the unquantized layers themselves while the list is empty, and stop once it is not.
    has_default: bool = False
    # Whether engines may take `layers.1` as the start of a name, and so match `layers.10` too.
    matches_prefixes: bool = False
    # Whether an entry is either a whole name, or a regular expression that starts with `re:`.
    marks_regexes: bool = False
    # Whether the list also holds settings, and an earlier entry with settings hides a later exclusion.
    is_ordered: bool = False
    # A sentence for the user whose list `fix` adds to.
    caveat: str | None = None
    # Why `fix` cannot correct such a list, if it cannot.
    why_only_by_hand: str | None = None

    def key_for_new_list(self, config: QuantConfig, path: list[str]) -> str:
        """`path` holds the keys that lead to the settings in their file."""
        return config.ignore_key

    def entry_for(self, module: str) -> str:
        return module

    def entries_in(self, stored: Any) -> list[str]:
        return list(stored)

    def with_entries(self, stored: Any, entries: list[str]) -> Any:
        """What to store in place of `stored`, which is None if there was no list."""
        return entries


def with_children(modules: list[str]) -> Matcher:
    """Matches the modules and all that is inside them. Lists can be long, so this looks names up in a set."""
    listed = set(modules)

    @lru_cache(maxsize=4096)
    def holds(module: str) -> bool:
        return bool(module) and not listed.isdisjoint(self_and_parents(module))

    return lambda module: bool(listed) and (module in listed or holds(module.rpartition(".")[0]))


def all_but_listed(
    tool: "Tool", declared: Declared, key: str, entries: list[str] | None, patterns: ConfigPatterns
) -> QuantConfig:
    """The config of a tool that quantizes every linear layer outside a list that transformers reads.

    There, an entry is a regular expression for a name's start, up to a dot, or a name's literal ending.
    """
    entries = entries or []

    def translate(entry: str) -> str:
        pattern = ".*".join(map(re.escape, entry.replace(".*", "*").split("*"))) if "\\" not in entry else entry
        return rf"{pattern}(\.|$)"

    by_name = with_children(entries)
    by_pattern = patterns.regexes(translate(entry) for entry in entries if "*" in entry or "\\" in entry)
    endings = tuple(f".{entry}" for entry in entries if not re.search(r"\d", entry))
    return QuantConfig(
        tool,
        declared,
        covers_all=True,
        ignore_key=key,
        ignore_list=entries,
        ignores=lambda module: module.endswith(endings) or by_name(module) or by_pattern(module),
    )
