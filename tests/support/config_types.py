"""Writes rules/config_types.yaml from transformers: `python -m tests.support.config_types`, with torch installed."""

import dataclasses
import inspect
import textwrap
import types
import typing
from collections import defaultdict

import transformers
from transformers.activations import ACT2CLS

from dtype_lint.flow.pattern.schema import Pattern
from dtype_lint.knowledge.shipped import SHIPPED
from dtype_lint.rulebook.load import Rulebook

FILE = SHIPPED / "config_types.yaml"
_JSON_TYPES = {int: "int", float: "float", bool: "bool", str: "str", list: "list", tuple: "list", dict: "object"}
_JSON_TYPES[type(None)] = "null"


def _json_types(annotation):
    """None among them stands for a type that is not JSON's, such as a nested config's class."""
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, types.UnionType):
        return {name for part in typing.get_args(annotation) for name in _json_types(part)}
    return {_JSON_TYPES.get(origin or annotation)}


def _entry(start, words, indent):
    text = f"{start}: {' '.join(words)}"
    return textwrap.wrap(text, 120, initial_indent=" " * indent, subsequent_indent=" " * (indent + 2))


def text():
    lines = [
        f"# What the configs of transformers {transformers.__version__} accept, for the model types with a pattern.",
        "# Written by tests/support/config_types.py. Each list is a string of words.",
        *_entry("activations", sorted(ACT2CLS), 0),
        "keys_by_types:",
    ]
    patterns = [rule for rule in Rulebook().all().values() if isinstance(rule, Pattern) and rule.exact]
    for model_type in sorted({name for pattern in patterns for name in pattern.model_types}):
        if model_type in transformers.CONFIG_MAPPING:
            keys = defaultdict(list)
            config_class = transformers.CONFIG_MAPPING[model_type]
            for field in dataclasses.fields(config_class):
                if field.name in inspect.get_annotations(config_class) and None not in (
                    allowed := _json_types(field.type)
                ):
                    keys[" or ".join(sorted(allowed, key=lambda name: (name == "null", name)))].append(field.name)
            lines += [f"  {model_type}:", *(line for name in sorted(keys) for line in _entry(name, keys[name], 4))]
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    FILE.write_text(text())
