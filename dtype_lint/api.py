"""Checking and repairing a source, and rendering the result. Nothing here or below prints."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Unpack, get_args

from dtype_lint import report as formats
from dtype_lint.collect.reading import survey
from dtype_lint.collect.survey import IncompleteSurvey, Survey
from dtype_lint.errors import SourceError, UsageError
from dtype_lint.judge.judgement import early_findings, judge
from dtype_lint.numerics.targets import Target, parse_target
from dtype_lint.reference import open_reference
from dtype_lint.repair.plan.planners import with_repairs
from dtype_lint.report.style import Style
from dtype_lint.results.findings import MAX_KL, VERDICTS, FailOn, Report, Run, SourceFailure
from dtype_lint.results.fix import FixResult
from dtype_lint.settings.options import (
    OUTPUT_FORMATS,
    Options,
    Setup,
    Strings,
    StrPath,
    check_revision,
    check_values,
    parts_of,
    setups_for,
)
from dtype_lint.util.urls import without_secrets
from dtype_lint.util.validation import choice
from dtype_lint.version import __version__


class IncompleteCheckError(SourceError):
    """Reading a source failed midway."""

    # What was found, for the target with the worst verdict.
    report: Report


class SourceCheck(NamedTuple):
    """One source, with its options parsed."""

    source: str
    targets: list[Target]
    # One for each GPU.
    setups: list[Setup]


def check(source: StrPath, target: str | None = None, **options: Unpack[Options]) -> Report:
    """Check one checkpoint against one target.

    `source` is a folder, a safetensors file, an index, a Hub repo id, or a URL of the Hub, a file or a bucket.
    With no `target`, the dtype is the one that `gpu` and `engine` imply, or else the checkpoint's own. A `gpu`
    with no `engine` can imply several. The report with the worst verdict is then returned; `check_all`
    returns them all.

    Raises DtypeLintError when the check cannot be done. Faults in the model are findings, not exceptions.
    If reading fails midway, it is an IncompleteCheckError, whose `report` holds what was found.
    """
    address = os.fspath(source)
    targets, setup = _one_target(target), setup_for(address, options)
    _require_divergence(setup, targets)
    reports = _check_source(SourceCheck(address, targets, [setup]), only_source=True)
    worst = min(reports, key=lambda report: VERDICTS.index(report.verdict))
    if worst.incomplete is not None:
        error = IncompleteCheckError(worst.incomplete)
        error.report = worst
        raise error
    if problem := _untested_limit(reports):
        raise SourceError(problem)
    return worst


def check_all(sources: StrPath | Iterable[StrPath], targets: Strings = (), **options: Unpack[Options]) -> Run:
    """Check each source against each target, on each GPU, with one scan for each source.

    A source that cannot be read goes into `Run.errors`, and the others are still checked.
    If it failed midway, it also has reports of what was found, with `incomplete` set.
    """
    given = [sources] if isinstance(sources, str | os.PathLike) else sources
    addresses = list(dict.fromkeys(os.fspath(source) for source in given))
    check_sources(addresses, options.get("revision"))
    setups, parsed_targets = setups_for(options), parse_targets(targets)
    return check_with([SourceCheck(address, parsed_targets, setups) for address in addresses])


def fix(
    source: StrPath,
    output_dir: StrPath,
    target: str | None = None,
    *,
    unsafe_fixes: bool = False,
    dry_run: bool = False,
    **options: Unpack[Options],
) -> FixResult:
    """Write a repaired copy of a checkpoint into a new or empty folder, and verify it.

    The source is never changed. The folder is written only if the result's `outcome` is "written".
    Raises DtypeLintError when the work cannot be done.
    """
    check_values({"unsafe_fixes": unsafe_fixes, "dry_run": dry_run})
    address = os.fspath(source)
    setup = setup_for(address, options)
    return fix_with(setup, address, output_dir, target, unsafe_fixes=unsafe_fixes, dry_run=dry_run)


def render(result: Report | Run, format: str = "full", *, fail_on: FailOn = "error", verbose: bool = False) -> str:
    """A report or a run as text, in any format that --output-format takes.

    `fail_on` is the gate by which JUnit's cases fail.
    """
    if isinstance(result, Report):
        errors = [] if result.incomplete is None else [SourceFailure(result.source, result.incomplete)]
        result = Run(schema_version=1, tool_version=__version__, reports=[result], errors=errors)
    style = Style(fail_on=choice("fail_on", fail_on, get_args(FailOn)), verbose=verbose)
    return formats.render(choice("format", format, OUTPUT_FORMATS), result, style)


def check_sources(sources: list[str], revision: str | None) -> None:
    """Refuse sources that cannot be what the user meant."""
    if not sources:
        raise UsageError("the list of sources is empty, so nothing would be checked")
    check_values({"sources": sources, "revision": revision})
    check_revision(revision, sources)


def setup_for(source: str, options: Options) -> Setup:
    """For one source on at most one GPU."""
    check_sources([source], options.get("revision"))
    return Setup(options)


def parse_targets(names: Strings) -> list[Target]:
    check_values({"target": names})
    return list(dict.fromkeys(map(parse_target, parts_of("target", names))))


def check_with(checks: list[SourceCheck]) -> Run:
    """`check_all`, with the options of each source already parsed."""
    run = Run(schema_version=1, tool_version=__version__, reports=[], errors=[])
    for _, targets, setups in checks:
        _require_divergence(setups[0], targets)
    for source_check in checks:
        source = without_secrets(source_check.source)
        try:
            reports = _check_source(source_check, only_source=len(checks) == 1)
        except SourceError as error:
            run.errors.append(SourceFailure(source, str(error)))
            continue
        run.reports.extend(reports)
        if (failure := reports[0].incomplete or _untested_limit(reports)) is not None:
            run.errors.append(SourceFailure(source, failure))
    return run


def fix_with(
    setup: Setup, source: str, output_dir: StrPath, target: str | None, *, unsafe_fixes: bool, dry_run: bool
) -> FixResult:
    """`fix`, with its options already parsed."""
    from dtype_lint.repair.fix import fix_source

    if not os.fspath(output_dir):
        raise UsageError("the output folder's name is empty")
    _require_divergence(setup, _one_target(target))
    output = Path(os.path.expanduser(output_dir))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    return fix_source(source, output, _one_target(target), setup, unsafe=unsafe_fixes, dry_run=dry_run)


def _untested_limit(reports: list[Report]) -> str | None:
    gaps = (skipped for report in reports for skipped in report.coverage.skipped if skipped.name == MAX_KL)
    return next((f"{reports[0].source}: {MAX_KL} was not tested, because {gap.reason}" for gap in gaps), None)


def _require_divergence(setup: Setup, targets: list[Target]) -> None:
    if setup.max_kl is not None and not (setup.reference or (setup.deep and any(each.element for each in targets))):
        raise UsageError(f"{MAX_KL} needs --reference, or --deep with a target that quantizes, such as fp8")


def _one_target(name: str | None) -> list[Target]:
    if name is not None and (not isinstance(name, str) or "," in name):
        raise UsageError(f"target takes one name, not {name!r}; check_all takes several")
    return [] if name is None else [parse_target(name)]


def _check_source(source_check: SourceCheck, *, only_source: bool) -> list[Report]:
    source, targets, (setup, *other_gpus) = source_check

    def before_scan(unscanned: Survey) -> None:
        if setup.preview and (findings := early_findings(unscanned)):
            setup.preview(unscanned.checkpoint.source, findings)

    try:
        surveyed = survey(
            source, targets, setup, open_reference, before_scan, only_source=only_source, other_gpus=other_gpus
        )
    except IncompleteSurvey as error:
        surveyed = error.survey
    return [
        with_repairs(judge(on_gpu, facts), on_gpu, facts)
        for on_gpu in surveyed.by_gpu()
        for facts in map(on_gpu.facts, on_gpu.targets)
    ]
