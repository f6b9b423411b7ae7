"""Renders a chat template as transformers does, in Jinja's sandbox, which keeps it from reaching Python."""

import json
from datetime import date
from typing import Any, NoReturn

from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

# What is kept of the text, beyond the size of the values that went into it.
_MAX_CHARACTERS = 100_000


class _Generation(Extension):
    """transformers' tag around the assistant's text. It changes nothing in what is rendered."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class TemplateJob:
    def load(self, template: str) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation]
        )
        environment.filters["tojson"] = _to_json
        # A fixed date, so that the result does not change from day to day.
        environment.globals.update(raise_exception=_refuse, strftime_now=date(2025, 1, 15).strftime)
        self._template = environment.from_string(template)

    def render(self, values: dict[str, Any]) -> str:
        return self._template.render(values)[: _MAX_CHARACTERS + len(str(values))]


job = TemplateJob()
