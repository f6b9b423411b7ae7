"""The `fix` command that repairs what a check found."""

from dtype_lint.checks.commands import command_line, quoted
from dtype_lint.collect.copy_folder import copy_folder
from dtype_lint.numerics.targets import Target
from dtype_lint.settings.options import Setup

__all__ = ["fix_command", "quoted"]


def fix_command(source: str, target: Target, setup: Setup) -> str:
    return command_line("fix", source, target, setup, "--output-dir", copy_folder(source, target))
