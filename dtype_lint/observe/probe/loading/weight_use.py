"""Which of a checkpoint's weights the probe's model has a place for, and which of them its inputs reached."""

import re
from collections.abc import Iterable, Iterator, Mapping

import transformers

from dtype_lint.knowledge.names import names
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.probe.loading.model import LazyModel
from dtype_lint.results.findings import Skipped
from dtype_lint.weights.ends import is_tied
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

_EXPERT = re.compile(r"(.*experts\.\d+)\.", re.DOTALL)


def loaded_without_running(lazy: LazyModel, model: Model) -> set[Weight]:
    """The weights that the loader takes. Empty if a parameter is missing: only running shows whether it is needed."""
    sources = lazy.sources.values()
    lacking = lazy.module.state_dict(keep_vars=True).keys() - lazy.sources.keys() - lazy.made
    if lazy.own_code or lacking or not all(source.can_be_loaded for source in sources):
        return set()
    return _taken(lazy) | _inert(lazy, model, set(model.weights) - _taken(lazy))


def record_unused_weights(
    lazy: LazyModel, model: Model, observation: Observation, experts_reached: Mapping[str, set[int]]
) -> None:
    """Records the towers, experts and weights that no input reached. `experts_reached` is by parameter name."""
    if not (observation.skipped or observation.non_finite):
        observation.skipped += [
            Skipped(tower, "no input of the probe reaches this part") for tower in _idle_towers(lazy, observation)
        ]
    unused = [weight for weight in model.weights if weight.has_values and weight not in observation.used]
    experts = {weight: match[1] for weight in unused if (match := _EXPERT.match(weight.name))}
    unreached = dict.fromkeys(experts.values())
    for name, numbers in experts_reached.items():
        source = lazy.sources.get(name)
        if source is None:
            continue
        missed = [number for number in range(source.shape[0]) if number not in numbers]
        for weight in source.weights:
            if weight.experts and missed:
                observation.partly_used.add(weight)
                unreached |= dict.fromkeys(f"{weight.module.rpartition('.')[0]}.{number}" for number in missed)
    observation.unreached_experts = list(unreached)
    if observation.skipped or observation.non_finite:
        observation.unused = list(experts)  # The other weights may belong to a part that did not run.
        return
    observation.unused, observation.inert = unused, _inert(lazy, model, unused)
    observation.loaded = _taken(lazy) | observation.inert


def _taken(lazy: LazyModel) -> set[Weight]:
    return {weight for source in lazy.sources.values() for weight in source.weights}


def _inert(lazy: LazyModel, model: Model, unused: Iterable[Weight]) -> set[Weight]:
    """The weights that no runtime computes with: second copies of tied tables, and vectors that only training uses.

    Any other, such as a draft layer or a further head, may be run by an engine although the probe's class does not.
    """
    misshapen = {weight for source in lazy.sources.values() for weight in source.unusable}
    tied_heads = model.ends.heads if is_tied(model.component) is not False else []
    taken = _taken(lazy)

    def is_inert(weight: Weight) -> bool:
        is_vector = sum(size > 1 for size in weight.shape) < 2
        if weight.place.layer is not None:
            return weight in taken and not weight.place.is_routed and is_vector
        return is_vector or weight in tied_heads or names().is_lookup_table(weight.module)

    return {weight for weight in unused if weight not in misshapen and is_inert(weight)}


def _idle_towers(lazy: LazyModel, observation: Observation) -> Iterator[str]:
    for path, module in lazy.module.named_modules():
        if path and isinstance(module, transformers.PreTrainedModel):
            sources = [source for name, source in lazy.sources.items() if name.startswith(f"{path}.")]
            if sources and not any(observation.used.intersection(source.weights) for source in sources):
                yield lazy.names[module]
