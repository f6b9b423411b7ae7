"""The command line: the only part that prints, and that turns errors into exit codes."""

import atexit
import gc
import os
import sys
import threading
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from dtype_lint.cli import card, cases, check, fix, rules
from dtype_lint.cli.help import GroupedHelp
from dtype_lint.cli.terminal import EXIT_ERROR, emit, flush_streams, prepare_streams, report_failure
from dtype_lint.settings.options import OTHER_NAMES
from dtype_lint.util.urls import with_urls_cleaned
from dtype_lint.version import __version__


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Amend typer's own errors. They quote a misplaced argument, which may be a signed URL."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            # The class of these errors is in click or in typer, depending on typer's version.
            if isinstance(message := getattr(error, "message", None), str):
                vars(error)["message"] = with_urls_cleaned(message)
            meant = OTHER_NAMES.get(getattr(error, "option_name", "").lstrip("-").replace("_", "-"))
            if meant and ctx.invoked_subcommand in ("check", "fix"):
                vars(error)["possibilities"] = [f"--{meant}"]
            raise


app = typer.Typer(
    cls=_Commands,
    add_completion=False,
    no_args_is_help=True,
    # Plain help: rich would take the brackets in `[GLOB=]N` for markup, and is slow to import.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command(cls=GroupedHelp)(check.check)
app.command(cls=GroupedHelp)(fix.fix)
app.command(cls=GroupedHelp)(card.card)
app.command("rules")(rules.list_rules)
app.command()(rules.explain)
app.command("test")(cases.run_cases)
app.command()(rules.schema)


def _show_version(wanted: bool) -> None:
    if wanted:
        from dtype_lint.numerics.kernels import backend

        emit(f"dtype-lint {__version__}\nkernels: {backend.describe()}\n")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", "-V", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Find the Inf and NaN that a checkpoint will produce in fp16, FP8 or NVFP4, before you ship it."""


def main() -> None:
    # Collect garbage rarely. A large model makes a million long-lived objects, and each collection visits them all.
    gc.set_threshold(200_000, 50, 100)
    # Freezing them also spares the collection that Python makes as it exits.
    atexit.register(gc.freeze)
    prepare_streams()
    try:
        app(prog_name="dtype-lint")
    except SystemExit as stop:
        # typer exits 1 when its help meets a closed pipe, and here 1 means that faults were found.
        code = 0 if isinstance(stop.__context__, BrokenPipeError) else int(stop.code or 0)
    except BaseException as error:
        code = report_failure(error)
    flush_streams()
    # After an error, exit at once. A normal exit would wait for any thread that is stuck on the network.
    if code >= EXIT_ERROR and threading.active_count() > 1:
        os._exit(code)
    sys.exit(code)
