"""The ways in which engines compute a rescaled model otherwise than its pattern says."""

from collections.abc import Collection, Iterator
from copy import copy, deepcopy
from typing import NamedTuple

from dtype_lint.collect.survey import Survey
from dtype_lint.flow import ops
from dtype_lint.flow.pattern.step import walk
from dtype_lint.knowledge.hardware import hardware
from dtype_lint.knowledge.repairs import repair_facts
from dtype_lint.repair.verify.as_loaded import Rounded, RoundedStore
from dtype_lint.rulebook.load import Rulebook
from dtype_lint.settings.options import Setup
from dtype_lint.storage.store import Store
from dtype_lint.weights.resolve import Model


class Way(NamedTuple):
    name: str
    store: Store
    setup: Setup
    # False for a way that takes a certain GPU, if the user named neither that nor the engine.
    must_hold: bool


def held_in_fp16(model: Model, rescaled: Collection[str]) -> list[Rounded]:
    """The rescaled tensors that every engine holds in the model's dtype."""
    plain = [weight.tensor for weight in model.weights if not weight.scheme and weight.has_values]
    scales = [scale.tensor for weight in model.weights for scale in weight.scales if scale.integer]
    return [Rounded(tensor) for tensor in (*plain, *scales) if tensor.name in rescaled]


def ways_of_serving(survey: Survey, model: Model, rescaled: Collection[str], setup: Setup) -> Iterator[Way]:
    """Those that --engine and --gpu do not rule out."""
    setup = copy(setup)
    setup.run = True
    deployment, rounded = setup.deployment, held_in_fp16(model, rescaled)
    engines, rules = _with_engine_epsilons(survey, model)
    if engines:
        theirs = copy(setup)
        theirs.rules = rules
        yield Way(_named(engines, setup), RoundedStore(survey.checkpoint.store, rounded), theirs, must_hold=True)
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
            yield Way(name, store, setup, must_hold=bool(deployment.gpu or deployment.engine))


def _with_engine_epsilons(survey: Survey, model: Model) -> tuple[list[str], Rulebook]:
    """The engines that give one of the model's norms another epsilon, and rules whose patterns use that one."""
    setup, engines = survey.setup, set[str]()
    patterns = {
        instance.pattern.id: deepcopy(instance.pattern) for instance in survey.instances if instance.model is model
    }
    for step, _ in (found for pattern in patterns.values() for found in walk(pattern.flow, branches=True)):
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
