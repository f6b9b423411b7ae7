"""Whether a folder may be the output, and whether its disk has room."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from dtype_lint.checkpoint.source import local_path
from dtype_lint.errors import UsageError
from dtype_lint.util.files import cannot_write, existing_parent, real_path, same_file, try_creating
from dtype_lint.util.text import some
from dtype_lint.util.urls import refuse_url_as_output

# For the record of the edits, and the file system's own bookkeeping.
_SPARE_BYTES = 1 << 20


def check_output(output: Path, source: str) -> None:
    """Raise now the error that would otherwise come after a long scan. Nothing is left on disk."""
    refuse_url_as_output(output)
    folder = real_path(output)
    try:
        for protected, what in ((_source_folder(source), "the source's folder"), (_hub_cache(), "the Hub cache")):
            if protected and any(same_file(place, protected) for place in (folder, *folder.parents)):
                raise UsageError(f"{output}: the output cannot go in {what}, {protected}. Name a folder outside it")
        check_vacant(output)
        if folder.exists() and (os.path.ismount(folder) or same_file(folder, Path())):
            kind = "a mount point" if os.path.ismount(folder) else "the current folder"
            raise UsageError(
                f"{output}: is {kind}, which the finished folder cannot replace. Name a new folder inside it"
            )
        try_creating(folder)
    except OSError as cause:
        raise cannot_write(output, cause) from cause


def check_vacant(output: Path) -> None:
    folder = real_path(output)
    if os.path.lexists(folder) and not folder.is_dir():
        raise UsageError(f"{output}: is a file. Name a new or empty folder")
    with suppress(FileNotFoundError):
        if held := sorted(entry.name for entry in folder.iterdir()):
            raise UsageError(f"{output}: already holds {some(held)}. Name a new or empty folder")


def check_space(output: Path, size: int) -> None:
    usage, needed = shutil.disk_usage(existing_parent(output)), size + _SPARE_BYTES
    # Some network file systems report no size at all.
    if usage.total and usage.free < needed:
        raise UsageError(
            f"{output}: not enough space on its disk: {needed / 1e6:,.1f} MB are needed, "
            f"and {usage.free / 1e6:,.1f} MB are free"
        )


def _source_folder(source: str) -> Path | None:
    """A lone file, as in a folder of downloads, has no folder of its own."""
    path = local_path(source)
    if path is None or path.is_dir():
        return path
    return path.parent if path.suffix == ".json" or (path.parent / "config.json").exists() else None


def _hub_cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)
