"""Validating a pattern, so that a mistake in it is found when its file is loaded."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from dtype_lint.flow import ops
from dtype_lint.flow.pattern import blocks, old_forms
from dtype_lint.flow.pattern.formula import Formula, is_formula, parse_formula
from dtype_lint.flow.pattern.schema import UNSUPPORTED, Pattern
from dtype_lint.flow.pattern.step import (
    CONTROL_STEPS,
    Conditional,
    ConfigKey,
    EachLayer,
    Step,
    TensorName,
    field_types,
    formula_type,
    holds_type,
    listed,
    walk,
)
from dtype_lint.util.text import suggestion
from dtype_lint.util.validation import Invalid, convert

STEPS: dict[str, type[Step]] = dict(sorted((ops.OPS | CONTROL_STEPS).items()))
_MAX_NESTING = 16
_MAX_STEPS = 20_000
# Any config has the first two, and `Settings` adds the others.
_COMMON_KEYS = ("model_type", "architectures", "whole_config", "processor_config")


def parse_pattern(document: Any) -> Pattern:
    pattern = convert(document, Pattern)
    _Parser(pattern).parse()
    return pattern


class _Parser:
    """It replaces what is written in the pattern with steps and formulas."""

    def __init__(self, pattern: Pattern) -> None:
        self._pattern = pattern
        self._checks_names = pattern.config_keys is not None or bool(pattern.families)
        self._config_keys = {*_COMMON_KEYS, *(pattern.config_keys or ()), *pattern.defaults}
        self._value_names: set[str] = set()
        self._steps = 0

    def parse(self) -> None:
        pattern = self._pattern
        pattern.flow = self._flow(pattern.flow, "flow", depth=0, in_layer=False)
        self._value_names.clear()
        pattern.draft = self._flow(pattern.draft, "draft", depth=0, in_layer=False)
        self._table(pattern.defaults, "defaults")
        self._table(pattern.settings, "settings")
        for model_type, row in pattern.families.items():
            self._row(row or {}, f"families.{model_type}")
        pattern.model_types = list(dict.fromkeys([*pattern.model_types, *pattern.families]))
        pattern.unsupported_if = self._conditions(pattern.unsupported_if, UNSUPPORTED)
        if pattern.longest_input is not None:
            pattern.longest_input = self._formula(str(pattern.longest_input), "longest_input")
        for key, templates in (("match", pattern.match), ("unless", pattern.unless)):
            for template in templates:
                _check_template(template, key, {"prefix", "n", "expert"})
        if not pattern.match and not any(step.tensor_names() for step, _ in walk(pattern.flow)):
            raise Invalid("flow", "no step names a tensor, so the pattern can never match")

    def _row(self, row: dict[str, Any], key: str) -> None:
        usual = dict.fromkeys(self._pattern.config_keys or ()) | self._pattern.settings | self._pattern.defaults
        conditions = row.pop(UNSUPPORTED, [])
        for name, value in row.items():
            if name not in usual:
                raise Invalid(key, f"`{name}` is not in config_keys, defaults or settings.{suggestion(name, usual)}")
            if isinstance(usual[name], bool | int | float) and isinstance(value, str) and not is_formula(value):
                expected = "true or false" if isinstance(usual[name], bool) else "a number"
                raise Invalid(f"{key}.{name}", f"expected {expected}, or a formula that starts with =, not {value!r}")
        self._table(row, key)
        if conditions:
            row[UNSUPPORTED] = self._conditions(conditions, f"{key}.{UNSUPPORTED}")

    def _conditions(self, written: Any, key: str) -> list[Formula]:
        return [self._formula(str(text), key) for text in convert(written, list[Any], key)]

    def _table(self, table: dict[str, Any], key: str) -> None:
        for name, value in table.items():
            if is_formula(value):
                table[name] = self._formula(value, f"{key}.{name}", defining=name)
            elif self._checks_names and isinstance(value, str):
                # Any text counts as true in a condition, so these mistakes would go unnoticed.
                if value.lower() in ("yes", "no", "on", "off"):
                    raise Invalid(f"{key}.{name}", f"write true or false, not {value!r}")
                if not {*self._config_keys, *self._pattern.settings}.isdisjoint(re.findall(r"\w+", value)):
                    raise Invalid(f"{key}.{name}", f"{value!r} looks like a formula, so start it with =")

    def _formula(self, text: str, key: str, defining: str | None = None) -> Formula:
        formula = parse_formula(text, key)
        # Inside a setting, its own name means the config's key.
        settings = self._pattern.settings.keys() - {defining}
        self._require_declared(formula.names, {*self._config_keys, *settings, "layer"}, key)
        self._require_declared(formula.stated_keys, self._config_keys, key)
        return formula

    def _require_declared(self, names: Iterable[str], declared: set[str], key: str) -> None:
        if self._checks_names and (name := next((name for name in names if name not in declared), None)):
            remedy = suggestion(name, declared) or " If it is a key of the config, add it to config_keys or defaults."
            raise Invalid(key, f"`{name}` is not declared.{remedy}")

    def _flow(self, items: list[Any], key: str, *, depth: int, in_layer: bool) -> list[Step]:
        if depth > _MAX_NESTING:
            raise Invalid(key, f"flows and blocks nest more than {_MAX_NESTING} deep")
        flow: list[Step] = []
        for index, item in enumerate(items):
            where = f"{key}[{index}]"
            self._steps += 1
            if self._steps > _MAX_STEPS:
                raise Invalid("flow", f"it has more than {_MAX_STEPS:,} steps once its blocks are expanded")
            if not isinstance(item, dict) or not item:
                raise Invalid(where, 'expected a step, such as `affine: "{prefix}proj"`')
            if blocks.USE in item:
                steps = blocks.expand(item, self._pattern.blocks, where)
                flow += self._flow(steps, f"{where} > {item[blocks.USE]}", depth=depth + 1, in_layer=in_layer)
            else:
                flow.append(self._step(item, where, depth=depth, in_layer=in_layer))
        return flow

    def _step(self, item: dict[str, Any], key: str, *, depth: int, in_layer: bool) -> Step:
        step = self._with_formulas(*old_forms.translate(item, _kind(item, key), key), key)
        for operand in [*step.operands(), *listed(step.source)]:
            if operand not in self._value_names:
                raise Invalid(key, f"no earlier step has `as: {operand}`.{suggestion(operand, self._value_names)}")
        placeholders = {"prefix", "outer", "expert", *(["layer"] if in_layer else [])}
        for option, template in _written(step, TensorName):
            _check_template(template, f"{key}.{option}", {"prefix", "n"} if option == "each_layer" else placeholders)
        for option, config_key in _written(step, ConfigKey):
            self._require_declared([config_key], self._config_keys, f"{key}.{option}")
        if isinstance(step, EachLayer):
            if in_layer or "{n}" not in step.each_layer:
                raise Invalid(f"{key}.each_layer", "needs {n} for the layer's number, and cannot be nested")
            step.flow = self._flow(step.flow, f"{key}.flow", depth=depth + 1, in_layer=True)
        elif isinstance(step, Conditional):
            step.flow = self._flow(step.flow, f"{key}.flow", depth=depth + 1, in_layer=in_layer)
            step.otherwise = self._flow(step.otherwise, f"{key}.else", depth=depth + 1, in_layer=in_layer)
        elif isinstance(step, ops.Op):
            if isinstance(step, ops.Split) and step.sizes and len(step.sizes) != len(step.split):
                raise Invalid(f"{key}.sizes", "needs one size for each part")
            self._value_names.update(step.part_names())
        self._value_names.update(listed(step.name))
        return step

    def _with_formulas(self, item: dict[str, Any], kind: type[Step], key: str) -> Step:
        """An option that is a formula keeps its default until a config gives it a value."""
        if "formulas" in item:
            raise Invalid(key, "unknown key `formulas`")
        fields = _fields_by_option(kind)
        formulas = {option: value for option, value in item.items() if option in fields and is_formula(value)}
        for option in formulas.keys() - formula_options(kind):
            raise Invalid(f"{key}.{option}", "cannot be a formula")
        plain = {option: value for option, value in item.items() if option not in formulas}
        stand_ins = {option: value for option, value in _stand_ins(kind).items() if option in formulas}
        step = convert(stand_ins | plain, kind, key)
        step.formulas = {fields[option]: self._formula(text, f"{key}.{option}") for option, text in formulas.items()}
        return step


def _kind(item: dict[str, Any], key: str) -> type[Step]:
    keywords = [name for name in item if name in STEPS]
    if not keywords:
        name, known = str(next(iter(item))), [*STEPS, blocks.USE]
        raise Invalid(key, f"unknown op `{name}`.{suggestion(name, known)} The ops are {', '.join(known)}")
    if len(keywords) > 1:
        raise Invalid(key, f"a step has one op, and this has {' and '.join(keywords)}; start each with `-`")
    return STEPS[keywords[0]]


def _check_template(template: str, key: str, allowed: set[str]) -> None:
    for placeholder in re.findall(r"\{([^{}]*)\}", template):
        if placeholder not in allowed:
            known = ", ".join(f"{{{name}}}" for name in sorted(allowed))
            raise Invalid(key, f"unknown placeholder {{{placeholder}}}; here you can use {known}")
        if template.count(f"{{{placeholder}}}") > 1:
            raise Invalid(key, f"{{{placeholder}}} appears twice in {template!r}")
        if placeholder in ("prefix", "outer", "layer") and not template.startswith(f"{{{placeholder}}}"):
            raise Invalid(key, f"{{{placeholder}}} must start the name")


@cache
def formula_options(kind: type[Step]) -> set[str]:
    stand_ins, required = _stand_ins(kind), _required_options(kind)
    options = {option for option, field in _fields_by_option(kind).items() if formula_type(kind, field)}
    return {option for option in options if option not in required or option in stand_ins}


def _required_options(kind: type[Step]) -> tuple[str, ...]:
    return kind.__struct_encode_fields__[: len(kind.__struct_fields__) - len(kind.__struct_defaults__)]


@cache
def _stand_ins(kind: type[Step]) -> dict[str, object]:
    """For each required option, a value of its type to hold until its formula is worked out.

    If that fails, the pattern neither proves nor runs, so the value decides nothing.
    """
    stand_ins: dict[str, object] = {}
    for option in _required_options(kind):
        if expected := formula_type(kind, _fields_by_option(kind)[option]):
            for value in (1, "unknown", True):
                with suppress(Invalid):
                    stand_ins.setdefault(option, convert(value, expected))
    return stand_ins


@cache
def _fields_by_option(kind: type[Step]) -> dict[str, str]:
    return dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))


@cache
def _options_of(kind: type[Step], name_type: object) -> list[str]:
    types = field_types(kind)
    return [option for option, field in _fields_by_option(kind).items() if holds_type(types[field], name_type)]


def _written(step: Step, name_type: object) -> Iterator[tuple[str, str]]:
    """Each name of this type in a step, with the option that holds it."""
    for option in _options_of(type(step), name_type):
        value = getattr(step, _fields_by_option(type(step))[option])
        yield from ((option, name) for name in (value if isinstance(value, list) else [value]) if isinstance(name, str))
