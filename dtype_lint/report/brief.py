"""The words of the short report: can it ship, what is wrong, and what to type. They are free of control characters."""

import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from dtype_lint.numerics.formats import FP16
from dtype_lint.report import summary
from dtype_lint.report.advice import size_in_words
from dtype_lint.report.chart import has_terminal_chart
from dtype_lint.report.fold import FindingGroup, by_cause, consequences, first_groups
from dtype_lint.report.reference import figure_lines
from dtype_lint.report.summary import CODE, Row
from dtype_lint.results.findings import SEVERITIES, Finding, ReferenceSummary, Report, Severity
from dtype_lint.results.questions import Question, QuestionName
from dtype_lint.util.text import counted, listing, number, printable, ratio

# A full stop within quotes, as in a user's prompt, ends no sentence.
_FIRST_SENTENCE = re.compile(r"""(?>(?<!\w)'[^']*'|"[^"]*"|.)*?(?:[.!?](?=\s)|$)""", re.DOTALL)
_AMPLE_HEADROOM = 2


class Cause(Struct, frozen=True):
    """One fault, however many modules have it."""

    severity: Severity
    rule: str
    message: str
    # Paragraphs on how it is known, what it does and where else it is.
    facts: tuple[str, ...]
    # The best remedies. A line that starts with CODE is the code of the remedy above it.
    remedies: tuple[str, ...]


def causes(findings: Iterable[Finding]) -> tuple[list[Cause], str]:
    """Worst first, and a sentence on the rest if there are too many to read."""
    groups, rest = first_groups(findings, by_cause)
    return [_cause(group) for group in groups], rest


def _cause(group: FindingGroup) -> Cause:
    finding = group.first
    if finding.severity == "note":
        # An advisory is a note when it may not apply, and `how` says when it does.
        facts = [finding.how if finding.evidence == "advisory" else ""]
    else:
        facts = [f"{_first_sentence(finding.how)} {_first_sentence(finding.effect)}".strip()]
    if others := len(group.findings) - 1:
        facts.append(f"{others:,} more like it{f', all in {group.where}' if group.where else ''}.")
    if related := consequences(group.findings):
        facts.append(f"{related}.")
    remedies = [] if finding.severity == "note" else [line for remedy in _best_remedies(finding) for line in remedy]
    if finding.not_repairable and finding.severity != "note":
        remedies.append(f"dtype-lint fix cannot repair it. {finding.not_repairable}")
    paragraphs, lines = tuple(map(printable, filter(None, facts))), tuple(map(printable, remedies))
    return Cause(finding.severity, finding.rule, printable(finding.message), paragraphs, lines)


def _first_sentence(text: str) -> str:
    match = _FIRST_SENTENCE.match(text)
    return match.group() if match else text


def _remedies(finding: Finding) -> list[list[str]]:
    """Each is a line of words, and then its lines of code."""
    remedies: list[list[str]] = []
    for line in filter(None, finding.fix.split("\n")):
        if remedies and line.startswith(CODE):
            remedies[-1].append(line)
        else:
            remedies.append([line])
    return remedies


def _best_remedies(finding: Finding) -> list[list[str]]:
    """The first, the second if it has no code, and the one that `dtype-lint fix` carries out."""
    return [
        [words, *code]
        for place, (words, *code) in enumerate(_remedies(finding))
        if place == 0 or (place == 1 and not code) or (code and code[0].startswith(f"{CODE}dtype-lint fix "))
    ]


def shown_findings(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if not finding.for_unnamed_hardware]


def conclusion(report: Report) -> str:
    """What follows the verdict and the title. It quotes nothing, so no format needs to escape it."""
    if report.verdict == "fail":
        words = f"{_counts(report)}, so do not ship it as it is"
    elif report.verdict == "warn":
        words = f"{_counts(report)} to act on or rule out before you ship it"
    elif report.verdict == "unproven" and not (report.incomplete or report.not_tried):
        words = _why_unproven(report)
    elif report.verdict == "pass" and not report.not_tried and is_asked(report, "files"):
        words = _what_a_pass_means(report)
    else:
        words = summary.grounds(report)
    return "INCOMPLETE CHECK, " * bool(report.incomplete) + words + summary.eager_warning(report)


