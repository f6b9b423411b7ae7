"""`dtype-lint test`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click.exceptions import Exit

from dtype_lint.cli.options import only_file, with_options
from dtype_lint.cli.terminal import EXIT_FINDINGS, emit, exit_on_errors
from dtype_lint.errors import UsageError
from dtype_lint.report.style import safe_for_logs
from dtype_lint.settings.options import listed_paths
from dtype_lint.util.text import printable


@with_options(lambda option: option.name == "rules")
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, help="A rule file, its .cases.yaml file, or a folder of them."
)
@click.option(
    "--fixtures",
    metavar="FOLDER",
    multiple=True,
    help="Look for each case's base and reference in this folder, instead of beside its cases file.",
)
def run_cases(paths: Sequence[str], fixtures: Sequence[str], **flags: Any) -> None:
    """Test rules against their cases: small checkpoints in which a rule must fire, or must not.

    Exits 1 if a case fails, 0 if none does, and 2 if a file is not valid or no case could be run. No config is read.
    """
    from dtype_lint.cases.files import load_cases_files
    from dtype_lint.cases.running import run_case

    with exit_on_errors():
        if not all(path.strip() for path in paths):
            raise UsageError("the path is empty")
        rules = listed_paths(flags.get("rules"))
        counts = Counter({"passed": 0, "failed": 0})
        for file in load_cases_files([Path(path) for path in paths], rules, only_file("--fixtures", fixtures)):
            _print(str(file.path))
            for case in file.cases:
                result = run_case(file, case)
                counts[result.status] += 1
                _print(f"  {result.status:<8} {case.name}", *(f"{'':<13}{reason}" for reason in result.reasons))
        _print("", ", ".join(f"{count:,} {status}" for status, count in counts.items()))
        if counts["failed"]:
            raise Exit(EXIT_FINDINGS)
        if not counts["passed"]:
            raise UsageError("no case could be run")


def _print(*lines: str) -> None:
    emit("".join(f"{safe_for_logs(printable(line))}\n" for line in lines))
