"""`dtype-lint card`."""

from typing import Any, cast

import click
from click.exceptions import Exit

from dtype_lint.cli.options import source_argument, with_options
from dtype_lint.cli.progress_line import progress_line
from dtype_lint.cli.terminal import EXIT_FINDINGS, emit, exit_on_errors, say
from dtype_lint.settings.options import Options, check_revision
from dtype_lint.util.progress import shown
from dtype_lint.util.text import counted
from dtype_lint.util.urls import without_secrets


@with_options(lambda option: option.flag.for_card)
@source_argument
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if the table is out of date.")
def card(source: str, check: bool, **flags: Any) -> None:
    """Add a table of dtype verdicts to a model card.

    For a local folder, the table goes into its README.md. For any other SOURCE it is only printed.
    No config or baseline is read, so every finding counts.
    """
    from dtype_lint.card.build import staleness, update_card
    from dtype_lint.repair.plan.planners import with_repairs

    options = cast(Options, flags | {"progress": shown})
    name = without_secrets(source)
    with exit_on_errors():
        check_revision(options.get("revision"), [source])
        if check:
            with progress_line():
                changes = staleness(source, options)
            if changes:
                say(f"The card of {name} is out of date: {'; '.join(changes)}. `dtype-lint card` makes a new one.")
                raise Exit(EXIT_FINDINGS)
            say(f"The card of {name} is up to date.")
            return
        with progress_line():
            update = update_card(source, options, with_repairs)
        emit(update.section)
        if update.path:
            say(f"Updated {update.path}" if update.changed else f"{update.path} is up to date.")
        if update.moved:
            say(f"The old section had {counted(len(update.moved), 'line')} that may be yours, now below the new one.")
