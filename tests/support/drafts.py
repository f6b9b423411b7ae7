"""Writing an output folder from a list of edits, and reading it back with the safetensors library."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import safetensors

from dtype_lint.checkpoint.source import open_checkpoint
from dtype_lint.repair.write.draft import Draft
from dtype_lint.util.progress import no_progress
from tests.support.checkpoints import NUMPY_TYPES

INDEX = "model.safetensors.index.json"


def opened(source):
    with ThreadPoolExecutor(1) as executor:
        return open_checkpoint(str(source), None, executor)


def write(source, output, *edits):
    with Draft(output, str(source)) as draft:
        draft.write(opened(source), edits, no_progress)
        draft.keep()
    return draft


def tensors_in(folder):
    return {
        name: np.frombuffer(entry["data"], NUMPY_TYPES[entry["dtype"]]).reshape(entry["shape"])
        for file in sorted(folder.glob("*.safetensors"))
        for name, entry in safetensors.deserialize(file.read_bytes())
    }


def header_of(file):
    """The header, and where the data starts."""
    data = file.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:start]), start


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
