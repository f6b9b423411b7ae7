"""Activation functions, by their names in transformers."""

import math
from collections.abc import Callable

import numpy as np

from dtype_lint.flow.pattern import steps
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.run.result import CannotRun

# Abramowitz and Stegun's formula 7.1.26 for erfc, which is good to 1.5e-7. numpy has no erf.
_ERFC_SLOPE = 0.3275911
_ERFC_TERMS = np.array([1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0], np.float32)


def sigmoid(values: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-values))
    return result


def softplus(values: Array) -> Array:
    result: Array = np.logaddexp(0, values)
    return result


def softmax(values: Array) -> Array:
    weights = np.exp(values - values.max(axis=-1, keepdims=True))
    result: Array = weights / weights.sum(axis=-1, keepdims=True)
    return result


def _gelu(values: Array) -> Array:
    distance = np.abs(values) / math.sqrt(2)
    tail = np.polyval(_ERFC_TERMS, 1 / (1 + _ERFC_SLOPE * distance)) * np.exp(-np.square(distance)) / 2
    result: Array = values * np.where(values < 0, tail, 1 - tail)
    return result


def _tanh_gelu(values: Array) -> Array:
    result: Array = values * sigmoid(2 * math.sqrt(2 / math.pi) * values * (1 + 0.044715 * np.square(values)))
    return result


_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "linear": lambda values: values,
    "relu": lambda values: np.maximum(values, 0),
    "relu2": lambda values: np.square(np.maximum(values, 0)),
    "relu6": lambda values: np.clip(values, 0, 6),
    "leaky_relu": lambda values: np.maximum(values, 0.01 * values),
    **dict.fromkeys(("silu", "swish"), lambda values: values * sigmoid(values)),
    "mish": lambda values: values * np.tanh(softplus(values)),
    "quick_gelu": lambda values: values * sigmoid(1.702 * values),
    **dict.fromkeys(("gelu", "gelu_python"), _gelu),
    "gelu_10": lambda values: np.clip(_gelu(values), -10, 10),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_accurate"), _tanh_gelu),
    "tanh": np.tanh,
    "sigmoid": sigmoid,
}


def activate(step: steps.Activation, values: Array) -> Array:
    if step.activation not in _FUNCTIONS:
        raise CannotRun(f"it does not know the activation {step.activation!r}")
    if step.low is not None or step.high is not None:
        values = np.clip(values, step.low, step.high)
    values = _FUNCTIONS[step.activation](values)
    if step.cap is not None:
        values = values / step.cap
        np.tanh(values, out=values)
        values *= step.cap
    return values + step.plus if step.plus else values


def absorbs(step: steps.Activation, sign: int) -> bool:
    """Whether an Inf of this sign comes out as the same finite number as a large value does."""
    with np.errstate(all="ignore"):
        large, infinite = activate(step, sign * np.array([65504, np.inf], np.float32))
    return bool(np.isfinite(infinite) and large == infinite)
