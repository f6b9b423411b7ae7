"""Module patterns, as taken by --keep-fp32, --include, --exclude and per-module ignores."""

import fnmatch
import re
from collections.abc import Iterable
from typing import NamedTuple


class _Glob(NamedTuple):
    anywhere: str
    literal_parts: frozenset[str]

    @classmethod
    def of(cls, pattern: str) -> "_Glob":
        dotted = pattern.replace("/", ".").strip(".")
        # A dot inside brackets does not end a part.
        parts = re.sub(r"\[.*\]", "*", dotted, flags=re.DOTALL).split(".")
        # With a dot on each end of the name, one glob can match at its start, in its middle or at its end.
        return cls(f"*.{dotted}.*", frozenset(part for part in parts if set("*?[").isdisjoint(part)))


class ModuleGlobs:
    """Shell globs that match whole dot-separated parts anywhere in a name.

    So `vision_tower` covers `model.vision_tower.encoder.weight`, and `layers.1` does not cover `layers.10`.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = tuple(patterns)
        # Each glob is filed under one part that has no wildcard, so that a name is tried against only a few.
        # With thousands of globs, one regular expression for all of them is many times slower.
        self._by_part: dict[str | None, list[_Glob]] = {}
        for glob in map(_Glob.of, self.patterns):
            rarest = min(glob.literal_parts, key=lambda part: len(self._by_part.get(part, ())), default=None)
            self._by_part.setdefault(rarest, []).append(glob)

    def __bool__(self) -> bool:
        return bool(self.patterns)

    def match(self, name: str) -> bool:
        if not self.patterns:
            return False
        dotted = f".{name.replace('/', '.')}."
        parts = set(dotted.split("."))
        return any(
            glob.literal_parts <= parts and fnmatch.fnmatchcase(dotted, glob.anywhere)
            for part in (None, *parts)
            for glob in self._by_part.get(part, ())
        )

    def unmatched(self, names: Iterable[str]) -> list[str]:
        names = list(names) if self.patterns else []
        return [pattern for pattern in self.patterns if not any(map(ModuleGlobs([pattern]).match, names))]


class KeptInFp32(ModuleGlobs):
    """The modules of --keep-fp32, in `patterns`, and those that the engine keeps in fp32 by itself.

    `by_engine` holds regular expressions for the ends of names. Unlike a glob, one does not cover the modules inside,
    so a layer's residual additions can be in fp32 while its projections are not.
    """

    def __init__(self, patterns: Iterable[str], by_engine: Iterable[str] = ()) -> None:
        super().__init__(patterns)
        endings = "|".join(by_engine)
        self._by_engine = re.compile(rf"(?:^|[./])(?:{endings})$") if endings else None

    def __bool__(self) -> bool:
        return bool(self.patterns or self._by_engine)

    def match(self, name: str) -> bool:
        return super().match(name) or bool(self._by_engine and self._by_engine.search(name))

    def match_with_contents(self, name: str) -> bool:
        """Whether everything that this module calls is in fp32 too."""
        return super().match(name)


def glob_for(module: str) -> str:
    """A glob that matches this name. A `*` in a name already stands for any expert or layer."""
    # A comma would split the option's value, and spaces at its ends would be stripped.
    return "".join("?" if char in ", " or not char.isprintable() else char for char in module.replace("[", "[[]"))
