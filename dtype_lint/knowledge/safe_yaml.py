"""YAML as people mean it: `1e-5` is a number, `off` is a word, and a repeated key is a mistake."""

import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from dtype_lint.errors import RuleError
from dtype_lint.util.files import read_text

MAX_BYTES = 1 << 20
MAX_DEPTH = 40
MAX_NODES = 100_000

if TYPE_CHECKING:
    _BaseLoader = yaml.SafeLoader
else:
    _BaseLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_BaseLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        # Most values are texts, which need none of the bookkeeping.
        if isinstance(node, yaml.ScalarNode) and node.tag == "tag:yaml.org,2002:str":
            return node.value
        return super().construct_object(node, deep)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # Flattening adds the keys that `<<` brings in, so only a mapping's first visit sees it as written.
        if node not in self._flattened:
            self._flattened.add(node)
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value in seen:
                        raise yaml.MarkedYAMLError(None, None, f"key {key.value!r} appears twice", key.start_mark)
                    seen.add(key.value)
        super().flatten_mapping(node)

    @cached_property
    def _flattened(self) -> set[yaml.MappingNode]:
        return set()


for _tag, _pattern, _first in (
    ("bool", r"true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", r"[-+]?(0|[1-9][0-9_]{0,30})|0x[0-9a-fA-F]{1,16}", "-+0123456789"),
    ("float", r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?|[-+]?\.inf|\.nan", "-+.0123456789"),
    ("null", r"~|null|Null|NULL|", ["~", "n", "N", ""]),
    ("merge", r"<<", "<"),
):
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), list(_first))


def load_documents(path: Path, *, trusted: bool = False) -> list[Any]:
    text = read_text(path, limit=MAX_BYTES, error=RuleError)
    try:
        if not trusted:
            _check_size(path, text)
        return [document for document in yaml.load_all(text, _Loader) if document is not None]
    except yaml.MarkedYAMLError as cause:
        raise RuleError(f"{path}: {_describe(cause, text)}") from None
    except (yaml.YAMLError, ValueError) as cause:
        raise RuleError(f"{path}: not valid YAML: {' '.join(str(cause).split())}") from None


def _describe(error: yaml.MarkedYAMLError, text: str) -> str:
    if error.problem_mark is None:
        return f"not valid YAML: {error.problem}"
    line = "".join(text.splitlines()[error.problem_mark.line :][:1])
    hint = ""
    if "\t" in line:
        hint = "; indent with spaces, not tabs"
    elif re.search(r":\s+\{\w+\}", line):
        hint = '; quote a name that starts with a brace, as in "{prefix}norm"'
    return f"line {error.problem_mark.line + 1}: {error.problem}{hint}"


def _check_size(path: Path, text: str) -> None:
    """Measure the document with its aliases expanded, before anything builds it."""
    total = 0
    sizes: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if tag := getattr(event, "tag", None):
            raise RuleError(f"{path}: YAML tags such as {tag!r} are not allowed")
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, total))
            sizes[event.anchor] = MAX_NODES  # an alias inside its own anchor never ends
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_nodes.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            total += 1
        if len(open_nodes) > MAX_DEPTH:
            raise RuleError(f"{path}: nested more than {MAX_DEPTH} levels deep")
        if total > MAX_NODES:
            raise RuleError(f"{path}: more than {MAX_NODES:,} values once its aliases are expanded")
