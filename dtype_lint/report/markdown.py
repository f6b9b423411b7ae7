"""Markdown, for pull requests and step summaries."""

import html
import re
from collections.abc import Iterable, Iterator
from itertools import groupby

from dtype_lint.report import advice, brief, several
from dtype_lint.report.fold import first_groups
from dtype_lint.report.style import Style, safe_for_logs
from dtype_lint.report.summary import ADVISORIES, CODE, Row, finding_rows, headline, summary_rows, title
from dtype_lint.results.findings import Finding, Report, Run
from dtype_lint.util.text import printable

# An underscore inside a word does not start emphasis, and names read better without a backslash there.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//|:)|(?<=www)\.")


def escape(text: str) -> str:
    """Escape text so that it cannot become markup, a link or a mention, in a paragraph or a table cell."""
    escaped = _MARKUP.sub(lambda match: "\\" + match.group(), printable(text))
    return html.escape(escaped, quote=False).replace("@", "&#64;")


def table(header: list[str], rows: Iterable[Iterable[str]]) -> list[str]:
    """Cells are Markdown already."""
    return [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]


def render(run: Run, style: Style) -> str:
    blocks = ["# dtype-lint"]
    if style.verbose:
        blocks += [block for report in run.reports for block in _verbose(report)]
    elif several.has_several(run):
        blocks += _several(run.reports)
    else:
        blocks += [block for report in run.reports for block in _short(report)]
    blocks += [f"**not checked**: {escape(failure.message)}" for failure in run.unchecked]
    if several.has_several(run):
        header, *rows = several.verdict_table(run)
        cells = ([f"**{verdict}**", *map(escape, others)] for verdict, *others in rows)
        blocks += ["## Verdicts", "\n".join(table(header, cells))]
    return safe_for_logs("\n\n".join(filter(None, blocks)) + "\n")


def _heading(report: Report) -> str:
    return f"## {escape(title(report))}: {report.verdict}{' (incomplete)' * bool(report.incomplete)}"


def _short(report: Report) -> Iterator[str]:
    causes, rest = brief.causes(brief.shown_findings(report))
    yield _heading(report)
    yield from map(_cause, causes)
    yield rest
    yield f"**{report.verdict}**: {brief.conclusion(report)}"
    yield _rows([*brief.brief_rows(report), *brief.hidden_rows([report])])


def _several(reports: list[Report]) -> Iterator[str]:
    for section in several.sections(reports):
        yield f"## {escape(section.title)}"
        yield from map(_cause, section.causes)
        yield _rows(section.rows)
    yield from (f"{row.text}." for row in brief.hidden_rows(reports))


def _cause(cause: brief.Cause) -> str:
    lead = f"**{cause.severity}**: {escape(f'{cause.message} [{cause.rule}]')}"
    texts = {"what": "\n".join(cause.facts), "fix": "\n".join(cause.remedies)}
    return f"{lead}\n\n{_rows(Row(label, text) for label, text in texts.items() if text)}".rstrip()


def _verbose(report: Report) -> Iterator[str]:
    yield _heading(report)
    yield from _findings(finding for finding in report.findings if finding.evidence != "advisory")
    if advisories := [finding for finding in report.findings if finding.evidence == "advisory"]:
        yield f"### Advisories\n\n{ADVISORIES}"
        yield from _findings(advisories)
    if report.advice:
        yield f"### {advice.HEADING}\n\n{_rows(advice.advice_rows(report.advice))}"
    yield f"### What was checked\n\n**{report.verdict}**: {headline(report)}\n\n{_rows(summary_rows(report))}"


def _findings(findings: Iterable[Finding]) -> Iterator[str]:
    groups, rest = first_groups(findings)
    for group in groups:
        yield f"**{group.first.severity}**: {escape(group.first.message)}\n\n{_rows(finding_rows(group))}"
    if rest:
        yield rest


def _rows(rows: Iterable[Row]) -> str:
    return "\n".join(map(_row, rows))


def _row(row: Row) -> str:
    """Code is set as an indented block, which no text within it can end."""
    blocks = []
    for is_code, lines in groupby(f"{row.label}: {row.text}".split("\n"), lambda line: line.startswith(CODE)):
        if is_code:
            blocks.append("\n".join(f"    {line}" for line in lines))
        else:
            words = " ".join(lines)
            blocks.append(f"- {' '.join(map(_link, words.split(' '))) if row.links else escape(words)}")
    return "\n\n".join(blocks)


def _link(word: str) -> str:
    return f"<{word}>" if re.fullmatch(r"https://[\w./-]+", word) else escape(word)
