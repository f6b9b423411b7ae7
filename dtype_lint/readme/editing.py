"""Replacing or removing our section. A README is edited as bytes, so that nothing else in it changes."""

import codecs
import re
from collections import Counter
from typing import NamedTuple

from dtype_lint.errors import UsageError
from dtype_lint.readme import unstamped
from dtype_lint.readme.lines import NOTE, SIGNATURE, lines_of, rows_of, wording
from dtype_lint.readme.markers import END, START, all_sections, find_section, refuse_open_html
from dtype_lint.readme.stamp import Stamp

_SHOWN_CHARACTERS = 60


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
        refuse_open_html(readme, name)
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
    for begin, end in reversed(all_sections(readme)):
        section = _text(readme[begin:end])
        if Stamp.read(section) or SIGNATURE.search(section):
            lines, (foreign, doubtful) = lines_of(section), _users_words(section)
            kept = (foreign.get(number) or doubtful.get(number, "") for number in range(len(lines)))
            text = re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip("\n")
            readme = readme[:begin] + _bytes(text, newline) + readme[end:]
    return readme


def _users_words(section: str) -> tuple[dict[int, str], dict[int, str]]:
    """By the number of their line: those that are surely not ours, and those that may not be."""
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
