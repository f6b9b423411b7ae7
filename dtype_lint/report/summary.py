"""The words that every format for people shares. Control characters in them are already spelled out."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from dtype_lint.numerics.targets import TARGETS
from dtype_lint.report.fold import FindingGroup, consequences, fold_names
from dtype_lint.report.reference import figure_lines, outputs_by_model_in_words, weights_in_words
from dtype_lint.results.findings import SEVERITIES, VERDICTS, ProbeSummary, Report, RunSummary
from dtype_lint.util.text import counted, listing, number, printable, ratio, some

# Within a row's text, a line that starts with this is code to paste, and is not wrapped as prose.
CODE = "  "
ADVISORIES = "Faults that others reported for this model family, GPU or engine. None is ruled out unless it says so."
_MAX_SKIP_REASONS = 8
_MAX_LISTED = 40


class Row(Struct, frozen=True):
    label: str
    text: str
    # Each line is an address from a rule file. Text from a checkpoint is never made into a link.
    links: bool = False


def plain_lines(rows: Iterable[Row]) -> str:
    return "\n".join(f"{row.label}: {row.text}" for row in rows)


def intermediate_values(count: int) -> str:
    """What the code and the JSON call sites: the tensors that a forward pass computes."""
    return counted(count, "intermediate value")


def title(report: Report) -> str:
    at = f" at {report.revision[:8]}" if report.revision else ""
    return f"{printable(report.source)}{at} {served_as(report)}"


def stored_formats(report: Report) -> str:
    """Empty for a checkpoint that is not quantized."""
    return printable("+".join(report.quantized_as).upper())


def served_as(report: Report) -> str:
    """The words that follow a source's name: what the checkpoint is, and how it will run."""
    target, stored = TARGETS[report.target], stored_formats(report)
    if stored:
        form = f"({stored}, computed in {target.name})" if target.computes else f"({stored}) under {target.name}"
    else:
        form = f"if quantized to {target.name}" if target.element else f"under {target.name}"
    return f"{form} on {printable(report.gpu)}" if report.gpu else form


def headline(report: Report) -> str:
    """The counts of findings, and what a pass rests on. It quotes nothing, so no format needs to escape it."""
    parts = [counted(report.count(severity), severity) for severity in SEVERITIES if report.count(severity)]
    if report.verdict in ("pass", "unproven"):
        parts.insert(0, grounds(report))
    if report.silenced:
        parts.append(f"{report.silenced:,} silenced")
    partial = " (only some tensors were read)" if report.coverage.partial else ""
    incomplete = "INCOMPLETE CHECK, " if report.incomplete else ""
    return incomplete + ", ".join(parts) + partial + eager_warning(report)


def eager_warning(report: Report) -> str:
    """A clause to end a verdict with, if it holds only for fused attention."""
    score = report.measured.score_overflow if report.measured else None
    return f"; eager attention would overflow, with scores of {number(score)}" if score else ""


def grounds(report: Report) -> str:
    """What a verdict of pass or unproven rests on."""
    sites = report.coverage.sites
    nothing = f"no {'other ' * bool(report.silenced)}fault found"
    if report.incomplete:
        return f"{nothing} in what was read"
    if report.not_tried:
        return f"{nothing}, but {report.target} itself was not tried"
    if report.verdict == "unproven":
        return f"{nothing}, but not everything is proved"
    if sites.probed:
        fused = " with fused attention" if eager_warning(report) else ""
        return f"nothing overflows{fused} on the inputs that were tried"
    if sites.proved:
        return "proved for every input"
    fits = "no other fault in any stored value" if report.silenced else "every stored value fits"
    is_no_model = "files" in report.questions and report.questions["files"].state == "not-asked"
    return f"{fits} (these tensors are no known model, so only their values were checked)" if is_no_model else fits


def assumptions(report: Report) -> list[str]:
    """What the verdict takes for granted. A failure stands whatever was assumed, so it has none."""
    return [] if report.verdict == "fail" else [printable(sentence) for sentence in report.assumptions]


