"""JSON Schemas of the report and of rule files, derived from the types that define them."""

from typing import Any

import msgspec

from dtype_lint.flow.pattern.blocks import USE
from dtype_lint.flow.pattern.old_forms import OLD_OPTIONS
from dtype_lint.flow.pattern.parse import STEPS, formula_options
from dtype_lint.flow.pattern.schema import Pattern
from dtype_lint.flow.pattern.step import Step
from dtype_lint.results.findings import Run
from dtype_lint.rulebook.schema import Advisory, Tuning

_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def report_schema() -> dict[str, Any]:
    return {"$schema": _DIALECT, "title": "dtype-lint report", **_allow_non_finite(msgspec.json.schema(Run))}


def rules_schema() -> dict[str, Any]:
    kinds = (Pattern, Advisory, Tuning)
    references, definitions = msgspec.json.schema_components([*kinds, *STEPS.values()])
    use = {
        "description": "The steps of a block. The other keys are its arguments.",
        "type": "object",
        "required": [USE],
    }
    definitions["Step"] = {"anyOf": [*references[len(kinds) :], use]}
    definitions["Rule"] = {"anyOf": list(references[: len(kinds)])}
    # A block's steps are left out, because an argument can stand in any place there.
    for name in (Pattern.__name__, *(kind.__name__ for kind in STEPS.values())):
        properties = definitions[name]["properties"]
        for key in {"flow", "else"} & properties.keys():
            properties[key]["items"] = {"$ref": "#/$defs/Step"}
    for kind in STEPS.values():
        properties = definitions[kind.__name__]["properties"]
        del properties["formulas"]
        for name in formula_options(kind):
            properties[name] = {"anyOf": [properties[name], {"type": "string", "pattern": "^="}]}
        for name in (*OLD_OPTIONS[Step], *OLD_OPTIONS.get(kind, ())):
            older: dict[str, object] = {"deprecated": True}
            properties[name] = {"anyOf": [properties[name], older | {"type": "array"}]} if name in properties else older
    rule = {"$ref": "#/$defs/Rule"}
    return {
        "$schema": _DIALECT,
        "title": "dtype-lint rules",
        "anyOf": [rule, {"type": "array", "items": rule}],
        "$defs": definitions,
    }


def _allow_non_finite(schema: Any) -> Any:
    if schema == {"type": "number"}:
        return {"anyOf": [schema, {"enum": ["inf", "-inf", "nan"]}]}
    if isinstance(schema, dict):
        if "anyOf" in schema:
            # Versions of msgspec differ in where they put null, and the schema should not.
            schema = schema | {"anyOf": sorted(schema["anyOf"], key=lambda choice: choice == {"type": "null"})}
        return {key: _allow_non_finite(value) for key, value in schema.items()}
    return [_allow_non_finite(value) for value in schema] if isinstance(schema, list) else schema
