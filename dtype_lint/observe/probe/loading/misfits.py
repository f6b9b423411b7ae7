"""The parameters that a model needs, and that its checkpoint lacks or stores in another shape."""

import math
import os
import re
from collections.abc import Iterator

from dtype_lint.observe.probe.failures import raise_if_fatal
from dtype_lint.observe.probe.loading import conversion
from dtype_lint.observe.probe.loading.model import LazyModel
from dtype_lint.observe.probe.loading.sources import fits
from dtype_lint.weights.misfit import Misfit
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

_NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")


def find_misfits(lazy: LazyModel, model: Model, needed: set[str]) -> list[Misfit]:
    """`needed` names the parameters that a forward pass reads. Doubtful cases are left out."""
    if model.conventions.converter:  # A converter such as MLX has other names and another order of axes.
        return []
    tied = lazy.module.all_tied_weights_keys
    needed = {name if name in lazy.sources else tied.get(name, name) for name in needed}
    state = lazy.module.state_dict(keep_vars=True)
    shapes = {name: tuple(tensor.shape) for name, tensor in state.items() if name in needed}
    stored = _NameSpelling(lazy, model)
    wanted: dict[str, tuple[int, ...]] = {}
    renamed = {}
    for name, shape in shapes.items():
        source = lazy.sources.get(name)
        if source is None and stored.has_one_like(name):
            wanted[stored.spelling(name)] = shape
        elif source is None or source.is_converted:
            renamed[name] = shape
        elif source.unusable:
            wanted[source.unusable[0].name] = shape
    try:
        saved = conversion.as_saved(lazy.module, renamed)
    except Exception as error:  # transformers cannot reverse every conversion.
        raise_if_fatal(error)
        saved = {}
    wanted |= {stored.spelling(name): shape for name, shape in saved.items()}
    return list(_compare(wanted, lazy, model))


def _compare(wanted: dict[str, tuple[int, ...]], lazy: LazyModel, model: Model) -> Iterator[Misfit]:
    claimed = {weight for source in lazy.sources.values() for weight in (*source.weights, *source.unusable)}
    strays = [weight for weight in model.weights if weight not in claimed]
    for name, shape in wanted.items():
        weight = model.by_name.get(name)
        if weight is None:
            if model.component.complete and not any(_may_stand_for(stray, name, shape) for stray in strays):
                yield Misfit(name, None, shape)
        elif _has_known_shape(weight) and not fits(weight, shape):
            yield Misfit(name, weight.shape, shape)


def _has_known_shape(weight: Weight) -> bool:
    """Integers that we do not decode may pack several values each."""
    return not weight.skip_reason and weight.is_float and bool(weight.scheme or weight.shape == weight.tensor.shape)


def _may_stand_for(stray: Weight, name: str, shape: tuple[int, ...]) -> bool:
    """Whether a tensor that transformers has no use for may be the missing one, as another runtime names it."""
    layer = _NUMBER.findall(name)[:1]
    if _NUMBER.findall(stray.name)[:1] != layer:
        return False
    is_matrix_of_layer = bool(layer) and len(stray.tensor.shape) in (2, 3)
    same_module = stray.module == name.rpartition(".")[0]
    return same_module or is_matrix_of_layer or math.prod(stray.shape) == math.prod(shape)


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
