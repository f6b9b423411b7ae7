"""One line for each cause, and one for each verdict."""

from collections.abc import Iterator

from dtype_lint.report.brief import shown_findings
from dtype_lint.report.fold import FindingGroup, by_cause, consequences, first_groups
from dtype_lint.report.full import verdict_table
from dtype_lint.report.reference import distance_in_words
from dtype_lint.report.several import has_several
from dtype_lint.report.style import Style, safe_for_logs
from dtype_lint.report.summary import (
    assumptions,
    component_verdicts,
    fp16_warning,
    headline,
    intermediate_values,
    served_as,
    title,
)
from dtype_lint.results.findings import Report, Run
from dtype_lint.util.text import counted, printable


def render(run: Run, style: Style) -> str:
    lines = []
    for report in run.reports:
        groups, rest = (
            first_groups(report.findings) if style.verbose else first_groups(shown_findings(report), by_cause)
        )
        # Of several reports, a line that is read alone must say which it belongs to.
        start = f"{printable(report.source)} {served_as(report)}: " if has_several(run) else ""
        lines += [finding_line(group, report, style, start) for group in groups]
        lines += [rest] if rest else []
        lines.append(verdict_line(report, style))
    if has_several(run):
        lines += ["", *verdict_table(run, style)]
    return safe_for_logs("".join(f"{line}\n" for line in lines))


def finding_line(group: FindingGroup, report: Report, style: Style, start: str = "") -> str:
    finding = group.first
    times = f" (x{len(group.findings):,})" if len(group.findings) > 1 else ""
    effects = f"; and {sentence}" if (sentence := consequences(group.findings)) else ""
    label = f"{style.paint(finding.severity)}[{finding.rule}, {finding.evidence}]"
    place = f"{start}{group.where}: " if group.where else start or f"{printable(report.source)}: "
    return f"{place}{label} {printable(finding.message)}{times}{effects}"


def verdict_line(report: Report, style: Style) -> str:
    coverage, sites = report.coverage, report.coverage.sites
    states = {"proved": sites.proved, "probed": sites.probed, "unproven": sites.unproven}
    extent = [f"{coverage.tensors.read:,} of {coverage.tensors.total:,} tensors read"]
    extent += [f"{intermediate_values(count)} {state}" for state, count in states.items() if count]
    if coverage.uncovered:
        extent.append(f"the outputs of {counted(len(coverage.uncovered), 'weight')} unproven")
    if coverage.skipped:
        extent.append(f"{counted(len(coverage.skipped), 'part')} skipped")
    if report.reference and report.reference.outputs and not report.reference.outputs.not_compared:
        extent.append(f"against the reference, {distance_in_words(report.reference.outputs)}")
    # The title of a quantized model already says what it is computed in.
    is_news = report.gpu or report.engine or not report.quantized_as
    why = f" ({printable(report.target_reason)})" if report.target_reason and is_news else ""
    caveats = list(_caveats(report))
    line = f"{style.paint(report.verdict)}: {title(report)}{why}: {headline(report)}; {', '.join(extent)}"
    return f"{line}. {' '.join(caveats)}" if caveats else line


def _caveats(report: Report) -> Iterator[str]:
    if report.components:
        yield f"Models: {component_verdicts(report)}."
    for name, question in report.questions.items():
        if report.verdict == "unproven" and question.state == "open":
            yield printable(f"{name.title()} is open: {question.reason}.")
    yield from assumptions(report)
    if report.not_tried:
        yield f"Not tried: {printable(report.not_tried)}"
    if report.fp16_command:
        yield f"{fp16_warning(report)} Add --target fp16 to see where."
    yield from map(printable, report.remarks)
    if report.config:
        yield f"Config: {printable(report.config)}"
