"""GitHub Actions annotations. The command line appends the Markdown report to the step summary."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

from msgspec import Struct

from dtype_lint.checkpoint.source import local_path
from dtype_lint.report.concise import finding_line, verdict_line
from dtype_lint.report.fold import first_groups
from dtype_lint.report.style import Style, safe_for_logs
from dtype_lint.report.summary import finding_rows, plain_lines, title
from dtype_lint.results.findings import SEVERITIES, Report, Run, Severity
from dtype_lint.util.text import printable

_LEVELS = {"error": "error", "warning": "warning", "note": "notice"}
# GitHub shows this many annotations of each level for one step, and drops the rest.
_SHOWN = 10


class _LogLine(Struct, frozen=True, eq=False):
    text: str
    source: str
    # The target and the GPU.
    scope: tuple[str, str | None] | None = None
    severity: Severity = "error"
    # The command to print instead of the text, if GitHub has room for it.
    annotation: str | None = None


def render(run: Run, style: Style) -> str:
    lines = []
    for failure in run.errors:
        message = printable(failure.message)
        annotation = _command("error", message, title="dtype-lint")
        lines.append(_LogLine(f"error: {message}", failure.source, annotation=annotation))
    lines += [line for report in run.reports for line in _lines(report, style)]
    annotated = _lines_to_annotate(lines)
    return "".join(f"{line.annotation if line in annotated else safe_for_logs(line.text)}\n" for line in lines)


def _lines(report: Report, style: Style) -> Iterator[_LogLine]:
    groups, rest = first_groups(report.findings)
    file, scope = printable(annotated_file(report)), (report.target, report.gpu)
    for group in groups:
        finding = group.first
        message = f"{printable(finding.message)}\n{plain_lines(finding_rows(group))}"
        command = _command(finding.severity, message, title=f"dtype-lint ({finding.rule}): {title(report)}", file=file)
        yield _LogLine(finding_line(group, report, Style()), report.source, scope, finding.severity, command)
    if rest:
        yield _LogLine(rest, report.source)
    verdict = verdict_line(report, Style())
    # With no finding to point at, the verdict itself must say why the step failed.
    explains_failure = report.verdict == "unproven" and report.fails(style.gate(report))
    annotation = _command("error", verdict, title="dtype-lint") if explains_failure else None
    yield _LogLine(verdict, report.source, scope, annotation=annotation)


def _lines_to_annotate(lines: list[_LogLine]) -> set[_LogLine]:
    """Sources take turns, each with its worst finding first. Within a source, its targets and GPUs take turns."""
    queue = _in_turns([line for line in lines if line.annotation], lambda line: (line.source, line.scope))
    queue.sort(key=lambda line: SEVERITIES.index(line.severity))
    queue = _in_turns(queue, lambda line: line.source)
    by_level = ([line for line in queue if line.severity == severity] for severity in SEVERITIES)
    return {line for level in by_level for line in level[:_SHOWN]}


def _in_turns(lines: list[_LogLine], owner: Callable[[_LogLine], Hashable]) -> list[_LogLine]:
    """Each owner's first line, then each owner's second, and so on."""
    counts: Counter[Hashable] = Counter()
    turns = {}
    for line in lines:
        counts[owner(line)] += 1
        turns[line] = counts[owner(line)]
    return sorted(lines, key=turns.__getitem__)


def annotated_file(report: Report) -> str:
    """The text file that annotations and code scanning attach findings to, as a path from the working folder.

    It is the model's config if that is inside the folder, and else one of the project's own files.
    """
    candidates = []
    if path := local_path(report.source):
        folder = path if path.is_dir() else path.parent
        candidates = [folder / "config.json", *(folder / file for file in report.files[:1])]
    here = Path.cwd()
    for candidate in (*candidates, here / "pyproject.toml", here / "README.md"):
        inside = candidate.parent.resolve() / candidate.name
        if inside.is_relative_to(here) and inside.is_file():
            return inside.relative_to(here).as_posix()
    return "config.json"


def _escape(text: str) -> str:
    return safe_for_logs(text).replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _command(severity: Severity, message: str, **properties: str) -> str:
    listed = ",".join(
        f"{key}={_escape(value).replace(':', '%3A').replace(',', '%2C')}" for key, value in properties.items()
    )
    return f"::{_LEVELS[severity]} {listed}::{_escape(message)}"
