"""Formulas over a model's config, such as `=hidden_size // num_attention_heads`. They can only calculate."""

import ast
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from dtype_lint.util.text import suggestion
from dtype_lint.util.validation import Invalid

MARK = "="
MAX_LENGTH = 1000


def _get(holder: Any, key: str | int, default: Any = None) -> Any:
    if isinstance(holder, list) and isinstance(key, int):
        holder = dict(enumerate(holder))
    value = holder.get(key) if isinstance(holder, dict) else None
    return default if value is None else value


def _numbers(listed: Any) -> list[int]:
    return [int(digits) for digits in re.findall(r"[0-9]{1,9}", str(listed))]


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "get": _get,
    "numbers": _numbers,
    "int": int,
    "str": str,
    "len": len,
    "min": min,
    "max": max,
    "sqrt": math.sqrt,
    "log": math.log,
}
# stated("a", "b") is the first of these keys that the config itself sets, whatever the defaults and settings say.
_STATED = "stated"
_FUNCTION_NAMES = (*FUNCTIONS, _STATED)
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
    # The names that it uses, and the keys that it asks `stated` for, in the order in which they are written.
    names: tuple[str, ...] = field(compare=False)
    stated_keys: tuple[str, ...] = field(compare=False)
    tree: ast.expr = field(compare=False)

    def evaluate(self, look_up: Callable[[str], Any], stated: Callable[..., Any]) -> Any:
        from simpleeval import EvalWithCompoundTypes, InvalidExpression

        evaluator = EvalWithCompoundTypes(functions=FUNCTIONS | {_STATED: stated}, names=lambda node: look_up(node.id))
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
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than {MAX_LENGTH} characters")
    tree = ast.parse(text, mode="eval").body
    nodes = list(ast.walk(tree))
    for node in nodes:
        if not isinstance(node, _ALLOWED):
            raise ValueError("it can hold only numbers, strings, lists, names, arithmetic, comparisons and if-else")
        if isinstance(node, ast.Call) and (name := ast.unparse(node.func)) not in _FUNCTION_NAMES:
            known = f"{suggestion(name, _FUNCTION_NAMES)} There are {', '.join(_FUNCTION_NAMES)}"
            raise ValueError(f"there is no function {name}.{known}")
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    functions = {call.func for call in calls}
    names = sorted((node.col_offset, node.id) for node in nodes if isinstance(node, ast.Name) and node not in functions)
    arguments = [argument for call in calls if ast.unparse(call.func) == _STATED for argument in call.args]
    stated_keys = tuple(str(argument.value) for argument in arguments if isinstance(argument, ast.Constant))
    if len(stated_keys) < len(arguments):
        raise ValueError(f'{_STATED} takes keys in quotes, as in {_STATED}("hidden_size")')
    return Formula(text, tuple(dict.fromkeys(name for _, name in names)), stated_keys, tree)


def as_term(value: object) -> str:
    """A formula or a plain value, written so that it can stand inside another formula."""
    return f"({str(value).removeprefix(MARK)})" if is_formula(value) else repr(value)
