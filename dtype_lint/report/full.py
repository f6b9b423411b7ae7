"""The default report: every finding with its evidence and fix, then the verdict."""

import textwrap
from collections.abc import Iterable, Iterator

from dtype_lint.report import advice
from dtype_lint.report.chart import chart_lines, layer_chart
from dtype_lint.report.fold import first_groups
from dtype_lint.report.style import Style, safe_for_logs
from dtype_lint.report.summary import ADVISORIES, CODE, Row, finding_rows, headline, split_flags, summary_rows, title
from dtype_lint.results.findings import Finding, Report, Run
from dtype_lint.util.text import printable

_INDENT = 12


def render(run: Run, style: Style) -> str:
    blocks = [block for report in run.reports for block in _report(report, style)]
    if len(run.reports) + len(run.unchecked) > 1:
        blocks.append(verdict_table(run, style))
    return safe_for_logs("\n\n".join("\n".join(block) for block in blocks) + "\n") if blocks else ""


def verdict_table(run: Run, style: Style) -> list[str]:
    rows: list[tuple[str, str, str]] = [
        (report.verdict, report.target, printable(report.source) + " (incomplete)" * bool(report.incomplete))
        for report in run.reports
    ]
    rows += [("error", "-", f"{printable(failure.source)} (not checked)") for failure in run.unchecked]
    lines = [
        f"{style.paint(verdict)}{' ' * (10 - len(verdict))}{target:<14}{source}" for verdict, target, source in rows
    ]
    return [style.paint(f"{'verdict':<10}{'target':<14}source", "bold"), *lines]


def _report(report: Report, style: Style) -> Iterator[list[str]]:
    yield [style.paint(title(report), "bold")]
    yield from finding_blocks((finding for finding in report.findings if finding.evidence != "advisory"), style)
    if advisories := [finding for finding in report.findings if finding.evidence == "advisory"]:
        yield [style.paint("Advisories", "bold"), *_wrap(ADVISORIES, style.width)]
        yield from finding_blocks((finding for finding in advisories if finding.severity != "note"), style)
        if notes := [finding for finding in advisories if finding.severity == "note"]:
            yield [line for note in notes for line in _advisory_note(note, style)]
    if report.layers and report.layers[0].kind == "measured" and (report.probe or report.target == "fp16"):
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


def _wrap_code(code: str, width: int) -> list[str]:
    """A flag that is repeated many times gets a line for each, continued so that a shell takes them as one."""
    if len(code) <= width:
        return [code]
    *others, last = split_flags(code)
    return [*(f"{CODE}{flag} \\" for flag in others), CODE + last]


def heading(label: str, text: str, style: Style) -> list[str]:
    first, *others = _wrap(f"{label}: {text}", style.width - 2)
    return [style.paint(label) + first.removeprefix(label), *(f"  {line}" for line in others)]


def row_lines(rows: Iterable[Row], style: Style) -> Iterator[str]:
    for row in rows:
        margin = style.paint(f"  {row.label:<{_INDENT - 2}}", "dim")
        for paragraph in row.text.split("\n"):
            lines = (_wrap_code if paragraph.startswith(CODE) else _wrap)(paragraph, style.width - _INDENT)
            for line in lines:
                yield margin + line
                margin = " " * _INDENT
