"""Finding, replacing and removing our section of a README. It is edited as bytes, so that nothing else changes."""

import codecs
import re
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from markdown_it import MarkdownIt

from dtype_lint.card import unstamped
from dtype_lint.card.lines import END, NOTE, SIGNATURE, START, lines_of, rows_of, wording
from dtype_lint.card.stamp import Stamp
from dtype_lint.errors import UsageError

_SHOWN_CHARACTERS = 60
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


class Edited(NamedTuple):
    readme: bytes
    # What may be the user's words in a section with no stamp. They now follow the new section.
    moved: list[str]


def with_section(readme: bytes, section: str, name: str) -> Edited:
    """The README with its section replaced, or appended if it has none."""
    newline, moved = _newline(readme), []
    if span := find_section(readme, name):
        moved = _words_to_move(_text(readme[slice(*span)]), section, name)
        before, after = readme[: span[0]], readme[span[1] :]
        # Text that shared a line with a marker would run into the section.
        if re.split(rb"[\r\n]", before.removeprefix(codecs.BOM_UTF8))[-1].strip():
            before += newline
        if re.match(rb"[ \t]*\S", after):
            after = newline + after
    else:
        _refuse_open_html(readme, name)
        has_gap = not readme or readme.endswith(newline * 2)
        before, after = readme + newline * (0 if has_gap else 1 if readme.endswith(newline) else 2), newline
    text = "\n\n".join(filter(None, (section.strip(), "\n".join(moved))))
    edited = before + _bytes(text, newline) + after
    if find_section(edited, name) is None:
        raise UsageError(f"{name}: it ends inside a code block, where the table would not show. Close that block")
    return Edited(edited, moved)


def without_section(readme: bytes) -> bytes:
    """The README without the lines that `card` wrote. The user's words stay, also those between the markers."""
    newline = _newline(readme)
    for begin, end in reversed(_all_sections(readme)):
        section = _text(readme[begin:end])
        if Stamp.read(section) or SIGNATURE.search(section):
            lines, (foreign, doubtful) = lines_of(section), _users_words(section)
            users_lines = (foreign.get(number) or doubtful.get(number, "") for number in range(len(lines)))
            text = re.sub(r"\n{3,}", "\n\n", "\n".join(users_lines)).strip("\n")
            readme = readme[:begin] + _bytes(text, newline) + readme[end:]
    return readme


def _users_words(section: str) -> tuple[dict[int, str], dict[int, str]]:
    """Two sets of words by line number: those that are surely the user's, and those that may be."""
    lines = lines_of(section)
    if stamp := Stamp.read(section):
        return {number: lines[number] for number in stamp.foreign_lines(lines)}, {}
    foreign = {number: lines[number] for number in unstamped.foreign_lines(lines)}
    return foreign, {number: words for number, words in enumerate(map(unstamped.doubtful_words, lines)) if words}


def _words_to_move(old: str, new: str, name: str) -> list[str]:
    foreign, doubtful = _users_words(old)
    for line in foreign.values():
        raise UsageError(
            f"{name}: between {START} and {END} is text that dtype-lint did not write, and the table would replace it: "
            f"{line.strip()[:_SHOWN_CHARACTERS]!r}. Move or delete that line. If the markers are only an example, "
            "put each in backticks"
        )
    notes = filter(None, map(NOTE.fullmatch, lines_of(new)))
    written_again = {*(wording(note[2]) for note in notes), *(wording(row.reason) for row in rows_of(new))}
    return [words for words in doubtful.values() if wording(words.partition(": ")[2]) not in written_again]


def _newline(readme: bytes) -> bytes:
    endings: Counter[bytes] = Counter(re.findall(rb"\r\n|\r|\n", readme))
    return endings.most_common(1)[0][0] if endings else b"\n"


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def _bytes(text: str, newline: bytes) -> bytes:
    return text.encode(errors="surrogateescape").replace(b"\n", newline)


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


def _all_sections(readme: bytes) -> list[tuple[int, int]]:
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
    spans = [block.map for block in blocks if block.type in ("fence", "code_block") and block.map]
    code = {line for span in spans for line in range(*span)}
    text = b"\n".join(_blank(line) if number in code else line for number, line in enumerate(text.split(b"\n")))
    return _QUOTED.sub(lambda quoted: _blank(quoted[0]), text).rjust(len(readme))


def _blank(text: bytes) -> bytes:
    return re.sub(rb"[^\n]", b" ", text)


def _refuse_open_html(readme: bytes, name: str) -> None:
    for match in _OPEN_ENDED.finditer(_without_quoted_text(readme)):
        if not match[0].endswith(b"-->"):
            opening, line = match[0].strip().decode(), match.string.count(b"\n", 0, match.start()) + 1
            raise UsageError(f"{name}: the {opening} on line {line} is never closed, so the table would be inside it")
