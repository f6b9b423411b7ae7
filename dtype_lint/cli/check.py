"""`dtype-lint check`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Exit

from dtype_lint import api
from dtype_lint.cli.invocation import Invocation, read_invocation
from dtype_lint.cli.options import (
    ColourFlag,
    ConfigFlag,
    IsolatedFlag,
    file_option,
    only_file,
    with_options,
)
from dtype_lint.cli.terminal import (
    COLOUR_CHOICES,
    EXIT_ERROR,
    emit,
    exit_on_errors,
    say,
    text_width,
    wants_colour,
)
from dtype_lint.report import render
from dtype_lint.report.destination import check_report_path, input_paths
from dtype_lint.report.fold import fold
from dtype_lint.report.style import Style
from dtype_lint.results.findings import Finding, Run
from dtype_lint.settings.baseline import Baseline, write_baseline
from dtype_lint.settings.options import FixOptions, Options, listed_paths
from dtype_lint.util.files import append_to, same_file, write_atomically
from dtype_lint.util.text import counted
from dtype_lint.util.validation import choice

# GitHub drops a step summary of more than 1 MiB.
_MAX_SUMMARY_BYTES = 900_000
_MAX_PREVIEW_LINES = 5


@with_options(lambda option: option.name not in FixOptions.__annotations__)
def check(
    output_files: Annotated[
        list[str] | None,
        file_option("--output-file", "-o", help="Write the report to this file instead of printing it."),
    ] = None,
    new_baselines: Annotated[
        list[str] | None,
        file_option("--write-baseline", help="Save the current findings in this file for --baseline, and exit 0."),
    ] = None,
    color: ColourFlag = "auto",
    config: ConfigFlag = None,
    isolated: IsolatedFlag = False,
    **flags: Any,
) -> None:
    """Check checkpoints against the dtypes that they will run in.

    Exits 1 if there is an error in a checkpoint (--fail-on changes that level), 0 if there is none,
    and 2 if the check could not be done. Options that take a GLOB or RULES can be repeated, as can --target.
    """
    with exit_on_errors():
        output_file = only_file("--output-file", output_files)
        new_baseline = only_file("--write-baseline", new_baselines)
        invocation = read_invocation(flags, config, isolated=isolated)
        colour = wants_colour(choice("--color", color, COLOUR_CHOICES), to_file=bool(output_file))
        summary_name = os.environ.get("GITHUB_STEP_SUMMARY") if invocation.output_format == "github" else None
        step_summary = Path(summary_name) if summary_name else None

        options = invocation.options.copy()
        if new_baseline:
            # Writing a baseline reads none, so the config's own baseline can be renewed in place.
            options["baseline"] = None
        # In a log, a preview would only repeat the report.
        options["preview"] = _show_preview if sys.stderr.isatty() else None
        _check_outputs(invocation, options, new_baseline, output_file, step_summary)

        setup = api.setup_for(invocation.sources, options)
        run = api.check_with(setup, invocation.sources, invocation.targets)

        for failure in run.errors:
            say(f"error: {failure.message}")
        style = Style(setup.rules, invocation.fail_on, colour, text_width(to_file=bool(output_file)))
        _publish(run, invocation.output_format, style, output_file, step_summary)
        if run.errors:
            raise Exit(EXIT_ERROR)
        if new_baseline:
            say(f"Wrote {counted(write_baseline(new_baseline, run.reports), 'finding')} to {new_baseline}")
            return
        invocation.exit_on_findings(fails=any(report.fails(invocation.fail_on) for report in run.reports))


def _check_outputs(
    invocation: Invocation,
    options: Options,
    new_baseline: Path | None,
    output_file: Path | None,
    step_summary: Path | None,
) -> None:
    """Refuse, before a long scan, any output that cannot be written or that would replace a file in use."""
    in_use = [*input_paths(options), *listed_paths(invocation.config)]
    if new_baseline:
        check_report_path(new_baseline, invocation.sources, in_use)
        Baseline.before_writing(new_baseline)  # raises if the file is a damaged baseline
        unread_baseline = listed_paths(invocation.options.get("baseline"))
        in_use += [new_baseline, *unread_baseline]
        if "baseline" in invocation.flag_names and not same_file(unread_baseline[0], new_baseline):
            say(f"--baseline {unread_baseline[0]} is not read, because --write-baseline records every finding.")
    if output_file:
        check_report_path(output_file, invocation.sources, in_use)
    if step_summary:
        check_report_path(step_summary, invocation.sources, in_use, append=True)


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


def _publish(run: Run, format: str, style: Style, output_file: Path | None, step_summary: Path | None) -> None:
    # If the only source could not be read, its error says everything, and an earlier report file is left as it is.
    if not run.reports and len(run.errors) == 1 and format != "github":
        return
    text = render(format, run, style)
    if output_file:
        write_atomically(output_file, text.encode(errors="backslashreplace"))
    else:
        emit(text)
    if step_summary:
        page = render("markdown", run, style).encode(errors="backslashreplace")
        if len(page) > _MAX_SUMMARY_BYTES:
            page = page[:_MAX_SUMMARY_BYTES].rpartition(b"\n")[0] + b"\n\nThe rest does not fit in a step summary.\n"
        append_to(step_summary, b"\n" + page)
