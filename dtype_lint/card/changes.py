"""How a card's section differs from the one that would be written now."""

import math
from collections.abc import Iterator

from dtype_lint.card.lines import NOTE, SIGNATURE, TableRow, figures, lines_of, rows_of, unescaped, wording
from dtype_lint.card.stamp import StatedOptions, was_edited

# The last digit of a measured figure can differ between two machines.
_TOLERANCE = 0.01
# Where activations are rounded, such a difference sends some of them to another code, and that spreads.
_TOLERANCE_WITH_ROUNDING = 0.3


def option_changes(stated: StatedOptions, now: StatedOptions) -> Iterator[str]:
    for name in stated | now:
        flag = f"--{name.replace('_', '-')}"
        if name not in stated:
            yield f"it was made without the {flag} that is given now"
        elif stated[name] != now.get(name):
            yield f"it was made with another {flag} than is given now"


def section_changes(stored: str, now: str, *, is_rounded: bool) -> list[str]:
    tolerance = _TOLERANCE_WITH_ROUNDING if is_rounded else _TOLERANCE
    changes = [*_digest_changes(stored, now), *_row_changes(stored, now, tolerance)]
    return changes or [*_note_changes(stored, now, tolerance)] or ["its text was edited"] * was_edited(stored)


def _digest_changes(stored: str, now: str) -> Iterator[str]:
    if [match[3] for match in SIGNATURE.finditer(stored)] != [match[3] for match in SIGNATURE.finditer(now)]:
        yield "the weights or the config have changed"


def _row_changes(stored: str, now: str, tolerance: float) -> Iterator[str]:
    for new in rows_of(now):
        rows = [row for row in rows_of(stored) if row.dtype == new.dtype]
        if not rows:
            yield f"{new.dtype} was absent and is now {new.verdict}"
        for old in rows:
            if old.verdict != new.verdict:
                yield f"{new.dtype} was {old.verdict} and is now {new.verdict}"
            elif _states_headroom(old) and not _says_the_same(old.headroom, new.headroom, tolerance):
                yield f"the headroom of {new.dtype} was {old.headroom} and is now {new.headroom}"
            elif _figures_moved(old.reason, new.reason, tolerance):
                yield f"the reason for {new.dtype} is now: {unescaped(new.reason)}"


def _states_headroom(row: TableRow) -> bool:
    """The oldest cards give a headroom only with the probe. Their method starts with these words."""
    return row.headroom != "-" or not row.method.startswith("every stored value")


def _note_changes(stored: str, now: str, tolerance: float) -> Iterator[str]:
    old_notes, new_notes = ([*filter(NOTE.fullmatch, map(str.strip, lines_of(text)))] for text in (stored, now))
    for old in old_notes:
        alike = [new for new in new_notes if wording(new) == wording(old)]
        if alike and not any(_says_the_same(old, new, tolerance) for new in alike):
            yield f"a note now reads: {unescaped(alike[0].removeprefix('- ').removesuffix('.'))}"


def _figures_moved(old: str, new: str, tolerance: float) -> bool:
    """Another version may word the same result differently, which does not make a card wrong."""
    return wording(old) == wording(new) and not _says_the_same(old, new, tolerance)


def _says_the_same(old: str, new: str, tolerance: float) -> bool:
    pairs = zip(figures(unescaped(old)), figures(unescaped(new)), strict=False)
    return wording(old) == wording(new) and all(math.isclose(*pair, rel_tol=tolerance) for pair in pairs)
