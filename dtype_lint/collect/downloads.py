"""Which remote sources are kept in a temporary file because they will be read again, and where there is room."""

import os
import shutil
import tempfile
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path

from dtype_lint.checkpoint.checkpoint import Checkpoint
from dtype_lint.checkpoint.source import open_checkpoint
from dtype_lint.settings.options import Setup
from dtype_lint.storage.spool import Spool
from dtype_lint.util.progress import notices

# What is left for everything else on the disk.
_SPARE_BYTES = 1 << 30
# While it works, `fix` can hold two drafts of its output, perhaps on the same disk.
_DRAFTS = 2
# Longer prompts take more than one pass over the weights. It is in characters, since no tokenizer is open yet.
_CHARACTERS_IN_ONE_PASS = 1200
_MOUNTS = Path("/proc/self/mounts")


class Downloads:
    """The temporary copies of one command's work on one source. Closing it removes them."""

    def __init__(self, setup: Setup, *, writes_copy: bool = False) -> None:
        self._setup = setup
        self._writes_copy = writes_copy
        self._spools: list[Spool] = []
        # The disk still shows this space as free, but the copies made so far will fill it.
        self._promised_bytes = 0
        self._reference: Checkpoint | None = None

    def add_source(self, checkpoint: Checkpoint) -> None:
        characters = sum(len(str(prompt)) for prompt in self._setup.prompts.values())
        has_long_prompts = characters > _CHARACTERS_IN_ONE_PASS
        if self._writes_copy or self._setup.probe or self._setup.deep or self._setup.reference or has_long_prompts:
            self._keep(checkpoint, _DRAFTS if self._writes_copy else 0)

    def add_adapter(self, adapter: Checkpoint, base: Checkpoint, *, reads_base_twice: bool) -> None:
        """An adapter is read once to scan it, and again to merge it."""
        self._keep(adapter, 0)
        if reads_base_twice:
            self._keep(base, 0)
        else:
            self.add_source(base)

    def open_reference(self, name: str, executor: Executor) -> Checkpoint:
        """It is opened once, though `fix` compares each draft with it. A Hub reference's URL gives its revision."""
        if self._reference is None:
            self._reference = open_checkpoint(name, None, executor)
            if self._writes_copy or self._setup.probe or self._setup.run:
                self._keep(self._reference, 0)
        return self._reference

    def close(self) -> None:
        for spool in self._spools:
            spool.close()

    def _keep(self, checkpoint: Checkpoint, further_copies: int) -> None:
        store = checkpoint.store
        remote = {file: size for file, size in store.files.items() if store.is_remote(file)}
        size = sum(remote.get(file, 0) for file in set(checkpoint.weight_files))
        if not size:
            return
        promised = self._promised_bytes + (1 + further_copies) * size
        for folder in _temporary_folders():
            with suppress(OSError):
                if shutil.disk_usage(folder).free >= promised + _SPARE_BYTES:
                    self._spools.append(Spool(folder, remote))
                    self._promised_bytes = promised
                    store.keep_downloads_in(self._spools[-1])
                    return
        notices.warning(
            "%s will be downloaded more than once, because no temporary folder on a disk has the %s GB free that "
            "keeping it needs. Set TMPDIR to a folder that has.",
            checkpoint.source,
            f"{(promised + _SPARE_BYTES) / 1e9:,.1f}",
        )


def _temporary_folders() -> list[Path]:
    """The user's choice, if there is one. Many Linux systems hold /tmp in memory, and /var/tmp on a disk."""
    if chosen := os.environ.get("TMPDIR"):
        return [Path(chosen)]
    folders = [Path("/var/tmp")]
    with suppress(OSError):  # no folder can be written to
        folders.insert(0, Path(tempfile.gettempdir()))
    return [folder for folder in folders if not _is_in_memory(folder)]


def _is_in_memory(folder: Path) -> bool:
    try:
        mounts = [line.split() for line in _MOUNTS.read_text(errors="replace").splitlines()]
    except OSError:
        return False
    kinds, folder = {Path(mount[1]): mount[2] for mount in mounts}, folder.resolve()
    return next((kinds[place] for place in (folder, *folder.parents) if place in kinds), None) in ("tmpfs", "ramfs")
