"""From a list of edits to the files that they change. Nothing is written here."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from dtype_lint.checkpoint.checkpoint import Checkpoint, Component
from dtype_lint.checkpoint.header import read_header
from dtype_lint.errors import EditError
from dtype_lint.repair.write.json_files import IndexFile, JsonFile
from dtype_lint.repair.write.shards import EditedShard, TensorEdit
from dtype_lint.results.repairs import AddTensor, Edit, Estimate, Rename, SetJson
from dtype_lint.storage.store import Store

_EditsByTensor = Mapping[str, Sequence[TensorEdit]]


class Changes(Struct):
    # The new content of each file that changes, by its path in the store.
    files: dict[str, EditedShard | bytes] = field(default_factory=dict)
    # The safetensors files that make up the model after the edits.
    weight_files: set[str] = field(default_factory=set)


def plan_changes(checkpoint: Checkpoint, edits: Sequence[Edit]) -> Changes:
    store, changes = checkpoint.store, Changes(weight_files=set(checkpoint.weight_files))
    indexes = {component.weight_set.index for component in checkpoint.components}
    texts: dict[str, JsonFile] = {}
    by_tensor: dict[str, list[TensorEdit]] = defaultdict(list)
    for edit in edits:
        if isinstance(edit, SetJson):
            if edit.file not in texts:
                texts[edit.file] = (IndexFile if edit.file in indexes else JsonFile)(store, edit.file)
            texts[edit.file].set(edit)
        elif isinstance(edit, Estimate):
            raise ValueError("an estimate must be resolved before it is written")
        else:
            by_tensor[edit.beside if isinstance(edit, AddTensor) else edit.tensor].append(edit)
    for name in by_tensor:
        if not any(name in component.tensors for component in checkpoint.components):
            raise EditError(f"{checkpoint.source}: the repair edits {name}, and there is no such tensor")
    for component in checkpoint.components:
        in_component = {name: listed for name, listed in by_tensor.items() if name in component.tensors}
        renamed, added = _new_names(component, in_component)
        shards = {
            file: EditedShard(store, file, component.prefix, in_component)
            for file in _files_holding(component, in_component)
        }
        changes.files.update(shards)
        growth = sum(shard.growth for shard in shards.values())
        if (file := component.weight_set.index) and (file in texts or renamed or added or growth):
            index = texts.get(file)
            texts[file] = index = index if isinstance(index, IndexFile) else IndexFile(store, file)
            index.rename(renamed)
            index.add(added)
            _update_total_size(index, store, component, growth)
            changes.weight_files.update(shard for shard in index.shards() if shard in store.files)
    changes.files.update({file: text.to_bytes() for file, text in texts.items()})
    return changes


def _files_holding(component: Component, edits: _EditsByTensor) -> list[str]:
    """A tensor that is in two shards is edited in both, because loaders differ in which one they take."""
    second_copies = (fault for fault in component.index_faults if fault.kind == "duplicate-tensor")
    files = {fault.file for fault in second_copies if fault.name in edits}
    return sorted(files | {component.tensors[name].file for name in edits})


def _new_names(component: Component, edits: _EditsByTensor) -> tuple[dict[str, str], dict[str, str]]:
    """The new name of each renamed tensor, and the file of each added one. The names have no prefix."""
    renamed: dict[str, str] = {}
    added: list[tuple[str, str]] = []
    for name, listed in edits.items():
        for edit in listed:
            if isinstance(edit, Rename):
                renamed[name] = edit.to
            elif isinstance(edit, AddTensor):
                added.append((edit.tensor, component.tensors[name].file))
    prefix, uses = component.prefix, Counter([*renamed.values(), *(name for name, _ in added)])
    for name, count in uses.items():
        if not name.startswith(prefix):
            raise EditError(f"{name}: the name of a tensor in this component must start with {prefix}")
        if count > 1 or (name in component.tensors and name not in renamed):
            raise EditError(f"{name}: the repair would leave two tensors with this name")
    return (
        {old.removeprefix(prefix): new.removeprefix(prefix) for old, new in renamed.items()},
        {name.removeprefix(prefix): file for name, file in added},
    )


def _update_total_size(index: IndexFile, store: Store, component: Component, growth: int) -> None:
    if (stated := index.total_size) is None:
        return
    shards = set(index.shards())
    if not shards.issubset(store.files):
        # The size of an absent shard is not known, so the total cannot be counted again.
        index.set_total_size(stated + growth)
        return
    tensors = [tensor for tensor in component.tensors.values() if tensor.file in shards]
    for file in shards.difference(component.files):
        tensors += read_header(store, file).tensors
    index.set_total_size(sum(tensor.nbytes for tensor in tensors) + growth)
