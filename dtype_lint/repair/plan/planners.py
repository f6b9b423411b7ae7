"""Giving each reported finding its repair, and the command that carries it out."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from dtype_lint.collect.facts import Facts
from dtype_lint.collect.survey import Survey
from dtype_lint.judge.commands import command_line
from dtype_lint.repair.plan.offer import Answer, NoRepair
from dtype_lint.repair.plan.suggested_folder import suggested_folder
from dtype_lint.results.findings import Finding, Report
from dtype_lint.results.repairs import Recalibrate, Repair

Planner = Callable[[Facts, Sequence[Finding]], Iterable[Answer]]


def _planners() -> tuple[Planner, ...]:
    """The last two need to know which findings the others repair."""
    # Most reports have no finding, so they need not wait for these imports.
    from dtype_lint.repair.plan import ignore_lists, index, recalibration, rescale, scale_conventions, scale_estimates

    return index.plan, ignore_lists.plan, scale_conventions.plan, scale_estimates.plan, recalibration.plan, rescale.plan


def with_repairs(report: Report, survey: Survey, facts: Facts) -> Report:
    # `fix` edits stored tensors, and a merged model has none of its own.
    if not report.findings or facts.failure or survey.setup.base:
        return report
    checkpoint, target = survey.checkpoint, facts.target
    output = suggested_folder(checkpoint.source, target)
    command = command_line("fix", checkpoint, target, survey.setup, "--output-dir", output)
    flat = [finding for cause in report.findings for finding in cause.with_folded()]
    repairs: list[Repair] = []
    changed = list(flat)
    for planner in _planners():
        for answer in planner(facts, list(changed)):
            if isinstance(answer, NoRepair):
                for position in answer.findings:
                    changed[position] = replace(flat[position], not_repairable=answer.reason)
                continue
            advice = _advice(answer.repair, command)
            for position in answer.findings:
                remedies = f"{advice}\n{_as_alternative(flat[position].fix)}".strip()
                changed[position] = replace(flat[position], repair=len(repairs), fix=remedies)
            repairs.append(answer.repair)
    return replace(report, findings=list(_folded_again(report.findings, iter(changed))), repairs=repairs)


def _advice(repair: Repair, command: str) -> str:
    if repair.kind == "rescale":
        return f"This writes a copy that has the same outputs and fits:\n  {command}"
    if repair.kind == "correction":
        return f"This writes a corrected copy:\n  {command}"
    if any(isinstance(edit, Recalibrate) for edit in repair.edits):
        return f"This writes a copy that is calibrated again, on built-in texts:\n  {command} --unsafe-fixes"
    return f"This writes a copy with estimated scales, which adds some error:\n  {command} --unsafe-fixes"


def _as_alternative(remedies: str) -> str:
    """A rule's remedies start with an instruction, which now comes second."""
    return remedies and f"Or {remedies[0].lower()}{remedies[1:]}"


def _folded_again(reported: Sequence[Finding], changed: Iterator[Finding]) -> Iterator[Finding]:
    for finding in reported:
        cause = next(changed)
        yield replace(cause, folded=[next(changed) for _ in finding.folded]) if finding.folded else cause
