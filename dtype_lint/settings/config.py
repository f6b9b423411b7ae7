"""`[tool.dtype-lint]`: the same options as the command line, in kebab case."""

import os
import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from dtype_lint.errors import UsageError
from dtype_lint.settings.options import OPTIONS, OTHER_NAMES, CommandOptions, listed
from dtype_lint.settings.sources import SourceEntry, anchored, anchored_source
from dtype_lint.util.files import read_text
from dtype_lint.util.text import suggestion
from dtype_lint.util.urls import without_secrets
from dtype_lint.util.validation import Invalid, convert

_OPTIONS = {option.key: option for option in OPTIONS}
# One report holds all sources, so these cannot differ among them.
_FOR_ALL_SOURCES = CommandOptions.__annotations__.keys() - {"sources", "target", "fail_on", "exit_zero"}


class Override(Struct, frozen=True):
    """One [[overrides]] table."""

    sources: list[SourceEntry]
    settings: dict[str, Any]

    def applies_to(self, source: str) -> bool:
        return any(entry.covers(source) for entry in self.sources)


class ConfigFile(Struct, frozen=True):
    path: Path
    # By their Python names, without `sources` and `overrides`.
    settings: dict[str, Any]
    # None if the key is absent.
    sources: list[SourceEntry] | None
    overrides: list[Override]

    @property
    def tables(self) -> list[dict[str, Any]]:
        return [self.settings, *(override.settings for override in self.overrides)]

    @property
    def has_many_sources(self) -> bool:
        entries = self.sources or []
        return len(entries) > 1 or any(entry.is_glob for entry in entries)

    def listed_sources(self) -> list[str]:
        """What to check when the command names no source. A glob or an override that would do nothing is an error."""
        sources = ["."] if self.sources is None else []
        for entry in self.sources or ():
            if not (matches := entry.sources()):
                raise UsageError(
                    f"{self.path}: `{entry.text}` in `sources` matches no checkpoint. "
                    "A glob is matched on disk, from the config's folder."
                )
            sources += matches
        for number, override in enumerate(self.overrides, 1):
            for entry in override.sources:
                if not any(map(entry.covers, sources)):
                    raise UsageError(
                        f"{self.path}: override {number}: `{without_secrets(entry.text)}` matches none of the sources "
                        "that are checked. Correct it, or add it to the `sources` at the top."
                    )
        return sources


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


def load_config(path: Path) -> ConfigFile:
    document = _parse(path)
    table = _our_table(path, document)
    if table is None and path.name == "pyproject.toml":
        raise UsageError(f"{path}: has no [tool.dtype-lint] table")
    try:
        table = convert(document if table is None else table, dict[str, Any], "tool.dtype-lint")
        overrides = _overrides(table.pop("overrides", []), path.parent)
        settings = _settings(table, path.parent)
    except (Invalid, UsageError) as mistake:
        raise UsageError(f"{path}: {mistake}") from None
    sources = settings.pop("sources", None)
    return ConfigFile(path, settings, sources, overrides)


def _parse(path: Path) -> dict[str, Any]:
    import tomllib  # many checks have no config

    try:
        return tomllib.loads(re.sub(r"\r\n?", "\n", read_text(path)))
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
        if key == "overrides":
            raise UsageError(
                f"{path}: [[overrides]] is outside [{ours}] and would not be read; write [[{ours}.overrides]]"
            )
        # Other programs that share the file keep their settings in tables.
        if key in _OPTIONS or (path.name != "pyproject.toml" and not isinstance(value, dict)):
            raise UsageError(f"{path}: `{key}` is outside [{ours}] and would not be read; move it into that table")
    return tables[ours]


def _overrides(tables: Any, folder: Path) -> list[Override]:
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise Invalid("overrides", "expected a list of tables. Start each with two brackets, as in [[overrides]]")
    overrides = []
    for number, table in enumerate(tables, 1):
        try:
            if "overrides" in table:
                raise Invalid("", "an override cannot hold overrides")
            settings = _settings(table, folder)
            if shared := min(settings.keys() & _FOR_ALL_SOURCES, default=None):
                raise Invalid("", f"`{shared.replace('_', '-')}` cannot differ by source; move it above the overrides")
            if not (sources := settings.pop("sources", None)):
                raise Invalid("", "it needs `sources`, to say which sources it applies to")
        except (Invalid, UsageError) as mistake:
            raise Invalid(f"override {number}", str(mistake)) from None
        overrides.append(Override(sources, settings))
    return overrides


def _settings(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    settings = {}
    for key, value in table.items():
        if key not in _OPTIONS:
            hint = suggestion(key, [*_OPTIONS, "overrides"])
            hint = f" Did you mean {OTHER_NAMES[key]}?" if key in OTHER_NAMES else hint
            raise Invalid("", f"unknown key `{key}`.{hint}")
        option = _OPTIONS[key]
        value = value.lower() if key == "fail-on" and isinstance(value, str) else value
        value = convert(value, option.config_type, key)
        option.check(value)
        if key == "sources":
            value = [SourceEntry(text, folder) for text in listed(value)]
        elif option.flag.is_source:
            value = anchored_source(value, folder)
        elif option.is_path:
            value = (
                [anchored(name, folder) for name in listed(value)] if option.takes_several else anchored(value, folder)
            )
        settings[option.name] = value
    return settings
