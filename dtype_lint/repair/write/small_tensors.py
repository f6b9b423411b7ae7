"""The bytes of tensors that are small enough to build whole: new ones, and those that hold JSON text."""

import json
import math
from collections.abc import Sequence

import numpy as np

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.errors import EditError
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.repair.write.values import WRITABLE_FLOATS, decode, encode
from dtype_lint.results.repairs import AddTensor, MultiplyField
from dtype_lint.storage.store import Reader

_MAX_JSON_BYTES = 1 << 20


def new_tensor(edit: AddTensor) -> bytes:
    if len(edit.values) != math.prod(edit.shape) or min(edit.shape, default=0) < 0:
        raise EditError(f"{edit.tensor}: {len(edit.values):,} values do not fill the shape {edit.shape}")
    values = np.array(edit.values, np.float64)
    if edit.dtype in WRITABLE_FLOATS:
        stored = encode(values, edit.dtype)
        fits = np.isfinite(decode(stored, edit.dtype))
    elif edit.dtype in DTYPES and not DTYPES[edit.dtype].is_float:
        integer = DTYPES[edit.dtype].decode(np.empty(0, np.uint8)).dtype
        with np.errstate(invalid="ignore"):
            stored = values.astype(integer)
        fits = stored == values
    else:
        raise EditError(f"{edit.tensor}: a tensor of dtype {edit.dtype} cannot be written")
    if not fits.all():
        raise EditError(f"{edit.tensor}: {edit.dtype} cannot hold the value {edit.values[fits.argmin()]:g}")
    return stored.tobytes()


def with_fields_multiplied(tensor: Tensor, edits: Sequence[MultiplyField], reader: Reader) -> bytes:
    fields = None
    if tensor.dtype == "U8" and len(tensor.shape) == 1 and tensor.nbytes <= _MAX_JSON_BYTES:
        try:
            fields = json.loads(reader.read(*tensor.span).tobytes())
        except (ValueError, RecursionError):
            fields = None
    if not isinstance(fields, dict):
        raise EditError(f"{tensor.name}: it does not hold the text of a JSON object")
    for edit in edits:
        value = fields.get(edit.key)
        if not isinstance(value, int | float):
            raise EditError(f"{tensor.name}: its JSON has no number under the key {edit.key!r}")
        fields[edit.key] = value * edit.factor
        if math.isfinite(value) and not math.isfinite(fields[edit.key]):
            raise EditError(f"{tensor.name}: the repair would make {edit.key!r} Inf or NaN")
    return json.dumps(fields).encode()
