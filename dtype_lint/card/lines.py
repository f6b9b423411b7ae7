"""Reading the lines of a section, also after a Markdown formatter has been over them."""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple

START, END = "<!-- dtype-lint:start -->", "<!-- dtype-lint:end -->"
# Each target as the table names it.
DTYPES = {"fp16": "fp16", "bf16": "bf16", "fp8": "FP8", "nvfp4": "NVFP4"}
# It parts a row's reason from its remedy. No reason holds it, because `<` is escaped there.
REMEDY = "<br>What to do: "
DIGEST = "Weights and config: `sha256:"

_DTYPE = f"(?:{'|'.join(DTYPES.values())})"
_CELL = r"((?:\\.|[^|\\])*)\|"
_ROW = re.compile(rf"\| *({_DTYPE}) *\| *\**([a-z ]+?)\** *\|{_CELL * 3}")
NOTE = re.compile(rf"[-*+] +(All dtypes|{_DTYPE}(?:, {_DTYPE})*): (.*)")
HEADROOM = re.compile(r"^(-|none\b|[\d.,e+]+x\b)")
SIGNATURE = re.compile(rf"Checked by dtype-lint (\S+)( with `--probe`)?\. {DIGEST}([0-9a-f]+)`")
_FIGURE = re.compile(r"(?<![\d.])(?<!fp)(?<!bf)\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?", re.IGNORECASE)


class TableRow(NamedTuple):
    dtype: str
    verdict: str
    reason: str
    headroom: str
    method: str


def lines_of(section: str) -> list[str]:
    """The lines between the markers."""
    return re.split(r"\r\n|\r|\n", section.strip().removeprefix(START).removesuffix(END))


def as_row(line: str) -> TableRow | None:
    match = _ROW.fullmatch(line.strip())
    return TableRow(*map(str.strip, match.groups())) if match else None


def rows_of(section: str) -> Iterator[TableRow]:
    """Without their remedies, which are advice and no result of the check."""
    for row in filter(None, map(as_row, lines_of(section))):
        yield row._replace(reason=row.reason.partition(REMEDY)[0])


def unescaped(markdown: str) -> str:
    return html.unescape(re.sub(r"\\(.)", r"\1", markdown))


def content(line: str) -> str:
    """The line without what a formatter may change: spaces, escapes, emphasis, a bullet, the width of a table."""
    if re.fullmatch(r"\s*\|[-:| ]+", line):
        return "|-|"
    return re.sub(r"^\s*[-+] |[\s*_]", "", unescaped(line))


def wording(line: str) -> str:
    """The line's content without its verdict and figures, which can be replaced with no loss of the user's words."""
    if row := as_row(line):
        headroom = HEADROOM.sub("", row.headroom)
        verdict = re.sub(r"^(pass|unproven|warn|fail|not tried)$", "", row.verdict)
        line = "|".join(row._replace(verdict=verdict, headroom=headroom))
    return "signature" if SIGNATURE.fullmatch(line.strip()) else content(_FIGURE.sub("0", line))


def figures(text: str) -> list[float]:
    return [float(figure.replace(",", "")) for figure in _FIGURE.findall(text)]
