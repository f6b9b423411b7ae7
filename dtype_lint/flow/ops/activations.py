"""Activation functions, by their names in transformers."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from dtype_lint.flow.bounds.value import UNKNOWN, Value, unbounded
from dtype_lint.flow.graph import Node
from dtype_lint.flow.ops.base import Blocks, BoundContext, Op, Passes, RunContext, ScalingRule
from dtype_lint.flow.pattern.step import Positive
from dtype_lint.flow.rows import CannotRun, Rows
from dtype_lint.numerics.formats import FP16, Array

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


class _Function(NamedTuple):
    apply: Callable[[Array], Array]
    # What the magnitude of its result cannot pass.
    at_most: Literal["input", "one", "square", "exponential"] = "input"
    # Whether it can go below -1.
    is_open_below: bool = False
    # Whether f(x / k) = f(x) / k.
    is_proportional: bool = False


_FUNCTIONS = {
    "linear": _Function(lambda values: values, is_open_below=True, is_proportional=True),
    "relu": _Function(lambda values: np.maximum(values, 0), is_proportional=True),
    "relu2": _Function(lambda values: np.square(np.maximum(values, 0)), at_most="square"),
    "relu6": _Function(lambda values: np.clip(values, 0, 6)),
    "leaky_relu": _Function(lambda values: np.maximum(values, 0.01 * values), is_open_below=True, is_proportional=True),
    **dict.fromkeys(("silu", "swish"), _Function(lambda values: values * sigmoid(values))),
    "mish": _Function(lambda values: values * np.tanh(softplus(values))),
    "quick_gelu": _Function(lambda values: values * sigmoid(1.702 * values)),
    **dict.fromkeys(("gelu", "gelu_python"), _Function(_gelu)),
    "gelu_10": _Function(lambda values: np.clip(_gelu(values), -10, 10)),
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_accurate"), _Function(_tanh_gelu)),
    "tanh": _Function(np.tanh, at_most="one"),
    "sigmoid": _Function(sigmoid, at_most="one"),
    "exp": _Function(np.exp, at_most="exponential"),
}
_BOUNDS: dict[str, Callable[[Array], Array]] = {
    "input": np.positive,
    "one": np.ones_like,
    "square": np.square,
    "exponential": np.exp,
}


class Activation(Op):
    """An activation function, by its name in transformers, such as `silu`. One that is not known leaves its site
    unproven. `low` and `high` clamp the input, `cap` makes the result cap * tanh(result / cap), and `plus` is added
    last."""

    activation: str
    low: float | None = None
    high: float | None = None
    plus: float = 0.0
    cap: Positive | None = None

    @property
    def function_name(self) -> str:
        # T5's configs say in the same word that the MLP has a gate.
        return self.activation.removeprefix("gated-")

    @property
    def _function(self) -> _Function | None:
        return _FUNCTIONS.get(self.function_name)

    @property
    def can_grow(self) -> bool:
        return self._function is None or self._function.at_most in ("square", "exponential") or bool(self.plus)

    @property
    def saturates(self) -> bool:
        return self._function is not None and self._function.at_most == "one"

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The input's bound; its square for `relu2`; its exponential for `exp`; 1 for `tanh` and `sigmoid`."""
        function, peak = self._function, given[0].peak
        if peak is None:
            return UNKNOWN
        if function is None:
            return unbounded(peak.size)
        low = -peak if self.low is None else np.maximum(-peak, self.low)
        high = peak if self.high is None else np.minimum(peak, self.high)
        if self.high is not None and function.at_most == "input" and not function.is_open_below:
            low = np.maximum(low, -1)
        # The clamp's own ends count too, for a range that does not hold zero.
        ends = max(self.low or 0, -(self.high or 0), 0)
        peak = _BOUNDS[function.at_most](np.maximum(np.maximum(-low, high), ends))
        return Value((peak if self.cap is None else np.minimum(peak, self.cap)) + abs(self.plus))

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        return given[0].holding(self._apply(given[0].values))

    def _apply(self, values: Array) -> Array:
        if self._function is None:
            raise CannotRun(f"it does not know the activation {self.function_name!r}")
        if self.low is not None or self.high is not None:
            values = np.clip(values, self.low, self.high)
        values = self._function.apply(values)
        if self.cap is not None:
            values = values / self.cap
            np.tanh(values, out=values)
            values *= self.cap
        return values + self.plus if self.plus else values

    def absorbs_infinity(self, sign: int) -> bool:
        if self._function is None:
            return False
        with np.errstate(all="ignore"):
            large, infinite = self._apply(sign * np.array([FP16.max, np.inf], np.float32))
        return bool(np.isfinite(infinite) and large == infinite)

    def scaling(self, node: Node) -> ScalingRule:
        is_plain = (self.low, self.high, self.cap) == (None, None, None) and not self.plus
        is_proportional = is_plain and self._function is not None and self._function.is_proportional
        return Passes(node.inputs) if is_proportional else Blocks(self.function_name)
