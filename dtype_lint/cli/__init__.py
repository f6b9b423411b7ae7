"""The command line: the only part that prints, and that turns errors into exit codes."""

import os
import sys
import threading

import click

from dtype_lint.cli import card, check, rules
from dtype_lint.cli.terminal import EXIT_ERROR
from dtype_lint.version import __version__


@click.group(
    commands=[check.check, card.card, rules.rules, rules.explain, rules.schema],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, "--version", "-V", message="%(prog)s %(version)s")
def app() -> None:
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
