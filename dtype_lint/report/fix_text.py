"""What `fix` prints."""

import json
from collections.abc import Iterator

from dtype_lint.numerics.formats import FP16
from dtype_lint.report.fold import fold_names
from dtype_lint.report.full import cause_blocks, finding_blocks, heading, row_lines
from dtype_lint.report.reference import outputs_in_words
from dtype_lint.report.style import Style, safe_for_logs
from dtype_lint.report.summary import CODE, Row, headline, skipped_parts, title
from dtype_lint.results.findings import Finding, Report
from dtype_lint.results.fix import FixResult, LeftOut, OutputCheck
from dtype_lint.results.repairs import (
    AddTensor,
    Edit,
    Invert,
    Multiply,
    MultiplyField,
    Rename,
    Repair,
    SetJson,
    SetValues,
)
from dtype_lint.util.text import counted, number, printable, ratio, some

_MAX_JSON_CHARACTERS = 200
_LEFT_OUT: dict[LeftOut, str] = {
    "copy": "other copies of the weights, which were not repaired",
    "outside": "links and names that lead outside the model",
    "broken-link": "links that lead nowhere",
}


def render_fix(result: FixResult, style: Style) -> str:
    blocks = [[style.paint(title(result.before), "bold")]]
    blocks += [_repair(repair, result.outcome == "planned", style) for repair in result.repairs]
    if result.remaining:
        blocks.append([style.paint("Not repaired", "bold")])
        blocks += (finding_blocks if style.verbose else cause_blocks)(result.remaining, style)
    blocks.append([*heading(*_outcome(result), style), *row_lines(_summary(result, verbose=style.verbose), style)])
    return safe_for_logs("\n\n".join("\n".join(block) for block in blocks) + "\n")


def _repair(repair: Repair, in_full: bool, style: Style) -> list[str]:
    rows = [
        Row("basis", repair.basis),
        Row("adds", repair.added_error),
        *(Row("remark", remark) for remark in repair.remarks),
    ]
    rows = [Row(row.label, printable(row.text)) for row in rows if row.text]
    edits = "\n".join(_edit_lines(repair.edits)) if in_full or style.verbose else _edit_counts(repair.edits)
    return [*heading(repair.kind, printable(repair.summary), style), *row_lines([Row("edits", edits), *rows], style)]


def _edit_counts(edits: list[Edit]) -> str:
    tensors = {edit.tensor for edit in edits if not isinstance(edit, SetJson)}
    keys = [f"{'.'.join(edit.path)} in {edit.file}" for edit in edits if isinstance(edit, SetJson)]
    return printable(some([*([counted(len(tensors), "tensor")] if tensors else []), *keys], 4))


def _edit_lines(edits: list[Edit]) -> Iterator[str]:
    """The same edit of the same tensor in several layers takes one line."""
    by_action: dict[str, list[str]] = {}
    for edit in edits:
        subject = f"{'.'.join(edit.path)} in {edit.file}" if isinstance(edit, SetJson) else edit.tensor
        by_action.setdefault(_action(edit), []).append(subject)
    for action, subjects in by_action.items():
        yield from (f"{name}: {printable(action)}" for name in fold_names(subjects))


def _action(edit: Edit) -> str:
    match edit:
        case Multiply():
            part = (
                edit.stripes
                and f" (positions {edit.stripes.start} to {edit.stripes.stop - 1} of each {edit.stripes.period})"
            )
            return f"{_times(edit.factor)}{part or ''}{f', as {edit.offset:g} + weight' if edit.offset else ''}"
        case MultiplyField():
            return f"{_times(edit.factor)} in its {edit.key}"
        case Invert():
            return "take the reciprocal"
        case SetValues():
            return f"replace {counted(len(edit.positions), 'value')}"
        case Rename():
            return f"rename to end in {edit.to.rpartition('.')[2]}"
        case AddTensor():
            return "add"
        case SetJson():
            text = json.dumps(edit.value)
            return f"set to {text}" if len(text) <= _MAX_JSON_CHARACTERS else "write anew"
    raise AssertionError(f"{type(edit).__name__} should have been resolved into plain edits")


def _times(factor: float) -> str:
    return f"multiply by {factor:g}" if factor >= 1 else f"divide by {1 / factor:g}"


def _outcome(result: FixResult) -> tuple[str, str]:
    folder = printable(result.output_dir)
    errors = sum(finding.severity == "error" for finding in result.remaining)
    match result.outcome:
        case "written" if errors:
            return "fail", f"wrote {folder}, which still has {counted(errors, 'error')}"
        case "written" if _is_untried_rescale(result):
            return "unverified", f"wrote {folder}, but its values were not measured, so it may still overflow"
        case "written" if result.unverified:
            return "unverified", f"wrote {folder}, but not all of it could be confirmed"
        case "written":
            return "repaired", f"wrote {folder}"
        case "planned":
            return "dry run", "nothing was written or verified"
        case "rejected":
            return "fail", f"the repair was not kept, and nothing was written. {result.rejected_because}"
    if not result.remaining:
        before = result.before
        is_sure = before.verdict == "pass" or (before.measured and not (before.silenced or result.not_run))
        conclusion = "nothing needs repair" if is_sure else "this check found nothing to repair"
        return "unchanged", f"{conclusion}, so nothing was written"
    hint = " without --unsafe-fixes" if any(repair.kind == "estimate" for repair in result.before.repairs) else ""
    return "fail" if errors else "unchanged", f"nothing here can be repaired{hint}, so nothing was written"


