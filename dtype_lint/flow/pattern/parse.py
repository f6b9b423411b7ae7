"""Validating a pattern's flow."""

import re
from typing import Any

from dtype_lint.flow.pattern.formula import is_formula, parse_formula
from dtype_lint.flow.pattern.steps import STEPS, Branch, EachLayer, Split, Step, listed
from dtype_lint.util.text import suggestion
from dtype_lint.util.validation import Invalid, convert

_MAX_NESTING = 8
# The ops whose own value can be a formula, with what stands in for it.
_PLACEHOLDERS = {"activation": "unknown", "scale": 1.0, "if": True}
# These name tensors or values, or hold steps, so they must be known before any config is.
_NEVER_FORMULAS = {
    *("from", "as", "held_by", "skip_if", "formulas", "flow", "else", "count", "config", "shares", "replaced_if"),
    *("bias", "tied_to", "times", "size_of", "sinks", "choice_bias", "decay_rate", "decay_bias", "add_to_scores"),
}


def parse_flow(items: list[Any], key: str, defined: set[str], *, in_layer: bool = False) -> list[Step]:
    """Validate a flow. `defined` collects the names of its values."""
    if key.count("[") > _MAX_NESTING:
        raise Invalid(key, f"flows nest more than {_MAX_NESTING} deep")
    return [_parse_step(item, f"{key}[{index}]", defined, in_layer) for index, item in enumerate(items)]


def check_template(template: str, key: str, allowed: set[str]) -> None:
    for placeholder in re.findall(r"\{([^{}]*)\}", template):
        if placeholder not in allowed:
            known = ", ".join(f"{{{name}}}" for name in sorted(allowed))
            raise Invalid(key, f"unknown placeholder {{{placeholder}}}; here you can use {known}")
        if template.count(f"{{{placeholder}}}") > 1:
            raise Invalid(key, f"{{{placeholder}}} appears twice in {template!r}")
        if placeholder in ("prefix", "outer", "layer") and not template.startswith(f"{{{placeholder}}}"):
            raise Invalid(key, f"{{{placeholder}}} must start the name")


def _parse_step(item: Any, key: str, defined: set[str], in_layer: bool) -> Step:
    if not isinstance(item, dict) or not item:
        raise Invalid(key, 'expected a step, such as `affine: "{prefix}proj"`')
    ops = [name for name in item if name in STEPS]
    if not ops:
        name = str(next(iter(item)))
        raise Invalid(key, f"unknown op `{name}`.{suggestion(name, STEPS)} The ops are {', '.join(STEPS)}")
    if len(ops) > 1:
        raise Invalid(key, f"a step has one op, and this has {' and '.join(ops)}; start each with `-`")
    step = _with_formulas(item, STEPS[ops[0]], key)
    for operand in [*step.operands(), *listed(step.source)]:
        if operand not in defined:
            raise Invalid(key, f"no earlier step has `as: {operand}`.{suggestion(operand, defined)}")
    allowed = {"prefix", "outer", "expert", *(["layer"] if in_layer else [])}
    for option in ("bias", "tied_to", "times", "size_of", "held_by", *step.extra_names()):
        for template in listed(getattr(step, option, None)):
            check_template(template, f"{key}.{option}", allowed)
    for template in step.tensor_names():
        check_template(template, f"{key}.{ops[0]}", allowed)
    if isinstance(step, EachLayer):
        check_template(step.each_layer, f"{key}.each_layer", {"prefix", "n"})
        if in_layer or "{n}" not in step.each_layer:
            raise Invalid(f"{key}.each_layer", "needs {n} for the layer's number, and cannot be nested")
        step.flow = parse_flow(step.flow, f"{key}.flow", defined, in_layer=True)
    elif isinstance(step, Branch):
        step.flow = parse_flow(step.flow, f"{key}.flow", defined, in_layer=in_layer)
        step.otherwise = parse_flow(step.otherwise, f"{key}.else", defined, in_layer=in_layer)
    elif isinstance(step, Split):
        if step.shares and len(step.shares) != len(step.split):
            raise Invalid(f"{key}.shares", "needs one config key for each part")
        if step.sizes and len(step.sizes) != len(step.split):
            raise Invalid(f"{key}.sizes", "needs one size for each part")
        defined.update(step.split)
    defined.update(listed(step.name))
    return step


def _with_formulas(item: dict[str, Any], kind: type[Step], key: str) -> Step:
    """An option that is a formula keeps its default until a config gives it a value."""
    fields = dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))
    written = {name: value for name, value in item.items() if name in fields and is_formula(value)}
    if "formulas" in item:
        raise Invalid(key, "unknown key `formulas`")
    for name in written.keys() - formula_options(kind):
        raise Invalid(f"{key}.{name}", "cannot be a formula")
    op = kind.__struct_encode_fields__[0]
    placeholders = {op: _PLACEHOLDERS[op]} if op in written else {}
    step = convert({name: value for name, value in item.items() if name not in written} | placeholders, kind, key)
    step.formulas = {fields[name]: parse_formula(text, f"{key}.{name}") for name, text in written.items()}
    return step


def formula_options(kind: type[Step]) -> set[str]:
    op, *options = kind.__struct_encode_fields__
    return {*options, *({op} & _PLACEHOLDERS.keys())} - _NEVER_FORMULAS
