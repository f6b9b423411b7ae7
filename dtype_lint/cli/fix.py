"""`dtype-lint fix`."""

import os
from typing import Annotated, Any

from typer import Argument

from dtype_lint import api
from dtype_lint.cli.invocation import read_invocation
from dtype_lint.cli.options import ColourFlag, ConfigFlag, IsolatedFlag, with_options
from dtype_lint.cli.terminal import COLOUR_CHOICES, emit, exit_on_errors, text_width, wants_colour
from dtype_lint.errors import UsageError
from dtype_lint.report.json import as_json
from dtype_lint.report.style import Style
from dtype_lint.settings.options import parts_of
from dtype_lint.util.validation import choice


@with_options(lambda option: option.name != "sources")
def fix(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A folder, a .safetensors file, an index file, a Hub repo id, or a URL.")
    ],
    color: ColourFlag = "auto",
    config: ConfigFlag = None,
    isolated: IsolatedFlag = False,
    **flags: Any,
) -> None:
    """Write a repaired copy of a checkpoint, and verify it. The source is never changed.

    Exits 0 if the copy has no error or nothing needed repair, 1 if errors remain, and 2 if the work could not be done.
    It takes one --target, and the output formats full and json.
    """
    from dtype_lint.report.fix_text import render_fix

    with exit_on_errors():
        # A format in the config or the environment may be meant for `check`, so only the flag's is refused.
        if (format := flags.get("output_format")) not in (None, os.environ.get("DTYPE_LINT_OUTPUT_FORMAT")):
            choice("--output-format", format, ("full", "json"))
        invocation = read_invocation(flags | {"sources": source}, config, isolated=isolated)
        targets = parts_of("target", invocation.targets)
        if len(set(targets)) > 1:
            raise UsageError(
                f"fix writes one folder for one target, so choose one of {', '.join(targets)} with --target"
            )
        if invocation.output_dir is None:
            raise UsageError("fix needs --output-dir: a new or empty folder for the repaired copy")
        colour = wants_colour(choice("--color", color, COLOUR_CHOICES), to_file=False)

        setup = api.setup_for([source], invocation.options)
        result = api.fix_with(
            setup,
            source,
            invocation.output_dir,
            targets[0] if targets else None,
            unsafe_fixes=invocation.unsafe_fixes,
            dry_run=invocation.dry_run,
        )

        style = Style(setup.rules, invocation.fail_on, colour, text_width(to_file=False))
        emit(as_json(result) if invocation.output_format == "json" else render_fix(result, style))
        invocation.exit_on_findings(fails=result.fails(invocation.fail_on))
