"""The squares that a norm computes on the way to its variance, for runtimes that hold them in fp16."""

import math
from typing import Any, NamedTuple

import torch

# The position of the epsilon among the arguments of each fused norm, and its default.
_EPSILONS = {"layer_norm": (4, 1e-5), "native_layer_norm": (4, 1e-5), "group_norm": (4, 1e-5), "rms_norm": (3, 0.0)}


class NormSquares(NamedTuple):
    # In the shape of the norm's input.
    values: torch.Tensor
    # Only for a fused norm, whose epsilon is not added by an op of its own: the epsilon and each row's variance.
    epsilon: float = 0.0
    variances: torch.Tensor | None = None


def squares_of(op: str, args: Any, kwargs: dict[str, Any], *, in_norm: bool) -> NormSquares | None:
    """None if the op squares nothing for a norm. `in_norm` says that a norm module called it."""
    if op in _EPSILONS:
        values = args[0]
        groups = op == "group_norm"
        rows = values.reshape(len(values) * args[1], -1) if groups else values.reshape(-1, math.prod(args[1]))
        squares = (rows if op == "rms_norm" else rows - rows.mean(-1, keepdim=True)).square()
        position, default = _EPSILONS[op]
        epsilon = args[position] if len(args) > position else kwargs.get("eps")
        return NormSquares(squares.reshape(values.shape), default if epsilon is None else epsilon, squares.mean(-1))
    if not in_norm:
        return None
    if op in ("var", "std", "var_mean"):
        return NormSquares((args[0] - args[0].mean(-1, keepdim=True)).square())
    is_second_power = op == "pow" and isinstance(args[1], int | float) and args[1] == 2
    if is_second_power or op in ("square", "norm", "linalg_vector_norm") or (op == "mul" and args[0] is args[1]):
        return NormSquares(args[0].square())
    return None
