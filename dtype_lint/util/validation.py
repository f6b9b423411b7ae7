"""Turning a user's options and parsed files into typed values, with errors that name the key."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

import msgspec

from dtype_lint.errors import UsageError
from dtype_lint.util.text import suggestion

T = TypeVar("T")
Word = TypeVar("Word", bound=str)
RuleId = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$(?!\n)", max_length=100)]


class Strict(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A part of a file that users write, where a misspelt key must be an error."""


class Invalid(Exception):
    """A mistake at one key. The caller adds the file's name."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(f"{key}: {cause}" if key else cause)


def choice(option: str, given: str, choices: Sequence[Word]) -> Word:
    """The choice that the user means, in any case and with - for _."""
    for word in choices:
        if word == given.lower().replace("-", "_"):
            return word
    hint = suggestion(given.lower(), choices)
    raise UsageError(f"unknown {option} {given!r}.{hint} Choose from {', '.join(choices)}.")


def convert(data: Any, kind: type[T], key: str = "") -> T:
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        cause, _, where = str(error).partition(" - at ")
        inner = "".join(re.findall(r"`\$(.*)`", where))
        if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
            known = [] if inner else getattr(kind, "__struct_encode_fields__", [])
            cause = f"unknown key `{unknown[1]}`.{suggestion(unknown[1], known)}"
        cause = cause.replace("Object missing required field", "missing key")
        raise Invalid((key + inner).lstrip("."), cause[0].lower() + cause[1:]) from None
