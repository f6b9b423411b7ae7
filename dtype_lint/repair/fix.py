"""From a source to a repaired and verified folder."""

from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from copy import copy
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from dtype_lint.checkpoint.fix_record import RECORD_FILE
from dtype_lint.collect.digest import MAX_THREADS
from dtype_lint.collect.downloads import Downloads
from dtype_lint.collect.reading import survey
from dtype_lint.collect.survey import Survey
from dtype_lint.errors import UsageError
from dtype_lint.knowledge.repairs import repair_facts
from dtype_lint.numerics.targets import Target
from dtype_lint.reference import open_reference
from dtype_lint.repair.checked import Checked
from dtype_lint.repair.concrete_edits import with_concrete_edits
from dtype_lint.repair.plan.rescale import TOO_LARGE
from dtype_lint.repair.verify.confirm import confirm_corrections
from dtype_lint.repair.verify.dependents import broken_dependent
from dtype_lint.repair.verify.same_outputs import new_fault, verify_outputs
from dtype_lint.repair.verify.verification import Verification
from dtype_lint.repair.write.draft import Draft
from dtype_lint.repair.write.record import RecordBuilder
from dtype_lint.repair.write.twins import twin_files
from dtype_lint.results.findings import VERDICTS, Finding, Report
from dtype_lint.results.fix import FixResult
from dtype_lint.results.repairs import Repair
from dtype_lint.settings.options import Setup
from dtype_lint.util.threads import workers
from dtype_lint.version import __version__

# One repair can uncover the need for another, as when a fused layer overflows in two of its parts.
_MAX_ROUNDS = 3
# Repairs, by their positions in the report's list of repairs. A finding refers to its repair by that position.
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
    before = min(checked, key=_worst_first)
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
        repairer = _Repairer(before, output, downloads, drafts)
        # Corrections come first, because a rescale is planned on the values that they put right.
        repairer.correct(corrections, unsafe=unsafe)
        if not repairer.verification.rejection:
            repairer.rescale()
        verification, contents = repairer.verification, repairer.drafts[0].contents
        done = partial(
            result, after=repairer.current.report, repairs=repairer.repairs, output_checks=verification.output_checks
        )
        if verification.rejection:
            return done(outcome="rejected", rejected_because=verification.rejection, remaining=unrepaired)
        surveyed.checkpoint.store.confirm_unchanged()
        repairer.drafts[-1].keep(surveyed.setup.progress)
        left_out = contents.left_out | repairer.drafts[-1].contents.left_out
        return done(
            outcome="written",
            remaining=_remaining(repairer.current.report),
            not_run=before.parts_not_run(left_out),
            left_out=list(left_out),
            left_out_because=left_out,
            unchecked_files=[contents.names[file] for file in contents.unchecked],
            removed_cards=repairer.drafts[0].removed_cards,
            confirmed=verification.confirmed,
            unverified=verification.unverified,
        )


class _Repairer:
    """Writes a draft for the corrections and another for the rescales. `current` is the latest, once checked."""

    def __init__(self, source: Checked, output: Path, downloads: Downloads, cleanup: ExitStack) -> None:
        self.current = source
        self.repairs: list[Repair] = []
        self.verification = Verification()
        self.drafts: list[Draft] = []
        self._source = source.survey.checkpoint.source
        self._setup = source.survey.setup.for_a_copy(self._source)
        self._output = output
        self._downloads = downloads
        self._cleanup = cleanup
        # One core is left for the writing.
        hashers = cleanup.enter_context(workers(min(max(self._setup.jobs - 1, 1), MAX_THREADS)))
        self._record = RecordBuilder(source.survey, source.target, hashers)

    def correct(self, plan: _Plan, *, unsafe: bool) -> None:
        if plan:
            start = self.current
            made, modules = self._write(plan, partial(_corrections, unsafe=unsafe))
            verify_outputs(start, self.current, made, self.verification)
            confirm_corrections(start, self.current, made, modules, self.verification)

    def rescale(self) -> None:
        if plan := _rescales(self.current):
            start = self.current
            made, _ = self._write(plan, _rescales, twin_files(start.survey.checkpoint, list(plan.values())))
            self.verification.reject(broken_dependent(start.survey, made))
            verify_outputs(start, self.current, made, self.verification)
            self.verification.reject(new_fault(start, self.current))

    def _write(
        self, plan: _Plan, further: Callable[[Checked], _Plan], twins: Collection[str] = ()
    ) -> tuple[list[Repair], set[str]]:
        """Write a new draft. Returns the repairs that were made, and the modules of the findings that they remove."""
        made, modules = list[Repair](), set[str]()
        draft = self._cleanup.enter_context(Draft(self._output, self._source))
        self.drafts.append(draft)
        for _ in range(_MAX_ROUNDS):
            made += plan.values()
            modules.update(finding.module for finding in self.current.faults() if finding.repair in plan)
            edits = [edit for repair in plan.values() for edit in repair.edits]
            draft.write(self.current.survey.checkpoint, edits, self._setup.progress, twins)
            draft.add_file(RECORD_FILE, self._record.with_repairs([*self.repairs, *made], draft.path))
            self.current = self._check(draft.path)
            if not (plan := further(self.current)):
                break
        self.repairs += made
        return made, modules

    def _check(self, folder: Path) -> Checked:
        """The progress bar and the report name the output folder, and not the hidden draft that becomes it."""
        target, setup = self.current.target, copy(self._setup)
        setup.progress = lambda label, total: self._setup.progress(label.replace(str(folder), str(self._output)), total)
        surveyed = survey(str(folder), [target], setup, open_reference, downloads=self._downloads)
        named = replace(surveyed, checkpoint=replace(surveyed.checkpoint, source=str(self._output)))
        return replace(Checked.of(named, target), survey=surveyed)


def _worst_first(checked: Checked) -> tuple[int, bool]:
    """Of several targets, `fix` repairs for the one with the worst verdict, and then prefers one that runs in fp16."""
    return VERDICTS.index(checked.report.verdict), not checked.target.is_narrow


def _corrections(checked: Checked, *, unsafe: bool) -> _Plan:
    kinds = ("correction", "estimate") if unsafe else ("correction",)
    plan = {position: repair for position, repair in enumerate(checked.report.repairs) if repair.kind in kinds}
    return with_concrete_edits(plan, checked)


def _rescales(checked: Checked) -> _Plan:
    return {position: repair for position, repair in enumerate(checked.report.repairs) if repair.kind == "rescale"}


def _remaining(report: Report, repaired: Collection[int] = ()) -> list[Finding]:
    """The errors and warnings that the repairs at these positions will leave.

    When a finding is repaired, those that were folded under it are listed in its place. But an overflow that was
    measured with damaged scales says nothing of the repaired model, so it is left out.
    """
    left: list[Finding] = []
    is_measured_again = False
    for finding in report.findings:
        if finding.repair not in repaired:
            left.append(finding)
        elif finding.rule in repair_facts().damage:
            is_measured_again = True
            left += (effect for effect in finding.folded if effect.not_repairable and effect.rule not in TOO_LARGE)
        else:
            left += finding.folded
    if is_measured_again:
        left = [finding for finding in left if finding.rule not in TOO_LARGE or finding.not_repairable]
    return [finding for finding in left if finding.severity != "note" and finding.repair not in repaired]
