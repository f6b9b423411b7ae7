"""The shipped rules and the user's, as one Rulebook."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import Component
from dtype_lint.errors import RuleError, UsageError
from dtype_lint.flow.pattern.parse import parse_pattern
from dtype_lint.flow.pattern.schema import Pattern
from dtype_lint.knowledge.hardware import find_gpu, hardware
from dtype_lint.knowledge.safe_yaml import load_documents
from dtype_lint.knowledge.shipped import CASES_SUFFIX, RULE_SUFFIXES, SHIPPED, shipped_data
from dtype_lint.numerics.targets import find_target
from dtype_lint.rulebook.schema import Advisory, Check, Rule, Threshold, Tuning
from dtype_lint.util.text import suggestion
from dtype_lint.util.validation import Invalid, convert

_SCHEMES = ("nvfp4", "mxfp4", "fp8", "int4", "int8", "awq", "gptq", "bnb4", "bnb8")


@cache
def _shipped(folder: str) -> dict[str, Any]:
    return {rule.id: rule for rule in map(_shipped_rule, rule_files(SHIPPED / folder))}


@cache
def _shipped_rule(path: Path) -> Any:
    document = load_documents(path, trusted=True)[0]
    # The tests load each one as a user's rule too, which checks it further.
    return parse_pattern(document) if "flow" in document else convert(document, Advisory)


def _may_describe(path: Path, component: Component) -> bool:
    """A quick look at a shipped pattern's text, because parsing all of them would double the start-up time."""
    text = path.read_text(encoding="utf-8")
    if "\nmodel_types:" not in text and "\nfamilies:" not in text:
        return True
    if component.diffusers_class and component.diffusers_class in text:
        return True
    model_types = component.model_types()
    return any(_has_word(text, name) for name in model_types) if model_types else "\nwithout_config:" in text


def _has_word(text: str, word: str) -> bool:
    """As a whole word, so that `llama` is not found in `llama4`."""
    return word in text and re.search(rf"{re.escape(word)}(?!\w)", text) is not None


@cache
def _check_ids() -> list[str]:
    return [path.stem for path in rule_files(SHIPPED / "checks")]


class Rulebook(Struct):
    """Shipped rules load on first use, which keeps a small check quick. A user's rule replaces its namesake."""

    user: dict[str, Rule] = field(default_factory=dict)

    @classmethod
    def merged(cls, books: Iterable["Rulebook"]) -> "Rulebook":
        """Where two have a rule of one name, the later one wins."""
        return cls({id: rule for book in books for id, rule in book.user.items()})

    def check(self, id: str) -> Check:
        tuned = self.user.get(id)
        return tuned if isinstance(tuned, Check) else shipped_data(f"checks/{id}.yaml", Check)

    def is_check(self, id: str) -> bool:
        return id in _check_ids()

    def causes_of(self, id: str) -> list[str]:
        return self.check(id).effect_of if self.is_check(id) else []

    @property
    def patterns(self) -> list[Pattern]:
        return [rule for rule in (_shipped("patterns") | self.user).values() if isinstance(rule, Pattern)]

    def patterns_for(self, component: Component) -> list[Pattern]:
        """The patterns that may apply to this model."""
        shipped = (_shipped_rule(path) for path in rule_files(SHIPPED / "patterns") if _may_describe(path, component))
        return [
            rule for rule in ({rule.id: rule for rule in shipped} | self.user).values() if isinstance(rule, Pattern)
        ]

    @property
    def advisories(self) -> list[Advisory]:
        return [rule for rule in (_shipped("advisories") | self.user).values() if isinstance(rule, Advisory)]

    def all(self) -> dict[str, Rule]:
        rules: list[Rule] = [*map(self.check, _check_ids()), *self.patterns, *self.advisories]
        return {rule.id: rule for rule in rules}


