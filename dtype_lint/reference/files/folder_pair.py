"""A folder of the checkpoint beside the same folder of the reference, and the differences found between them."""

import hashlib
import json
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct, field
from msgspec.structs import replace

from dtype_lint.checkpoint.folder import Folder
from dtype_lint.results.findings import Skipped

_MAX_SHOWN = 120


class FileDifference(Struct, frozen=True):
    rule: str
    outcome: str
    file: str
    # What in the file differs, and its value on each side.
    setting: str
    ours: str
    theirs: str
    count: int | None = None
    # Where only the first of its differences is shown, this tells one state of the file from another.
    digest: str = ""


class FileComparison(Struct):
    differences: list[FileDifference] = field(default_factory=list)
    gaps: list[Skipped] = field(default_factory=list)


class FolderPair(Struct, frozen=True):
    """The same folder in the checkpoint and in its reference."""

    ours: Folder
    theirs: Folder
    result: FileComparison

    def __iter__(self) -> Iterator[Folder]:
        return iter((self.ours, self.theirs))

    def at(self, our_path: str, their_path: str) -> "FolderPair":
        """Two other folders, by their paths from the roots of the two sources."""
        return FolderPair(Folder(self.ours.store, our_path), Folder(self.theirs.store, their_path), self.result)

    def inside(self, our_name: str, their_name: str) -> "FolderPair":
        paths = (posixpath.join(self.ours.path, our_name), posixpath.join(self.theirs.path, their_name))
        return self.at(*(path.rstrip("/") for path in paths))

    def report(
        self, rule: str, outcome: str, name: str, setting: str, ours: object, theirs: object, count: int | None = None
    ) -> None:
        file = posixpath.join(self.ours.path, name)
        self.result.differences.append(
            FileDifference(rule, outcome, file, setting, _shown(ours), _shown(theirs), count)
        )

    def report_lost(self, rule: str, outcome: str, name: str) -> None:
        if self.ours.store.is_cached_snapshot:
            self.skip(name, "offline mode is on, and the Hub cache lacks it")
        else:
            self.report(rule, outcome, name, name, None, None)

    def skip(self, name: str, reason: str) -> None:
        file = posixpath.join(self.ours.path, name)
        self.result.gaps.append(Skipped(file, f"it was not compared with the reference's: {reason}"))

    @contextmanager
    def with_digest_of(self, content: bytes) -> Iterator[None]:
        """Marks the differences that the block reports, so that a baseline accepts them only for this content."""
        differences, first_new = self.result.differences, len(self.result.differences)
        yield
        digest = hashlib.sha256(content).hexdigest()[:12]
        differences[first_new:] = [replace(difference, digest=digest) for difference in differences[first_new:]]

    @contextmanager
    def unless_damaged(self) -> Iterator[None]:
        """A damaged file reads as an empty one, so what was found with it is replaced by a gap."""
        first_new = len(self.result.differences)
        yield
        for side, folder in zip(("this checkpoint's", "the reference's"), self, strict=True):
            problems = {fault.file: fault.cause for fault in folder.faults if fault.kind != "byte-order-mark"}
            for file, problem in (problems | {gap.name: gap.reason for gap in folder.gaps}).items():
                del self.result.differences[first_new:]
                self.skip(posixpath.basename(file), f"{side} cannot be read, because {problem}")
            folder.faults.clear()
            folder.gaps.clear()


def _shown(value: object) -> str:
    if value is None:
        return "not set"
    text = value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}..."
