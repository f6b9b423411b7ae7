"""From a source to a repaired and verified folder."""

from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from dtype_lint.checkpoint.fix_record import RECORD_FILE
from dtype_lint.collect.downloads import Downloads
from dtype_lint.collect.reading import survey
from dtype_lint.collect.survey import Survey
from dtype_lint.errors import UsageError
from dtype_lint.knowledge.repairs import repair_facts
from dtype_lint.numerics.targets import Target
from dtype_lint.reference import open_reference
from dtype_lint.repair.checked import Checked
from dtype_lint.repair.estimate.edits import resolved
from dtype_lint.repair.plan.rescale import TOO_LARGE
from dtype_lint.repair.verify.confirm import confirm_corrections
from dtype_lint.repair.verify.dependents import broken_dependent
from dtype_lint.repair.verify.outcome import Outcome
from dtype_lint.repair.verify.same_outputs import new_fault, verify_outputs
from dtype_lint.repair.write.draft import Draft
from dtype_lint.repair.write.record import Record
from dtype_lint.results.findings import VERDICTS, Finding, Report
from dtype_lint.results.fix import FixResult
from dtype_lint.results.repairs import Repair
from dtype_lint.settings.options import Setup
from dtype_lint.version import __version__

# One repair can uncover the need for another, as when a fused layer overflows in two of its parts.
_MAX_ROUNDS = 3
# Repairs by their places in the report that offers them.
_Plan = dict[int, Repair]


def fix_source(
    source: str, output: Path, targets: list[Target], setup: Setup, *, unsafe: bool, dry_run: bool
) -> FixResult:
    if setup.base:
        raise UsageError(
            "fix does not take --base, because it repairs stored weights. "
            "Merge the adapter with PEFT's merge_and_unload, save the model, and run fix on that."
        )
    Draft(output, source)  # refuses an unusable folder before anything is read
    with closing(Downloads(setup, writes_copy=not dry_run)) as downloads:
        surveyed = survey(source, targets, setup, open_reference, downloads=downloads)
        return _fix(surveyed, output, downloads, unsafe=unsafe, dry_run=dry_run)


def _fix(surveyed: Survey, output: Path, downloads: Downloads, *, unsafe: bool, dry_run: bool) -> FixResult:
    checked = (Checked.of(surveyed, target) for target in surveyed.targets)
    before = min(checked, key=lambda one: (VERDICTS.index(one.report.verdict), not one.target.is_narrow))
    result = partial(
        FixResult,
        schema_version=1,
        tool_version=__version__,
        output_dir=str(output),
        before=before.report,
        not_run=before.parts_not_run(),
    )
    unrepaired = _remaining(before.report)
    corrections, rescales = _corrections(before, unsafe=unsafe), _rescales(before)
    planned = corrections | rescales
    if not planned:
        return result(outcome="unchanged", remaining=unrepaired)
    if obstacle := broken_dependent(surveyed, list(rescales.values())):
        return result(
            outcome="rejected", repairs=list(planned.values()), rejected_because=obstacle, remaining=unrepaired
        )
    if dry_run:
        return result(outcome="planned", repairs=list(planned.values()), remaining=_remaining(before.report, planned))

    with ExitStack() as drafts:
        job = _Job(before, output, downloads, drafts)
        # Corrections come first, because a rescale is planned on the values that they put right.
        job.correct(corrections, unsafe=unsafe)
        if not job.outcome.rejection:
            job.rescale()
        outcome, contents = job.outcome, job.drafts[0].contents
        done = partial(result, after=job.current.report, repairs=job.repairs, output_checks=outcome.output_checks)
        if outcome.rejection:
            return done(outcome="rejected", rejected_because=outcome.rejection, remaining=unrepaired)
        surveyed.checkpoint.store.confirm_unchanged()
        job.drafts[-1].keep()
        return done(
            outcome="written",
            remaining=_remaining(job.current.report),
            left_out=list(contents.left_out),
            left_out_because=contents.left_out,
            unchecked_files=[contents.names[file] for file in contents.unchecked],
            removed_cards=job.drafts[0].removed_cards,
            confirmed=outcome.confirmed,
            unverified=outcome.unverified,
        )


