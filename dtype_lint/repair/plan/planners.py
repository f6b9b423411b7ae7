"""Giving each reported finding its repair, and the command that carries it out."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from dtype_lint.collect.facts import Facts
from dtype_lint.collect.survey import Survey
from dtype_lint.judge.commands import command_line
from dtype_lint.repair.plan.offer import Answer, NoRepair
from dtype_lint.repair.plan.suggested_folder import suggested_folder
from dtype_lint.results.findings import Finding, Report
from dtype_lint.results.repairs import Repair

Planner = Callable[[Facts, Sequence[Finding]], Iterable[Answer]]


def _planners() -> tuple[Planner, ...]:
    """The rescale comes last, because it needs to know which findings the others repair."""
    # Most reports have no finding, so they need not wait for these imports.
    from dtype_lint.repair.plan import ignore_lists, index, rescale, scale_conventions, scale_estimates

    return index.plan, ignore_lists.plan, scale_conventions.plan, scale_estimates.plan, rescale.plan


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
                finding = flat[position]
                changed[position] = replace(finding, repair=len(repairs), fix=f"{finding.fix}\n{advice}".strip())
            repairs.append(answer.repair)
    return replace(report, findings=list(_folded_again(report.findings, iter(changed))), repairs=repairs)


def _advice(repair: Repair, command: str) -> str:
    if repair.kind == "estimate":
        return f"To repair it with an estimate: {repair.summary} This writes such a copy:\n  {command} --unsafe-fixes"
    return f"To repair it: {repair.summary} This writes a repaired copy:\n  {command}"


def _folded_again(reported: Sequence[Finding], changed: Iterator[Finding]) -> Iterator[Finding]:
    for finding in reported:
        cause = next(changed)
        yield replace(cause, folded=[next(changed) for _ in finding.folded]) if finding.folded else cause