def _is_untried_rescale(result: FixResult) -> bool:
    """With no measurement, a divisor only makes the stored values fit."""
    after = result.after
    if result.outcome != "written" or after is None or after.measured or after.verdict == "pass":
        return False
    return any(repair.kind == "rescale" for repair in result.repairs)


def _summary(result: FixResult, *, verbose: bool) -> Iterator[Row]:
    after = result.after
    yield Row("before" if after else "source", _state(result.before, result.not_run))
    if after:
        yield Row("after", _state(after, result.not_run))
    if result.before.config:
        yield Row("config", printable(result.before.config))
    several = len({check.after for check in result.output_checks}) > 1
    yield from (Row("outputs", _moved(check, names_stage=several, verbose=verbose)) for check in result.output_checks)
    # Without a comparison of outputs, these sentences are all that shows the repair to be right.
    shows_confirmed = verbose or all(check.outputs.not_compared for check in result.output_checks)
    if shows_confirmed:
        yield from (Row("confirmed", sentence) for sentence in result.confirmed)
    yield from (Row("in doubt", sentence) for sentence in result.unverified)
    last = after if after and result.outcome == "written" else result.before
    yield from (Row("skipped", part) for part in skipped_parts(last))
    if _is_partly_measured(last, result.not_run):
        yield Row("not run", printable(f"{some(result.not_run)}, so values there may overflow"))
    for name, question in last.questions.items():
        if question.state == "open":
            yield Row(name, f"open: {printable(question.reason)}")
    for reason, words in _LEFT_OUT.items():
        if files := [file for file, why in result.left_out_because.items() if why == reason]:
            yield Row("left out", printable(f"{words}: {some(files, 6)}"))
    if result.unchecked_files:
        words = "weights that were neither checked nor repaired. Delete any that hold this model again"
        yield Row("copied", printable(f"{words}: {some(result.unchecked_files, 6)}"))
    if result.removed_cards:
        removed = f"The source's table was taken out of {printable(some(result.removed_cards))}."
        yield Row("card", f"{removed} Run dtype-lint card on the copy to write a new one.")
    if result.outcome == "planned" and any(repair.kind != "rescale" for repair in result.repairs):
        yield Row("remark", "The real run checks the model again after these edits, and may repair or report more.")
    command = next((question.command for question in last.questions.values() if question.command), None)
    if _is_untried_rescale(result) and last.probe_can_help:
        yield Row("next", "Run fix again with --probe, which measures the values.")
    elif last.verdict == "unproven" and command:
        tried = "Only a few inputs were tried. To run many more" if last.measured else "No input was tried. To run many"
        yield Row("next", f"{tried} through the model:\n{CODE}{printable(command)}")
    if result.outcome == "unchanged" and not result.remaining and last.target in ("bf16", "fp32"):
        yield Row("next", f"This is the result for {last.target}. To look for overflows in fp16, add --target fp16.")
    if result.confirmed and not shows_confirmed:
        yield Row("more", f"--verbose adds each edit and {counted(len(result.confirmed), 'further confirmation')}")


def _is_partly_measured(report: Report, not_run: list[str]) -> bool:
    return bool(not_run and report.measured and report.measured.peak) and report.questions["overflow"].state == "open"


def _state(report: Report, not_run: list[str]) -> str:
    state = f"{report.verdict}: {headline(report)}"
    measured = report.measured
    values = [measured.peak.value] if measured and measured.peak and measured.headroom else []
    findings = (finding for cause in report.findings for finding in cause.with_folded())
    values += [abs(finding.value) for finding in findings if finding.value and _adds_a_peak(finding, report)]
    bounds = [layer.peak for layer in report.layers if layer.kind == "bound"]
    if values and _is_partly_measured(report, not_run):
        what, peak = "Of the values that were measured, the largest is", max(values)
    elif values:
        what, peak = "Its largest value is", max(values)
    elif bounds and report.verdict == "pass":
        what, peak = "No value can exceed", max(bounds)
    else:
        return state
    room = f"{ratio(peak / FP16.max)} the fp16 limit" if peak > FP16.max else f"{ratio(FP16.max / peak)} headroom"
    if peak <= FP16.max and report.run and report.measured is report.run:
        room += printable(report.run.in_parts)
    return f"{state}. {what} {number(peak)}, which is {room}."


def _adds_a_peak(finding: Finding, report: Report) -> bool:
    """Beside a measured peak, only a value that is known to overflow says more than that peak does."""
    return finding.limit == FP16.max and (finding.severity == "error" or not report.measured)


def _moved(check: OutputCheck, *, names_stage: bool, verbose: bool) -> str:
    outputs = check.outputs
    start = f"after the {check.after}: " if names_stage else ""
    start += f"{printable(check.component)}: " if check.component else ""
    start += f"as in {check.served_by}: " if check.served_by else ""
    if outputs.relative_error is None:
        return start + outputs_in_words(outputs)
    how = "through the probe" if outputs.compared_by == "probe" else "in the run"
    percent = outputs.relative_error * 100
    amount = "less than 0.001" if 0 < percent < 0.001 else f"{percent:.0f}" if percent >= 10 else f"{percent:.2g}"
    moved = f"moved by {amount}% {how} (tolerance {check.tolerance:.0%})"
    if verbose:
        return f"{start}{moved}; {outputs_in_words(outputs)}"
    return start + moved + ("" if outputs.psnr is None else f"; {outputs.agreement_in_words}")