class _Job:
    def __init__(self, source: Checked, output: Path, downloads: Downloads, cleanup: ExitStack) -> None:
        self.current = source
        self.repairs: list[Repair] = []
        self.outcome = Outcome()
        self.drafts: list[Draft] = []
        self._source = source.survey.checkpoint.source
        self._setup = source.survey.setup.for_a_copy(self._source)
        self._output = output
        self._downloads = downloads
        self._cleanup = cleanup
        self._record = Record(source.survey, source.target)

    def correct(self, plan: _Plan, *, unsafe: bool) -> None:
        if plan:
            start = self.current
            made, modules = self._write(plan, partial(_corrections, unsafe=unsafe))
            verify_outputs(start, self.current, made, self.outcome)
            confirm_corrections(start, self.current, made, modules, self.outcome)

    def rescale(self) -> None:
        if plan := _rescales(self.current):
            start = self.current
            made, _ = self._write(plan, _rescales)
            self.outcome.reject(broken_dependent(start.survey, made))
            verify_outputs(start, self.current, made, self.outcome)
            self.outcome.reject(new_fault(start, self.current))

    def _write(self, plan: _Plan, further: Callable[[Checked], _Plan]) -> tuple[list[Repair], set[str]]:
        """Write a new draft, and give the repairs that it got and the modules of the findings that they remove."""
        made, modules = list[Repair](), set[str]()
        draft = self._cleanup.enter_context(Draft(self._output, self._source))
        self.drafts.append(draft)
        for _ in range(_MAX_ROUNDS):
            made += plan.values()
            modules.update(finding.module for finding in self.current.faults() if finding.repair in plan)
            edits = [edit for repair in plan.values() for edit in repair.edits]
            draft.write(self.current.survey.checkpoint, edits, self._setup.progress)
            draft.add_file(RECORD_FILE, self._record.with_repairs([*self.repairs, *made], draft.path))
            self.current = self._check(draft.path)
            if not (plan := further(self.current)):
                break
        self.repairs += made
        return made, modules

    def _check(self, folder: Path) -> Checked:
        target = self.current.target
        surveyed = survey(str(folder), [target], self._setup, open_reference, downloads=self._downloads)
        # The report names the output folder, and not the hidden draft that becomes it.
        named = replace(surveyed, checkpoint=replace(surveyed.checkpoint, source=str(self._output)))
        return replace(Checked.of(named, target), survey=surveyed)


def _corrections(checked: Checked, *, unsafe: bool) -> _Plan:
    kinds = ("correction", "estimate") if unsafe else ("correction",)
    plan = {place: repair for place, repair in enumerate(checked.report.repairs) if repair.kind in kinds}
    return resolved(plan, checked.survey)


def _rescales(checked: Checked) -> _Plan:
    return {place: repair for place, repair in enumerate(checked.report.repairs) if repair.kind == "rescale"}


def _remaining(report: Report, places: Collection[int] = ()) -> list[Finding]:
    """What is left after the repairs at these places. An effect takes the place of a cause that is repaired.

    Values that were measured on damaged scales say nothing of the repaired model, so their findings are left out.
    """
    left: list[Finding] = []
    is_measured_again = False
    for finding in report.findings:
        if finding.repair not in places:
            left.append(finding)
        elif finding.rule in repair_facts().damage:
            is_measured_again = True
            left += (each for each in finding.folded if each.not_repairable and each.rule not in TOO_LARGE)
        else:
            left += finding.folded
    if is_measured_again:
        left = [finding for finding in left if finding.rule not in TOO_LARGE or finding.not_repairable]
    return [finding for finding in left if finding.severity != "note" and finding.repair not in places]
