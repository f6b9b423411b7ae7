"""Formulas over a model's config, such as `=hidden_size // num_attention_heads`. They can only calculate."""

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from dtype_lint.util.text import suggestion
from dtype_lint.util.validation import Invalid

MARK = "="
_MAX_LENGTH = 1000


def _get(mapping: Any, key: str, default: Any = None) -> Any:
    value = mapping.get(key) if isinstance(mapping, dict) else None
    return default if value is None else value


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "get": _get,
    "int": int,
    "str": str,
    "min": min,
    "max": max,
    "sqrt": math.sqrt,
    "log": math.log,
}
_ALLOWED = (
    *(ast.Constant, ast.Name, ast.List, ast.Tuple, ast.Subscript, ast.Call, ast.IfExp, ast.Load),
    *(ast.BoolOp, ast.And, ast.Or, ast.UnaryOp, ast.Not, ast.USub, ast.Compare, ast.cmpop),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod),
)


class FormulaError(Exception):
    """A formula has no value for this config."""


@dataclass(frozen=True)
class Formula:
    text: str
    names: frozenset[str] = field(compare=False)
    tree: ast.expr = field(compare=False)

    def evaluate(self, look_up: Callable[[str], Any]) -> Any:
        from simpleeval import EvalWithCompoundTypes, InvalidExpression

        evaluator = EvalWithCompoundTypes(functions=dict(FUNCTIONS), names=lambda node: look_up(node.id))
        try:
            return evaluator.eval(self.text, self.tree)
        except (InvalidExpression, ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as cause:
            raise FormulaError(str(cause)) from None


def is_formula(value: object) -> bool:
    return isinstance(value, str) and value.startswith(MARK)


def parse_formula(written: str, key: str) -> Formula:
    try:
        return _parsed(" ".join(written.removeprefix(MARK).split()))
    except (SyntaxError, ValueError, RecursionError) as cause:
        raise Invalid(key, f"not a valid formula: {getattr(cause, 'msg', cause)}") from None


@cache
def _parsed(text: str) -> Formula:
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"it is longer than {_MAX_LENGTH} characters")
    tree = ast.parse(text, mode="eval").body
    nodes = list(ast.walk(tree))
    for node in nodes:
        if not isinstance(node, _ALLOWED):
            raise ValueError("it can hold only numbers, strings, lists, names, arithmetic, comparisons and if-else")
        if isinstance(node, ast.Call) and (name := ast.unparse(node.func)) not in FUNCTIONS:
            raise ValueError(
                f"there is no function {name}.{suggestion(name, FUNCTIONS)} There are {', '.join(FUNCTIONS)}"
            )
    return Formula(text, frozenset(node.id for node in nodes if isinstance(node, ast.Name)) - FUNCTIONS.keys(), tree)
