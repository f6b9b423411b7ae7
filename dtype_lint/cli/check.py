"""`dtype-lint check`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from click.exceptions import Exit
from msgspec.structs import replace

from dtype_lint import api
from dtype_lint.cli.invocation import Invocation, SourceSettings, read_invocation, typed_format
from dtype_lint.cli.options import (
    colour_flag,
    config_flag,
    file_option,
    isolated_flag,
    named_files,
    only_file,
    with_options,
)
from dtype_lint.cli.progress_line import progress_line
from dtype_lint.cli.terminal import (
    COLOUR_CHOICES,
    EXIT_ERROR,
    emit,
    exit_on_errors,
    say,
    text_width,
    wants_colour,
)
from dtype_lint.cli.typed_command import typed_command
from dtype_lint.errors import UsageError
from dtype_lint.report import format_of, render
from dtype_lint.report.concise import verdict_line
from dtype_lint.report.destination import check_report_path, input_paths
from dtype_lint.report.fold import fold
from dtype_lint.report.style import Style
from dtype_lint.results.findings import Finding, Run
from dtype_lint.rulebook.load import Rulebook
from dtype_lint.settings.baseline import Baseline, write_baseline
from dtype_lint.settings.options import FixOptions, Setup, listed_paths, setups_for
from dtype_lint.util.files import append_to, same_file, write_atomically
from dtype_lint.util.text import counted
from dtype_lint.util.urls import without_secrets
from dtype_lint.util.validation import choice

# GitHub drops a step summary of more than 1 MiB.
_MAX_SUMMARY_BYTES = 900_000
_MAX_PREVIEW_LINES = 5


@with_options(lambda option: option.name not in FixOptions.__annotations__)
@file_option(
    "--output-file",
    "-o",
    "output_files",
    help="Write the report to this file. An ending of .json, .sarif, .xml (JUnit), .md or .html chooses the format.",
)
@file_option(
    "--write-baseline", "new_baselines", help="Save the current findings in this file for --baseline, and exit 0."
)
@colour_flag
@config_flag
@isolated_flag
def check(
    output_files: Sequence[str],
    new_baselines: Sequence[str],
    color: str,
    config: Sequence[str],
    isolated: bool,
    **flags: Any,
) -> None:
    """Check checkpoints against the dtypes that they will run in.

    Exits 1 if there is an error in a checkpoint (--fail-on changes that level), 0 if there is none,
    and 2 if the check could not be done. --target, --gpu, -o and options that take a GLOB or RULES can be repeated.
    """
    with exit_on_errors():
        new_baseline = only_file("--write-baseline", new_baselines)
        invocation = read_invocation(flags, config, isolated=isolated)
        format = invocation.output_format
        files = _formats_of(named_files("--output-file", output_files), format, is_typed=bool(typed_format(flags)))
        when_colour = choice("--color", color, COLOUR_CHOICES)
        summary_name = os.environ.get("GITHUB_STEP_SUMMARY") if format == "github" else None
        step_summary = Path(summary_name) if summary_name else None
        _check_outputs(invocation, new_baseline, list(files), step_summary)

        writes_html = "html" in (files.values() or [format])
        # Writing a baseline reads none, so the config's own baseline can be renewed in place.
        with invocation.naming_the_config():
            checks = _source_checks(invocation, reads_baseline=not new_baseline, needs_digest=writes_html)
        with progress_line():
            run = api.check_with(checks)

        for failure in run.errors:
            say(f"error: {failure.message}")
        by_name = {without_secrets(source): settings for source, settings in invocation.sources.items()}
        named = {"--config": config, "--write-baseline": new_baselines, "-o": output_files}
        style = Style(
            Rulebook.merged(planned.setups[0].rules for planned in checks),
            colour=wants_colour(when_colour, to_file=bool(files)),
            width=text_width(to_file=bool(files)),
            verbose=invocation.verbose,
            command=typed_command(flags, named, isolated=isolated),
            fail_on_by_source={name: settings.fail_on for name, settings in by_name.items()},
        )
        _publish(run, format or "full", style, files, step_summary)
        if run.errors:
            raise Exit(EXIT_ERROR)
        if new_baseline:
            say(f"Wrote {counted(write_baseline(new_baseline, run.reports), 'finding')} to {new_baseline}")
            return
        failing = [by_name[report.source] for report in run.reports if report.fails(style.gate(report))]
        invocation.exit_on_findings(failing)


def _source_checks(invocation: Invocation, *, reads_baseline: bool, needs_digest: bool) -> list[api.SourceCheck]:
    """Parse the options of every source, so that a mistake in any of them comes before the first scan."""
    revisions = {source: settings.options.get("revision") for source, settings in invocation.sources.items()}
    for revision in dict.fromkeys(revisions.values()) or [None]:
        api.check_sources([source for source in revisions if revisions[source] == revision], revision)
    setups: dict[SourceSettings, list[Setup]] = {}
    for settings in dict.fromkeys(invocation.sources.values()):
        options = settings.options.copy()
        if not reads_baseline:
            options["baseline"] = None
        # In a log, a preview would only repeat the report.
        options["preview"] = _show_preview if sys.stderr.isatty() else None
        options["digest"] = needs_digest
        setups[settings] = [invocation.adjusted(setup, settings) for setup in setups_for(options)]
    return [
        api.SourceCheck(source, api.parse_targets(settings.targets), setups[settings])
        for source, settings in invocation.sources.items()
    ]


def _formats_of(files: list[Path], chosen: str | None, *, is_typed: bool) -> dict[Path, str]:
    """A chosen format beats a single file's ending. Annotations are for the log, so only the flag sends them there."""
    if chosen and len(files) == 1 and (is_typed or chosen != "github"):
        return {files[0]: chosen}
    formats = {file: format_of(file.name) or chosen or "full" for file in files}
    if is_typed and (other := next((file for file in files if formats[file] != chosen), None)):
        raise UsageError(
            f"--output-format {chosen} would also go into {other}. "
            "Leave it out, and each file's ending chooses its format"
        )
    return formats


