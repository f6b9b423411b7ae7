"""The file in which `fix` records what it did to a folder."""

import hashlib
from collections import defaultdict
from typing import Any

import msgspec

from dtype_lint.checkpoint.checkpoint import Component, Config
from dtype_lint.checkpoint.header import Tensor
from dtype_lint.results.repairs import Multiply, Repair, SetJson
from dtype_lint.storage.store import Store

RECORD_FILE = "dtype-lint-fix.json"
_SAMPLE_BYTES = 4096
# Only a damaged record has a factor past this.
_LARGEST_FACTOR = 2.0**128


class _FixRecord(msgspec.Struct):
    source: str = ""
    repairs: list[Repair] = []
    # The `sample_digest` of a few rescaled tensors. The first release wrote none.
    samples: dict[str, str] = {}
    record_of_source: "_FixRecord | None" = None

    @property
    def rescales(self) -> list[Repair]:
        """The rescales of this run of `fix` and of the runs before it, oldest first."""
        earlier = self.record_of_source.rescales if self.record_of_source else []
        return [*earlier, *(repair for repair in self.repairs if repair.kind == "rescale")]


def matching_record(store: Store, component: Component) -> Config:
    """The folder's record, or nothing if that is malformed or tells of a rescale that these weights did not get."""
    try:
        record = _record(component)
        has_rescales = bool(record.rescales)
    except (msgspec.ValidationError, RecursionError, UnicodeError):
        return {}
    edits = [edit for repair in rescales_of(component) for edit in repair.edits]
    if record.samples:
        sampled = [tensor for name in record.samples if (tensor := component.tensors.get(name))]
        matches = bool(sampled) and all(
            sample_digest(store, tensor) == record.samples[tensor.name] for tensor in sampled
        )
    else:
        settings = {tuple(edit.path): edit.value for edit in edits if isinstance(edit, SetJson)}
        matches = bool(edits) and all(_value_at(component.config, path) == value for path, value in settings.items())
    return component.side_configs[RECORD_FILE] if matches or not has_rescales else {}


def sample_digest(store: Store, tensor: Tensor) -> str:
    """A hash of a few bytes from the tensor's middle, since the first row of an embedding is often zero."""
    begin = tensor.begin + max(tensor.nbytes - _SAMPLE_BYTES, 0) // 2
    return hashlib.sha256(store.read_bytes(tensor.file, begin, min(begin + _SAMPLE_BYTES, tensor.end))).hexdigest()


def rescales_of(component: Component) -> list[Repair]:
    """The rescales that `fix` made to this model."""
    return [
        repair
        for repair in _record(component).rescales
        if all(edit.tensor in component.tensors for edit in repair.edits if not isinstance(edit, SetJson))
    ]


def was_rescaled(component: Component) -> bool:
    return bool(rescales_of(component))


def rescale_factors(component: Component) -> dict[str, float]:
    """What each rescaled tensor was multiplied by as a whole."""
    factors: dict[str, float] = defaultdict(lambda: 1.0)
    for edit in (edit for repair in rescales_of(component) for edit in repair.edits):
        if isinstance(edit, Multiply) and not edit.stripes:
            factors[edit.tensor] *= edit.factor
    return {name: factor for name, factor in factors.items() if 1 / _LARGEST_FACTOR < factor < _LARGEST_FACTOR}


def source_name(component: Component) -> str | None:
    """The folder or the repo that this model is a repaired copy of."""
    return _record(component).source or None


def _record(component: Component) -> _FixRecord:
    return msgspec.convert(component.side_configs.get(RECORD_FILE, {}), _FixRecord)


def _value_at(config: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        config = config.get(key) if isinstance(config, dict) else None
    return config
