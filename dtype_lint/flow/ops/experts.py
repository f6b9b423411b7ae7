"""Sending tokens to experts, and adding up what comes back."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np

from dtype_lint.flow.bounds.value import SUM_ROUNDING, UNKNOWN, Value
from dtype_lint.flow.graph import Node
from dtype_lint.flow.ops.activations import sigmoid, softmax, softplus
from dtype_lint.flow.ops.base import BoundContext, Op, Passes, RunContext, ScalingRule
from dtype_lint.flow.pattern.step import Count, TensorName, ValueName
from dtype_lint.flow.rows import DoesNotFit, Routing, Rows, require
from dtype_lint.numerics.formats import Array

_TRIAL_TOKENS = 16
# For each pair of a token and an expert: the token's row, the expert, the routing weight, and a factor on that.
_Pairs = tuple[Array, Array, Array, Array]
_SCORES: dict[str, Callable[[Array], Array]] = {
    "softmax": softmax,
    "sigmoid": sigmoid,
    "sqrtsoftplus": lambda logits: np.sqrt(softplus(logits)),
}


class Route(Op):
    """Given `[value, router's logits]`, a copy of each token's value for each of its `top` experts. `scoring` is
    `softmax`, `sigmoid` or `sqrtsoftplus`. `choice_bias` is a tensor that is added to the scores for the choice alone.
    Experts are chosen only from the `top_groups` of `groups` whose `group_best` best scores add up to most, or are read
    from the table `by_token`, which has a row for each token id. With `normalize`, which is the default, their weights
    add up to 1. With `weighs_inputs`, those multiply the copies and not the experts' outputs. The outputs are also
    multiplied by `factor`, and by the tensor `times`."""

    integer_options = ("by_token",)

    route: tuple[ValueName, ValueName]
    top: Count = 1
    scoring: Literal["softmax", "sigmoid", "sqrtsoftplus"] = "softmax"
    normalize: bool = True
    factor: float = 1.0
    groups: Count = 1
    top_groups: Count = 1
    group_best: Count = 2
    weighs_inputs: bool = False
    choice_bias: TensorName | None = None
    times: TensorName | None = None
    by_token: TensorName | None = None

    @property
    def can_grow(self) -> bool:
        return False

    @property
    def mixes_tokens(self) -> bool:
        return True

    def operands(self) -> list[str]:
        return list(self.route)

    def extra_names(self) -> dict[str, str | None]:
        return {"choice_bias": self.choice_bias, "times": self.times, "by_token": self.by_token}

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The value's bound."""
        weights_can_pass_one = self.scoring == "sqrtsoftplus" and not self.normalize
        return UNKNOWN if self.weighs_inputs and weights_can_pass_one else given[0]

    def largest_total_weight(self, node: Node, context: BoundContext) -> float:
        """The most that one token's routing weights can add up to."""
        if self.scoring == "sqrtsoftplus" and not self.normalize:
            return math.inf
        # A table can name one expert several times.
        adds_up_to_one = self.normalize or (self.scoring == "softmax" and not self.by_token)
        total = abs(self.factor) * (1 if adds_up_to_one and not self.weighs_inputs else self.top)
        if "times" not in node.extras:
            return total
        factors = context.vector([node.extras["times"]])
        return total * (math.inf if factors is None else float(np.abs(factors).max()))

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        source, logits, stored = given[0], given[1].values, context.extras(node)
        count, table = logits.shape[1], stored.pop("by_token", None)
        require(
            count and all(vector.size == count for vector in stored.values()),
            f"its tensors are not all for {count} experts",
        )
        scores = _SCORES[self.scoring](logits)
        ranking = scores + stored["choice_bias"] if "choice_bias" in stored else logits.copy()
        if self.top_groups < self.groups:
            require(count % self.groups == 0, f"{count} experts do not form {self.groups} groups")
            groups = ranking.reshape(len(ranking), self.groups, -1)
            merits = np.sort(groups, axis=-1)[..., -self.group_best :].sum(axis=-1)
            worse = np.argsort(-merits, kind="stable")[:, self.top_groups :]
            groups[np.arange(len(groups))[:, None], worse] = -np.inf
        chosen = (
            np.argsort(-ranking, kind="stable")[:, : self.top] if table is None else self._listed(table, source, count)
        )
        weights = np.take_along_axis(scores, chosen, axis=1)
        if self.normalize:
            weights /= weights.sum(axis=1, keepdims=True) + 1e-20
        factors = self.factor * (stored["times"][chosen] if "times" in stored else np.ones_like(weights))
        pairs: _Pairs = np.indices(chosen.shape)[0].ravel(), chosen.ravel(), weights.ravel(), factors.ravel()
        if tried := context.experts_to_try(node):
            pairs = _with_trials(pairs, logits, tried)
        order = np.argsort(pairs[1], kind="stable")
        rows, experts, weights, factors = (column[order] for column in pairs)
        by_expert = [slice(*ends) for ends in pairwise(np.searchsorted(experts, np.arange(count + 1)).tolist())]
        if self.weighs_inputs:
            return Rows(source.values[rows] * weights[:, None], source.tokens, Routing(rows, factors, by_expert))
        return Rows(source.values[rows], source.tokens, Routing(rows, weights * factors, by_expert))

    def _listed(self, table: Array, source: Rows, count: int) -> Array:
        ids = source.tokens.ids
        require(table.size % self.top == 0 and ids.max() < table.size // self.top, "its table lacks a token's experts")
        require(((table >= 0) & (table < count)).all(), f"its table names an expert that is not among the {count}")
        chosen: Array = table.reshape(-1, self.top)[ids].astype(int)
        return chosen

    def scaling(self, node: Node) -> ScalingRule:
        reason = f"dividing it would change the weights of the experts in {node.module}"
        return Passes(node.inputs[:1], node.inputs[1:], reason, by_channel=True)


def _with_trials(pairs: _Pairs, logits: Array, experts: Sequence[int]) -> _Pairs:
    """Each expert also gets the tokens that the router scores highest for it. A factor of 0 keeps the sum as it is."""
    margins = logits[:, experts] - logits.max(axis=1, keepdims=True)
    nearest = np.argsort(-margins, axis=0, kind="stable")[:_TRIAL_TOKENS]
    rows, chosen, weights, factors = pairs
    return (
        np.append(rows, nearest),
        np.append(chosen, np.tile(experts, len(nearest))),
        np.pad(weights, (0, nearest.size), constant_values=1),
        np.pad(factors, (0, nearest.size)),
    )


class Mix(Op):
    """Given `[experts' outputs, the route]`, their weighted sum for each token."""

    noun = "sum of experts"

    mix: tuple[ValueName, ValueName]

    def operands(self) -> list[str]:
        return list(self.mix)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The worst expert's bound, times the most that a token's routing weights can add up to."""
        peak, router = given[0].peak, node.inputs[1]
        if peak is None or router is None or router.missing or not isinstance(router.op, Route):
            return UNKNOWN
        return Value(peak * router.op.largest_total_weight(router, context) * SUM_ROUNDING)

    def check_rows(self, given: list[Rows]) -> None:
        """The experts' outputs carry their own routing."""

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        outputs, routing = given[0], given[0].routing
        if routing is None:
            raise DoesNotFit("`mix` needs the outputs of experts")
        total = np.zeros((outputs.tokens.ids.size, outputs.width), np.float32)
        for pairs in routing.by_expert:
            rows, terms = routing.token_rows[pairs], outputs.values[pairs] * routing.weights[pairs, None]
            if np.diff(rows).all():
                total[rows] += terms
            else:
                np.add.at(total, rows, terms)  # A table can list an expert twice for one token.
        return Rows(total, outputs.tokens)

    def scaling(self, node: Node) -> ScalingRule:
        return Passes(node.inputs[:1])
