"""`dtype-lint fix`."""

from collections.abc import Sequence
from typing import Any

from dtype_lint import api
from dtype_lint.cli.invocation import read_invocation, typed_format
from dtype_lint.cli.options import colour_flag, config_flag, isolated_flag, source_argument, with_options
from dtype_lint.cli.progress_line import progress_line
from dtype_lint.cli.terminal import COLOUR_CHOICES, emit, exit_on_errors, text_width, wants_colour
from dtype_lint.errors import UsageError
from dtype_lint.report.json import as_json
from dtype_lint.report.style import Style
from dtype_lint.settings.options import parts_of
from dtype_lint.util.validation import choice


# It declares --base only to say what to do in its place.
@with_options(
    lambda option: option.name != "sources",
    reworded={
        "target": "The one dtype to repair for, such as fp16. Default: the one that --gpu and --engine would use, "
        "or else the checkpoint's own.",
        "baseline": "Neither report nor repair the findings in this baseline.",
        "output_format": "full (the default) or json.",
    },
    hidden=("base",),
)
@source_argument
@colour_flag
@config_flag
@isolated_flag
def fix(source: str, color: str, config: Sequence[str], isolated: bool, **flags: Any) -> None:
    """Write a repaired copy of a checkpoint, and verify it. The source is never changed.

    Exits 0 if the copy has no error or nothing needed repair, 1 if errors remain, and 2 if the work could not be done.
    """
    from dtype_lint.report.fix_text import render_fix

    with exit_on_errors():
        # A format in the config or the environment may be meant for `check`, so only the flag's is refused.
        if format := typed_format(flags):
            choice("--output-format", format, ("full", "json"))
        invocation = read_invocation(flags | {"sources": source}, config, isolated=isolated)
        settings = invocation.sources[source]
        targets = parts_of("target", settings.targets)
        if len(set(targets)) > 1:
            raise UsageError(
                f"fix writes one folder for one target, so choose one of {', '.join(targets)} with --target"
            )
        if settings.output_dir is None:
            raise UsageError("fix needs --output-dir: a new or empty folder for the repaired copy")
        colour = wants_colour(choice("--color", color, COLOUR_CHOICES), to_file=False)

        with invocation.naming_the_config():
            setup = invocation.adjusted(api.setup_for(source, settings.options), settings)
            api.parse_targets(targets)
        with progress_line():
            result = api.fix_with(
                setup,
                source,
                settings.output_dir,
                targets[0] if targets else None,
                unsafe_fixes=settings.unsafe_fixes,
                dry_run=settings.dry_run,
            )

        style = Style(setup.rules, settings.fail_on, colour, text_width(to_file=False), invocation.verbose)
        emit(as_json(result) if invocation.output_format == "json" else render_fix(result, style))
        invocation.exit_on_findings([settings] if result.fails(settings.fail_on) else [])