def finding_rows(group: FindingGroup, *, brief: bool = False) -> Iterator[Row]:
    finding = group.first
    pattern = f" (pattern {finding.pattern})" if finding.pattern else ""
    texts = {
        "where": group.where,
        "repeats": group.repeats,
        "rule": finding.rule + pattern,
        "evidence": f"{finding.evidence}. {finding.how}".strip(),
        "effect": "" if brief else finding.effect,
        "related": consequences(group.findings),
        "fix": finding.fix,
        "no repair": f"dtype-lint fix cannot repair it. {finding.not_repairable}" if finding.not_repairable else "",
    }
    yield from (Row(label, "\n".join(map(printable, text.split("\n")))) for label, text in texts.items() if text)
    if finding.sources and not brief:
        yield Row("see", "\n".join(map(printable, finding.sources)), links=True)


def summary_rows(report: Report) -> Iterator[Row]:
    coverage, sites = report.coverage, report.coverage.sites
    if report.incomplete:
        yield Row("stopped", printable(f"{report.incomplete}. There may be more faults than are shown."))
    yield from question_rows(report)
    if report.target_reason:
        yield Row("target", printable(f"{report.target}: {report.target_reason}"))
    if report.config:
        yield Row("config", printable(report.config))
    if report.components:
        yield Row("models", component_verdicts(report))
    layouts = f", quantized as {printable(', '.join(report.quantized_as))}" if report.quantized_as else ""
    yield Row("read", f"{coverage.tensors.read:,} of {counted(coverage.tensors.total, 'tensor')}{layouts}")
    if report.not_tried:
        yield Row("not tried", printable(report.not_tried))
    if sites.proved or coverage.patterns:
        patterns = f" (patterns: {', '.join(coverage.patterns)})" if coverage.patterns else ""
        yield Row("proved", f"{intermediate_values(sites.proved)} cannot overflow on any input{patterns}")
    if report.reference and report.reference.weights:
        yield Row("against", printable(report.reference.source))
        yield Row("weights", weights_in_words(report.reference.weights))
    if report.reference:
        yield from (Row("outputs", text) for text in outputs_by_model_in_words(report.reference))
    yield from _run_rows(report)
    yield from _probe_rows(report)
    if sites.flagged:
        yield Row("flagged", f"{intermediate_values(sites.flagged)} with a finding")
    yield from _unproven_rows(report)
    yield from (Row("skipped", part) for part in skipped_parts(report) or ["nothing"])
    yield from leave_unquantized_rows(report)
    yield from (Row("remark", printable(remark)) for remark in report.remarks)
    if assumed := assumptions(report):
        yield Row("caveats", "\n".join(assumed))
    yield from next_rows(report)


def next_rows(report: Report) -> Iterator[Row]:
    """The commands to run next."""
    if report.fp16_command:
        yield Row("fp16", f"{fp16_warning(report)} To see the remedy:\n{CODE}{printable(report.fp16_command)}")
    if report.verdict == "unproven":
        for command in dict.fromkeys(filter(None, (question.command for question in report.questions.values()))):
            closes = [name for name, question in report.questions.items() if question.command == command]
            advice = f"To settle what is open about {' and '.join(closes)}, run many inputs through the model:"
            yield Row("next", f"{advice}\n{CODE}{printable(command)}")


def fp16_warning(report: Report) -> str:
    peak = report.measured.peak if report.measured else None
    return f"It would overflow in fp16{f', since its values reach {number(peak.value)}' if peak else ''}."


def question_rows(report: Report) -> Iterator[Row]:
    for name, question in report.questions.items():
        if question.faults:
            rest = f"; also open: {question.reason}" if question.state == "open" else ""
            yield Row(name, printable(f"{counted(question.faults, 'fault')} found{rest}"))
        elif question.state != "not-asked":
            yield Row(name, printable(f"open: {question.reason}" if question.state == "open" else question.reason))


def component_verdicts(report: Report) -> str:
    """The models under each verdict, worst first."""
    models = report.components
    named = {verdict: [model.name for model in models if model.verdict == verdict] for verdict in VERDICTS}
    return printable("; ".join(f"{verdict}: {some(names, 12)}" for verdict, names in named.items() if names))


def _run_rows(report: Report) -> Iterator[Row]:
    run = report.run
    if run is None or (report.probe and report.probe.inputs):
        return
    if run.inputs:
        count = counted(len(run.inputs), "input" if run.deep else "short input")
        rounded = f", with {listing(run.rounded)}" if run.rounded else ""
        inputs = f"{count} in float32{rounded}: {printable(some(run.inputs, 2))}"
        yield Row("ran", inputs if run.rank is None else f"{inputs}; {_rank_in_words(run.rank)}")
        if figures := deep_figures(run):
            yield Row("quality", "\n".join(figures))
        if run.deep and report.coverage.sites.probed:
            yield Row("probed", f"{intermediate_values(report.coverage.sites.probed)} stayed in range")
        yield from _peak_rows(run)
        if run.peak and run.parts:
            yield Row("covers", printable(listing(run.parts)))
        yield from unreached_rows(run)
    yield from (Row("remark", printable(remark)) for remark in run.remarks)
    yield from (Row("not run", printable(reason)) for reason in run.not_run)


