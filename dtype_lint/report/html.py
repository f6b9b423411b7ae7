"""One self-contained page, with no script and no network use. The markup is in `templates/`."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice

from jinja2 import Environment, PackageLoader, StrictUndefined
from msgspec import Struct
from msgspec.structs import replace

from dtype_lint.report import advice, brief, several, summary
from dtype_lint.report.chart import Chart, channel_chart, layer_chart
from dtype_lint.report.error_grid import error_grids
from dtype_lint.report.fold import first_groups
from dtype_lint.report.style import Style, safe_for_logs
from dtype_lint.report.summary import CODE, Row
from dtype_lint.results.findings import Finding, Report, Run
from dtype_lint.util.text import counted, printable

_MAX_CHANNEL_CHARTS = 4
_MAX_LAYER_BARS = 160
_FLAG = re.compile(r"(?<![\w-])(--[a-z][\w-]{0,30})")
# A name divides after a slash or a dot, but not at the dots of a range, as in {0..3}.
_BETWEEN_PARTS = re.compile(r"(?<=[^.]\.)(?!\.)|(?<=/)")


class Figure(Struct, frozen=True):
    heading: str
    chart: Chart
    caption: str
    has_limit: bool = True
    # A bound that is past the limit is no fault, so it is not drawn as one.
    is_bound: bool = False


def render(run: Run, style: Style) -> str:
    environment = Environment(
        loader=PackageLoader("dtype_lint.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        printable=printable, around_flags=_FLAG.split, name_parts=_BETWEEN_PARTS.split, paragraphs=_paragraphs
    )
    environment.globals.update(
        advice=advice,
        brief=brief,
        summary=summary,
        first_groups=first_groups,
        further_rows=_further_rows,
        own_findings=_own_findings,
    )
    sources: dict[str, list[Report]] = {}
    for report in run.reports:
        sources.setdefault(printable(report.source), []).append(report)
    names = [*sources, *(printable(failure.source) for failure in run.unchecked)]
    page = environment.get_template("report.html.jinja").render(
        run=run,
        subject=names[0] if len(names) == 1 else counted(len(names), "source"),
        table=several.verdict_table(run) if several.has_several(run) else None,
        sections=_sections(run),
        figures={source: _figures(reports) for source, reports in sources.items()},
        # The targets of one source have the same weights and the same reference.
        grids={source: error_grids(reports[0]) for source, reports in sources.items()},
        advisories={source: _advisories(reports) for source, reports in sources.items()},
        digests={source: _digest(reports[0]) for source, reports in sources.items()},
        command=style.command,
        date=datetime.now(UTC),
    )
    # A CI runner obeys ##[ anywhere in a log. The entity hides it, and leaves a command that holds it as it is.
    return safe_for_logs(page.replace("##", "#&#35;").encode("ascii", "xmlcharrefreplace").decode())


def _is_aside(finding: Finding) -> bool:
    """An advisory that warns decides the verdict, so it stands with the faults. The others follow the charts."""
    return finding.evidence == "advisory" and finding.severity == "note"


def _own_findings(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if not _is_aside(finding)]


def _advisories(reports: Sequence[Report]) -> list[Finding]:
    findings = (finding for report in reports for finding in report.findings)
    return list({(finding.rule, finding.message): finding for finding in findings if _is_aside(finding)}.values())


def _sections(run: Run) -> list[several.Section]:
    reports = [replace(report, findings=_own_findings(report)) for report in run.reports]
    if several.has_several(run) or not reports:
        return several.sections(reports)
    causes, rest = brief.causes(reports[0].findings)
    return [several.Section("", causes, [*[Row("more", rest)] * bool(rest), *brief.brief_rows(reports[0])])]


def _further_rows(report: Report) -> list[Row]:
    """The rows of the long report that say something which the short one does not."""
    said = {line for row in brief.brief_rows(report) for line in row.text.split("\n")}
    return [row for row in summary.summary_rows(report) if not said.issuperset(row.text.split("\n"))]


def _figures(reports: Sequence[Report]) -> list[Figure]:
    """The bar charts of one source. What its targets have in common is drawn once."""
    figures: list[Figure] = []
    # Where any target is held to the fp16 limit, its chart of the layers serves for the others too.
    with_layers = [report for report in reports if report.layers]
    if with_layers:
        figures.append(_layer_figure(max(with_layers, key=_computes_in_fp16)))
    firsts = {group.first.message: group.first for report in reports for group in first_groups(report.findings)[0]}
    caption = "Each bar is the largest value of its channels."
    channels = (
        Figure(f"The channels of {printable(finding.module)}", chart, caption)
        for finding in firsts.values()
        if (chart := channel_chart(finding))
    )
    return [*figures, *islice(channels, _MAX_CHANNEL_CHARTS)]


def _computes_in_fp16(report: Report) -> bool:
    # A format for the weights is asked about overflow only if the model then computes in fp16.
    return report.target == "fp16" or brief.is_asked(report, "overflow")


def _layer_figure(report: Report) -> Figure:
    chart = layer_chart(report.layers, _MAX_LAYER_BARS)
    if report.layers[0].kind == "bound":
        caption = "A bar past the limit is no fault by itself: these worst cases are usually far above any real value."
        return Figure("Upper bound on the values in each layer", chart, caption, is_bound=True)
    caption = "Layers are in the order that they run."
    return Figure("Largest value measured in each layer", chart, caption, has_limit=_computes_in_fp16(report))


def _digest(report: Report) -> str:
    if report.digest:
        return f"{CODE}sha256:{report.digest}"
    if report.incomplete or report.coverage.partial:
        return "There is no digest, because only a part was read."
    return "There is no digest, because the weights were not hashed. In Python, check with digest=True."


def _paragraphs(text: str) -> Iterator[tuple[bool, str]]:
    """Each with whether it is code. A program's lines stay together, and a command stands alone, to be copied whole."""
    for block in re.split(rf"\n(?!{CODE})|\n(?={CODE}dtype-lint )", text):
        words, *code = ["", *block.split("\n")] if block.startswith(CODE) else block.split("\n")
        if words:
            yield False, printable(words)
        if code:
            yield True, "\n".join(printable(line.removeprefix(CODE)) for line in code)
