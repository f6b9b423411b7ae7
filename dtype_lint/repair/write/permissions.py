"""A copy is open to nobody who could not open its source."""

import stat
from pathlib import Path

_GROUP, _OTHERS = 0o070, 0o007


def narrow_to(source: Path, copy: Path) -> None:
    """Take from the copy each right of its group and of others that the source does not give them."""
    theirs, ours = source.stat(), copy.stat()
    allowed = theirs.st_mode & (_GROUP | _OTHERS)
    if theirs.st_gid != ours.st_gid:
        # Either group's members are among the others for the other file.
        both = allowed >> 3 & allowed & _OTHERS
        allowed = both << 3 | both
    mode = stat.S_IMODE(ours.st_mode)
    if (narrowed := mode & (allowed | ~(_GROUP | _OTHERS))) != mode:
        copy.chmod(narrowed)
