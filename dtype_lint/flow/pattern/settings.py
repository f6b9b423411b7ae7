"""The values of a pattern's formulas, for one model's config."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import Component, Config
from dtype_lint.flow.pattern.formula import Formula, FormulaError
from dtype_lint.flow.pattern.schema import UNSUPPORTED, Pattern
from dtype_lint.flow.pattern.step import EachLayer, Step, formula_type, walk
from dtype_lint.knowledge.names import names
from dtype_lint.util.text import some

AnyStep = TypeVar("AnyStep", bound=Step)
_ROPE_KEYS = ("rope_parameters", "rope_scaling")
_MAX_LAYERS = 1000


class Basis(Struct):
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
    def __init__(self, pattern: Pattern, configs: list[Config], component: Component) -> None:
        """`configs` are searched in order: the model's own section first."""
        self._pattern = pattern
        self.configs = configs
        processor = component.processor_settings("image_processor") or component.processor_settings("feature_extractor")
        self._files = {"whole_config": component.config, "processor_config": processor}
        self._known: dict[tuple[str, int | None], tuple[Any, Basis]] = {}
        self._being_worked_out: set[tuple[str, str]] = set()
        typed = [component.config] if pattern.section else configs
        model_type = next((config["model_type"] for config in typed if "model_type" in config), None)
        family = dict(pattern.families.get(str(model_type)) or {})
        self._unsupported_if: list[Formula] = [*pattern.unsupported_if, *family.pop(UNSUPPORTED, ())]
        own_settings = {
            name: family.pop(name) for name in pattern.settings.keys() & family.keys() - {*pattern.defaults}
        }
        self._tables = {"defaults": pattern.defaults | family, "settings": pattern.settings | own_settings}

    def stated(self, *keys: str) -> Any:
        """The value of the first of these keys that a config sets."""
        return next((config[key] for config in self.configs for key in keys if config.get(key) is not None), None)

    def evaluate(self, formula: Formula, layer: int | None = None) -> tuple[Any, Basis]:
        known = self._known.get((formula.text, None)) or self._known.get((formula.text, layer))
        # Inside a setting, its own name means the config's key, so the same text can have another value.
        if known is None or self._being_worked_out:
            basis = Basis()
            known = formula.evaluate(lambda name: self._look_up(name, layer, basis), self.stated), basis
            if not self._being_worked_out and (layer is not None or not basis.varies_by_layer):
                self._known[formula.text, layer if basis.varies_by_layer else None] = known
        return known

    def _look_up(self, name: str, layer: int | None, basis: Basis) -> Any:
        if name == "layer":
            basis.varies_by_layer = True
            return layer
        if name in self._files:
            return self._files[name]
        if name in self._pattern.settings and ("settings", name) not in self._being_worked_out:
            return self._named("settings", name, layer, basis)
        for config in self.configs:
            if name in config:
                if config[name] is not None:
                    basis.config_keys[name] = None
                return config[name]
        if name in self._tables["defaults"] and ("defaults", name) not in self._being_worked_out:
            value = self._named("defaults", name, layer, basis)
            basis.is_assumed |= value is not None
            return value
        return None

    def _named(self, table: str, name: str, layer: int | None, basis: Basis) -> Any:
        written = self._tables[table][name]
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

    def layer_count(self, loop: EachLayer) -> int | None:
        """The number of layers that the config itself promises."""
        resolved, bases, _ = self.resolve(loop, None)
        return None if "count" in bases and bases["count"].is_assumed else resolved.count

    def _why_not(self, formula: Formula, option: str) -> str:
        keys = sorted(self._config_keys_in(formula.names))
        values = [f"{key} is {'not set' if (value := self.stated(key)) is None else repr(value)[:40]}" for key in keys]
        where = f", in which {some(values, 6)}" if values else ""
        return f"a step's {option} cannot be worked out from the config{where}"

    def _config_keys_in(self, used: Iterable[str]) -> set[str]:
        """The config keys that these names lead to, through the pattern's settings."""
        keys, pending = set(), list(used)
        for name in pending:
            setting = self._tables["settings"].get(name)
            if isinstance(setting, Formula):
                pending += set(setting.names) - set(pending)
            if name not in ("layer", *self._files) and (
                name not in self._pattern.settings or self.stated(name) is not None
            ):
                keys.add(name)
        return keys

    def unset_keys(self) -> list[str]:
        """The keys that formulas read, and that the config lacks and the pattern does not declare."""
        pattern = self._pattern
        known = {key for keys in (*self.configs, pattern.defaults, pattern.config_keys or ()) for key in keys}
        conditions = filter(None, (step.formulas.get("when") for step, _ in walk(pattern.flow, branches=True)))
        read = self._config_keys_in(name for formula in self._formulas() for name in formula.names)
        return sorted(read.union(*(formula.stated_keys for formula in conditions)) - known)

    def unknown_arithmetic(self) -> str | None:
        """A setting of the config that changes the arithmetic in a way that the pattern does not describe."""
        if formula := next(filter(self._may_hold, self._unsupported_if), None):
            return f"it does not describe models with {formula.text}"
        suspects = arithmetic_keys(self.configs[0]) if self._pattern.exact and self.configs else []
        if not suspects:
            return None
        read = {key for formula in self._formulas() for key in (*formula.names, *formula.stated_keys)}
        known = {*names().harmless_settings, *_ROPE_KEYS, *self._pattern.defaults, *read}
        return next((f"it does not know the config's {key}" for key in suspects if key not in known), None)

    def _may_hold(self, condition: Formula) -> bool:
        """One that depends on the layer holds if it does in any."""
        counts = (self.resolve(loop, None)[0].count or 0 for loop in self._pattern.layer_loops())
        try:
            holds, basis = self.evaluate(condition, 0)
            later = range(1, min(max(counts, default=0), _MAX_LAYERS)) if basis.varies_by_layer else ()
            return bool(holds) or any(self.evaluate(condition, layer)[0] for layer in later)
        except FormulaError:
            return True

    def config_key(self, formula: Formula | None) -> str | None:
        """The key of the config, if the formula is nothing but that."""
        is_key = formula and formula.text in formula.names and formula.text not in self._pattern.settings
        return formula.text if formula and is_key else None

    def _formulas(self) -> Iterator[Formula]:
        """A family knows the keys that its row reads, and also those whose setting its row replaces."""
        tables = (self._pattern.settings, self._pattern.defaults, *self._tables.values())
        written = [*(value for table in tables for value in table.values()), *self._unsupported_if]
        for step, _ in walk(self._pattern.flow, branches=True):
            written += step.formulas.values()
        return (value for value in written if isinstance(value, Formula))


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


def _fitted(kind: type[Step], option: str, value: Any) -> Any:
    expected = formula_type(kind, option)
    if expected is bool:
        return bool(value)
    if isinstance(value, float) and value != value:
        raise FormulaError
    return msgspec.convert(value, expected, strict=isinstance(value, str))