def load_rulebook(paths: Iterable[Path] = ()) -> Rulebook:
    book = Rulebook()
    origins: dict[str, Path] = {}
    files = {file.resolve(): file for path in paths for file in _user_files(path)}
    for file in files.values():
        documents = [rule for document in load_documents(file) for rule in _unlisted(document)]
        if not documents:
            raise RuleError(f"{file}: holds no rule")
        for document in documents:
            try:
                rule = _user_rule(document, book)
            except Invalid as mistake:
                raise RuleError(f"{file}: {mistake}") from None
            if rule.id in origins:
                raise RuleError(f"{file}: id: `{rule.id}` is already defined in {origins[rule.id]}")
            book.user[rule.id], origins[rule.id] = rule, file
    return book


def rule_files(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in RULE_SUFFIXES
        and not path.name.endswith(CASES_SUFFIX)
        and not path.name.startswith(".")
    )


def _user_files(path: Path) -> list[Path]:
    files = rule_files(path) if path.is_dir() else [path]
    if not files:
        raise RuleError(f"{path}: no .yaml rule files in this folder")
    return files


def _unlisted(document: Any) -> Iterator[Any]:
    yield from document if isinstance(document, list) else [document]


def _user_rule(document: Any, book: Rulebook) -> Rule:
    if not isinstance(document, dict):
        raise Invalid("", "expected a rule: a mapping with `id` and `flow`")
    if document.get("id") in _check_ids():
        return _tuned(convert(document, Tuning), book)
    if "thresholds" in document and "flow" not in document:
        name = str(document.get("id"))
        raise Invalid("id", f"no check is called `{name}`.{suggestion(name, _check_ids())}")
    return _grounded(_advisory(document)) if "when" in document or "remedy" in document else _pattern(document)


def _tuned(tuning: Tuning, book: Rulebook) -> Check:
    check = book.check(tuning.id)
    for name, value in tuning.thresholds.items():
        if name not in check.thresholds:
            known = ", ".join(check.thresholds) or "none"
            raise Invalid(f"thresholds.{name}", f"{check.id} has no such threshold; it has {known}")
        if not 0 < value < math.inf:
            raise Invalid(f"thresholds.{name}", "must be a positive number")
    changed = {name: Threshold(value, "Set in your rules.") for name, value in tuning.thresholds.items()}
    return replace(check, thresholds=check.thresholds | changed)


def _pattern(document: Any) -> Pattern:
    pattern = parse_pattern(document)
    _check_versions(pattern.fixed_in, "fixed_in")
    return pattern


def _advisory(document: Any) -> Advisory:
    advisory = convert(document, Advisory)
    _check_versions(advisory.when.engines, "when.engines")
    if advisory.when.dtype is not None and find_target(advisory.when.dtype) is None:
        raise Invalid("when.dtype", f"unknown dtype `{advisory.when.dtype}`")
    return advisory


def _grounded(advisory: Advisory) -> Advisory:
    """A misspelt condition would never hold, and the advisory would stay silent."""
    when = advisory.when
    try:
        when.gpus = [find_gpu(name).arch for name in when.gpus]
    except UsageError as error:
        raise Invalid("when.gpus", str(error)) from None
    when.scheme = when.scheme and when.scheme.lower()
    for key, given, known in (
        ("scheme", [when.scheme] if when.scheme else [], _SCHEMES),
        ("engines", when.engines, hardware().engines),
        ("except_engines", when.except_engines, hardware().engines),
    ):
        for name in given:
            if name not in known:
                raise Invalid(
                    f"when.{key}", f"`{name}` is not known.{suggestion(name, known)} Choose from {', '.join(known)}"
                )
    return advisory


def _check_versions(ranges: dict[str, str], key: str) -> None:
    for engine, versions in ranges.items():
        from packaging.specifiers import InvalidSpecifier, SpecifierSet

        try:
            SpecifierSet(versions)
        except InvalidSpecifier:
            raise Invalid(f"{key}.{engine}", f"{versions!r} is not a version range such as '>=0.5,<0.6'") from None
