"""The terminal's report. It is short by default, and --verbose gives every finding with all of its evidence."""

import textwrap
from collections.abc import Iterable, Iterator

from dtype_lint.report import advice, brief, several
from dtype_lint.report.chart import chart_lines, has_terminal_chart, layer_chart
from dtype_lint.report.fold import first_groups
from dtype_lint.report.style import Style, safe_for_logs
from dtype_lint.report.summary import (
    ADVISORIES,
    CODE,
    Row,
    finding_rows,
    headline,
    served_as,
    summary_rows,
    title,
)
from dtype_lint.results.findings import Finding, Report, Run
from dtype_lint.util.text import printable

_INDENT = 12


def render(run: Run, style: Style) -> str:
    if style.verbose:
        blocks = [block for report in run.reports for block in _verbose(report, style)]
    elif several.has_several(run):
        blocks = list(_several(run.reports, style))
    else:
        blocks = [block for report in run.reports for block in _short(report, style)]
    if several.has_several(run):
        blocks.append(verdict_table(run, style))
    return safe_for_logs("\n\n".join("\n".join(block) for block in blocks) + "\n") if blocks else ""


def verdict_table(run: Run, style: Style) -> list[str]:
    table = several.verdict_table(run)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    header, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    rows = (line.partition(" ") for line in lines)
    return [style.paint(header, "bold"), *(f"{style.paint(verdict)} {rest}" for verdict, _, rest in rows)]


def _short(report: Report, style: Style) -> Iterator[list[str]]:
    yield from cause_blocks(brief.shown_findings(report), style)
    verdict = f"{printable(report.source)} {served_as(report)}: {brief.conclusion(report)}"
    rows = [*brief.brief_rows(report), *brief.hidden_rows([report])]
    yield [*heading(report.verdict, verdict, style), *row_lines(rows, style)]


def _several(reports: list[Report], style: Style) -> Iterator[list[str]]:
    for section in several.sections(reports):
        blocks = [_cause_lines(cause, style) for cause in section.causes]
        first, *others = [*blocks, list(row_lines(section.rows, style))] if section.rows else blocks
        yield [style.paint(section.title, "bold"), *first]
        yield from others
    yield from (_wrap(f"{row.text}.", style.width) for row in brief.hidden_rows(reports))


def cause_blocks(findings: Iterable[Finding], style: Style) -> Iterator[list[str]]:
    causes, rest = brief.causes(findings)
    yield from (_cause_lines(cause, style) for cause in causes)
    if rest:
        yield [rest]


def _cause_lines(cause: brief.Cause, style: Style) -> list[str]:
    lines = (line for text in (*cause.facts, *cause.remedies) for line in _paragraph(text, style.width - 2))
    return [*heading(cause.severity, f"{cause.message} [{cause.rule}]", style), *(f"  {line}" for line in lines)]


def _verbose(report: Report, style: Style) -> Iterator[list[str]]:
    yield [style.paint(title(report), "bold")]
    yield from finding_blocks((finding for finding in report.findings if finding.evidence != "advisory"), style)
    if advisories := [finding for finding in report.findings if finding.evidence == "advisory"]:
        yield [style.paint("Advisories", "bold"), *_wrap(ADVISORIES, style.width)]
        yield from finding_blocks((finding for finding in advisories if finding.severity != "note"), style)
        if notes := [finding for finding in advisories if finding.severity == "note"]:
            yield [line for note in notes for line in _advisory_note(note, style)]
    if has_terminal_chart(report):
        chart = layer_chart(report.layers)
        caption = f"Largest value in each layer, on a log scale from 1e{chart.lowest_power}; | marks the fp16 limit"
        yield [style.paint(caption, "bold"), *chart_lines(chart, style)]
    if report.advice:
        yield [style.paint(advice.HEADING, "bold"), *row_lines(advice.advice_rows(report.advice), style)]
    yield [*heading(report.verdict, headline(report), style), *row_lines(summary_rows(report), style)]


def finding_blocks(findings: Iterable[Finding], style: Style) -> Iterator[list[str]]:
    groups, rest = first_groups(findings)
    for group in groups:
        rows = finding_rows(group, brief=group.first.severity == "note")
        yield [*heading(group.first.severity, printable(group.first.message), style), *row_lines(rows, style)]
    if rest:
        yield [rest]


def _advisory_note(finding: Finding, style: Style) -> list[str]:
    """Kept short, because it may well not apply. `explain` has its effect and remedy."""
    return heading("note", printable(f"{finding.message}. {finding.how or finding.effect} [{finding.rule}]"), style)


def _wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def _paragraph(text: str, width: int) -> list[str]:
    return [text] if text.startswith(CODE) else _wrap(text, width)


def heading(label: str, text: str, style: Style) -> list[str]:
    first, *others = _wrap(f"{label}: {text}", style.width - 2)
    return [style.paint(label) + first.removeprefix(label), *(f"  {line}" for line in others)]


def row_lines(rows: Iterable[Row], style: Style) -> Iterator[str]:
    for row in rows:
        margin = style.paint(f"  {row.label:<{_INDENT - 2}}", "dim")
        for paragraph in row.text.split("\n"):
            for line in _paragraph(paragraph, style.width - _INDENT):
                yield margin + line
                margin = " " * _INDENT
