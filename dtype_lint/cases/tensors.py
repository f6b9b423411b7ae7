"""Making a tensor from its recipe, and reading and writing the safetensors files of a case."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  It gives numpy the names of the narrow floats.
import numpy as np

from dtype_lint.cases.schema import Recipe, parse_index
from dtype_lint.checkpoint.header import read_header
from dtype_lint.numerics.formats import Array
from dtype_lint.repair.write.values import WRITABLE_FLOATS
from dtype_lint.storage.local import LocalStore
from dtype_lint.util.text import suggestion
from dtype_lint.util.validation import Invalid

_NOISE_SCALE = 0.02
_NUMPY_TYPES = {
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **WRITABLE_FLOATS,
    "C64": "complex64",
}


class RawTensor(NamedTuple):
    """A tensor as its file holds it, so that one which no recipe changes keeps its bytes."""

    dtype: str
    shape: tuple[int, ...]
    data: bytes


def make_tensor(recipe: Recipe, original: RawTensor | None, key: str) -> RawTensor:
    """`key` says where the recipe is in its case, for errors."""
    if original and recipe == Recipe(rename=recipe.rename):
        return original
    # A case may well want the Inf or NaN that an overflow or a division by zero gives.
    with np.errstate(all="ignore"):
        if recipe.shape is not None:
            values, dtype = np.array(np.random.default_rng(0).standard_normal(recipe.shape) * _NOISE_SCALE), "BF16"
        elif original:
            values, dtype = _decoded(original, key), original.dtype
        else:
            raise Invalid(key, "a new tensor needs a `shape`")
        if recipe.times is not None:
            values *= recipe.times
        if recipe.fill is not None:
            values[...] = recipe.fill
        for index, value in recipe.set.items():
            _assign(values, index, value, f"{key}.set")
        if recipe.invert:
            values[...] = 1 / values
        return _encoded(values, recipe.dtype or dtype, key)


def _assign(values: Array, index: int | str, value: float, key: str) -> None:
    axes, shape = parse_index(index, key), list(values.shape)
    try:
        selected = values[axes]
    except (IndexError, ValueError) as cause:
        raise Invalid(key, f"{index!r} is not an index into shape {shape}: {cause}") from None
    if not selected.size:
        raise Invalid(key, f"{index!r} selects nothing in shape {shape}")
    values[axes] = value


def _decoded(tensor: RawTensor, key: str) -> Array:
    if tensor.dtype not in _NUMPY_TYPES or tensor.dtype == "C64":
        raise Invalid(key, f"a case cannot change the values of a tensor of dtype {tensor.dtype}")
    return np.frombuffer(tensor.data, _NUMPY_TYPES[tensor.dtype]).astype(float).reshape(tensor.shape)


def _encoded(values: Array, dtype: str, key: str) -> RawTensor:
    if dtype not in _NUMPY_TYPES:
        known = ", ".join(_NUMPY_TYPES)
        hint = suggestion(dtype.upper(), _NUMPY_TYPES)
        raise Invalid(f"{key}.dtype", f"unknown dtype `{dtype}`.{hint} Choose from {known}")
    stored = values.astype(_NUMPY_TYPES[dtype])
    # What a cast to an integer makes of such a value depends on the CPU.
    if stored.dtype.kind in "iu":
        limits = np.iinfo(stored.dtype)
        if not np.all((values > limits.min - 1) & (values < limits.max + 1)):
            raise Invalid(key, f"{dtype} holds only {limits.min} to {limits.max}, and some values are outside that")
    return RawTensor(dtype, values.shape, stored.tobytes())


def read_tensors(path: Path) -> tuple[dict[str, RawTensor], dict[str, str]]:
    """A file's tensors, and its metadata."""
    store = LocalStore(path.parent, recursive=False)
    store.add(path.name)
    header, content = read_header(store, path.name), path.read_bytes()
    tensors = {
        tensor.name: RawTensor(tensor.dtype, tensor.shape, content[tensor.begin : tensor.end])
        for tensor in header.tensors
    }
    return tensors, header.metadata


def write_tensors(path: Path, tensors: Mapping[str, RawTensor], metadata: Mapping[str, str]) -> None:
    """In the order given and with no padding. The safetensors library aligns data, so no case could test for that."""
    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    end = 0
    for name, tensor in tensors.items():
        begin, end = end, end + len(tensor.data)
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.writelines([len(text).to_bytes(8, "little"), text, *(tensor.data for tensor in tensors.values())])
