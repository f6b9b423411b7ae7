"""`[tool.dtype-lint]`: the same options as the command line, in kebab case."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from dtype_lint.errors import UsageError
from dtype_lint.settings.options import OPTIONS, listed
from dtype_lint.util.files import read_text
from dtype_lint.util.text import suggestion
from dtype_lint.util.validation import Invalid, convert

_OPTIONS = {option.key: option for option in OPTIONS}


def find_config() -> Path | None:
    """The nearest file, from the current folder upwards, that is a config of ours."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if os.path.lexists(folder / "dtype-lint.toml"):
            return folder / "dtype-lint.toml"
        path = folder / "pyproject.toml"
        # A pyproject.toml that never mentions us is not parsed, so a mistake in it cannot stop a check.
        text = path.read_bytes() if os.access(path, os.R_OK) and path.is_file() else b""
        if b"dtype" in text.replace(b"\0", b"").lower() and _our_table(path, _parse(path)) is not None:
            return path
    return None


def load_config(path: Path) -> dict[str, Any]:
    """The file's settings, by their Python names."""
    document = _parse(path)
    table = _our_table(path, document)
    if table is None and path.name == "pyproject.toml":
        raise UsageError(f"{path}: has no [tool.dtype-lint] table")
    return _settings(path, document if table is None else table)


def _parse(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as cause:
        raise UsageError(f"{path}: not valid TOML: {cause}") from None


def _our_table(path: Path, document: dict[str, Any]) -> Any:
    """The [tool.dtype-lint] table, if there is one. Our settings anywhere else would be ignored, so they are errors."""
    parents = {"": document} | {f"{name}.": document.get(name) for name in ("tool", "tools")}
    tables = {
        prefix + name: table
        for prefix, parent in parents.items()
        if isinstance(parent, dict)
        for name, table in parent.items()
        if re.fullmatch(r"dtype.?lint", name, re.IGNORECASE)
    }
    ours = next((name for name in ("tool.dtype-lint", "tool.dtype_lint") if name in tables), None)
    if misplaced := min(tables.keys() - {ours}, default=None):
        raise UsageError(f"{path}: [{misplaced}] would not be read; put its keys in [tool.dtype-lint]")
    if ours is None:
        return None
    for key, value in document.items():
        # Other programs that share the file keep their settings in tables.
        if key in _OPTIONS or (path.name != "pyproject.toml" and not isinstance(value, dict)):
            raise UsageError(f"{path}: `{key}` is outside [{ours}] and would not be read; move it into that table")
    return tables[ours]


def _settings(path: Path, table: Any) -> dict[str, Any]:
    def anchored(name: str) -> str:
        return os.path.relpath(path.parent / os.path.expanduser(name))  # noqa: PTH111

    def source(name: str) -> str:
        """A source that does not exist beside the config is left as it is, since it may be a Hub repo id."""
        return anchored(name) if os.path.lexists(anchored(name)) else name

    settings = {}
    try:
        for key, value in convert(table, dict[str, Any], "tool.dtype-lint").items():
            if key not in _OPTIONS:
                raise Invalid("", f"unknown key `{key}`.{suggestion(key, _OPTIONS)}")
            option = _OPTIONS[key]
            value = value.lower() if key == "fail-on" and isinstance(value, str) else value
            value = convert(value, option.config_type, key)
            option.check(value)
            if option.flag.is_source:
                value = [source(name) for name in listed(value)] if option.takes_several else source(value)
            elif option.is_path:
                value = [anchored(name) for name in listed(value)] if option.takes_several else anchored(value)
            settings[option.name] = value
    except (Invalid, UsageError) as mistake:
        raise UsageError(f"{path}: {mistake}") from None
    return settings
