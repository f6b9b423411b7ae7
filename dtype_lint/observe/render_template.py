"""Renders one chat template, in a process of its own: JSON on stdin, and JSON on stdout.

Jinja's sandbox keeps a template from reaching Python, but not from looping for ever or filling the memory.
This file imports nothing of the package, so that it starts quickly.
"""

import json
import sys
from contextlib import suppress
from datetime import date
from typing import Any, NoReturn

from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

_MAX_MEMORY = 1 << 29
_MAX_CHARACTERS = 100_000


class _Generation(Extension):
    """transformers' tag around the assistant's text. It changes nothing in what is rendered."""

    tags = {"generation"}  # noqa: RUF012 - Jinja declares it so

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def main() -> None:
    with suppress(ImportError, ValueError, OSError):  # Windows and macOS have no such limit
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))
    request = json.load(sys.stdin)
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
    )
    environment.filters["tojson"] = _to_json
    # A fixed date, so that the result does not change from day to day.
    environment.globals.update(raise_exception=_refuse, strftime_now=date(2025, 1, 15).strftime)
    try:
        reply = {"text": environment.from_string(request["template"]).render(request["values"])[:_MAX_CHARACTERS]}
    except Exception as error:
        reply = {"error": f"{type(error).__name__}: {str(error)[:200]}"}
    json.dump(reply, sys.stdout)


if __name__ == "__main__":
    main()
