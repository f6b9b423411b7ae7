"""The record in a repaired folder: where it came from, and every edit."""

import json
import posixpath
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from dtype_lint.checkpoint.checkpoint import Checkpoint
from dtype_lint.checkpoint.fix_record import RECORD_FILE, rescales_of, sample_digest
from dtype_lint.checkpoint.source import local_path, open_checkpoint
from dtype_lint.collect.digest import Hashing
from dtype_lint.collect.survey import Survey
from dtype_lint.numerics.targets import Target
from dtype_lint.repair.write.contents import root_of
from dtype_lint.results.repairs import Edit, Multiply, Repair, SetJson
from dtype_lint.util.files import real_path
from dtype_lint.util.threads import workers
from dtype_lint.version import __version__


class RecordBuilder:
    def __init__(self, source: Survey, target: Target, executor: Executor) -> None:
        """The executor hashes the source while the copy is being written."""
        self._source, self._target = source, target
        self._earlier_rescales = rescales_of(source.checkpoint.components[0])
        self._hashing = Hashing(source.checkpoint, executor)

    @cached_property
    def _about(self) -> dict[str, object]:
        checkpoint = self._source.checkpoint
        path = local_path(checkpoint.source)
        earlier = checkpoint.components[0].side_configs.get(RECORD_FILE)
        return {
            "record_version": 1,
            "tool_version": __version__,
            # The folder may be published, and a whole path would tell of the machine that made it.
            "source": real_path(path).name if path else checkpoint.source,
            "revision": checkpoint.store.revision,
            "source_digest": self._hashing.result(self._source.setup.progress),
            "target": self._target.name,
        } | ({"record_of_source": earlier} if earlier else {})

    def with_repairs(self, repairs: Sequence[Repair], folder: Path) -> bytes:
        with workers(1) as executor:
            copy = open_checkpoint(str(folder), None, executor)
        names = _new_names(self._source.checkpoint, copy)
        repairs = [replace(repair, edits=[_renamed(edit, names) for edit in repair.edits]) for repair in repairs]
        samples = _samples([*self._earlier_rescales, *(repair for repair in repairs if repair.kind == "rescale")], copy)
        content = self._about | {"samples": samples, "repairs": msgspec.to_builtins(repairs)}
        return json.dumps(content, indent=1).encode() + b"\n"


def _new_names(source: Checkpoint, copy: Checkpoint) -> dict[str, str]:
    """A model's tensors lose their prefix once no other model lies beside it. The record has the copy's names."""
    prefixes = {posixpath.join(root_of(source), part.weight_set.label): part.prefix for part in copy.components}
    return {
        name: prefix + name.removeprefix(part.prefix)
        for part in source.components
        if (prefix := prefixes.get(part.weight_set.label, part.prefix)) != part.prefix
        for name in part.tensors
    }


def _renamed(edit: Edit, names: dict[str, str]) -> Edit:
    return edit if isinstance(edit, SetJson) or edit.tensor not in names else replace(edit, tensor=names[edit.tensor])


def _samples(rescales: Sequence[Repair], copy: Checkpoint) -> dict[str, str]:
    """Digests of a few rescaled tensors, so that a later check can tell that the record belongs to these weights."""
    edited = [[edit.tensor for edit in repair.edits if isinstance(edit, Multiply)] for repair in rescales]
    wanted = {name for names in edited for name in (*names[:1], *names[-1:])}
    tensors = (tensor for part in copy.components for tensor in part.tensors.values() if tensor.name in wanted)
    return {tensor.name: sample_digest(copy.store, tensor) for tensor in tensors}
