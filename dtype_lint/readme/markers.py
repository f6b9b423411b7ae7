"""Finding the markers of our section, apart from those that are only an example."""

import codecs
import re
from itertools import pairwise
from typing import NamedTuple

from markdown_it import MarkdownIt

from dtype_lint.errors import UsageError

START, END = "<!-- dtype-lint:start -->", "<!-- dtype-lint:end -->"
_FRONT_MATTER = re.compile(rb"\s*---[ \t]*\n(?:.*\n)*?---[ \t]*$", re.MULTILINE)
# Inline code and a <code> element end with their paragraph at the latest.
_QUOTED = re.compile(
    rb"(?<![`\\])(?P<ticks>`{1,8})(?!`)(?:(?!\n[ \t]*\n).)*?(?<!`)(?P=ticks)(?!`)"
    rb"|<code\b(?:(?!<code\b|\n[ \t]*\n).)*?</code>"
    rb"|<(?P<tag>pre|textarea|script|style)\b(?:(?!<(?P=tag)\b).)*?</(?P=tag)>",
    re.DOTALL | re.IGNORECASE,
)
_MARKER = re.compile(f"{START}|{END}".encode())
# In Markdown these run on to the end of the file unless they are closed.
_OPEN_ENDED = re.compile(
    rb"^ {0,3}<(?:!--(?:.*?-->)?|(?:pre|textarea|script|style)(?=[\s>]))", re.DOTALL | re.MULTILINE
)


class _Marker(NamedTuple):
    text: str
    begin: int
    end: int
    alone_on_its_line: bool


def find_section(readme: bytes, name: str) -> tuple[int, int] | None:
    """Where the section begins and ends, with its markers. None if the README has none."""
    if readme.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UsageError(f"{name}: this is UTF-16; save it as UTF-8")
    markers = _markers(readme)
    if not markers:
        return None
    if len(markers) > 2:
        markers = [marker for marker in markers if marker.alone_on_its_line]
    if [marker.text for marker in markers] != [START, END]:
        raise UsageError(f"{name}: expected one {START} and, after it, one {END}")
    return markers[0].begin, markers[1].end


def all_sections(readme: bytes) -> list[tuple[int, int]]:
    """Like `find_section`, for a README that may have several sections or stray markers."""
    pairs = pairwise(_markers(readme))
    return [(first.begin, second.end) for first, second in pairs if (first.text, second.text) == (START, END)]


def _markers(readme: bytes) -> list[_Marker]:
    markers, offset = [], 0
    for line in _without_quoted_text(readme).split(b"\n"):
        alone = readme[offset : offset + len(line)].removeprefix(codecs.BOM_UTF8).strip()
        for match in _MARKER.finditer(line):
            markers.append(_Marker(match[0].decode(), offset + match.start(), offset + match.end(), alone == match[0]))
        offset += len(line) + 1
    return markers


def _without_quoted_text(readme: bytes) -> bytes:
    """A copy of the same length with spaces in place of front matter and code, where a marker is only an example."""
    body = readme.removeprefix(codecs.BOM_UTF8)
    text = body.replace(b"\r\n", b" \n").replace(b"\r", b"\n")
    if front_matter := _FRONT_MATTER.match(text):
        text = _blank(front_matter[0]) + text[front_matter.end() :]
    # Latin-1 accepts any bytes, and only the ASCII ones decide where blocks are.
    blocks = MarkdownIt("commonmark", {"html": False}).disable("inline").parse(text.decode("latin-1"))
    code = {line for each in blocks if each.type in ("fence", "code_block") and each.map for line in range(*each.map)}
    text = b"\n".join(_blank(line) if number in code else line for number, line in enumerate(text.split(b"\n")))
    return _QUOTED.sub(lambda quoted: _blank(quoted[0]), text).rjust(len(readme))


def _blank(text: bytes) -> bytes:
    return re.sub(rb"[^\n]", b" ", text)


def refuse_open_html(readme: bytes, name: str) -> None:
    for match in _OPEN_ENDED.finditer(_without_quoted_text(readme)):
        if not match[0].endswith(b"-->"):
            opening, line = match[0].strip().decode(), match.string.count(b"\n", 0, match.start()) + 1
            raise UsageError(f"{name}: the {opening} on line {line} is never closed, so the table would be inside it")
