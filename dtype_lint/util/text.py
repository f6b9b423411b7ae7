"""Numbers and names as they appear in messages."""

import codecs
import difflib
import math
import re
from collections.abc import Iterable, Mapping, Sequence


def printable(text: str) -> str:
    """Spell out control characters, so that text from a checkpoint cannot move a cursor or add a line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def number(value: float) -> str:
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "Inf" if value > 0 else "-Inf"
    if 1000 <= abs(value) < 1e7:
        return f"{value:.0f}"
    return f"{value:.5g}"


def ratio(value: float) -> str:
    return f"{value:.3g}x" if value < 1000 else f"{number(value)}x"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tensor_noun(name: str) -> str:
    """A tensor's name as a singular noun, since "scales is NaN" reads as a mistake."""
    return f"{name} tensor" if name.endswith("s") else name


def some(names: Sequence[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def listing(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def engine_versions(ranges: Mapping[str, str]) -> str:
    return " or ".join(f"{engine} {versions}".strip() for engine, versions in ranges.items())


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=3, cutoff=0.6)
    return f" Did you mean {' or '.join(close)}?" if close else ""


def natural_key(name: str) -> list[str]:
    """A sort key under which layer 2 comes before layer 10."""
    parts = re.split(r"([0-9]+)", name)
    parts[1::2] = [digits.zfill(12) for digits in parts[1::2]]
    return parts


def decode_text(data: bytes) -> str:
    """Decode a text file as editors and PowerShell save them: UTF-8, or UTF-16 with its mark."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    return data.decode("utf-8-sig")


def index_text(index: int, shape: tuple[int, ...]) -> str:
    """A flat index as it would be written in Python. Empty where there is only one value."""
    axes = []
    for size in reversed(shape):
        index, within = divmod(index, size)
        axes.append(within)
    return "" if math.prod(shape) == 1 else str(axes[::-1])


def install_command(extra: str) -> str:
    return f'install dtype-lint[{extra}]: `pip install ".[{extra}]"` in a clone of dtype-lint'
