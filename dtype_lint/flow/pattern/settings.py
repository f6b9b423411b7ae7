"""The values of a pattern's formulas, for one model's config."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec.structs import fields, replace

from dtype_lint.checkpoint.model import Config
from dtype_lint.flow.pattern import steps
from dtype_lint.flow.pattern.formula import Formula, FormulaError
from dtype_lint.flow.pattern.schema import Pattern
from dtype_lint.knowledge.names import names
from dtype_lint.util.text import some

AnyStep = TypeVar("AnyStep", bound=steps.Step)
_CONDITIONS = ("when", "holds")
_ROPE_KEYS = ("rope_parameters", "rope_scaling")


@dataclass
class Basis:
    """What a value was worked out from."""

    config_keys: dict[str, None] = field(default_factory=dict)
    # Whether a default stood in for a key, so that the config itself does not promise the value.
    is_assumed: bool = False
    varies_by_layer: bool = False

    def take_in(self, other: "Basis") -> None:
        self.config_keys |= other.config_keys
        self.is_assumed |= other.is_assumed
        self.varies_by_layer |= other.varies_by_layer


class Settings:
    def __init__(self, pattern: Pattern, configs: list[Config]) -> None:
        """`configs` are searched in order: the model's own section first."""
        self._pattern = pattern
        self.configs = configs
        self._known: dict[tuple[str, int | None], tuple[Any, Basis]] = {}
        self._being_worked_out: set[tuple[str, str]] = set()

    def stated(self, *keys: str) -> Any:
        """The value of the first of these keys that a config sets."""
        return next((config[key] for config in self.configs for key in keys if config.get(key) is not None), None)

    def evaluate(self, formula: Formula, layer: int | None = None) -> tuple[Any, Basis]:
        known = self._known.get((formula.text, None)) or self._known.get((formula.text, layer))
        # Inside a setting, its own name means the config's key, so the same text can have another value.
        if known is None or self._being_worked_out:
            basis = Basis()
            known = formula.evaluate(lambda name: self._look_up(name, layer, basis)), basis
            if not self._being_worked_out and (layer is not None or not basis.varies_by_layer):
                self._known[formula.text, layer if basis.varies_by_layer else None] = known
        return known

    def _look_up(self, name: str, layer: int | None, basis: Basis) -> Any:
        if name == "layer":
            basis.varies_by_layer = True
            return layer
        if name in self._pattern.settings and ("settings", name) not in self._being_worked_out:
            return self._named("settings", name, layer, basis)
        for config in self.configs:
            if name in config:
                if config[name] is not None:
                    basis.config_keys[name] = None
                return config[name]
        if name in self._pattern.defaults and ("defaults", name) not in self._being_worked_out:
            value = self._named("defaults", name, layer, basis)
            basis.is_assumed |= value is not None
            return value
        return None

    def _named(self, table: str, name: str, layer: int | None, basis: Basis) -> Any:
        written = getattr(self._pattern, table)[name]
        if not isinstance(written, Formula):
            return written
        key = f"{table}: {name}"
        known = self._known.get((key, None)) or self._known.get((key, layer))
        if known is None:
            self._being_worked_out.add((table, name))
            try:
                known = self.evaluate(written, layer)
            finally:
                self._being_worked_out.remove((table, name))
            if layer is not None or not known[1].varies_by_layer:
                self._known[key, layer if known[1].varies_by_layer else None] = known
        basis.take_in(known[1])
        return known[0]

    def resolve(self, step: AnyStep, layer: int | None) -> tuple[AnyStep, dict[str, Basis], dict[str, str]]:
        """The step with its formulas worked out, the basis of each, and why any has no value."""
        values, bases, failures = {}, {}, {}
        for option, formula in step.formulas.items():
            try:
                value, bases[option] = self.evaluate(formula, layer)
                values[option] = _fitted(type(step), option, value)
            except (FormulaError, msgspec.ValidationError, OverflowError):
                failures[option] = self._why_not(formula, option)
        return replace(step, **values) if values else step, bases, failures

    def _why_not(self, formula: Formula, option: str) -> str:
        keys = sorted(self._config_keys_in(formula.names))
        values = [f"{key} is {'not set' if (value := self.stated(key)) is None else repr(value)[:40]}" for key in keys]
        return f"a step's {option} cannot be worked out from the config, in which {some(values, 6)}"

    def _config_keys_in(self, used: Iterable[str]) -> set[str]:
        """The config keys that these names lead to, through the pattern's settings."""
        keys, pending = set(), list(used)
        for name in pending:
            setting = self._pattern.settings.get(name)
            if isinstance(setting, Formula):
                pending += setting.names - set(pending)
            if name != "layer" and (name not in self._pattern.settings or self.stated(name) is not None):
                keys.add(name)
        return keys

    def unset_keys(self) -> list[str]:
        """The keys that formulas read, and that neither the config nor the pattern's defaults have."""
        known = {key for config in (*self.configs, self._pattern.defaults) for key in config}
        return sorted(self._config_keys_in(self._keys_read()) - known)

    def unknown_arithmetic(self) -> str | None:
        """A setting of the config that changes the arithmetic in a way that the pattern does not describe."""
        for formula in self._pattern.unsupported_if:
            try:
                holds = self.evaluate(formula)[0]
            except FormulaError:
                holds = True
            if holds:
                return f"it does not describe models with {formula.text}"
        own = self.configs[0] if self._pattern.exact and self.configs else {}
        suspects = arithmetic_keys(own)
        known = {*names().harmless_settings, *_ROPE_KEYS, *self._keys_read()} if suspects else ()
        return next((f"it does not know the config's {key}" for key in suspects if key not in known), None)

    def _keys_read(self) -> Iterator[str]:
        pattern = self._pattern
        written = [*pattern.settings.values(), *pattern.defaults.values(), *pattern.unsupported_if]
        yield from pattern.defaults
        for step, _ in steps.walk(pattern.flow, branches=True):
            written += step.formulas.values()
            yield from step.skip_if
        for formula in written:
            yield from formula.names if isinstance(formula, Formula) else ()


def arithmetic_keys(config: dict[str, Any]) -> list[str]:
    """The keys that seem to change a model's arithmetic, and that are set to a value which would."""
    return [
        key
        for key, value in config.items()
        if re.search(names().arithmetic_settings, key) and not _is_neutral(key, value)
    ]


def _is_neutral(key: str, value: Any) -> bool:
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return value == 1 and not re.search(names().not_neutral_at_one, key)
    return not value


@cache
def _types(kind: type[steps.Step]) -> dict[str, Any]:
    return {each.name: each.type for each in fields(kind)}


def _fitted(kind: type[steps.Step], option: str, value: Any) -> Any:
    expected = _types(kind)[option]
    if option in _CONDITIONS or expected is bool:
        return bool(value)
    if option == "scale":
        expected = float  # a string would name a tensor
    if isinstance(value, float) and value != value:
        raise FormulaError
    return msgspec.convert(value, expected, strict=isinstance(value, str))
