"""How an option is declared. Its command-line flag and its config key are both derived from that declaration."""

import operator
import os
from collections.abc import Mapping, Sequence
from functools import reduce
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from msgspec import Struct

from dtype_lint.errors import UsageError
from dtype_lint.util.urls import without_secrets


class Flag(Struct, frozen=True):
    """`Annotated` metadata that makes the TypedDict key `keep_fp32` into `--keep-fp32` and a config key."""

    help: str
    # What --help calls the value. A boolean has none.
    metavar: str | None = None
    short: str | None = None
    envvar: str | None = None
    # A boolean that also has a `--no-` form.
    negatable: bool = False
    # It may be repeated, and the last value counts. This is only for options that cannot change a verdict.
    last_wins: bool = False
    # Given without a flag, as the command's arguments.
    positional: bool = False
    # `card` takes it as well as `check`.
    for_card: bool = False
    # It names a checkpoint, which is either a path or something remote.
    is_source: bool = False
    # Whether a command that a report suggests must repeat it, to find the same faults.
    affects_findings: bool = True


class Option(Struct, frozen=True):
    name: str
    # The types that Python callers may give.
    types: tuple[Any, ...]
    flag: Flag

    @property
    def key(self) -> str:
        """Its name in a config file and, after two dashes, on the command line."""
        return self.name.replace("_", "-")

    @property
    def takes_several(self) -> bool:
        return any(get_origin(kind) in (Sequence, Mapping) for kind in self.types)

    @property
    def is_path(self) -> bool:
        """Whether it names files or folders that are read."""
        return os.PathLike[str] in self.types

    def check(self, value: object) -> None:
        """Refuse a value that would be ignored or misread, such as an empty text, or "false" for a boolean."""
        if self.types == (bool,) and isinstance(value, str):
            raise UsageError(f"{self.key} is True or False, not {value!r}")
        if isinstance(value, Mapping):
            for part in (*value, *value.values()):
                self.check(part)
        if isinstance(value, list | tuple | set) and not self.takes_several:
            raise UsageError(f"{self.key} takes one value, not a list; run the check once for each")
        words = value if isinstance(value, list | tuple | set) else [value]
        # An unset variable in a CI script must not turn the option off.
        if any(isinstance(word, str) and not word.strip() for word in words):
            raise UsageError(f"the {'source' if self.flag.positional else self.key} is empty")

    def as_arguments(self, value: Any) -> list[str]:
        """The words on a command line that give it this value."""
        if isinstance(value, bool):
            return [f"--{self.key}" if value else f"--no-{self.key}"]
        if isinstance(value, Mapping):
            value = [f"{glob}:{rules if isinstance(rules, str) else ','.join(rules)}" for glob, rules in value.items()]
        values = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
        texts = [without_secrets(str(entry)) if self.flag.is_source else str(entry) for entry in values]
        return [word for text in texts for word in (f"--{self.key}", text)]

    @property
    def config_type(self) -> Any:
        if self.is_path:
            return str | list[str] if self.takes_several else str
        return reduce(operator.or_, self.types)


def options_of(*tables: type) -> list[Option]:
    """The keys of these TypedDicts that have a Flag."""
    options = []
    for table in tables:
        for name, hint in get_type_hints(table, include_extras=True).items():
            if get_origin(hint) is Annotated:
                kind, flag = get_args(hint)
                types = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
                options.append(Option(name, tuple(member for member in types if member is not NoneType), flag))
    return options
