"""Sums, products and factors, channel by channel."""

from collections.abc import Callable
from functools import reduce
from typing import Annotated

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from dtype_lint.flow.bounds.value import SUM_ROUNDING, UNKNOWN, Value, unbounded
from dtype_lint.flow.graph import Node
from dtype_lint.flow.ops.activations import Activation
from dtype_lint.flow.ops.base import BoundContext, NeededShapes, Op, Passes, RunContext, ScalingRule, Width
from dtype_lint.flow.pattern.step import TensorName, ValueNames
from dtype_lint.flow.rows import Rows, require
from dtype_lint.numerics.formats import Array

_WIDTH_POWERS = {"sqrt_width": 0.5, "inverse_sqrt_width": -0.5}


class ScaleBy(Op):
    """Multiply by a number, by `sqrt_width`, by `inverse_sqrt_width` or by a stored tensor. That has a value for
    each channel, or with `is_scalar` only one."""

    is_module = False

    scale: float | TensorName
    is_scalar: bool = False

    def tensor_names(self) -> list[str]:
        return [self.scale] if isinstance(self.scale, str) and self.scale not in _WIDTH_POWERS else []

    def needed_shapes(self, node: Node, given: Width | None, output: Width | None) -> NeededShapes:
        for weight in node.weights:
            if self.is_scalar:
                yield weight, (Width(1, is_fixed=True),)
            elif given and weight.shape != (1,):
                yield weight, (given,)

    def _constant(self, width: int) -> float:
        return float(width ** _WIDTH_POWERS[self.scale]) if isinstance(self.scale, str) else self.scale

    def stored_or_constant(self, node: Node, width: int, context: BoundContext) -> Array | None:
        return context.vector(node.weights) if self.has_weight else np.array(self._constant(width))

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The input's bound times the factor, and as tight as that was."""
        (source,) = given
        if source.peak is None:
            return UNKNOWN
        factor = self.stored_or_constant(node, source.peak.size, context)
        if factor is None or factor.size not in (1, source.peak.size):
            return unbounded(source.peak.size)
        norm = source.norm
        if norm is not None:
            norm = replace(norm, gain=norm.gain * factor, offset=None if norm.offset is None else norm.offset * factor)
        attained = None if source.attained is None else source.attained * np.abs(factor)
        middle = None if source.middle is None else source.middle * factor
        return Value(source.peak * np.abs(factor), attained, middle, norm=norm, rows=source.rows)

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        (source,) = given
        if self.has_weight:
            return source.holding(source.values * context.vector(node.weights[0], source.width))
        require(source.width, "its input is empty")
        return source.holding(source.values * self._constant(source.width))

    def scaling(self, node: Node) -> ScalingRule:
        return Passes(node.inputs)


class Shift(Op):
    """Add a stored tensor, which has a value for each channel."""

    is_module = False

    shift: TensorName

    def tensor_names(self) -> list[str]:
        return [self.shift]

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The input's bound plus the tensor's magnitude."""
        stored = context.vector(node.weights)
        terms = [*given, UNKNOWN if stored is None else Value(np.abs(stored))]
        return _combined_bound(lambda left, right: (left + right) * SUM_ROUNDING, terms)

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        (source,) = given
        return source.holding(source.values + context.vector(node.weights[0], source.width))


class Clamp(Op):
    """Hold the value between this stored number and the one that `high` names."""

    noun = "clamp"
    is_module = False

    clamp: TensorName
    high: TensorName

    @property
    def has_weight(self) -> bool:
        return False

    def tensor_names(self) -> list[str]:
        return [self.clamp]

    def extra_names(self) -> dict[str, str | None]:
        return {"high": self.high}

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The largest magnitude that the input's bound and the limits allow."""
        peak, low, high = given[0].peak, context.vector(node.weights), context.vector([node.extras["high"]])
        if peak is None or low is None or high is None or low.size != 1 or high.size != 1:
            return UNKNOWN
        return Value(np.maximum(np.abs(np.clip(peak, low, high)), np.abs(np.clip(-peak, low, high))))

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        low, high = (context.vector(tensor, 1) for tensor in (node.weights[0], node.extras["high"]))
        return given[0].holding(np.clip(given[0].values, low, high))


class _Combination(Op, kw_only=True):
    """Of values that have the same width, or a single channel."""

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        known = [width for width in given if width]
        return max(known, key=lambda width: (bool(width.keys) and width.size > 1, width.size), default=None)


class Add(_Combination):
    """The sum of named values."""

    noun = "add"

    add: ValueNames

    def operands(self) -> list[str]:
        return self.add

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The sum of the bounds."""
        return _combined_bound(lambda left, right: (left + right) * SUM_ROUNDING, given)

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        return _combined_rows(np.add, given)

    def scaling(self, node: Node) -> ScalingRule:
        return Passes(node.inputs)


class ElementwiseProduct(_Combination):
    """The product of named values."""

    noun = "multiply"

    multiply: ValueNames

    def operands(self) -> list[str]:
        return self.multiply

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The product of the bounds."""
        return _combined_bound(np.multiply, given)

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        return _combined_rows(np.multiply, given)

    def scaling(self, node: Node) -> ScalingRule:
        # Dividing one factor is enough, and a gate's activation function cannot be that one.
        *gates, factor = sorted(node.inputs, key=lambda source: not (source and isinstance(source.op, Activation)))
        return Passes([factor], gates, f"it is the gate of {node.label}", by_channel=True)


class Either(_Combination):
    """Any one of the named values. A run takes the one whose index is `chosen`."""

    either: ValueNames
    chosen: Annotated[int, Meta(ge=0)] = 0

    @property
    def can_grow(self) -> bool:
        return False

    def operands(self) -> list[str]:
        return self.either

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The largest of the bounds."""
        return _combined_bound(np.maximum, given)

    def check_rows(self, given: list[Rows]) -> None:
        """Only one of its inputs is used."""

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        require(self.chosen < len(given), f"it has no value number {self.chosen}")
        return given[self.chosen].holding(given[self.chosen].values)

    def scaling(self, node: Node) -> ScalingRule:
        return Passes(node.inputs)


def _combined_bound(combine: Callable[[Array, Array], Array], given: list[Value]) -> Value:
    peaks = [value.peak for value in given if value.peak is not None]
    widths = {peak.size for peak in peaks}
    if not peaks or len(widths - {1}) > 1:
        return UNKNOWN
    return Value(reduce(combine, peaks).copy()) if len(peaks) == len(given) else unbounded(max(widths))


def _combined_rows(combine: Callable[[Array, Array], Array], given: list[Rows]) -> Rows:
    widths = [rows.width for rows in given]
    require(len(set(widths) - {1}) <= 1, f"its inputs have the widths {widths}")
    return given[0].holding(reduce(combine, [rows.values for rows in given]))
