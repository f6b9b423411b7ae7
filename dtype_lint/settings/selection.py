"""Which findings the user wants to hear of: --select, --ignore and per-module ignores."""

from collections.abc import Mapping

from dtype_lint.errors import UsageError
from dtype_lint.results.findings import Finding
from dtype_lint.rulebook.load import Rulebook
from dtype_lint.util.globs import ModuleGlobs
from dtype_lint.util.text import suggestion

_ALL = "ALL"


class Selection:
    """A selector is a rule id, the start of one, or ALL. The longest match decides, and ignore wins a tie."""

    def __init__(
        self, rules: Rulebook, select: list[str], ignore: list[str], per_module: Mapping[str, list[str]]
    ) -> None:
        self._select = select
        self._ignore = ignore
        self._per_module = per_module
        # For a rule and a pattern: whether they are selected, and the modules in which they are ignored.
        self._decided: dict[tuple[str, str], tuple[bool, ModuleGlobs]] = {}
        given = [name for names in (select, ignore, *per_module.values()) for name in names if name != _ALL]
        self._ids = set(rules.all()) if given else set()
        for selector in given:
            if not any(id.startswith(selector) for id in self._ids):
                hint = suggestion(selector, sorted(self._ids))
                raise UsageError(f"no rule matches {selector!r}.{hint} `dtype-lint rules` lists them.")

    def wants(self, finding: Finding) -> bool:
        return self.wants_in([finding.module, finding.tensor or finding.module], finding.rule, finding.pattern or "")

    def wants_in(self, places: list[str], rule: str, pattern: str = "") -> bool:
        """Whether the rule is selected, and ignored in none of these modules and tensors."""
        ids = rule, pattern
        if ids not in self._decided:
            selected = self._match(self._select, ids) > self._match(self._ignore, ids)
            globs = (glob for glob, selectors in self._per_module.items() if self._match(selectors, ids))
            self._decided[ids] = selected, ModuleGlobs(globs)
        selected, ignored_in = self._decided[ids]
        return selected and not any(map(ignored_in.match, places))

    def _match(self, selectors: list[str], ids: tuple[str, str]) -> int:
        """The length of the longest selector that matches, where ALL is the shortest; 0 if none does."""

        def matches(selector: str) -> bool:
            # A whole id means that rule alone: `gemma4` is not a prefix of `gemma4-standardize`.
            return selector in ids if selector in self._ids else any(id.startswith(selector) for id in ids)

        return max(
            (1 if name == _ALL else 1 + len(name) for name in selectors if name == _ALL or matches(name)), default=0
        )
