"""Reading the headers of one set of weight files, and finding the faults of its index and its file names."""

from collections.abc import Iterator
from concurrent.futures import Executor

from dtype_lint.checkpoint.checkpoint import Component, IndexFault, IndexFaultKind
from dtype_lint.checkpoint.header import read_header
from dtype_lint.checkpoint.index import Index
from dtype_lint.checkpoint.weight_sets import WeightSet
from dtype_lint.errors import SourceError
from dtype_lint.results.findings import Skipped
from dtype_lint.storage.store import Store
from dtype_lint.util.progress import in_steps
from dtype_lint.util.text import some


def read_component(store: Store, weights: WeightSet, prefix: str, index: Index, executor: Executor) -> Component:
    """A component with its tensors and no configs yet."""
    component = Component(prefix, weights, store.describe(weights.folder), files=weights.files)
    absent = {shard for shard in index.shards if not _is_stored(store, shard)}
    if absent and store.is_cached_snapshot:
        lacking = some(sorted(absent))
        raise SourceError(f"{store.describe(weights.label)}: offline mode is on, and the Hub cache lacks {lacking}")
    stale = _stale_index(weights, index.shards, absent)
    if stale:
        component.index_faults.append(stale)
        component.files = [weights.whole_file] if stale.kind == "stale-index" else weights.files
    if weights.index and not stale:
        _follow_index(store, component, weights.index, index.shards, absent)
    elif len(component.files) < (weights.declared_shards or 0) and component.files != [weights.whole_file]:
        mark_as_fragment(component, weights.declared_shards or 0)
    headers = executor.map(lambda file: read_header(store, file, prefix), component.files)
    for header in in_steps("Reading headers", headers, len(component.files)):
        component.metadata.update(header.metadata)
        for tensor in header.tensors:
            if component.tensors.setdefault(tensor.name, tensor) is not tensor:
                component.index_faults.append(IndexFault("duplicate-tensor", weights.label, tensor.name, tensor.file))
                component.skipped.append(Skipped(tensor.name, f"its second copy is in {tensor.file}"))
    if weights.index and not stale:
        component.index_faults += _index_faults(weights.index, index.weight_map, absent, component)
    named = ((prefix + name, shard) for name, shard in index.weight_map.items())
    component.unstored = {name: shard for name, shard in named if name not in component.tensors}
    return component


def loading_fault(component: Component, index: Index) -> IndexFault | None:
    """Why transformers or diffusers would not get the weights that config.json describes."""
    weights, config = component.weight_set, component.config
    kind: IndexFaultKind
    if component.index_faults:
        return None
    if not weights.has_standard_name:
        # AutoGPTQ and Mistral's own code look for other names.
        is_found = weights.has_mistral_name or "transformers_weights" in config or weights.stem.startswith("gptq_model")
        if is_found or "architectures" not in config or not component.complete:
            return None
        kind = "other-name"
    elif not weights.index and weights.declared_shards:
        kind = "no-index" if component.complete else "some-shards"
    elif not index.has_metadata and weights.whole_file not in component.files:
        kind = "no-metadata"
    else:
        return None
    return IndexFault(kind, weights.index or f"{weights.whole_file}.index.json", "", weights.label)


def mark_as_fragment(component: Component, shard_count: int) -> None:
    component.complete = False
    reason = f"only {len(component.files)} of the model's {shard_count} shards were checked"
    component.skipped.append(Skipped(component.weight_set.label, reason))


def _is_stored(store: Store, file: str) -> bool:
    if file not in store.files:
        store.add(file)
    return file in store.files


def _stale_index(weights: WeightSet, shards: set[str], absent: set[str]) -> IndexFault | None:
    """An index that was left by an earlier export. The files beside it are the model."""
    if absent and weights.whole_file in weights.files and weights.whole_file not in shards:
        return IndexFault("stale-index", weights.label, "", weights.whole_file)
    if absent and absent == shards and weights.files:
        return IndexFault("other-shards", weights.label, "", some(weights.files))
    return None


def _follow_index(store: Store, component: Component, index: str, shards: set[str], absent: set[str]) -> None:
    """Give the component the files that its index names."""
    component.files = sorted(shards - absent)
    if not component.files:
        raise SourceError(f"{store.describe(index)}: none of its shards is here ({some(sorted(absent))})")
    component.complete = not absent
    for file in sorted(absent):
        component.index_faults.append(IndexFault("absent-shard", index, "", file))
        component.skipped.append(Skipped(file, "the index names this shard, and it is absent"))
    for file in sorted(set(component.weight_set.files) - shards):
        component.skipped.append(Skipped(file, f"{index} does not name this file"))


def _index_faults(index: str, shards: dict[str, str], absent: set[str], component: Component) -> Iterator[IndexFault]:
    for name, shard in shards.items():
        tensor = component.tensors.get(component.prefix + name)
        if tensor is None and shard not in absent:
            yield IndexFault("absent-tensor", index, component.prefix + name, shard)
        elif tensor is not None and tensor.file != shard:
            yield IndexFault("wrong-shard", index, tensor.name, shard)
    for tensor in component.tensors.values():
        if tensor.name.removeprefix(component.prefix) not in shards:
            yield IndexFault("unlisted-tensor", index, tensor.name, tensor.file)
