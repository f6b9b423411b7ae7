"""Sending tokens to experts, and adding up what comes back."""

from itertools import pairwise

import numpy as np

from dtype_lint.flow.pattern import steps
from dtype_lint.flow.rows import DoesNotFit, Routing, Rows, require
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.run.activations import sigmoid, softmax


def route(step: steps.Route, given: Rows, logits: Array, stored: dict[str, Array]) -> Rows:
    count = logits.shape[1]
    require(
        count and all(vector.size == count for vector in stored.values()),
        f"its tensors are not all for {count} experts",
    )
    scores = softmax(logits) if step.scoring == "softmax" else sigmoid(logits)
    ranking = scores + stored["choice_bias"] if "choice_bias" in stored else logits.copy()
    if step.top_groups < step.groups:
        require(count % step.groups == 0, f"{count} experts do not form {step.groups} groups")
        groups = ranking.reshape(len(ranking), step.groups, -1)
        worse = np.argsort(-np.sort(groups, axis=-1)[..., -2:].sum(axis=-1), kind="stable")[:, step.top_groups :]
        groups[np.arange(len(groups))[:, None], worse] = -np.inf
    chosen = np.argsort(-ranking, kind="stable")[:, : step.top]
    weights = np.take_along_axis(scores, chosen, axis=1)
    if step.normalize:
        weights /= weights.sum(axis=1, keepdims=True) + 1e-20
    weights = weights * step.factor * (stored["times"][chosen] if "times" in stored else 1)
    order = np.argsort(chosen, axis=None, kind="stable")
    edges = np.searchsorted(chosen.ravel()[order], np.arange(count + 1)).tolist()
    routing = Routing(order // chosen.shape[1], weights.ravel()[order], [slice(*ends) for ends in pairwise(edges)])
    return Rows(given.values[routing.token_rows], given.tokens, routing)


def mix(given: Rows) -> Rows:
    if given.routing is None:
        raise DoesNotFit("`mix` needs the outputs of experts")
    total = np.zeros((given.tokens.ids.size, given.values.shape[1]), np.float32)
    for pairs in given.routing.by_expert:
        total[given.routing.token_rows[pairs]] += given.values[pairs] * given.routing.weights[pairs, None]
    return Rows(total, given.tokens)
