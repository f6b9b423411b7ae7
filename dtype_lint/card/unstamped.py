"""Sections from version 0.1.0, which have no stamp. Their options and their author are read from their English."""

import re
from collections.abc import Iterator
from functools import cache
from string import Formatter

from dtype_lint.card.lines import HEADROOM, NOTE, SIGNATURE, as_row, content, lines_of, unescaped
from dtype_lint.card.stamp import StatedOptions
from dtype_lint.knowledge.shipped import shipped_data
from dtype_lint.rulebook.load import Rulebook
from dtype_lint.rulebook.schema import Advisory, Check

_KEPT = "The verdicts hold only if these modules run in fp32 (`--keep-fp32`): "
_SOURCES = {
    "reference": "The verdicts include a comparison with this model (`--reference`): ",
    "base": "The verdicts are for this adapter as merged into this model (`--base`): ",
}
_SWITCHES: dict[str, StatedOptions] = {
    "The verdicts are for eager attention (`--attention eager`).": {"attention": "eager"},
    "The verdicts are for norms that are computed in fp16 (`--norms fp16`).": {"norms": "fp16"},
}
_LEGEND = "A verdict is about overflow, NaN and broken scales, and not about accuracy."
_FIXED_LINES = (
    "## Dtype compatibility",
    "| Dtype | Verdict | Reason | Headroom | How it was checked |",
    "| --- |",
    _LEGEND,
    f"{_LEGEND} Headroom is the fp16 limit divided by the largest value that the sample inputs produced.",
    *_SWITCHES,
)
_QUOTING_LINE = re.compile(rf"({'|'.join(map(re.escape, (_KEPT, *_SOURCES.values())))})`[^`]*`(, `[^`]*`)*")
# What a template's placeholder stands for: one word, or a list of names and figures. It cannot hide a sentence.
_VALUE = r"\S*(?<!\.)(?: (?:and\b|more\b|(?=\S*[\d_]|\S*\w\.\w)\S+(?<!\.)))*"


def stated_options(section: str) -> StatedOptions:
    signature = SIGNATURE.search(section)
    options: StatedOptions = {"probe": True} if signature and signature[2] else {}
    for line in map(str.strip, lines_of(section)):
        options |= _SWITCHES.get(line, {})
        options |= {name: line[len(start) :].strip("`") for name, start in _SOURCES.items() if line.startswith(start)}
        if line.startswith(_KEPT):
            options["keep_fp32"] = sorted(set(re.findall("`([^`]+)`", line.removeprefix(_KEPT))))
    return options


def foreign_lines(lines: list[str]) -> Iterator[int]:
    """The numbers of the lines that have the form of none of ours."""
    # A table or a list of the user's can look like ours, but it is not signed.
    is_signed = any(SIGNATURE.search(line) for line in lines)
    unseen = set(map(content, _FIXED_LINES))
    for number, line in enumerate(map(str.strip, lines)):
        has_our_form = content(line) in unseen or bool(as_row(line))
        has_our_form = has_our_form or any(form.fullmatch(line) for form in (NOTE, SIGNATURE, _QUOTING_LINE))
        unseen.discard(content(line))
        if line and not (is_signed and has_our_form):
            yield number


def doubtful_words(line: str) -> str | None:
    """What a note or a row holds that is no sentence known to be ours, as a note."""
    if note := NOTE.fullmatch(line.strip()):
        return None if _is_ours(note[2], "notes") else line
    if row := as_row(line):
        cells = (row.verdict, row.reason, HEADROOM.sub("", row.headroom).strip(), row.method)
        doubtful = [cell for cell in cells if not _is_ours(cell, "cells")]
        return f"- {row.dtype}: {'; '.join(doubtful)}" if doubtful else None
    return None


def _is_ours(markdown: str, place: str) -> bool:
    """Whether it consists of known phrases, and the punctuation between them."""
    text = unescaped(markdown)
    reached = {0}
    for position in range(len(text)):
        if position in reached:
            reached.update(match.end() for phrase in _phrases(place) if (match := phrase.match(text, position)))
    return len(text) in reached


@cache
def _phrases(place: str) -> list[re.Pattern[str]]:
    templates = list(shipped_data("unstamped_cards.yaml", dict[str, list[str]])[place])
    rules = Rulebook().all() if place == "cells" else {}
    for rule in rules.values():
        if isinstance(rule, Check):
            templates += (outcome.message.strip() for outcome in rule.outcomes.values())
        elif isinstance(rule, Advisory):
            templates.append(rule.summary.replace("{", "{{").replace("}", "}}"))
    return [re.compile(_as_regex(template) + r"(?:[,.;:]? |\.?$)") for template in templates]


def _as_regex(template: str) -> str:
    parts = Formatter().parse(template.removesuffix("."))
    return "".join(re.escape(text) + ("" if field is None else _VALUE) for text, field, _, _ in parts)