def _what_a_pass_means(report: Report) -> str:
    """A pass is about faults, and must not be taken for a word on accuracy or on another dtype."""
    if report.fp16_command:
        return "no fault found, but do not serve it in fp16"
    if report.advice:
        return f"its weights fit the format. {still_to_do(report)}"
    if report.quantized_as:
        return f"no fault found. {still_to_do(report)}"
    return "no fault found, and nothing is left open"


def still_to_do(report: Report) -> str | None:
    """What a pass of a quantized model, or of one that is yet to be, leaves to the user."""
    if report.advice:
        return "Check the export once it is made"
    return "Test its accuracy before you ship it" if report.quantized_as else None


def _counts(report: Report) -> str:
    serious = (severity for severity in SEVERITIES if severity != "note" and report.count(severity))
    return " and ".join(counted(report.count(severity), severity) for severity in serious)


def open_questions(report: Report) -> list[str]:
    return [name for name, question in report.questions.items() if question.state == "open"]


def _why_unproven(report: Report) -> str:
    if report.passes_with_baseline:
        return "it still has the faults that your baseline accepts, but no new one"
    count = len(open_questions(report))
    still_open = f"{counted(count, 'question')} {'is' if count == 1 else 'are'} open"
    if report.silenced:
        return f"no fault found besides what is silenced{f', and {still_open}' if count else ''}"
    return f"no fault found, but {still_open}" if count else summary.grounds(report)


def is_asked(report: Report, name: QuestionName) -> bool:
    return name in report.questions and report.questions[name].state != "not-asked"


def brief_rows(report: Report) -> Iterator[Row]:
    """A row for each question that applies, then all that limits the verdict, and then what to run next."""
    if report.incomplete:
        yield Row("stopped", printable(f"{report.incomplete}. There may be more faults than are shown."))
    answers = list(answer_rows(report))
    yield from answers
    if report.advice:
        size, error = size_in_words(report.advice.quantized_bytes), report.advice.median_error
        lines = [f"about {size}, with each matrix of weights changed by about {error:.1%}"]
        if report.advice.outputs:
            lines += figure_lines(report.advice.outputs, "before quantizing")
        yield Row("estimate", "\n".join(lines))
    if report.components:
        yield Row("models", summary.component_verdicts(report))
    if report.target_reason and (report.gpu or report.engine):
        yield Row("target", printable(f"{report.target}: {report.target_reason}"))
    if report.config:
        yield Row("config", printable(report.config))
    if report.silenced:
        yield Row("findings", f"{report.silenced:,} silenced by your baseline or your choice of rules")
    said = " ".join(row.text for row in answers)
    yield from (row for row in _gap_rows(report) if row.text not in said)
    yield from summary.leave_unquantized_rows(report)
    remarks = [*(report.run.remarks if report.run and report.measured is report.run else ()), *report.remarks]
    yield from (Row("remark", printable(remark)) for remark in remarks)
    yield from (Row("caveat", sentence) for sentence in summary.assumptions(report))
    yield from summary.next_rows(report)


def _gap_rows(report: Report) -> Iterator[Row]:
    if report.not_tried:
        yield Row("not tried", printable(report.not_tried))
    yield from (Row("skipped", part) for part in summary.skipped_parts(report))
    if report.probe and report.probe.inputs:
        yield from summary.unreached_rows(report.probe)
    elif report.run and report.verdict != "fail" and is_asked(report, "files"):
        yield from summary.unreached_rows(report.run)
        yield from (Row("not run", printable(reason)) for reason in report.run.not_run)


def answer_rows(report: Report) -> Iterator[Row]:
    """Each question that applies, with its answer and its figure."""
    for name, question in report.questions.items():
        if question.faults or question.state != "not-asked":
            figures = _reference_figures(report.reference) if name == "reference" and report.reference else []
            # With a reference, its figures say more.
            if name == "output" and report.run and not (report.reference or report.advice):
                figures = summary.deep_figures(report.run)
            yield Row(name, "\n".join(map(printable, [_answer(report, name, question), *figures])))


