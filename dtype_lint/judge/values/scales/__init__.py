"""What the checks of scales have in common."""

from dtype_lint.collect.facts import Facts
from dtype_lint.scan.scales import ScaleTally
from dtype_lint.weights.weight import Weight


def is_inverted_weight_scale(facts: Facts, tally: ScaleTally) -> bool:
    # Every scale of the tensor must look inverted: one large value among healthy ones is an outlier.
    smallest = tally.scale.multiplier(tally.high if tally.scale.divides else tally.low)
    own, inverse = tally.scale.code_max * smallest / 10, tally.scale.code_max / smallest
    return inverse < own and inverse <= facts.rules.check("scale-inverted").threshold("weight-amax") < own


def decoded_with(weight: Weight) -> list[str]:
    """The tensors that a weight's values come from."""
    scales = (scale for scale in weight.scales if scale.role in ("weight", "global", "offset"))
    return [weight.tensor.name, *(scale.tensor.name for scale in scales)]
