"""`dtype-lint check`."""

import os
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Exit

from dtype_lint import api
from dtype_lint.cli.options import (
    Colour,
    ConfigFile,
    Isolated,
    exit_on_findings,
    file_option,
    only_file,
    with_config,
    with_options,
)
from dtype_lint.cli.preview import terminal_preview
from dtype_lint.cli.terminal import (
    EXIT_ERROR,
    emit,
    exit_on_errors,
    progress_bar,
    say,
    text_width,
    wants_colour,
)
from dtype_lint.report import render
from dtype_lint.report.destination import check_report_path, input_paths
from dtype_lint.report.style import Style
from dtype_lint.results.findings import FailOn, Run
from dtype_lint.rulebook.load import load_rulebook
from dtype_lint.settings.baseline import Baseline, write_baseline
from dtype_lint.settings.options import OUTPUT_FORMATS, FixOptions, listed, listed_paths
from dtype_lint.util.files import append_to, same_file, write_atomically
from dtype_lint.util.text import counted
from dtype_lint.util.validation import choice

# GitHub drops a step summary of more than 1 MiB.
_MAX_SUMMARY_BYTES = 900_000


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
    color: Colour = "auto",
    config: ConfigFile = None,
    isolated: Isolated = False,
    **typed: Any,
) -> None:
    """Check checkpoints against the dtypes that they will run in.

    Exits 1 if there is an error in a checkpoint (--fail-on changes that level), 0 if there is none,
    and 2 if the check could not be done. Options that take a GLOB or RULES can be repeated, as can --target.
    """
    with exit_on_errors():
        output_file = only_file("--output-file", output_files)
        new_baseline = only_file("--write-baseline", new_baselines)
        config_path, settings = with_config(config, isolated, typed)
        settings = {name: value for name, value in settings.items() if name not in FixOptions.__annotations__}
        format = choice("--output-format", settings.pop("output_format", "full"), OUTPUT_FORMATS)
        threshold: FailOn = choice("--fail-on", settings.pop("fail_on", "error"), get_args(FailOn))
        colour = wants_colour(choice("--color", color, ("auto", "always", "never")), to_file=bool(output_file))
        exit_zero = settings.pop("exit_zero", False)
        names, targets = listed(settings.pop("sources", ".")), settings.pop("target", ())
        summary_name = os.environ.get("GITHUB_STEP_SUMMARY") if format == "github" else None
        step_summary = Path(summary_name) if summary_name else None

        # Writing a baseline reads none, so the config's own baseline can be renewed in place.
        unread_baseline = listed_paths(settings.pop("baseline", None) if new_baseline else None)
        in_use = [*input_paths(settings), *listed_paths(config_path)]
        if new_baseline:
            check_report_path(new_baseline, names, in_use)
            Baseline.before_writing(new_baseline)  # refuses a damaged one before the scan
            in_use += [new_baseline, *unread_baseline]
            if "baseline" in typed and not same_file(unread_baseline[0], new_baseline):
                say(f"--baseline {unread_baseline[0]} is not read, because --write-baseline records every finding.")
        if output_file:
            check_report_path(output_file, names, in_use)
        if step_summary:
            check_report_path(step_summary, names, in_use, append=True)

        run = api.check_all(names, targets, progress=progress_bar, preview=terminal_preview(), **settings)

        width = text_width(to_file=bool(output_file))
        style = Style(load_rulebook(listed_paths(settings.get("rules"))), threshold, colour, width)
        for failure in run.errors:
            say(f"error: {failure.message}")
        _publish(run, format, style, output_file, step_summary)
        if run.errors:
            raise Exit(EXIT_ERROR)
        if new_baseline:
            say(f"Wrote {counted(write_baseline(new_baseline, run.reports), 'finding')} to {new_baseline}")
            return
        fails = any(report.fails(threshold) for report in run.reports)
        exit_on_findings(fails=fails, exit_zero=exit_zero, typed=typed, config=config_path)


def _publish(run: Run, format: str, style: Style, output_file: Path | None, step_summary: Path | None) -> None:
    # If the only source could not be read, its error says everything, and an earlier report file is left as it is.
    if not run.reports and (len(run.errors) == 1 and format != "github"):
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
