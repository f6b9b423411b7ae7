"""`dtype-lint fix`."""

import os
from typing import Annotated, Any, get_args

from typer import Argument

from dtype_lint import api
from dtype_lint.cli.options import Colour, ConfigFile, Isolated, exit_on_findings, with_config, with_options
from dtype_lint.cli.terminal import emit, exit_on_errors, progress_bar, text_width, wants_colour
from dtype_lint.errors import UsageError
from dtype_lint.report.json import as_json
from dtype_lint.report.style import Style
from dtype_lint.results.findings import FailOn
from dtype_lint.rulebook.load import load_rulebook
from dtype_lint.settings.options import OUTPUT_FORMATS, listed_paths, parts_of
from dtype_lint.util.validation import choice


@with_options(lambda option: option.name != "sources")
def fix(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A folder, a .safetensors file, an index file, a Hub repo id, or a URL.")
    ],
    color: Colour = "auto",
    config: ConfigFile = None,
    isolated: Isolated = False,
    **typed: Any,
) -> None:
    """Write a repaired copy of a checkpoint, and verify it. The source is never changed.

    Exits 0 if the copy has no error or nothing needed repair, 1 if errors remain, and 2 if the work could not be done.
    It takes one --target, and the output formats full and json.
    """
    from dtype_lint.report.fix_text import render_fix

    with exit_on_errors():
        # A format in the config or the environment may be meant for `check`, so only the flag's is refused.
        if (flag := typed.get("output_format")) not in (None, os.environ.get("DTYPE_LINT_OUTPUT_FORMAT")):
            choice("--output-format", flag, ("full", "json"))
        config_path, settings = with_config(config, isolated, typed | {"sources": source})
        del settings["sources"]
        format = choice("--output-format", settings.pop("output_format", "full"), OUTPUT_FORMATS)
        threshold: FailOn = choice("--fail-on", settings.pop("fail_on", "error"), get_args(FailOn))
        exit_zero, targets = settings.pop("exit_zero", False), parts_of("target", settings.pop("target", ()))
        if len(set(targets)) > 1:
            raise UsageError(
                f"fix writes one folder for one target, so choose one of {', '.join(targets)} with --target"
            )
        if "output_dir" not in settings:
            raise UsageError("fix needs --output-dir: a new or empty folder for the repaired copy")
        colour = wants_colour(choice("--color", color, ("auto", "always", "never")), to_file=False)

        result = api.fix(
            source, settings.pop("output_dir"), next(iter(targets), None), progress=progress_bar, **settings
        )

        style = Style(load_rulebook(listed_paths(settings.get("rules"))), threshold, colour, text_width(to_file=False))
        emit(as_json(result) if format == "json" else render_fix(result, style))
        exit_on_findings(fails=result.fails(threshold), exit_zero=exit_zero, typed=typed, config=config_path)
