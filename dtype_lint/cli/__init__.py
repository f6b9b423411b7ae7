"""The command line: the only part that prints, and that turns errors into exit codes."""

import os
import sys
import threading
from typing import Annotated

import typer

from dtype_lint.cli import card, check, rules
from dtype_lint.cli.terminal import EXIT_ERROR, emit
from dtype_lint.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (check.check, card.card, rules.rules, rules.explain, rules.schema):
    app.command()(_command)
app.command("rule", hidden=True)(rules.explain)  # ruff's name for it


def _show_version(asked: bool) -> None:
    if asked:
        emit(f"dtype-lint {__version__}\n")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", "-V", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find the Inf and NaN that a checkpoint will produce in fp16, FP8 or NVFP4, before you ship it."""


def main() -> None:
    try:
        app(prog_name="dtype-lint")
    except SystemExit as stop:
        # Python would wait for a worker that is stuck on the network, and it holds nothing worth saving.
        if isinstance(stop.code, int) and stop.code >= EXIT_ERROR and threading.active_count() > 1:
            sys.stderr.flush()
            os._exit(stop.code)
        raise
