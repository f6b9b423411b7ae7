"""Finding the shipped YAML, and loading each table once."""

from pathlib import Path
from typing import Any, TypeVar, cast

from dtype_lint.knowledge.safe_yaml import load_documents
from dtype_lint.util.validation import convert

T = TypeVar("T")

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the rules inside the package; in a clone they are beside it.
SHIPPED = _PACKAGE / "rules" if (_PACKAGE / "rules").is_dir() else _PACKAGE.parent / "rules"
CASES_SUFFIX = ".cases.yaml"
RULE_SUFFIXES = (".yaml", ".yml")


_loaded: dict[str, Any] = {}


def shipped_data(name: str, kind: type[T]) -> T:
    if name not in _loaded:
        _loaded[name] = convert(load_documents(SHIPPED / name, trusted=True)[0], kind)
    return cast(T, _loaded[name])
