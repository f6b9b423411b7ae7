"""A norm whose input is divided by k gives the same result only if its epsilon is divided by k squared."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from dtype_lint.checkpoint.checkpoint import Config
from dtype_lint.flow import ops
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.knowledge.repairs import repair_facts
from dtype_lint.repair.plan.divisors import Divisors
from dtype_lint.results.repairs import SetJson

# The mean square of a freshly initialized embedding. It is used where the run did not measure a norm's input.
_SMALL_MEAN_SQUARE = 1e-4


class EpsilonPlan(NamedTuple):
    edits: list[SetJson]
    # The norms whose results will change noticeably, because their epsilon cannot follow their input.
    disturbed: list[Node]


def follow_with_epsilons(divisors: Divisors, mean_squares: Mapping[int, float]) -> EpsilonPlan:
    """Norms share one config key, so the inputs of the others may have to be divided as well.

    `mean_squares` has the smallest mean square of each norm's input, by the index of its node.
    """
    instance, facts, edits = divisors.instance, repair_facts(), []
    followed: dict[Node, float] = {}

    def harm(node: Node, followed: float) -> float:
        """About the share by which the norm's result changes, if its epsilon follows a divisor of this size."""
        epsilon, smallest = _epsilon(node), mean_squares.get(node.index, _SMALL_MEAN_SQUARE)
        return abs(epsilon * (divisors.of(node.inputs[0]) / followed) ** 2 - epsilon) / (smallest + epsilon or 1)

    for key, norms in _norms_by_key(divisors).items():
        largest = max(divisors.of(node.inputs[0]) for node in norms)
        if_kept = max(harm(node, 1) for node in norms)
        if_followed = max(harm(node, largest) for node in norms)
        stuck = (node for node in norms if not node.inputs[0] or divisors.scaling.group(node.inputs[0]).fixed_by)
        at_best = max((harm(node, largest) for node in stuck), default=0)
        if largest > 1 and (if_followed == 0 or if_kept > max(facts.negligible_epsilon, at_best)):
            for node in norms:
                if node.inputs[0] and harm(node, largest) > facts.negligible_epsilon:
                    divisors.divide(divisors.scaling.group(node.inputs[0]), largest)
            followed |= dict.fromkeys(norms, largest)
            file, value = instance.model.component.config_file, _epsilon(norms[0]) / largest**2
            edits += [SetJson(file, [*path, key], value) for path in _sections(instance, key)]
            # MiMo-V2's engines read the same epsilon under another key.
            other = instance.settings.config_key(norms[0].op.formulas.get("engine_epsilon"))
            if other and other != key and instance.settings.stated(other) == _epsilon(norms[0]):
                edits += [SetJson(file, [*path, other], value) for path in _sections(instance, other)]
    measured = (node for node in divisors.scaling.nodes if node.index in mean_squares)
    return EpsilonPlan(edits, [node for node in measured if harm(node, followed.get(node, 1)) > facts.tolerance])


def _epsilon(node: Node) -> float:
    assert isinstance(node.op, ops.Norm)
    return node.op.epsilon


def _norms_by_key(divisors: Divisors) -> dict[str, list[Node]]:
    """The norms that take their epsilon straight from a key of the config, by that key."""
    instance, norms = divisors.instance, defaultdict(list)
    if not instance.model.component.config:
        return {}
    for node in divisors.scaling.nodes:
        if key := instance.settings.config_key(node.op.formulas.get("epsilon")):
            norms[key].append(node)
    return norms


def _sections(instance: Instance, key: str) -> Iterator[list[str]]:
    """The path to the model's own section of the config, and to each other one that the pattern reads the key from."""
    main, *others = instance.settings.configs
    pending: list[tuple[list[str], Config]] = [([], instance.model.component.config)]
    for path, section in pending:
        pending += (([*path, name], value) for name, value in section.items() if isinstance(value, dict))
        if section is main or (key in section and (not path or any(section is other for other in others))):
            yield path
