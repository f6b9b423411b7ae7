"""Reading the small files of a model's folder. A damaged one is no reason to leave the weights unchecked."""

import codecs
import json
import posixpath
from typing import Any, TypeVar

from msgspec import Struct, field

from dtype_lint.checkpoint.checkpoint import FileFault, FileFaultKind
from dtype_lint.checkpoint.header import LFS_POINTER
from dtype_lint.results.findings import Skipped
from dtype_lint.storage.remote import AccessDenied
from dtype_lint.storage.store import MAX_JSON_BYTES, Store
from dtype_lint.util.text import decode_text, printable

Json = TypeVar("Json", dict[str, Any], list[Any])
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Folder(Struct):
    """Reading a file that is absent or damaged gives an empty result. Damage is noted in `faults`."""

    store: Store
    path: str
    faults: list[FileFault] = field(default_factory=list)
    # The files that may be sound, and could not be checked.
    gaps: list[Skipped] = field(default_factory=list)

    def __contains__(self, name: str) -> bool:
        return self._file(name) in self.store.files

    def names(self) -> list[str]:
        return [posixpath.basename(file) for file in self.store.files if posixpath.dirname(file) == self.path]

    def report(self, kind: FileFaultKind, name: str, cause: str) -> None:
        self.faults.append(FileFault(kind, printable(self._file(name)), cause))

    def require(self, alternatives: list[str], why: str, kind: FileFaultKind = "absent") -> None:
        """One of these files must be there."""
        first = self._file(alternatives[0])
        for name in alternatives:
            try:
                self.store.add(self._file(name))
            except AccessDenied:
                self.gaps.append(Skipped(first, "loaders need this file, and the server refused it"))
                return
            if name in self:
                return
        if self.store.is_cached_snapshot:
            self.gaps.append(Skipped(first, "loaders need this file, offline mode is on, and the Hub cache lacks it"))
        else:
            self.report(kind, alternatives[0], why)

    def read(self, name: str, kind: FileFaultKind = "damaged") -> bytes:
        file = self._file(name)
        size = self.store.files.get(file)
        if size is None:
            return b""
        if size > MAX_JSON_BYTES:
            self.gaps.append(Skipped(file, f"it has {size:,} bytes, and the limit is {MAX_JSON_BYTES:,}"))
            return b""
        content = self.store.read_bytes(file) if size else b""
        if not content.strip(b"\0 \t\r\n"):
            self.report(kind, name, "it is empty")
        elif content.startswith(LFS_POINTER):
            self.report(kind, name, "it is a Git LFS pointer; run `git lfs pull`")
        else:
            return content
        return b""

    def text(self, name: str, kind: FileFaultKind = "damaged") -> str:
        content = self.read(name, kind)
        if name.endswith(".json"):
            self._report_byte_order_mark(name, content)
        try:
            return decode_text(content)
        except UnicodeDecodeError:
            self.report(kind, name, "it is not UTF-8 text")
            return ""

    def json(self, name: str, form: type[Json], kind: FileFaultKind = "damaged", *, may_be_empty: bool = True) -> Json:
        if not (text := self.text(name, kind)):
            return form()
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as cause:
            self.report(kind, name, f"it is not valid JSON: {cause}")
            return form()
        if not isinstance(content, form):
            self.report(kind, name, f"it is not a JSON {'list' if form is list else 'object'}")
            return form()
        if not (content or may_be_empty):
            self.report(kind, name, f"it holds only {json.dumps(content)}")
        return content

    def check_byte_order_mark(self, name: str) -> None:
        """Report a byte order mark in a JSON file that was parsed elsewhere."""
        self._report_byte_order_mark(
            name, self.store.read_bytes(self._file(name), 0, min(3, self.store.files[self._file(name)]))
        )

    def _report_byte_order_mark(self, name: str, content: bytes) -> None:
        if content.startswith(_BYTE_ORDER_MARKS):
            self.report("byte-order-mark", name, "it starts with a byte order mark (BOM)")

    def _file(self, name: str) -> str:
        return posixpath.join(self.path, name)
