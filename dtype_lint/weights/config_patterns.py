"""Regular expressions and globs from a checkpoint's config, with limits on the time and memory that they can take."""

import fnmatch
import re
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from dtype_lint.errors import SourceError

if TYPE_CHECKING:
    from regex import Match

Matcher = Callable[[str], bool]

_MAX_LENGTH = 10_000
# For all of a config's patterns together, with their repeats written out. It bounds the cost of compiling.
_MAX_TOTAL_SIZE = 500_000
# All matching shares one budget of CPU time. Each match adds several times its usual cost to the budget,
# so that a large model with a long list of ordinary patterns fits.
BUDGET_SECONDS = 2.0
_SECONDS_ADDED_PER_MATCH = 20e-6
_MAX_TOTAL_SECONDS = 120.0

_REPEAT = re.compile(r"(?P<of_group>(?<=[)}]))?(?:\+|\{(?P<least>\d+)[,}])")
# Recursion can use up memory while matching, and verbose mode can hide a repeat count from _REPEAT.
_UNSUPPORTED_GROUP = re.compile(r"\(\?(?![:=!<>#]|P[<=]|[aimsu-]+[:)])")


def is_glob(text: str) -> bool:
    return any(char in text for char in "*?[")


class _Unusable(Exception):
    """Why a pattern cannot be compiled."""


class ConfigPatterns:
    """Compiles the patterns of one config file. Compiling and matching both raise a SourceError that names the file."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._total_size = 0
        self._budget = BUDGET_SECONDS
        self._spent = 0.0

    def regexes(self, patterns: Iterable[str]) -> Matcher:
        """Whether any pattern matches at the start of a name."""
        compiled = [self._required(pattern) for pattern in patterns]
        return lambda name: bool(compiled) and self._first_match(compiled, name) is not None

    def regex(self, pattern: str) -> Callable[[str], "Match[str] | None"]:
        """Like `regexes`, for one pattern whose groups may be needed."""
        return partial(self._first_match, [self._required(pattern)])

    def globs(self, globs: Iterable[str]) -> Matcher:
        """Whether any shell glob matches the whole of a name."""
        patterns = []
        for glob in globs:
            if len(glob) > _MAX_LENGTH or glob.count("[") > 100:
                raise self._error(glob, "is too long to be a pattern of module names")
            patterns.append(fnmatch.translate(glob))
        return self.regexes(patterns)

    def regex_if_valid(self, pattern: str) -> Matcher | None:
        """For text that some engines read as a regular expression and others do not."""
        try:
            compiled = [self._compile(pattern)]
        except _Unusable:
            return None
        return lambda name: self._first_match(compiled, name) is not None

    def _required(self, pattern: str) -> Any:
        try:
            return self._compile(pattern)
        except _Unusable as cause:
            raise self._error(pattern, f"cannot be used as a regular expression: {cause}") from None

    def _compile(self, pattern: str) -> Any:
        # Unlike `re`, this library can time out. Most checkpoints have no pattern, and need not wait for its import.
        import regex

        if len(pattern) > _MAX_LENGTH:
            raise _Unusable(f"it is longer than {_MAX_LENGTH:,} characters")
        if _UNSUPPORTED_GROUP.search(pattern):
            raise _Unusable("it has a kind of (?...) group that is not supported")
        size = _written_out_size(pattern)
        if size > _MAX_TOTAL_SIZE:
            raise _Unusable("its repeat counts are too large")
        self._total_size += size
        if self._total_size > _MAX_TOTAL_SIZE:
            raise SourceError(f"{self._file}: its patterns add up to more than {_MAX_TOTAL_SIZE:,} characters")
        try:
            return regex.compile(pattern, cache_pattern=False)
        except RecursionError:
            raise _Unusable("its brackets are nested too deeply") from None
        except Exception as cause:  # the parser raises ValueError, KeyError and others as well as regex.error
            raise _Unusable(str(cause)) from None

    def _first_match(self, compiled: list[Any], name: str) -> "Match[str] | None":
        start, match = time.thread_time(), None
        for pattern in compiled:
            self._budget = min(self._budget + _SECONDS_ADDED_PER_MATCH, _MAX_TOTAL_SECONDS)
            try:
                match = pattern.match(name, timeout=BUDGET_SECONDS)
            except (TimeoutError, MemoryError):
                raise self._error(pattern.pattern, "takes too long to match against module names") from None
            if self._spent + time.thread_time() - start > self._budget:
                raise SourceError(f"{self._file}: its patterns take too long to match against module names")
            if match:
                break
        self._spent += time.thread_time() - start
        return match

    def _error(self, pattern: str, problem: str) -> SourceError:
        shown = pattern if len(pattern) <= 80 else f"{pattern[:77]}..."
        return SourceError(f"{self._file}: {shown!r} {problem}")


def _written_out_size(pattern: str) -> int:
    """An upper bound on what `regex` compiles: it copies a repeated part once for each required repeat, and once more.

    Repeated groups are all taken to be nested in one another, which needs no parser and can only overestimate.
    """
    size, copies = len(pattern), 1
    for repeat in _REPEAT.finditer(pattern):
        least = int((repeat["least"] or "1").lstrip("0")[:10] or 0)
        if repeat["of_group"] is None:
            size += least
        else:
            copies = min(copies * (least + 1), _MAX_TOTAL_SIZE)
    return size * copies
