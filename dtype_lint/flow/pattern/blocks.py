"""Blocks: steps that several flows share. A `use` step is replaced by them when its pattern is loaded."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from dtype_lint.flow.pattern.formula import MAX_LENGTH, as_term, is_formula
from dtype_lint.flow.pattern.schema import Block
from dtype_lint.knowledge.shipped import SHIPPED, shipped_data
from dtype_lint.util.text import suggestion
from dtype_lint.util.validation import Invalid

USE = "use"
_ARGUMENT = re.compile(r"\$([A-Za-z_]\w*)")


@cache
def shipped_block_names() -> list[str]:
    return sorted(path.stem for path in (SHIPPED / "blocks").glob("*.yaml"))


def shipped_block(name: str) -> Block:
    return shipped_data(f"blocks/{name}.yaml", Block)


def expand(item: dict[str, Any], own_blocks: Mapping[str, Block], key: str) -> list[Any]:
    """The steps that a `use` step stands for. A pattern's own block replaces a shipped one of the same name."""
    name, known = str(item[USE]), sorted({*own_blocks, *shipped_block_names()})
    if name not in known:
        raise Invalid(key, f"unknown block `{name}`.{suggestion(name, known)} The blocks are {', '.join(known)}")
    block = own_blocks.get(name) or shipped_block(name)
    arguments = {str(argument): value for argument, value in item.items() if argument != USE}
    accepted = [*block.requires, *block.options]
    for argument in arguments:
        if argument not in accepted:
            hint = f"{suggestion(argument, accepted)} It takes {', '.join(accepted) or 'none'}"
            raise Invalid(key, f"the block {name} has no argument `{argument}`.{hint}")
    for argument in block.requires:
        if argument not in arguments:
            raise Invalid(key, f"the block {name} needs `{argument}`")
    for option, default in block.options.items():
        if option not in arguments:
            arguments[option] = _filled(default, arguments, key)
    return [_filled(step, arguments, key) for step in block.flow]


def _filled(written: Any, arguments: Mapping[str, Any], key: str) -> Any:
    if isinstance(written, list):
        return [_filled(item, arguments, key) for item in written]
    if isinstance(written, dict):
        return {name: _filled(value, arguments, key) for name, value in written.items()}
    if not isinstance(written, str) or "$" not in written:
        return written
    for name in _ARGUMENT.findall(written):
        if name not in arguments:
            raise Invalid(key, f"its block uses ${name}, which is not an argument.{suggestion(name, arguments)}")
    if whole := _ARGUMENT.fullmatch(written):
        return arguments[whole[1]]

    def as_text(match: re.Match[str]) -> str:
        value = arguments[match[1]]
        if is_formula(written) and not isinstance(value, list | dict):
            return as_term(value)
        if isinstance(value, str | int) and not is_formula(value):
            return str(value)
        raise Invalid(key, f"`{match[1]}` cannot be part of {written[:80]!r}")

    if len(written) > MAX_LENGTH or len(text := _ARGUMENT.sub(as_text, written)) > MAX_LENGTH:
        raise Invalid(key, f"its block makes a name or formula that is longer than {MAX_LENGTH} characters")
    return text
