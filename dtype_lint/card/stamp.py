"""The comment in a section that holds the options it was made with, and shows which lines we wrote."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from dtype_lint.card.lines import SIGNATURE, content, lines_of, wording

# Options by their Python names.
StatedOptions = dict[str, bool | float | str | list[str]]

_COMMENT = re.compile(r"\s*<!-- dtype-lint:stamp (\{.*\}) -->\s*")


class Stamp(msgspec.Struct, frozen=True):
    options: StatedOptions
    # A fingerprint of the wording of each line, with spaces between them.
    lines: str
    # A hash of the options and of every line with its figures, which shows any edit.
    checksum: str

    @classmethod
    def of(cls, lines: Iterable[str], options: StatedOptions) -> "Stamp":
        written = [line for line in lines if line.strip() and not _COMMENT.fullmatch(line)]
        checksum = _fingerprint(repr([sorted(options.items()), *map(content, written)]))
        return cls(options, " ".join(_fingerprint(wording(line)) for line in written), checksum)

    @classmethod
    def read(cls, section: str) -> "Stamp | None":
        for match in filter(None, map(_COMMENT.fullmatch, lines_of(section))):
            with suppress(ValueError, msgspec.DecodeError, RecursionError):
                return msgspec.json.decode(match[1], type=cls)
        return None

    def comment(self) -> str:
        # An option's value must not end the comment.
        text = msgspec.json.encode(self).decode().replace("<", r"\u003c").replace(">", r"\u003e")
        return f"<!-- dtype-lint:stamp {text} -->"

    def foreign_lines(self, lines: list[str]) -> Iterator[int]:
        """The numbers of the lines that were added or reworded."""
        unseen = Counter(self.lines.split())
        for number, line in enumerate(lines):
            fingerprint = _fingerprint(wording(line))
            if unseen[fingerprint]:
                unseen[fingerprint] -= 1
            elif line.strip() and not Stamp.read(line):
                yield number


def was_edited(section: str) -> bool:
    if stamp := Stamp.read(section):
        return stamp.checksum != Stamp.of(lines_of(section), stamp.options).checksum
    # Only version 0.1.0 wrote no stamp, so any other section without one has lost it.
    signature = SIGNATURE.search(section)
    return signature is None or signature[1] != "0.1.0"


def _fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
