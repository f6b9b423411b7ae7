"""One line for each finding, and one for each verdict."""

from collections.abc import Iterator

from dtype_lint.report.fold import FindingGroup, consequences, first_groups
from dtype_lint.report.full import verdict_table
from dtype_lint.report.style import Style, safe_for_logs
from dtype_lint.report.summary import assumptions, component_verdicts, headline, intermediate_values, title
from dtype_lint.results.findings import Report, Run
from dtype_lint.util.text import counted, printable


def render(run: Run, style: Style) -> str:
    lines = []
    for report in run.reports:
        groups, rest = first_groups(report.findings)
        lines += [finding_line(group, report, style) for group in groups]
        lines += [rest] if rest else []
        lines.append(verdict_line(report, style))
    if len(run.reports) + len(run.unchecked) > 1:
        lines += ["", *verdict_table(run, style)]
    return safe_for_logs("".join(f"{line}\n" for line in lines))


def finding_line(group: FindingGroup, report: Report, style: Style) -> str:
    finding = group.first
    times = f" (x{len(group.findings):,})" if len(group.findings) > 1 else ""
    effects = f"; and {sentence}" if (sentence := consequences(group.findings)) else ""
    label = f"{style.paint(finding.severity)}[{finding.rule}, {finding.evidence}]"
    return f"{group.where or printable(report.source)}: {label} {printable(finding.message)}{times}{effects}"


def verdict_line(report: Report, style: Style) -> str:
    coverage, sites = report.coverage, report.coverage.sites
    states = {"proved": sites.proved, "probed": sites.probed, "unproven": sites.unproven}
    extent = [f"{coverage.tensors.read:,} of {coverage.tensors.total:,} tensors read"]
    extent += [f"{intermediate_values(count)} {state}" for state, count in states.items() if count]
    if coverage.uncovered:
        extent.append(f"the outputs of {counted(len(coverage.uncovered), 'weight')} unproven")
    if coverage.skipped:
        extent.append(f"{counted(len(coverage.skipped), 'part')} skipped")
    why = f" ({printable(report.target_reason)})" if report.target_reason else ""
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
    if report.config:
        yield f"Config: {printable(report.config)}"
