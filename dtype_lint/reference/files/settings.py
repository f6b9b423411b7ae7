"""Comparing two sets of settings, which different versions of a library may have written in different forms."""

import math
import re
from collections.abc import Iterator
from typing import Any

from dtype_lint.checkpoint.checkpoint import Config
from dtype_lint.knowledge.reference_names import reference_names
from dtype_lint.reference.files.folder_pair import FolderPair

RULE = "settings-differ"
# A number that went through float32 is still the same setting.
_TOLERANCE = 1e-6


def compare_settings(folders: FolderPair, file: str, ours: Config, theirs: Config, section: str = "") -> None:
    """A library that saves a file again writes out its defaults, so a key that only we have is no difference."""
    for key in changed_keys(ours, theirs):
        folders.report(RULE, "changed", file, section + key, ours[key], theirs[key])


def report_dropped(folders: FolderPair, file: str, ours: Config, theirs: Config, section: str = "") -> None:
    """Report the keys that only the reference has. A key whose value is now under a new key was only renamed."""
    new_values = [value for key, value in ours.items() if theirs.get(key) is None]
    dropped = [
        section + key
        for key in stated_keys(theirs)
        if key not in ours and not any(is_same(value, theirs[key]) for value in new_values)
    ]
    if dropped:
        folders.report(RULE, "dropped", file, ", ".join(dropped[:8]), None, None, len(dropped))


def changed_keys(ours: Config, theirs: Config) -> list[str]:
    return [key for key in stated_keys(theirs) if ours.get(key) is not None and not is_same(ours[key], theirs[key])]


def stated_keys(settings: Config) -> Iterator[str]:
    return (key for key, value in settings.items() if value is not None and not is_ignored(key))


def is_ignored(key: str) -> bool:
    return any(re.fullmatch(pattern, key[:200]) for pattern in reference_names().ignored_settings)


def is_same(ours: Any, theirs: Any) -> bool:
    pending = [(ours, theirs)]
    for pair in pending:
        first, second = map(_plain, pair)
        if isinstance(first, dict) and isinstance(second, dict):
            keys = [key for key in first.keys() & second.keys() if not is_ignored(key)]
            pending += ((first[key], second[key]) for key in keys)
            # Labels are keyed by number, and none of those is a default.
            if any(key.isdecimal() for key in first.keys() ^ second.keys()):
                return False
        elif isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
            pending += zip(first, second, strict=True)
        elif isinstance(first, float) and isinstance(second, float):
            if not (math.isclose(first, second, rel_tol=_TOLERANCE) or (math.isnan(first) and math.isnan(second))):
                return False
        elif first != second:
            return False
    return True


def _plain(value: Any) -> Any:
    # transformers 5 writes infinity and NaN as objects.
    if isinstance(value, dict) and value.get("__float__") in ("Infinity", "-Infinity", "NaN"):
        return float(value["__float__"])
    return reference_names().same_values.get(value, value) if isinstance(value, str) else value
