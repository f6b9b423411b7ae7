"""`dtype-lint card`."""

from typing import Annotated, cast

import typer

from dtype_lint.cli import options as shared
from dtype_lint.cli.options import given, option
from dtype_lint.cli.terminal import EXIT_FINDINGS, emit, exit_on_errors, progress_bar, say
from dtype_lint.options import Options


def card(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="Folder, Hub repo id or URL.", show_default=False)],
    check: Annotated[bool, option("--check", help="Write nothing; exit 1 if the card is out of date.")] = False,
    revision: shared.Revision = None,
    probe: shared.Probe = None,
    prompt: shared.Prompt = None,
    prompts: shared.Prompts = None,
    image: shared.Image = None,
    rules: shared.Rules = None,
    jobs: shared.Jobs = None,
) -> None:
    """Put a compatibility table in a folder's README.md, or print it for any other source.

    No config or baseline is read: a card silences nothing.
    """
    from dtype_lint.card.build import build_card

    with exit_on_errors():
        options = given(
            revision=revision, probe=probe, prompt=prompt, prompts=prompts, image=image, rules=rules, jobs=jobs
        )
        made = build_card(source, cast(Options, options | {"progress": progress_bar}), as_before=check)
        if check:
            if changes := made.staleness():
                say(f"The card of {source} is out of date: {'; '.join(changes)}. `dtype-lint card` makes a new one.")
                raise typer.Exit(EXIT_FINDINGS)
            say(f"The card of {source} is up to date.")
            return
        changed = made.path and made.write(made.path)
        emit(made.section)
        if made.path:
            say(f"Updated {made.path}" if changed else f"{made.path} is up to date.")
