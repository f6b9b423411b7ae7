"""Opening the checkpoint that --reference names, and pairing its models with those of the source."""

import posixpath
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor

from dtype_lint.collect.downloads import Downloads
from dtype_lint.errors import SourceError
from dtype_lint.reference.result import Reference
from dtype_lint.reference.weights.matching import match
from dtype_lint.storage.store import Store
from dtype_lint.util.text import some
from dtype_lint.weights.resolve import Model, resolve


def paired_reference(
    name: str, store: Store, models: Sequence[Model], downloads: Downloads, executor: Executor
) -> Reference:
    try:
        checkpoint = downloads.open_reference(name, executor)
        candidates = [resolve(component, checkpoint.store) for component in checkpoint.components]
    except SourceError as error:
        raise SourceError(f"the reference cannot be read: {error}") from None
    paired = {model: partner for model in models if (partner := _partner(model, models, candidates, store))}
    is_the_source = _files(store, paired) == _files(checkpoint.store, paired.values())
    return Reference(checkpoint, paired, is_the_source)


def _files(store: Store, models: Iterable[Model]) -> set[str]:
    files = (file for model in models for file in model.component.files)
    return set(map(store.identity, files))


def _partner(model: Model, models: Sequence[Model], candidates: Sequence[Model], store: Store) -> Model | None:
    """The model in the same folder, or else the one whose tensors fit."""
    if alike := [candidate for candidate in candidates if candidate.component.prefix == model.component.prefix]:
        return alike[0]
    if len(models) == 1:
        shared = {candidate: _shared_names(model, candidate) for candidate in candidates}
        best = [candidate for candidate in candidates if shared[candidate] == max(shared.values())]
        folders = list(dict.fromkeys(candidate.component.location for candidate in best))
        if len(folders) > 1 and shared[best[0]]:
            raise SourceError(f"the reference holds several models that fit: {some(folders)}. Name one of them.")
        return best[0]
    if fitting := [candidate for candidate in candidates if _is_export_of(model, candidate, store)]:
        return max(fitting, key=lambda candidate: len(candidate.component.prefix))
    if len(candidates) == 1:
        closest = max(models, key=lambda other: _shared_names(other, candidates[0]))
        return candidates[0] if closest.component.prefix == model.component.prefix else None
    return None


def _is_export_of(model: Model, candidate: Model, store: Store) -> bool:
    """In a folder of exports, each is laid out as the reference is. A pipeline can have two models of one shape."""
    folder, prefix = model.component.folder, candidate.component.prefix
    if not prefix and posixpath.join(posixpath.dirname(folder), "model_index.json") in store.files:
        return False
    return (not prefix or model.component.prefix.endswith(f"/{prefix}")) and not match(
        model, candidate
    ).is_another_shape


def _shared_names(first: Model, second: Model) -> int:
    return len(set(map(first.local, first.by_name)) & set(map(second.local, second.by_name)))