def _answer(report: Report, name: QuestionName, question: Question) -> str:
    if name == "reference" and report.reference:
        if question.state == "closed" and not question.faults:
            return f"no fault found against {report.reference.source}"
        return f"{_state(report, question)} (against {report.reference.source})"
    if name == "overflow":
        return _overflow_answer(report, question)
    if name == "output" and question.state == "closed" and not question.faults:
        if report.advice:
            return f"{question.reason} before it is quantized"
        if "overflow" in report.questions and report.questions["overflow"].faults:
            return f"{question.reason} in fp32"
    return _state(report, question)


def _state(report: Report, question: Question) -> str:
    if not question.faults:
        return f"open: {question.reason}" if question.state == "open" else question.reason
    silenced = " and silenced" if report.verdict == "unproven" else ""
    # What else is open matters only once the errors are gone.
    rest = f"; also open: {question.reason}" if question.state == "open" and report.verdict != "fail" else ""
    return f"{counted(question.faults, 'fault')} found{silenced}{rest}"


def _overflow_answer(report: Report, question: Question) -> str:
    state, measured, coverage = _state(report, question), report.measured, report.coverage
    if not (measured and measured.peak and measured.headroom):
        return state
    if question.faults and measured.headroom > _AMPLE_HEADROOM:
        return state  # The fault was not measured, so this figure would seem to deny it.
    if question.faults or measured.headroom <= 1:
        return f"{state}. Values reach {number(measured.peak.value)}, and the limit is {number(FP16.max)}"
    if question.state == "closed" and not coverage.sites.probed:
        return state
    tried, parts = counted(len(measured.inputs), "input"), ""
    if (run := report.run) and measured is run:
        counts = [counted(count, kind) for kind, count in {"token": run.tokens, **run.media}.items() if count]
        tried, parts = listing(counts) or tried, printable(run.in_parts)
    seen = f"no overflow on {tried}, with {ratio(measured.headroom)} headroom{parts}"
    if question.state == "closed":
        return f"{seen}. Other inputs can go higher"
    if question.command and not (coverage.skipped or coverage.uncovered):
        return f"open: {seen}, but other inputs can go higher"
    unchecked = f"; what {counted(len(coverage.uncovered), 'weight')} compute was not checked"
    is_unsaid = coverage.uncovered and coverage.sites.unproven
    return f"{state}{unchecked if is_unsaid else ''}. In what was run: {seen}"


def _reference_figures(reference: ReferenceSummary) -> list[str]:
    """A line for each model whose outputs were compared. The error of the weights follows the last."""
    lines = []
    by_model = reference.outputs_by_model or ({"": reference.outputs} if reference.outputs else {})
    for model, outputs in by_model.items():
        if not outputs.not_compared:
            first, *rest = figure_lines(outputs, "in the reference")
            lines += [f"{model}: {first}" if model else first, *rest]
    if reference.weights and reference.weights.median_error is not None:
        lines[-1:] = ["; ".join([*lines[-1:], f"weights differ by {reference.weights.median_error:.1%}"])]
    return lines


def hidden_rows(reports: Sequence[Report]) -> Iterator[Row]:
    """A count of what --verbose adds."""
    findings = (finding for report in reports for finding in report.findings)
    advisories = len({finding.rule for finding in findings if finding.for_unnamed_hardware})
    groups = [group for report in reports for group in by_cause(report.findings) if group.first.severity != "note"]
    remedies = sum(len(_remedies(group.first)) - len(_best_remedies(group.first)) for group in groups)
    charts = sum(map(has_terminal_chart, reports))
    rankings = sum(bool(report.advice and report.advice.ranking) for report in reports)
    parts = ["the evidence"] if groups else []
    if remedies:
        parts.append(f"{remedies:,} more {'remedy' if remedies == 1 else 'remedies'}")
    if charts:
        parts.append(counted(charts, "chart"))
    if rankings:
        parts.append(f"{counted(rankings, 'list')} of modules that are best left unquantized")
    if advisories:
        noun = "advisory" if advisories == 1 else "advisories"
        parts.append(f"{advisories:,} {noun} for hardware or runtimes that you did not name")
    if parts:
        yield Row("more", f"--verbose adds {listing(parts)}")
