"""JUnit XML: a suite for each report, with a case for its verdict and one for each finding."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from dtype_lint.report.fold import fold
from dtype_lint.report.style import Style, safe_for_logs
from dtype_lint.report.summary import finding_rows, headline, plain_lines, summary_rows, title
from dtype_lint.results.findings import Report, Run
from dtype_lint.util.text import printable


def render(run: Run, style: Style) -> str:
    root = Element("testsuites", name="dtype-lint")
    for report in run.reports:
        _add_report(SubElement(root, "testsuite", name=title(report)), report, style)
    for failure in run.errors:
        suite = SubElement(root, "testsuite", name=printable(failure.source))
        _add_case(suite, "read", "error", printable(failure.message), "")
    for element in (*root, root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(root)
    return safe_for_logs(f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "us-ascii").decode()}\n')


def _add_report(suite: Element, report: Report, style: Style) -> None:
    failing = ("error",) if style.gate(report) == "error" else ("error", "warning")
    for group in fold(report.findings):
        finding = group.first
        details = plain_lines(finding_rows(group))
        outcome = "failure" if finding.severity in failing else None
        _add_case(
            suite,
            f"{finding.rule} {group.where}".strip(),
            outcome,
            f"{finding.severity}: {printable(finding.message)}",
            details,
        )
    outcome = "failure" if report.fails(style.gate(report)) else "skipped" if report.verdict == "unproven" else None
    details = plain_lines(summary_rows(report))
    _add_case(suite, "verdict", outcome, f"{report.verdict}: {headline(report)}", details)


def _add_case(suite: Element, name: str, outcome: str | None, message: str, details: str) -> None:
    case = SubElement(suite, "testcase", name=name, classname=suite.attrib["name"])
    if outcome is None:
        SubElement(case, "system-out").text = f"{message}\n{details}"
    else:
        SubElement(case, outcome, message=message).text = details
