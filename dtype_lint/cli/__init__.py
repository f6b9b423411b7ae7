"""The command line: the only part that prints, and that turns errors into exit codes."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click
from click.exceptions import Exit

from dtype_lint.cli import card, cases, check, fix, rules
from dtype_lint.cli.help import GroupedHelp
from dtype_lint.cli.terminal import EXIT_ERROR, EXIT_INTERRUPTED, emit, flush_streams, prepare_streams, report_failure
from dtype_lint.numerics.kernels import backend
from dtype_lint.settings.options import OTHER_NAMES
from dtype_lint.util.urls import with_urls_cleaned
from dtype_lint.version import __version__


@contextmanager
def _never_exiting_1() -> Iterator[None]:
    """click exits 1 on Ctrl-C and when its help meets a closed pipe, and here 1 means that faults were found."""
    try:
        yield
    except BrokenPipeError:
        raise Exit(0) from None
    except KeyboardInterrupt:
        raise Exit(EXIT_INTERRUPTED) from None


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _never_exiting_1():
            return super().parse_args(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        """Amend click's own errors. They quote a misplaced argument, which may be a signed URL."""
        try:
            with _never_exiting_1():
                return super().invoke(ctx)
        except click.ClickException as error:
            vars(error)["message"] = with_urls_cleaned(error.message)
            meant = OTHER_NAMES.get(getattr(error, "option_name", "").lstrip("-").replace("_", "-"))
            if meant and ctx.invoked_subcommand in ("check", "fix"):
                vars(error)["possibilities"] = [f"--{meant}"]
            raise


def _show_version(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        emit(f"dtype-lint {__version__}\nkernels: {backend.describe()}\n")
        ctx.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--version",
    "-V",
    is_flag=True,
    callback=_show_version,
    is_eager=True,
    expose_value=False,
    help="Show the version and exit.",
)
def app() -> None:
    """Find the Inf and NaN that a checkpoint will produce in fp16, FP8 or NVFP4, before you ship it."""


app.command(cls=GroupedHelp)(check.check)
app.command(cls=GroupedHelp)(fix.fix)
app.command(cls=GroupedHelp)(card.card)
app.command("rules")(rules.list_rules)
app.command()(rules.explain)
app.command("test")(cases.run_cases)
app.command()(rules.schema)


def main() -> None:
    prepare_streams()
    try:
        app(prog_name="dtype-lint")
    except SystemExit as stop:
        code = int(stop.code or 0)
    except BaseException as error:
        code = report_failure(error)
    flush_streams()
    # After an error, exit at once. A normal exit would wait for any thread that is stuck on the network.
    if code >= EXIT_ERROR and threading.active_count() > 1:
        os._exit(code)
    sys.exit(code)