def deep_figures(run: RunSummary) -> list[str]:
    if run.rounding:
        first, *rest = figure_lines(run.rounding, "without that rounding")
        return [f"from rounding activations: {first}", *rest]
    return [f"perplexity {run.perplexity:,.1f} on the texts that were run"] if run.perplexity else []


def _rank_in_words(rank: float) -> str:
    if rank <= 1:
        return "on the easiest text, its first choice of token is usually right"
    return f"on the easiest text, the right token is usually among its first {math.ceil(rank):,} choices"


def _peak_rows(measured: ProbeSummary | RunSummary) -> Iterator[Row]:
    headroom = measured.headroom
    if peak := measured.peak:
        channel = "" if peak.channel is None else f", channel {peak.channel}"
        room = f"; {ratio(headroom)} headroom below the fp16 limit" if headroom and headroom > 1 else ""
        room += ", but none for the scores of eager attention" if room and measured.score_overflow else ""
        yield Row(
            "peak", printable(f"{number(peak.value)} in {peak.module or 'the model'}{channel}, on {peak.input}{room}")
        )


def _probe_rows(report: Report) -> Iterator[Row]:
    probe, probed = report.probe, report.coverage.sites.probed
    if probe is None or not probe.inputs:
        return
    tried = f"{counted(len(probe.inputs), 'input')}: {printable(some(probe.inputs, 4))}"
    yield Row("probed", f"{intermediate_values(probed)} stayed in range on {tried}" if probed else tried)
    yield from _peak_rows(probe)
    yield from unreached_rows(probe)


def unreached_rows(measured: ProbeSummary | RunSummary) -> Iterator[Row]:
    for noun, names, why in (
        ("expert", measured.unreached_experts, "no input was routed to"),
        ("weight", measured.unused_weights if isinstance(measured, ProbeSummary) else [], "no input used"),
    ):
        if names:
            yield Row("not run", f"{counted(len(names), noun)} that {why}: {some(fold_names(names))}")


def _unproven_rows(report: Report) -> Iterator[Row]:
    coverage = report.coverage
    if coverage.unproven_sites:
        values, names = intermediate_values(coverage.sites.unproven), some(fold_names(coverage.unproven_sites))
        yield Row("unproven", f"{values} whose overflow could not be ruled out: {names}")
        yield from (Row("because", printable(reason)) for reason in list(coverage.unproven_reasons)[:2])
    if coverage.uncovered:
        weights, names = counted(len(coverage.uncovered), "weight"), some(fold_names(coverage.uncovered), 2)
        yield Row("unproven", f"no pattern covers {weights}, so the values computed there were not checked: {names}")


def skipped_parts(report: Report) -> list[str]:
    """What was not checked and why, with one entry for each reason."""
    by_reason = defaultdict(list)
    for skipped in report.coverage.skipped:
        by_reason[skipped.reason].append(skipped.name)
    parts = []
    for reason, names in list(by_reason.items())[:_MAX_SKIP_REASONS]:
        count = f" ({len(names):,} in all)" if len(names) > 1 else ""
        parts.append(f"{some(fold_names(names))}{count}: {printable(reason)}")
    if len(by_reason) > _MAX_SKIP_REASONS:
        parts.append(f"more parts, for {counted(len(by_reason) - _MAX_SKIP_REASONS, 'other reason')}")
    return parts


def leave_unquantized_rows(report: Report) -> Iterator[Row]:
    serious = [finding for finding in report.findings if finding.severity != "note"]
    leave = list(dict.fromkeys(module for finding in serious for module in finding.keep_unquantized))
    if 0 < len(leave) <= _MAX_LISTED:
        advice = "Every module to leave unquantized, as a list for your quantizer:"
        yield Row("fix", f"{advice}\n{CODE}ignore: {json.dumps(leave)}")
    elif leave:
        yield Row("fix", f"Leave these modules unquantized: {some(fold_names(leave), 6)}")
