"""A source's card: what its README says now, and what it should say."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct

from dtype_lint.card import unstamped
from dtype_lint.card.changes import option_changes, section_changes
from dtype_lint.card.lines import DTYPES, END, START
from dtype_lint.card.local_paths import path_remover
from dtype_lint.card.options import PRIVATE, options_to_check, stated_options, stated_source
from dtype_lint.card.readme import find_section, with_section
from dtype_lint.card.section import make_section
from dtype_lint.card.stamp import Stamp, StatedOptions
from dtype_lint.checkpoint.source import local_path, open_checkpoint
from dtype_lint.collect.facts import Facts
from dtype_lint.collect.reading import survey
from dtype_lint.collect.survey import Survey
from dtype_lint.errors import UsageError
from dtype_lint.judge.judgement import judge
from dtype_lint.numerics.targets import parse_target
from dtype_lint.reference import open_reference
from dtype_lint.report.destination import check_readme_path, input_paths
from dtype_lint.results.findings import Report
from dtype_lint.settings.options import Options, Setup
from dtype_lint.util.files import write_atomically
from dtype_lint.util.threads import workers

README = "README.md"
# Adds the repairs to a report. It is passed in, because `repair/` imports this folder.
Planner = Callable[[Report, Survey, Facts], Report]


class Card(Struct, frozen=True):
    section: str
    # None for a source that is not a local folder.
    path: Path | None
    changed: bool
    # Lines of the old section that may be the user's, and now follow the new one.
    moved: Sequence[str] = ()


def update_card(source: str, options: Options, with_repairs: Planner) -> Card:
    """Make the section and, for a local folder, write it into the README."""
    folder, setup = local_path(source), Setup(options | {"digest": True})
    if folder is None or not folder.is_dir():
        return Card(_section(source, setup, with_repairs)[0], None, changed=False)
    path = folder / README
    check_readme_path(path, input_paths(options))
    # A trial edit, so that a README that cannot take the section is refused before the scan.
    with_section(_read(path), f"{START}\n{END}", str(path))
    section, _ = _section(source, setup, with_repairs)
    before = _read(path)
    after, moved = with_section(before, section, str(path))
    if after != before:
        write_atomically(path, after)
    return Card(section, path, changed=after != before, moved=moved)


def staleness(source: str, options: Options) -> list[str]:
    """Why the README's section is out of date, if it is. It is checked with the options that it states."""
    readme, name, revision = _current_readme(source, options.get("revision"))
    span = find_section(readme, name)
    if span is None:
        return [f"{README} has no dtype-lint section"]
    stored = readme[slice(*span)].decode(errors="replace")
    stamp = Stamp.read(stored)
    stated = stamp.options if stamp else unstamped.stated_options(stored)
    setup = Setup(options_to_check(stated, options, source, name) | {"revision": revision, "digest": True})
    now = stated_options(setup)
    if stamp is None:
        stated = _as_a_stamp_states(stated, now)
    if changes := list(option_changes(stated, now)):
        return changes
    # Remedies are not compared, so no repair is planned.
    section, is_rounded = _section(source, setup, lambda report, *_: report)
    return section_changes(stored, section, is_rounded=is_rounded)


def _as_a_stamp_states(stated: StatedOptions, now: StatedOptions) -> StatedOptions:
    """A card with no stamp gives a local model by its path, and is silent about rules and inputs."""
    sources = {name: stated_source(str(stated[name])) for name in ("reference", "base") if name in stated}
    return stated | sources | {name: now[name] for name in PRIVATE if name in now}


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes() if path.is_file() else b""
    except OSError as cause:
        raise UsageError(f"{path}: {cause.strerror}") from cause


def _current_readme(source: str, revision: str | None) -> tuple[bytes, str, str | None]:
    """The README's bytes, its name for messages, and the commit that it was read at."""
    local = local_path(source)
    if local and (path := (local if local.is_dir() else local.parent) / README).is_file():
        return _read(path), str(path), revision
    # This also reports a source that is not a checkpoint at all.
    with workers(4) as executor:
        store = open_checkpoint(source, revision, executor).store
    return store.read_bytes(README) if README in store.files else b"", store.describe(README), store.revision


def _section(source: str, setup: Setup, with_repairs: Planner) -> tuple[str, bool]:
    """With whether any activation was rounded for its figures."""
    stated = stated_options(setup)
    surveyed = survey(source, [parse_target(name) for name in DTYPES], setup, open_reference)
    reports = [with_repairs(judge(surveyed, facts), surveyed, facts) for facts in map(surveyed.facts, surveyed.targets)]
    is_rounded = any(serving.rounds for serving in surveyed.seen.servings.values())
    is_predicted = any(report.advice and report.advice.outputs for report in reports)
    return make_section(reports, stated, path_remover(surveyed)), is_rounded or is_predicted
