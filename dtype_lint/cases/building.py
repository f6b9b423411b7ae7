"""Writing the checkpoint that a case describes into a new folder. The base is only ever read."""

import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dtype_lint.cases.schema import AdapterRecipe, Case, Recipe, ValueBudget
from dtype_lint.cases.tensors import RawTensor, make_tensor, read_tensors, write_tensors
from dtype_lint.storage.local import LocalStore
from dtype_lint.util.text import suggestion
from dtype_lint.util.validation import Invalid
from dtype_lint.weights.adapter.config import CONFIG_FILE as ADAPTER_CONFIG

# A base is copied for each case, and its tensors are held in memory while they are changed.
MAX_BASE_BYTES = 1 << 30

_WEIGHTS = "model.safetensors"
_PEFT_PREFIX = "base_model.model."


def build_model(case: Case, fixtures: Path, folder: Path) -> None:
    folder.mkdir()
    if case.base:
        _copy_base(fixtures / case.base, folder)
    if case.tensors or case.index is not None or not case.base:
        _change_weights(case, folder)
    if case.config or not case.base:
        config = folder / "config.json"
        _write_json(config, _merged(_read_json(config), case.config))
    for name, content in case.files.items():
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            _write_json(folder / name, content)
        except OSError as cause:
            raise Invalid(f"files.{name}", f"cannot be written: {cause.strerror}") from None


def build_adapter(adapter: AdapterRecipe, folder: Path) -> None:
    folder.mkdir()
    tensors = {
        _PEFT_PREFIX + name: make_tensor(recipe, None, f"adapter.tensors.{name}")
        for name, recipe in adapter.tensors.items()
    }
    write_tensors(folder / "adapter_model.safetensors", tensors, {})
    _write_json(folder / ADAPTER_CONFIG, {"peft_type": "LORA", **adapter.config})


def _copy_base(base: Path, folder: Path) -> None:
    """A link is copied as the file that it leads to, so that no later write can go through it."""
    files = list(_files_in(base))
    if sum(file.stat().st_size for file in files) > MAX_BASE_BYTES:
        raise Invalid("base", f"{base} is larger than the limit of {MAX_BASE_BYTES >> 30} GiB")
    for file in files:
        copy = folder / file.relative_to(base)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def _files_in(folder: Path) -> Iterator[Path]:
    """Hidden files are left out, since a clone's .git holds all of its weights again."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _files_in(path)
        else:
            raise Invalid("base", f"{path} cannot be copied: it is a link to a folder, a broken link or a special file")


def _change_weights(case: Case, folder: Path) -> None:
    """A tensor stays in its shard, and a new name goes into the last one."""
    shards = sorted(path.name for path in folder.glob("*.safetensors"))
    if not shards and any(folder.rglob("*.safetensors")):
        raise Invalid("base", "its weights are all in subfolders. To change tensors, name one of those as the base")
    tensors: dict[str, RawTensor] = {}
    shard_of: dict[str, str] = {}
    metadata: dict[str, dict[str, str]] = {}
    for shard in shards:
        in_shard, metadata[shard] = read_tensors(folder / shard)
        if repeated := in_shard.keys() & tensors.keys():
            name = min(repeated)
            raise Invalid("base", f"`{name}` is in both {shard_of[name]} and {shard}. Keep one set of weights in it")
        tensors |= in_shard
        shard_of |= dict.fromkeys(in_shard, shard)

    _apply_recipes(case.tensors, tensors)

    shards = shards or [_WEIGHTS]
    removed = shard_of.keys() - tensors.keys()
    added = {name: shards[-1] for name in tensors if name not in shard_of}
    shard_of |= added
    for shard in shards:
        in_shard = {name: tensor for name, tensor in tensors.items() if shard_of[name] == shard}
        write_tensors(folder / shard, in_shard, metadata.get(shard, {}))

    index_path = min(folder.glob("*.safetensors.index.json"), default=folder / f"{_WEIGHTS}.index.json")
    if index_path.exists() or case.index is not None:
        index = _read_json(index_path)
        weight_map = index.get("weight_map", shard_of)
        if not isinstance(weight_map, dict):
            raise Invalid("base", f"the weight_map in {index_path.name} is not a mapping")
        weight_map = weight_map | added | dict.fromkeys(removed) | (case.index or {})
        _write_json(index_path, index | {"weight_map": {name: shard for name, shard in weight_map.items() if shard}})


def _apply_recipes(recipes: Mapping[str, Recipe | None], tensors: dict[str, RawTensor]) -> None:
    # One recipe for `*ending` can make many tensors, which only the base shows.
    budget = ValueBudget()
    for selector, recipe in recipes.items():
        key = f"tensors.{selector}"
        if selector.startswith("*"):
            names = [name for name in tensors if name.endswith(selector[1:])]
            if not names:
                raise Invalid(key, "no tensor's name ends like this")
        elif selector in tensors or (recipe and recipe.shape is not None):
            names = [selector]
        else:
            raise Invalid(key, f"there is no such tensor.{suggestion(selector, tensors)} A new one needs a `shape`")
        if recipe and recipe.rename and len(names) > 1:
            raise Invalid(f"{key}.rename", f"{len(names)} tensors match, and they cannot all have one name")
        for name in names:
            if recipe is None:
                del tensors[name]
                continue
            budget.spend(recipe, key)
            original = tensors.pop(name) if recipe.shape is None else None
            tensors[recipe.rename or name] = make_tensor(recipe, original, key)


def _merged(original: Any, changes: Any) -> Any:
    """Mappings are merged key by key. Any other value replaces the old one."""
    if not (isinstance(original, dict) and isinstance(changes, dict)):
        return changes
    return original | {key: _merged(original.get(key), value) for key, value in changes.items()}


def _read_json(path: Path) -> dict[str, Any]:
    return LocalStore(path.parent, recursive=False).read_json(path.name) if path.exists() else {}


def _write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content))