def _check_outputs(
    invocation: Invocation, new_baseline: Path | None, files: list[Path], step_summary: Path | None
) -> None:
    """Refuse, before a long scan, any output that cannot be written or that would replace a file in use."""
    config, sources = invocation.config, invocation.sources
    # An override's files are protected also when none of its sources is checked.
    overrides = [override.settings for override in config.overrides] if config else []
    tables = [*(settings.options for settings in sources.values()), *overrides]
    in_use = [path for table in tables for path in input_paths({**table, "baseline": None})]
    in_use = list(dict.fromkeys([*in_use, *listed_paths(config.path if config else None)]))
    baselines = list(dict.fromkeys(path for table in tables for path in listed_paths(table.get("baseline"))))
    if new_baseline:
        check_report_path(new_baseline, sources, in_use)
        Baseline.before_writing(new_baseline)  # raises if the file is a damaged baseline
        in_use.append(new_baseline)
        if "baseline" in invocation.flag_names and baselines and not same_file(baselines[0], new_baseline):
            say(f"--baseline {baselines[0]} is not read, because --write-baseline records every finding.")
    in_use += baselines
    for number, file in enumerate(files):
        check_report_path(file, sources, [*in_use, *files[:number]])
    if step_summary:
        check_report_path(step_summary, sources, in_use, append=True)


def _show_preview(source: str, findings: list[Finding]) -> None:
    """Say at once what the headers reveal, since scanning a large model on the Hub can take an hour."""
    groups = fold(findings)
    say(f"Found in {source} before reading its weights:")
    for group in groups[:_MAX_PREVIEW_LINES]:
        more = f" (and {len(group.findings) - 1:,} more like it)" if len(group.findings) > 1 else ""
        say(f"  {group.first.severity}[{group.first.rule}] {group.first.message}{more}")
    if hidden := sum(len(group.findings) for group in groups[_MAX_PREVIEW_LINES:]):
        say(f"  and {hidden:,} more")
    say("The full report follows the scan. Press Ctrl-C to stop here.")


def _publish(run: Run, format: str, style: Style, files: dict[Path, str], step_summary: Path | None) -> None:
    # If the only source could not be read, its error says everything, and an earlier report file is left as it is.
    if not run.reports and len(run.errors) == 1 and format != "github":
        return
    if not files or (format == "github" and format not in files.values()):
        emit(render(format, run, style))
    else:
        # These go to stderr, because one of the files can be stdout.
        for report in run.reports:
            say(verdict_line(report, replace(style, colour=False)))
    for file, file_format in files.items():
        write_atomically(file, render(file_format, run, style).encode(errors="backslashreplace"))
    if step_summary:
        page = render("markdown", run, style).encode(errors="backslashreplace")
        if len(page) > _MAX_SUMMARY_BYTES:
            page = page[:_MAX_SUMMARY_BYTES].rpartition(b"\n")[0] + b"\n\nThe rest does not fit in a step summary.\n"
        append_to(step_summary, b"\n" + page)
