"""The commands that a report suggests."""

from dtype_lint.checkpoint.checkpoint import Checkpoint
from dtype_lint.numerics.targets import Target
from dtype_lint.settings.options import Setup
from dtype_lint.util.shell import quoted


def command_line(verb: str, checkpoint: Checkpoint, target: Target, setup: Setup, *further: str) -> str:
    """It repeats the options that decide what is found, so that the command finds the same."""
    # Only a path can start with a dash, and it would be taken for an option.
    source = f"./{checkpoint.source}" if checkpoint.source.startswith("-") else checkpoint.source
    words = ["dtype-lint", verb, source, "--target", target.name, *further]
    for key, arguments in setup.arguments.items():
        # What `further` gives must not be undone, and only a source on the Hub takes a revision.
        if f"--{key}" in further or (key == "revision" and checkpoint.store.revision is None):
            continue
        words += arguments
    if setup.given.get("isolated"):
        words.append("--isolated")
    return " ".join(map(quoted, words))
