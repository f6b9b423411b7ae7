"""Which of a checkpoint's weights the probe's model has a place for, and which of them its inputs reached."""

import re
from collections.abc import Iterable, Iterator, Mapping

import transformers

from dtype_lint.knowledge.names import names
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.probe.model import LazyModel
from dtype_lint.results.findings import Skipped
from dtype_lint.weights.ends import ends_of, is_tied
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

_EXPERT = re.compile(r"(.*experts\.\d+)\.", re.DOTALL)


def loaded_without_running(lazy: LazyModel, model: Model) -> set[Weight]:
    """The weights that the loader takes. Empty if it lacks a parameter, which only a run can show to be needless."""
    sources = lazy.sources.values()
    lacking = lazy.module.state_dict(keep_vars=True).keys() - lazy.sources.keys() - lazy.made
    if lazy.own_code or lacking or any(source.unusable for source in sources):
        return set()
    # The shape of a parameter that is put together from several weights is known only once it is read.
    taken = {weight for source in sources if not source.is_converted for weight in source.weights}
    return taken | _inert(lazy, model, set(model.weights) - _taken(lazy))


def account_for_the_rest(
    lazy: LazyModel, model: Model, result: Observation, experts_reached: Mapping[str, set[int]]
) -> None:
    """`experts_reached` is by parameter, for the stacks of experts of which an input takes only some."""
    if not (result.skipped or result.non_finite):
        result.skipped += [
            Skipped(tower, "no input of the probe reaches this part") for tower in _idle_towers(lazy, result)
        ]
    spare = [weight for weight in model.weights if weight.has_values and weight not in result.used]
    experts = {weight: match[1] for weight in spare if (match := _EXPERT.match(weight.name))}
    unreached = dict.fromkeys(experts.values())
    for name, numbers in experts_reached.items():
        source = lazy.sources.get(name)
        missed = [number for number in range(source.shape[0]) if number not in numbers] if source else []
        for weight in source.weights if source and missed else []:
            if weight.experts:
                result.partly_used.add(weight)
                unreached |= dict.fromkeys(f"{weight.module.rpartition('.')[0]}.{number}" for number in missed)
    result.unreached_experts = list(unreached)
    if result.skipped or result.non_finite:
        result.unused = list(experts)  # The other weights may belong to a part that did not run.
        return
    result.unused, result.inert = spare, _inert(lazy, model, spare)
    result.loaded = _taken(lazy) | result.inert


def _taken(lazy: LazyModel) -> set[Weight]:
    return {weight for source in lazy.sources.values() for weight in source.weights}


def _inert(lazy: LazyModel, model: Model, spare: Iterable[Weight]) -> set[Weight]:
    """Those that no runtime computes with: second copies of tied tables, and vectors that only training uses.

    Any other, such as a draft layer or a further head, may be run by an engine although the probe's class does not.
    """
    misshapen = {weight for source in lazy.sources.values() for weight in source.unusable}
    tied_heads = ends_of(model).heads if is_tied(model.component) is not False else []
    taken = _taken(lazy)

    def is_inert(weight: Weight) -> bool:
        is_vector = sum(size > 1 for size in weight.shape) < 2
        if weight.place.layer is not None:
            return weight in taken and not weight.place.is_routed and is_vector
        return is_vector or weight in tied_heads or names().is_lookup_table(weight.module)

    return {weight for weight in spare if weight not in misshapen and is_inert(weight)}


def _idle_towers(lazy: LazyModel, result: Observation) -> Iterator[str]:
    for path, module in lazy.module.named_modules():
        if path and isinstance(module, transformers.PreTrainedModel):
            own = [source for name, source in lazy.sources.items() if name.startswith(f"{path}.")]
            if own and not any(result.used.intersection(source.weights) for source in own):
                yield lazy.names[module]
