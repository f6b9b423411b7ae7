"""The output folder while it is being written. It is hidden until it is kept, and removed if it is not."""

import os
import posixpath
import shutil
import signal
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from safetensors import SafetensorError, safe_open

from dtype_lint.card.readme import without_section
from dtype_lint.checkpoint.checkpoint import Checkpoint
from dtype_lint.checkpoint.fix_record import RECORD_FILE
from dtype_lint.errors import EditError, Interrupted
from dtype_lint.repair.write.changes import plan_changes
from dtype_lint.repair.write.contents import Contents, choose_contents, root_of, stays_inside
from dtype_lint.repair.write.output_folder import check_output, check_space, check_vacant
from dtype_lint.repair.write.permissions import narrow_to
from dtype_lint.repair.write.shards import EditedShard, copy_span
from dtype_lint.results.repairs import Edit
from dtype_lint.storage.local import LocalStore
from dtype_lint.storage.store import Span, Store
from dtype_lint.util.files import cannot_write, real_path, same_file
from dtype_lint.util.progress import Advance, Progress, no_progress
from dtype_lint.util.signals import signals_postponed, signals_raise
from dtype_lint.util.threads import ThreadPool

_UNFINISHED_FILE = ".unfinished"
_MAX_README_BYTES = 100_000_000


