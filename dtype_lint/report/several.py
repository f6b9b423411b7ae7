"""Several reports side by side: what they share is said once, and one table decides between them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from dtype_lint.report import brief
from dtype_lint.report.advice import size_in_words
from dtype_lint.report.reference import figure_lines
from dtype_lint.report.summary import Row, served_as, stored_formats
from dtype_lint.results.findings import VERDICTS, Report, Run, Verdict
from dtype_lint.util.text import listing, printable, ratio, some


class Section(Struct, frozen=True):
    """What holds for some of the reports."""

    title: str
    causes: list[brief.Cause] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)


def has_several(run: Run) -> bool:
    return len(run.reports) + len(run.unchecked) > 1


def sections(reports: Sequence[Report]) -> list[Section]:
    rows = {index: _rows(report) for index, report in enumerate(reports)}
    classes = [("What holds for every source", list(rows))]
    # Where a source has several reports, its name alone would not say which of them a row is about.
    is_ambiguous = len({report.source for report in reports}) < len(reports)
    alike: dict[tuple[Verdict, str], list[int]] = defaultdict(list)
    for index, report in sorted(enumerate(reports), key=lambda entry: VERDICTS.index(entry[1].verdict)):
        way = f" under {report.target}{f' on {report.gpu}' if report.gpu else ''}"
        alike[report.verdict, way if is_ambiguous else ""].append(index)
    for (verdict, way), members in alike.items():
        sources = dict.fromkeys(printable(reports[index].source) for index in members)
        classes.append((f"{some(list(sources))}{way} ({verdict})", members))
    across_sources = []
    for title, members in classes:
        if len({reports[index].source for index in members}) > 1:
            shared = [row for row in rows[members[0]] if all(row in rows[index] for index in members)]
            rows |= {index: [row for row in rows[index] if row not in shared] for index in members}
            across_sources.append(Section(title, rows=shared))
    by_source = defaultdict(list)
    for index, report in enumerate(reports):
        by_source[report.source].append((report, rows[index]))
    everything = [*(section for source in by_source.values() for section in _of_source(source)), *across_sources[::-1]]
    return [section for section in everything if section.causes or section.rows]


def _of_source(reports: Sequence[tuple[Report, list[Row]]]) -> Iterator[Section]:
    """A section for each set of targets that have something in common, the largest first."""
    holders: dict[brief.Cause | Row, dict[int, None]] = defaultdict(dict)
    first_seen: dict[brief.Cause, brief.Cause] = {}
    for index, (report, rows) in enumerate(reports):
        causes, rest = brief.causes(brief.shown_findings(report))
        for cause in causes:
            # The commands in the remedies differ by their target, although the fault is the same.
            holders[first_seen.setdefault(replace(cause, remedies=()), cause)][index] = None
        for row in [Row("more", rest), *rows] if rest else rows:
            holders[row][index] = None
    by_members = defaultdict(list)
    for entry, indices in holders.items():
        by_members[tuple(indices)].append(entry)
    for members in sorted(by_members, key=lambda members: (-len(members), members)):
        entries = by_members[members]
        yield Section(
            _title([reports[index][0] for index in members]),
            [entry for entry in entries if isinstance(entry, brief.Cause)],
            [entry for entry in entries if isinstance(entry, Row)],
        )


def _rows(report: Report) -> list[Row]:
    """The table holds the estimate. It has no room for its spread, nor for what is still to do."""
    rows = [row for row in brief.brief_rows(report) if row.label != "estimate"]
    if report.advice and report.advice.outputs:
        rows.append(Row("estimate", "\n".join(figure_lines(report.advice.outputs, "before quantizing"))))
    if report.verdict == "pass" and (step := brief.still_to_do(report)):
        rows.append(Row("next", f"{step}."))
    return rows


def _title(reports: Sequence[Report]) -> str:
    first = reports[0]
    if len(reports) == 1:
        return f"{printable(first.source)} {served_as(first)}"
    stored = f" ({stored_formats(first)})" if first.quantized_as else ""
    if len({report.gpu for report in reports}) > 1:
        ways = listing([f"{report.target} on {report.gpu}" for report in reports])
    else:
        ways = listing([report.target for report in reports]) + (f" on {first.gpu}" if first.gpu else "")
    return printable(f"{first.source}{stored} under {ways}")


def verdict_table(run: Run) -> list[list[str]]:
    """The header, and a row for each report. A column that tells the reader nothing is left out."""
    rows = [_cells(report, run.reports) for report in run.reports]
    rows += [{"verdict": "error", "source": failure.source, "why": "not checked"} for failure in run.unchecked]
    columns = ["verdict"]
    columns += [name for name in ("source", "gpu") if len({row[name] for row in rows if name in row}) > 1]
    columns += [name for name in ("target", "size", "KL", "weight error", "why") if any(row.get(name) for row in rows)]
    return [columns, *([printable(row.get(name) or "-") for name in columns] for row in rows)]


def _cells(report: Report, reports: Sequence[Report]) -> dict[str, str]:
    divergence, error = _kl_divergence(report), _weight_error(report)
    stored = stored_formats(report)
    return {
        "verdict": report.verdict,
        "source": report.source,
        "gpu": report.gpu or "",
        "target": f"{stored} in {report.target}" if stored else report.target,
        "size": size_in_words(report.weight_bytes) if report.weight_bytes else "",
        "KL": "" if divergence is None else f"{divergence:.3g}",
        "weight error": "" if error is None else f"{error:.1%}",
        "why": _why(report, reports) + "; overflows fp16" * bool(report.fp16_command),
    }


def _kl_divergence(report: Report) -> float | None:
    """What quantizing would give, or else what it gave."""
    if report.advice and report.advice.outputs:
        return report.advice.kl_divergence
    return report.reference.outputs.kl_divergence if report.reference and report.reference.outputs else None


def _weight_error(report: Report) -> float | None:
    """What quantizing would do to the median matrix, or else what it did."""
    if report.advice:
        return report.advice.median_error
    return report.reference.weights.median_error if report.reference and report.reference.weights else None


def _why(report: Report, reports: Sequence[Report]) -> str:
    if report.incomplete:
        return "incomplete check"
    if rules := list(dict.fromkeys(finding.rule for finding in report.findings if finding.severity != "note")):
        return some(rules, 1)
    if report.not_tried:
        return f"{report.target} was not tried"
    if report.passes_with_baseline:
        return "the baseline accepts its faults"
    if report.verdict == "unproven":
        names = brief.open_questions(report)
        why = f"open: {', '.join(names)}" if names else "a fault is silenced"
        return "; ".join(filter(None, (why, _trade_off(report, reports))))
    if report.coverage.sites.probed and report.measured and report.measured.headroom:
        return f"{ratio(report.measured.headroom)} headroom on the inputs that were tried"
    return _trade_off(report, reports) or (
        "no input can overflow" if report.coverage.sites.proved else "no fault found"
    )


def _trade_off(report: Report, reports: Sequence[Report]) -> str | None:
    """How a format compares with the one that changes the same source's weights least."""
    rivals = {
        other.target: other.advice
        for other in reports
        if other.source == report.source and other.advice and other.verdict != "fail"
    }
    if report.advice is None or len(rivals) < 2:
        return None
    target, best = min(rivals.items(), key=lambda rival: rival[1].median_error)
    if target == report.target or not best.median_error:
        return "closest to the original" if target == report.target else None
    saved = 1 - report.advice.quantized_bytes / best.quantized_bytes
    size = "as large as" if abs(saved) < 0.005 else f"{abs(saved):.0%} {'smaller' if saved > 0 else 'larger'} than"
    if report.advice.kl_divergence and best.kl_divergence:
        return f"{size} {target}, with {ratio(report.advice.kl_divergence / best.kl_divergence)} its KL divergence"
    return f"{size} {target}, with {report.advice.median_error / best.median_error:.1f}x its error"
