"""Quoting the words of a command that a user will paste into a shell."""

import os
import shlex


def quoted(word: str) -> str:
    """On one line, so a prompt's newline is written as bash and zsh read it between $' and '."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = (
        char if char.isprintable() and char not in "'\\" else "".join(f"\\x{byte:02x}" for byte in _bytes_of(char))
        for char in word
    )
    return f"$'{''.join(escaped)}'"


def _bytes_of(char: str) -> bytes:
    try:
        return os.fsencode(char)
    except UnicodeEncodeError:  # half of a surrogate pair, which JSON can hold
        return char.encode(errors="replace")