class Draft:
    """Use it in a `with` block. Unless `keep` is called, leaving the block removes everything that it made."""

    def __init__(self, output: Path, source: str) -> None:
        check_output(output, source)
        self._output = output
        self._destination = real_path(output)
        # Beside the output, so that it is on the same disk and one rename can put it in place.
        self.path = self._destination.with_name(f".dtype-lint-{os.urandom(8).hex()}.tmp")
        self.contents = Contents({}, {}, [])
        # The READMEs that had a table from `card`, which described the source.
        self.removed_cards: list[str] = []
        # For a source on disk: its folder, and the file that each of the copy's files is made from.
        self._source_folder: Path | None = None
        self._source_files: dict[str, Path] = {}
        self._made_parents: list[Path] = []
        self._has_copy = False
        self._is_whole = False
        self._is_kept = False
        self._handlers = ExitStack()
        # The weights go to the disk while the copy is being verified. Each task is listed with its file's size.
        self._saver = ThreadPool(1, "dtype-lint-save")
        self._saving: list[tuple[Future[None], int]] = []

    def __enter__(self) -> Self:
        self._handlers.enter_context(signals_raise())
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        with self._handlers, signals_postponed():
            # Windows cannot remove a file that is open.
            self._saver.shutdown(wait=os.name == "nt", cancel_futures=True)
            if self._is_kept:
                return
            shutil.rmtree(self.path, ignore_errors=True)
            for parent in self._made_parents:
                with suppress(OSError):  # something else has been put there meanwhile
                    parent.rmdir()
        if isinstance(error, KeyboardInterrupt):
            stop = signal.Signals(error.signal_number if isinstance(error, Interrupted) else signal.SIGINT)
            cause = "interrupted" if stop is signal.SIGINT else f"stopped by {stop.name}"
            raise Interrupted(f"{cause}, so {self._output} was not written", stop) from error

    def write(
        self, checkpoint: Checkpoint, edits: Sequence[Edit], progress: Progress, twins: Collection[str] = ()
    ) -> None:
        """The first call copies the source with the edits applied, and without the files in `twins`.

        Later calls take a checkpoint that was opened on `path`, and replace only the files that change.
        """
        store = checkpoint.store
        if self._has_copy and not (isinstance(store, LocalStore) and same_file(store.root, self.path)):
            raise ValueError("after the first write, the checkpoint must be opened on the draft's own folder")
        changes = plan_changes(checkpoint, edits)
        if self._has_copy:
            names = {file: file for file in changes.files}
        else:
            self.contents = choose_contents(checkpoint, changes.weight_files, changes.files, twins)
            names = self.contents.names
            changes.files |= self._readmes(store, names)
            if isinstance(store, LocalStore):
                self._source_folder = store.root / root_of(checkpoint)
                self._source_files = {name: store.root / file for file, name in names.items()}
                # The record describes the weights, so it is as private as they are.
                self._source_files[RECORD_FILE] = store.root / checkpoint.weight_files[0]
        contents = {file: changes.files.get(file, Span(file, 0, store.files[file])) for file in names}
        sizes = {file: _size(content) for file, content in contents.items()}
        with self._naming_the_output():
            check_space(self._output, self._space_needed(store, sizes))
            self._is_whole = False
            self._finish_saving(progress)
            with progress("Writing", sum(sizes.values())) as advance:
                for file, content in contents.items():
                    with self._new_file(names[file]) as output:
                        _write(content, store, output, advance)
                    if file in changes.weight_files:
                        self._check_opens(names[file])
                        self._saving.append((self._saver.submit(_save, self.path / names[file]), sizes[file]))
        self._has_copy = self._is_whole = True

    def add_file(self, name: str, data: bytes) -> None:
        with self._naming_the_output(), self._new_file(name) as output:
            output.write(data)

    def keep(self, progress: Progress = no_progress) -> None:
        """Give the folder its name."""
        if not self._is_whole:
            raise ValueError("a draft can be kept only after a write that succeeded")
        with self._naming_the_output():
            # Otherwise a power cut could leave a folder that has its name and lacks its data.
            self._finish_saving(progress)
            for path in filter(Path.is_file, self.path.rglob("*")):
                _save(path)
            check_vacant(self._output)
            with signals_postponed():
                if self._destination.exists():
                    # The user may have made the empty folder private.
                    narrow_to(self._destination, self.path)
                    if os.name == "nt":  # a rename on Windows does not replace a folder
                        self._destination.rmdir()
                self.path.rename(self._destination)
                self._is_kept = True

    def _finish_saving(self, progress: Progress) -> None:
        """The system reports a failed write only once, so no task's result may be dropped."""
        if not self._saving:
            return
        with progress("Saving", sum(size for _, size in self._saving)) as advance:
            for task, size in self._saving:
                task.result()
                advance(size)
        self._saving = []

    def _readmes(self, store: Store, names: Mapping[str, str]) -> dict[str, bytes]:
        readmes = {}
        for file, name in names.items():
            if posixpath.basename(name).lower() == "readme.md" and store.files[file] <= _MAX_README_BYTES:
                readmes[file] = without_section(original := store.read_bytes(file))
                self.removed_cards += [name] if readmes[file] != original else []
        return readmes

    def _space_needed(self, store: Store, sizes: dict[str, int]) -> int:
        if not self._has_copy:
            return sum(sizes.values())
        # Only one file at a time exists twice.
        return max(sizes.values(), default=0) + sum(max(size - store.files[file], 0) for file, size in sizes.items())

    @contextmanager
    def _naming_the_output(self) -> Iterator[None]:
        """The user does not know the hidden folder, so an error names the folder that they asked for."""
        try:
            yield
        except OSError as cause:
            raise cannot_write(self._output, cause) from cause

    @contextmanager
    def _new_file(self, name: str) -> Iterator[BinaryIO]:
        """A file that replaces any of that name once it is complete. Until then, the old one can still be read."""
        if not stays_inside(name):
            raise EditError(f"{name}: this name leads outside the output folder")
        self._made_parents += [parent for parent in self.path.parents if not parent.exists()]
        path, unfinished = self.path / name, self.path / _UNFINISHED_FILE
        path.parent.mkdir(parents=True, exist_ok=True)
        with unfinished.open("wb") as file:
            if self._source_folder:
                for folder in Path(name).parents:
                    narrow_to(self._source_folder / folder, self.path / folder)
            if name in self._source_files:
                narrow_to(self._source_files[name], unfinished)
            yield file
        unfinished.replace(path)

    def _check_opens(self, name: str) -> None:
        try:
            with safe_open(self.path / name, framework="numpy"):
                pass
        except SafetensorError as cause:
            raise EditError(f"{self._output / name}: the safetensors library cannot open it: {cause}") from cause


def _save(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _size(content: EditedShard | bytes | Span) -> int:
    if isinstance(content, EditedShard):
        return content.size
    return len(content) if isinstance(content, bytes) else content.end - content.begin


def _write(content: EditedShard | bytes | Span, store: Store, output: BinaryIO, advance: Advance) -> None:
    if isinstance(content, EditedShard):
        content.write(output, advance)
    elif isinstance(content, bytes):
        advance(output.write(content))
    else:
        with store.reader([content]) as reader:
            copy_span(reader, content, output, advance)
