"""Laying out and writing one safetensors file whose tensors change."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import BinaryIO

import msgspec
from msgspec import Struct

from dtype_lint.checkpoint.header import Tensor, read_header
from dtype_lint.errors import EditError
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.repair.write.small_tensors import new_tensor, with_fields_multiplied
from dtype_lint.repair.write.values import ValueEdit, ValueEditor
from dtype_lint.results.repairs import AddTensor, MultiplyField, Rename
from dtype_lint.storage.store import Reader, Span, Store
from dtype_lint.util.progress import Advance

TensorEdit = ValueEdit | MultiplyField | Rename | AddTensor

CHUNK_BYTES = 4 << 20
_WIDEST_DTYPE_BYTES = 8


class _OutputTensor(Struct):
    """A tensor of the new file."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    source: Tensor | None = None
    editor: ValueEditor | None = None
    # The whole content, where it is not streamed from the source.
    data: bytes | None = None
    # From the start of the file's data.
    offset: int = 0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype].bits // 8

    @property
    def alignment(self) -> int:
        return max(DTYPES[self.dtype].bits // 8, 1)


class EditedShard:
    """`edits` gives the edits of each tensor by its prefixed name. An addition is listed under its neighbour."""

    def __init__(self, store: Store, file: str, prefix: str, edits: Mapping[str, Sequence[TensorEdit]]) -> None:
        self._store = store
        header = read_header(store, file, prefix)
        self._metadata = header.metadata
        texts = [
            tensor.span
            for tensor in header.tensors
            if any(isinstance(edit, MultiplyField) for edit in edits.get(tensor.name, ()))
        ]
        with store.reader(texts) as reader:
            self._entries = [
                entry for tensor in header.tensors for entry in _entries(tensor, edits.get(tensor.name, ()), reader)
            ]
        for entry in self._entries:
            entry.name = entry.name.removeprefix(prefix)
        _place(self._entries)
        data_bytes = sum(entry.nbytes for entry in self._entries)
        self.size = len(self._header()) + data_bytes
        # How many more bytes of tensor data the file has than before.
        self.growth = data_bytes - sum(tensor.nbytes for tensor in header.tensors)

    def _header(self) -> bytes:
        header: dict[str, object] = {"__metadata__": self._metadata} if self._metadata else {}
        for entry in self._entries:
            offsets = (entry.offset, entry.offset + entry.nbytes)
            header[entry.name] = {"dtype": entry.dtype, "shape": entry.shape, "data_offsets": offsets}
        text = msgspec.json.encode(header)
        text += b" " * (-len(text) % _WIDEST_DTYPE_BYTES)
        return len(text).to_bytes(8, "little") + text

    def write(self, output: BinaryIO, advance: Advance) -> None:
        """Tensors are read in the source's order, wherever they go, so that one request fetches a remote file."""
        data_start = output.write(self._header())
        advance(data_start)
        with self._store.reader(entry.source.span for entry in self._entries if entry.source) as reader:
            for entry in self._entries:
                output.seek(data_start + entry.offset)
                if entry.data is not None:
                    advance(output.write(entry.data))
                elif entry.source:
                    copy_span(reader, entry.source.span, output, advance, entry.editor)


def copy_span(
    reader: Reader, span: Span, output: BinaryIO, advance: Advance, editor: ValueEditor | None = None
) -> None:
    for begin in range(span.begin, span.end, CHUNK_BYTES):
        chunk = reader.borrow(span.file, begin, min(begin + CHUNK_BYTES, span.end))
        advance(output.write((editor.apply(chunk, begin - span.begin) if editor else chunk).data))


def _entries(tensor: Tensor, edits: Sequence[TensorEdit], reader: Reader) -> list[_OutputTensor]:
    """The tensor after its edits, and the tensors that are added beside it."""
    entry = _OutputTensor(tensor.name, tensor.dtype, tensor.shape, tensor)
    entries = [entry]
    if of_values := [edit for edit in edits if isinstance(edit, ValueEdit)]:
        entry.editor = ValueEditor(tensor, of_values)
        entry.dtype = entry.editor.dtype
    if of_fields := [edit for edit in edits if isinstance(edit, MultiplyField)]:
        if of_values:
            raise EditError(f"{tensor.name}: it cannot be edited both as numbers and as JSON text")
        entry.data = with_fields_multiplied(tensor, of_fields, reader)
        entry.shape = (len(entry.data),)
    for edit in edits:
        if isinstance(edit, Rename):
            entry.name = edit.to
        elif isinstance(edit, AddTensor):
            entries.append(_OutputTensor(edit.tensor, edit.dtype, tuple(edit.shape), data=new_tensor(edit)))
    return entries


def _place(entries: list[_OutputTensor]) -> None:
    """Give each tensor its offset. The order stays, unless a changed size would leave a tensor misaligned."""

    def place_in_order(ordered: list[_OutputTensor]) -> None:
        offsets = itertools.accumulate((entry.nbytes for entry in ordered), initial=0)
        for entry, offset in zip(ordered, offsets, strict=False):
            entry.offset = offset

    place_in_order(entries)
    is_resized = any(entry.source is None or entry.nbytes != entry.source.nbytes for entry in entries)
    if is_resized and any(entry.offset % entry.alignment for entry in entries):
        # The format allows no padding between tensors. With the widest dtypes first, none is needed.
        place_in_order(sorted(entries, key=lambda entry: -entry.alignment))
