"""The command that the user typed, for the HTML report to state."""

from collections.abc import Mapping, Sequence
from typing import Any

from dtype_lint.settings.options import OPTIONS, listed
from dtype_lint.util.shell import quoted
from dtype_lint.util.urls import with_urls_cleaned, without_secrets


def typed_command(flags: Mapping[str, Any], files: Mapping[str, Sequence[str]], *, isolated: bool) -> str:
    """It is put together from the parsed flags, because only they tell which words can hold a secret."""
    words = ["dtype-lint", "check", *map(without_secrets, listed(flags.get("sources")))]
    for option in OPTIONS:
        if option.name in flags and not option.flag.positional:
            value = flags[option.name]
            words += option.as_arguments(without_secrets(value) if option.name == "scheduler" else value)
    words += [word for flag, names in files.items() for name in names for word in (flag, name)]
    words += ["--isolated"] * isolated
    return " ".join(quoted(with_urls_cleaned(word)) for word in words)
