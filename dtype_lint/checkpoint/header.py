"""Parsing a safetensors header. The safetensors library cannot read byte ranges, nor load FP8 into numpy."""

import json
import math
from typing import Annotated, Any

import msgspec

from dtype_lint.checkpoint.other_formats import other_format
from dtype_lint.errors import SourceError
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.storage.store import Span, Store
from dtype_lint.util.text import suggestion

MAX_HEADER_BYTES = 100_000_000
# Each tensor has four JSON keys. Counting them first bounds the memory that parsing can take.
MAX_HEADER_KEYS = 4_000_000
MAX_ENTRY_BYTES = 65_536
MAX_DIMENSIONS = 32

_Size = Annotated[int, msgspec.Meta(ge=0)]
_TAGS = {tag: tag for tag in DTYPES}  # one string object per dtype, however many tensors

LFS_POINTER = b"version https://git-lfs"
_LOOKALIKES = (
    (LFS_POINTER, "this is a Git LFS pointer, not the weights; run `git lfs pull`"),
    (b"<", "this is an HTML page, not the weights; use the direct link to the file, which on the Hub has /resolve/"),
)


class Tensor(msgspec.Struct, frozen=True, gc=False):
    name: str
    dtype: str
    shape: tuple[int, ...]
    file: str
    begin: int
    end: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.end - self.begin

    @property
    def span(self) -> Span:
        return Span(self.file, self.begin, self.end)


class Header(msgspec.Struct, frozen=True):
    tensors: list[Tensor]
    metadata: dict[str, str]


class _HeaderEntry(msgspec.Struct, gc=False):
    dtype: str
    shape: Annotated[tuple[_Size, ...], msgspec.Meta(max_length=MAX_DIMENSIONS)]
    data_offsets: tuple[_Size, _Size]


class _Malformed(Exception):
    pass


_ENTRY = msgspec.json.Decoder(_HeaderEntry)


def read_header(store: Store, file: str, prefix: str = "") -> Header:
    """Parse and validate one file's header. Tensors come in file order, with `prefix` before each name."""
    try:
        length = _header_length(store, file)
        header = _parse(store.read_bytes(file, 8, 8 + length), file, prefix)
        _check_tiling(header.tensors, 8 + length, store.files[file])
    except _Malformed as cause:
        raise SourceError(f"{store.describe(file)}: {cause}") from None
    return header


def _header_length(store: Store, file: str) -> int:
    size = store.files[file]
    first = store.read_bytes(file, 0, min(size, 8))
    length = int.from_bytes(first, "little")
    if size >= 8 and length <= min(MAX_HEADER_BYTES, size - 8):
        return length
    start = store.read_bytes(file, 0, min(size, 256))
    if start[8:9] != b"{":
        if refusal := other_format(store, file, start):
            raise _Malformed(refusal)
        for magic, description in _LOOKALIKES:
            if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(magic):
                raise _Malformed(description)
    if size < 8:
        raise _Malformed("the file is empty" if size == 0 else f"truncated: only {size} bytes long")
    if length > MAX_HEADER_BYTES:
        raise _Malformed(
            f"not a safetensors file: its header would be {length:,} bytes, and the limit is {MAX_HEADER_BYTES:,}"
        )
    raise _Malformed(f"truncated: the header needs {8 + length:,} bytes, and the file has {size:,}")


def _parse(text: bytes, file: str, prefix: str) -> Header:
    if (colons := text.count(b":")) > MAX_HEADER_KEYS:
        raise _Malformed(f"the header has more than {MAX_HEADER_KEYS:,} keys")
    try:
        text.decode()  # msgspec does not validate the strings that it skips
        entries = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        raw_metadata = bytes(entries.pop("__metadata__", b""))
        metadata = msgspec.json.decode(raw_metadata or b"null", type=dict[str, str] | None)
        # A repeated key adds a colon, and msgspec would keep its last value without a word.
        if colons != 4 * len(entries) + bool(raw_metadata) + raw_metadata.count(b":"):
            _refuse_repeated_keys(text)
    except RecursionError:
        raise _Malformed("the header is nested too deeply") from None
    except ValueError as cause:
        raise _Malformed(f"the header is not valid safetensors JSON: {cause}") from None
    # Shapes repeat, and one tensor begins where another ends. Holding each such value once saves much memory.
    interned: dict[Any, Any] = {}
    tensors = [_tensor(prefix + name, raw, file, 8 + len(text), interned) for name, raw in entries.items()]
    tensors.sort(key=lambda tensor: (tensor.begin, tensor.end))
    return Header(tensors, metadata or {})


def _refuse_repeated_keys(text: bytes) -> None:
    """As the safetensors library does. It allows a tensor's name twice, but no other key."""
    entries = json.loads(text, object_pairs_hook=tuple)
    if sum(name == "__metadata__" for name, _ in entries) > 1:
        raise _Malformed("the header has __metadata__ twice")
    for name, entry in entries:
        if name == "__metadata__" or not isinstance(entry, tuple):
            continue
        keys = [key for key, _ in entry]
        if repeated := [key for key in _HeaderEntry.__struct_fields__ if keys.count(key) > 1]:
            raise _Malformed(f"tensor {name!r} has {repeated[0]} twice")


def _tensor(name: str, raw: msgspec.Raw, file: str, data_start: int, interned: dict[Any, Any]) -> Tensor:
    if len(raw) > MAX_ENTRY_BYTES:
        raise _Malformed(f"the header entry of tensor {name!r} is over {MAX_ENTRY_BYTES:,} bytes")
    try:
        entry = _ENTRY.decode(raw)
    except (msgspec.DecodeError, RecursionError) as cause:
        raise _Malformed(f"tensor {name!r}: {cause}") from None
    if entry.dtype not in DTYPES:
        raise _Malformed(f"tensor {name!r} has unknown dtype {entry.dtype!r}.{suggestion(entry.dtype, DTYPES)}")
    begin, end = entry.data_offsets
    if end < begin:
        raise _Malformed(f"tensor {name!r} has impossible offsets: it ends at {end}, before {begin}")
    bits = math.prod(entry.shape) * DTYPES[entry.dtype].bits
    # A tensor with a dimension of 0 has no bytes, but its other dimensions must still fit in an array's size.
    too_large = bits == 0 and math.prod(filter(None, entry.shape)) >= 1 << 63
    if too_large or bits != 8 * (end - begin):
        raise _Malformed(
            f"tensor {name!r}: shape {list(entry.shape)} of {entry.dtype} "
            f"does not match the {end - begin:,} bytes between its offsets"
        )
    shape, begin, end, intern = entry.shape, data_start + begin, data_start + end, interned.setdefault
    return Tensor(name, _TAGS[entry.dtype], intern(shape, shape), file, intern(begin, begin), intern(end, end))


def _check_tiling(tensors: list[Tensor], data_start: int, size: int) -> None:
    """The tensors must fill the rest of the file, with no gap and no overlap."""
    position = data_start
    for tensor in tensors:
        if tensor.begin < position:
            raise _Malformed(f"the offsets of tensor {tensor.name!r} overlap the tensor before it")
        if tensor.begin > position:
            raise _Malformed(f"the offsets leave a gap before tensor {tensor.name!r}")
        position = tensor.end
    if position > size:
        raise _Malformed(f"truncated: its tensors need {position:,} bytes, and the file has {size:,}")
    if position < size:
        raise _Malformed(f"{size - position:,} trailing bytes follow the last tensor")
