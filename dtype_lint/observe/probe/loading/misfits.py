"""The parameters that transformers' loader would find missing, misshapen or under another name. No value is read."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from msgspec.structs import replace

from dtype_lint.flow.trust import own_code
from dtype_lint.knowledge.anatomy import anatomy, has_part
from dtype_lint.knowledge.names import names
from dtype_lint.observe.probe.failures import raise_if_fatal
from dtype_lint.observe.probe.loading import conversion
from dtype_lint.observe.probe.loading.model import LazyModel
from dtype_lint.observe.probe.loading.sources import fits
from dtype_lint.weights.misfit import Misfit
from dtype_lint.weights.place import place_of
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

_NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")
_UNREAD = "none of the probe's inputs made the model read it"
_OTHER_FORM = "another runtime may read it from a tensor that transformers has no place for"
# Of the unplaced tensors that may be a missing one, so many are compared with it by name.
_MOST_CANDIDATES = 64

Shapes = dict[str, tuple[int, ...]]


class Need(NamedTuple):
    shape: tuple[int, ...]
    # Why the model may do without it.
    doubt: str | None


def find_misfits(lazy: LazyModel, model: Model, read: Collection[str] = ()) -> list[Misfit]:
    """`read` names the parameters that a forward pass was seen to read."""
    # A converter such as MLX has other names and another order of axes.
    if model.conventions.converter or lazy.own_code:
        return []
    tied, spelled = lazy.module.all_tied_weights_keys, _NameSpelling(lazy, model)
    read = {name if name in lazy.sources else tied.get(name, name) for name in read}
    wanted: dict[str, Need] = {}
    renamed: dict[str | None, Shapes] = defaultdict(dict)
    for name, need in _unmet_needs(lazy, model, read):
        source = lazy.sources.get(name)
        if source is None and spelled.has_one_like(name):
            wanted[spelled.spelling(name)] = need
        elif source is None or source.is_converted:
            renamed[need.doubt][name] = need.shape
        else:
            wanted[source.unusable[0].name] = need
    for doubt, shapes in renamed.items():
        wanted |= {spelled.spelling(name): Need(shape, doubt) for name, shape in _as_saved(lazy, shapes).items()}
    return list(_compare(wanted, lazy, model))


def _unmet_needs(lazy: LazyModel, model: Model, read: Collection[str]) -> Iterator[tuple[str, Need]]:
    """Some classes have parameters that only training or a rare input uses, and published models may lack those."""
    tied = lazy.module.all_tied_weights_keys
    read_layers = {place_of(name).layer_name for name in read}
    stored_stacks = {place_of(name).stack for name in lazy.sources}
    is_class_sure = bool(model.component.config.get("architectures")) and not own_code(model.component)
    is_class_sure &= not any(weight.skip_reason for weight in model.weights)
    for name, tensor in lazy.module.state_dict(keep_vars=True).items():
        shape, source, place = tuple(tensor.shape), lazy.sources.get(name), place_of(name)
        if name in lazy.made or (name in tied and (source is None or source.name != name)):
            continue
        if source is not None:
            if not source.can_be_loaded and (name in read or is_class_sure):
                yield name, Need(shape, None)
        elif name.startswith("encoder.pooler."):
            continue  # An encoder-decoder computes it and drops the result, so TrOCR is published without it.
        elif name in read:
            yield name, Need(shape, None)
        elif not (is_class_sure and tensor.is_floating_point()) or names().is_buffer(name, len(shape)):
            continue
        elif place.layer is not None and place.stack in stored_stacks:
            yield name, Need(shape, _UNREAD if place.layer_name in read_layers else None)
        elif sum(size > 1 for size in shape) > 1 and not _may_be_left_out(name, model):
            yield name, Need(shape, _UNREAD)


def _may_be_left_out(name: str, model: Model) -> bool:
    is_text_only = model.component.config.get("language_model_only")
    return has_part(name, ["pooler"]) or bool(is_text_only and anatomy().towers.is_in_tower(name))


def _as_saved(lazy: LazyModel, shapes: Shapes) -> Shapes:
    try:
        return conversion.as_saved(lazy.module, shapes)
    except Exception as error:  # transformers cannot reverse every conversion.
        raise_if_fatal(error)
        return {name: shape for name, shape in shapes.items() if name not in lazy.sources}


def _compare(wanted: dict[str, Need], lazy: LazyModel, model: Model) -> Iterator[Misfit]:
    strays = _Strays(lazy, model)
    # Engines take some quantized models, and those with code of their own, under names that transformers does not.
    may_have_own_names = (
        own_code(model.component) or model.quantization.method or any(weight.scheme for weight in model.weights)
    )
    for name, (shape, doubt) in wanted.items():
        weight, missing = model.by_name.get(name), Misfit(name, None, shape, doubt=doubt)
        if weight is not None:
            if _has_known_shape(weight) and not fits(weight, shape):
                yield Misfit(name, weight.shape, shape)
        elif not model.component.complete:
            continue
        elif not strays.may_stand_for(name, shape):
            yield missing
        elif not may_have_own_names:
            twin = strays.take_twin(name, shape)
            yield replace(missing, stored_as=twin) if twin else replace(missing, doubt=_OTHER_FORM)


def _has_known_shape(weight: Weight) -> bool:
    """Integers that we do not decode may pack several values each."""
    return not weight.skip_reason and weight.is_float and bool(weight.scheme or weight.shape == weight.tensor.shape)


class _Strays:
    """The stored weights that transformers has no place for."""

    def __init__(self, lazy: LazyModel, model: Model) -> None:
        claimed = {weight for source in lazy.sources.values() for weight in (*source.weights, *source.unusable)}
        self._by_layer: dict[str, list[Weight]] = defaultdict(list)
        self._untaken: dict[tuple[object, ...], list[str]] = defaultdict(list)
        for weight in model.weights:
            if weight not in claimed and not weight.is_buffer:
                self._by_layer[_layer_number(weight.name)].append(weight)
                self._untaken[weight.shape, *_NUMBER.findall(weight.name)].append(weight.name)

    def may_stand_for(self, name: str, shape: tuple[int, ...]) -> bool:
        """Whether one of them may hold the missing tensor, alone or fused with others."""
        layer, module = _layer_number(name), name.rpartition(".")[0]
        return any(
            (layer and len(stray.tensor.shape) in (2, 3))
            or stray.module == module
            or math.prod(stray.shape) == math.prod(shape)
            for stray in self._by_layer[layer]
        )

    def take_twin(self, name: str, shape: tuple[int, ...]) -> str | None:
        """Of those with the same shape and the same numbers in their names, the one whose name is most like this."""
        candidates = self._untaken[shape, *_NUMBER.findall(name)]
        twin = max(
            candidates[:_MOST_CANDIDATES],
            key=lambda other: SequenceMatcher(None, name[-200:], other[-200:]).ratio(),
            default=None,
        )
        if twin:
            candidates.remove(twin)
        return twin


def _layer_number(name: str) -> str:
    return match[0] if (match := _NUMBER.search(name)) else ""


class _NameSpelling:
    """How this checkpoint spells names: with or without the base model's prefix, such as `model.`."""

    def __init__(self, lazy: LazyModel, model: Model) -> None:
        self._base = f"{lazy.module.base_model_prefix}."
        self._prefix = model.component.prefix
        self._patterns = {_NUMBER.sub("0", model.local(weight.name)) for weight in model.weights}

    def has_one_like(self, name: str) -> bool:
        return any(_NUMBER.sub("0", spelling) in self._patterns for spelling in self._spellings(name))

    def spelling(self, name: str) -> str:
        spellings = self._spellings(name)
        like = (spelling for spelling in spellings if _NUMBER.sub("0", spelling) in self._patterns)
        return self._prefix + (next(like, None) or max(spellings[:2], key=self._shared_parts))

    def _spellings(self, name: str) -> list[str]:
        return [name, name.removeprefix(self._base), self._base + name]

    def _shared_parts(self, name: str) -> int:
        parts = _NUMBER.sub("0", name).split(".")
        return max(len(os.path.commonprefix([parts, other.split(".")])) for other in self._patterns)  # noqa: RUF071
