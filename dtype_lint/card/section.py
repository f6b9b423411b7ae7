"""Writing the card's section."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator

from dtype_lint.card.lines import DIGEST, DTYPES, END, REMEDY, START
from dtype_lint.card.options import LOCAL, OWN_INPUTS
from dtype_lint.card.remedy import what_to_do
from dtype_lint.card.stamp import Stamp, StatedOptions
from dtype_lint.report.advice import expected_error
from dtype_lint.report.markdown import escape, table
from dtype_lint.report.reference import figure_lines, outputs_in_words, weights_in_words
from dtype_lint.report.summary import assumptions, eager_warning, grounds, intermediate_values, skipped_parts
from dtype_lint.results.findings import Report
from dtype_lint.util.text import counted, ratio
from dtype_lint.version import __version__

_COLUMNS = ["Dtype", "Verdict", "Reason", "Headroom", "How it was checked"]
_LEGEND = "A verdict is about overflow, NaN and broken scales, and not about accuracy."
_HEADROOM = " Headroom is the fp16 limit divided by the largest value that the sample inputs produced."
_SOURCES = {
    "base": "The verdicts are for this adapter as merged into this model",
    "reference": "The verdicts include a comparison with this model",
}


def make_section(reports: list[Report], options: StatedOptions, public: Callable[[str], str]) -> str:
    """`public` takes the author's local paths out of a text."""
    remedies = {report.target: what_to_do(report, options, public) for report in reports}
    rows = [
        (
            DTYPES[report.target],
            f"**{'not tried' if report.not_tried else report.verdict}**",
            escape(public(_reason(report) + eager_warning(report)))
            + (REMEDY + remedies[report.target] if remedies[report.target] else ""),
            _headroom(report),
            _method(report),
        )
        for report in reports
    ]
    legend = _LEGEND + (_HEADROOM if any(_headroom(report) != "-" for report in reports) else "")
    probed = " with `--probe`" if options.get("probe") else ""
    blocks = [
        "## Dtype compatibility",
        "\n".join(table(_COLUMNS, rows)),
        *_option_sentences(options),
        "\n".join(f"- {dtypes}: {escape(public(note))}" for dtypes, note in _qualifications(reports)),
        f"{legend}\nChecked by dtype-lint {__version__}{probed}. {DIGEST}{reports[0].digest}`",
    ]
    text = "\n\n".join(filter(None, blocks))
    stamp = Stamp.of(text.split("\n"), options)
    return f"{START}\n{text}\n{stamp.comment()}\n{END}\n"


def _option_sentences(options: StatedOptions) -> Iterator[str]:
    if deployment := [f"`--{name} {shlex.quote(str(options[name]))}`" for name in ("gpu", "engine") if name in options]:
        yield f"The verdicts are for serving with {' and '.join(deployment)}."
    if isinstance(globs := options.get("keep_fp32"), list):
        quoted = ", ".join(f"`{glob}`" for glob in globs)
        yield f"The verdicts hold only if these modules run in fp32 (`--keep-fp32`): {quoted}"
    if options.get("attention") == "eager":
        yield "The verdicts are for eager attention (`--attention eager`)."
    if options.get("norms") == "fp16":
        yield "The verdicts are for norms that are computed in fp16 (`--norms fp16`)."
    for name, sentence in _SOURCES.items():
        if isinstance(source := options.get(name), str):
            where = ", on the author's disk" if source.startswith(LOCAL) else ""
            yield f"{sentence} (`--{name}`): `{source.removeprefix(LOCAL)}`{where}"
    if isinstance(changes := options.get("rules"), list):
        yield f"The verdicts use the author's own rules (`--rules`): {escape('; '.join(changes))}."
    if flags := [f"`--{name}`" for name in OWN_INPUTS if name in options]:
        yield f"The author's own inputs were run as well ({', '.join(flags)})."


def _qualifications(reports: list[Report]) -> Iterator[tuple[str, str]]:
    """What a reader must know to rely on the verdicts: each thing once, with the dtypes that it is about."""
    dtypes: dict[str, list[str]] = defaultdict(list)
    in_table = {_faults(report) for report in reports if not report.not_tried}
    for report in reports:
        notes = [f"Not checked: {part}" for part in skipped_parts(report)] + report.remarks
        if report.reference and report.reference.weights:
            notes.append(f"Against the reference: {weights_in_words(report.reference.weights)}")
        if report.reference and report.reference.outputs:
            notes.append(f"Outputs against the reference: {outputs_in_words(report.reference.outputs)}")
        if not report.not_tried:
            notes = assumptions(report) + notes
        elif (faults := _faults(report)) and faults not in in_table:
            notes.insert(0, f"The files themselves get the verdict {report.verdict}: {faults}")
        notes += [expected_error(report.advice)] if report.advice else []
        if report.advice and report.advice.outputs:
            notes.append(f"Predicted outputs: {'; '.join(figure_lines(report.advice.outputs, 'before quantizing'))}.")
        for note in dict.fromkeys(notes):
            dtypes[note].append(DTYPES[report.target])
    for note, names in dtypes.items():
        yield "All dtypes" if len(names) == len(DTYPES) else ", ".join(names), note


def _faults(report: Report) -> str:
    serious = [finding.message for finding in report.findings if finding.severity != "note"]
    return "".join(serious[:1]) + (f", and {len(serious) - 1:,} more" if len(serious) > 1 else "")


def _reason(report: Report) -> str:
    if reason := report.not_tried or _faults(report):
        return reason
    if reasons := [question.reason for question in report.questions.values() if question.state == "open"]:
        return "no fault found, but " + "; ".join(dict.fromkeys(reasons))
    if report.quantized_as and report.limit is None:
        return f"already quantized as {', '.join(report.quantized_as)}, and no fault was found in its scales"
    return grounds(report)


def _headroom(report: Report) -> str:
    measured = report.measured
    headroom = measured.headroom if measured and report.target == "fp16" else None
    if headroom is None or headroom <= 1:
        return "-" if headroom is None else "none"
    return ratio(headroom) + (" with fused attention, none with eager" if eager_warning(report) else "")


def _method(report: Report) -> str:
    if report.not_tried:
        return "-"
    tensors, proved = report.coverage.tensors, report.coverage.sites.proved
    read = "every stored value" if tensors.read == tensors.total else f"{tensors.read:,} of {tensors.total:,} tensors"
    steps = [f"read {read}"]
    if report.quantized_as:
        steps.append("checked the quantization scales")
    elif report.limit is None:
        steps.append("simulated the quantization")
    if proved:
        steps.append(f"proved that {intermediate_values(proved)} cannot overflow")
    if report.probe and report.probe.inputs and (report.target == "fp16" or report.quantized_as):
        steps.append(f"ran {counted(len(report.probe.inputs), 'sample input')}")
    elif report.run and report.run.inputs and (report.target in ("fp16", "bf16") or report.quantized_as):
        run = report.run
        steps.append(f"ran {counted(run.tokens, 'token') if run.deep else counted(len(run.inputs), 'short input')}")
    return ", ".join(steps)
