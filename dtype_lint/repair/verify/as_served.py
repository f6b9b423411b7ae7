"""A rescaled model as engines compute it: with tensors rounded to fp16, and with their own epsilons."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from copy import copy, deepcopy
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.collect.survey import Survey
from dtype_lint.flow import ops
from dtype_lint.flow.pattern.step import walk
from dtype_lint.knowledge.hardware import hardware
from dtype_lint.knowledge.repairs import repair_facts
from dtype_lint.numerics.formats import BF16, FP16, Array
from dtype_lint.rulebook.load import Rulebook
from dtype_lint.settings.options import Setup
from dtype_lint.storage.store import Reader, Span, Store
from dtype_lint.weights.resolve import Model


class Rounded(NamedTuple):
    tensor: Tensor
    # For a scale that divides, which the runtime turns into a multiplier before it rounds it.
    as_reciprocal: bool = False


class RoundedStore(Store):
    """The same files, with the values of some tensors rounded to fp16 and left in their stored dtype."""

    def __init__(self, store: Store, tensors: Iterable[Rounded]) -> None:
        self.files, self.revision = store.files, store.revision
        self._store = store
        self._tensors: dict[str, list[Rounded]] = defaultdict(list)
        for rounded in sorted(tensors, key=lambda rounded: (rounded.tensor.begin, rounded.tensor.end)):
            if rounded.tensor.dtype in ("F32", "BF16"):
                self._tensors[rounded.tensor.file].append(rounded)

    def reader(self, plan: Iterable[Span] = ()) -> Reader:
        return _RoundingReader(self._store.reader(plan), self._tensors)

    def describe(self, file: str) -> str:
        return self._store.describe(file)


class _RoundingReader(Reader):
    def __init__(self, reader: Reader, tensors: dict[str, list[Rounded]]) -> None:
        self._reader = reader
        self._tensors = tensors

    def read(self, file: str, begin: int, end: int) -> Array:
        return self._round(self._reader.read(file, begin, end), file, begin)

    def borrow(self, file: str, begin: int, end: int) -> Array:
        return self._round(self._reader.borrow(file, begin, end), file, begin)

    def _round(self, data: Array, file: str, begin: int) -> Array:
        tensors = self._tensors.get(file, [])
        first = bisect_right(tensors, begin, key=lambda rounded: rounded.tensor.end)
        stop = bisect_left(tensors, begin + data.size, key=lambda rounded: rounded.tensor.begin)
        for tensor, as_reciprocal in tensors[first:stop]:
            raw = data[max(tensor.begin - begin, 0) : tensor.end - begin]
            if tensor.dtype == "F32":
                raw.view("<f4")[:] = _in_fp16(raw.view("<f4"), as_reciprocal)
            else:
                raw.view("<u2")[:] = _bf16_codes_in_fp16(as_reciprocal).take(raw.view("<u2"))
        return data

    def close(self) -> None:
        self._reader.close()


def _in_fp16(values: Array, as_reciprocal: bool) -> Array:
    with np.errstate(all="ignore"):
        return (1 / FP16.round(1 / values) if as_reciprocal else FP16.round(values)).astype("<f4")


@cache
def _bf16_codes_in_fp16(as_reciprocal: bool) -> Array:
    """For each code. Rounding a bf16 value to fp16 only drops bits, so the result is a bf16 value too."""
    return _in_fp16(BF16.code_values, as_reciprocal).view("<u2")[1::2].copy()


class ServingMode(NamedTuple):
    name: str
    store: Store
    setup: Setup
    # Whether a failure rejects the copy. It does not if it needs a certain GPU, and the user named no GPU or engine.
    must_hold: bool


def held_in_fp16(model: Model, rescaled: Collection[str]) -> list[Rounded]:
    """The rescaled tensors that every engine holds in the model's dtype."""
    plain = [weight.tensor for weight in model.weights if not weight.scheme and weight.has_values]
    scales = [scale.tensor for weight in model.weights for scale in weight.scales if scale.integer]
    return [Rounded(tensor) for tensor in (*plain, *scales) if tensor.name in rescaled]


def serving_modes(survey: Survey, model: Model, rescaled: Collection[str], setup: Setup) -> Iterator[ServingMode]:
    """The ways of serving the model that differ from its pattern, and that --engine and --gpu do not rule out."""
    setup = copy(setup)
    setup.run = True
    deployment, rounded = setup.deployment, held_in_fp16(model, rescaled)
    engines, rules = _with_engine_epsilons(survey, model)
    if engines:
        theirs = copy(setup)
        theirs.rules = rules
        yield ServingMode(
            _named(engines, setup), RoundedStore(survey.checkpoint.store, rounded), theirs, must_hold=True
        )
    for held in repair_facts().scales_in_model_dtype:
        scales = [
            Rounded(scale.tensor, as_reciprocal=scale.divides)
            for weight in model.weights
            if weight.scheme_name == held.scheme
            and (scale := weight.scale(held.role))
            and scale.tensor.name in rescaled
        ]
        lacks_format = deployment.gpu is None or deployment.runs_weight_only(held.scheme)
        if scales and lacks_format and deployment.engine in (None, *held.engines):
            name = f"{_named(held.engines, setup)} on a GPU without {held.scheme.upper()}"
            store = RoundedStore(survey.checkpoint.store, [*rounded, *scales])
            yield ServingMode(name, store, setup, must_hold=bool(deployment.gpu or deployment.engine))


def _with_engine_epsilons(survey: Survey, model: Model) -> tuple[list[str], Rulebook]:
    """The engines that give one of the model's norms another epsilon, and rules whose patterns use that one."""
    setup, engines = survey.setup, set[str]()
    patterns = {
        instance.pattern.id: deepcopy(instance.pattern)
        for instance in survey.instances
        if instance.model is model and not instance.drafts_for
    }
    for step, _ in chain.from_iterable(walk(pattern.flow, branches=True) for pattern in patterns.values()):
        if isinstance(step, ops.RmsNorm) and step.engines and setup.deployment.engine in (None, *step.engines):
            engines.update(step.engines)
            step.formulas.pop("epsilon", None)
            if formula := step.formulas.get("engine_epsilon"):
                step.formulas["epsilon"] = formula
            elif step.engine_epsilon is not None:
                step.epsilon = step.engine_epsilon
    return sorted(engines), Rulebook(setup.rules.user | patterns)


def _named(engines: list[str], setup: Setup) -> str:
    known, chosen = hardware().engines, setup.deployment.engine
    return " or ".join(known[name].name if name in known else name for name in ([chosen] if chosen else engines))
