"""The bound of each op.

A flow is evaluated twice. The first time, before the scan, every measure is zero, and the purpose is to learn
which ones the scan must gather. So what an op requests may depend on shapes and gains, but not on results.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from dtype_lint.flow.bounds.affine import affine
from dtype_lint.flow.bounds.measures import ColumnPeaks
from dtype_lint.flow.bounds.value import UNKNOWN, Norm, Pixels, Value, unbounded
from dtype_lint.flow.graph import NEVER_GROWS, SATURATING, Instance, Node
from dtype_lint.flow.pattern import steps
from dtype_lint.flow.rearrange import join, take_part
from dtype_lint.flow.rope import largest_factor
from dtype_lint.flow.shapes import part_sizes
from dtype_lint.numerics.formats import FP16, Array
from dtype_lint.scan.measure import Measure, Measured, Wanted
from dtype_lint.weights.weight import Weight

MAX_VECTOR = 1 << 20
# Sums chain through every layer, so each makes room for its own rounding.
_SUM_ROUNDING = 1 + 2.0**-FP16.mantissa_bits
# No usual normalization takes a pixel further from zero: ImageNet's reaches 2.64.
_ANY_NORMALIZATION = 3.0
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(NEVER_GROWS, np.positive),
    **dict.fromkeys(SATURATING, np.ones_like),
    "relu2": np.square,
}
# These never go below -1, however negative their input is.
_FLAT_BELOW_ZERO = frozenset(NEVER_GROWS) - {"linear", "leaky_relu"}
_READS_VECTORS = steps.Norm | steps.Scale | steps.Standardize | steps.Convolve | steps.Route


def vectors_needed(instance: Instance) -> Iterator[Weight]:
    """The small tensors that must be read before the scan."""
    for node in instance.nodes:
        if isinstance(node.step, _READS_VECTORS):
            yield from (weight for weight in node.all_weights if math.prod(weight.shape) <= MAX_VECTOR)


def wanted_measures(instances: Sequence[Instance], vectors: Mapping[Weight, Array]) -> dict[Weight, list[Wanted]]:
    """What the scan must measure of each weight."""
    wanted: dict[Weight, list[Wanted]] = {}
    for instance in instances:
        for weight, measure in Evaluation(instance, vectors).wanted():
            wanted.setdefault(weight, []).append(measure)
    return wanted


class Evaluation:
    """With no `measured`, it only finds out what to measure: see `wanted`."""

    def __init__(
        self, instance: Instance, vectors: Mapping[Weight, Array], measured: Mapping[Hashable, Measured] | None = None
    ) -> None:
        self.instance = instance
        self._vectors = vectors
        self._measured = measured
        self._wanted: list[tuple[Weight, Wanted]] = []

    def wanted(self) -> list[tuple[Weight, Wanted]]:
        for _ in self.values():
            pass
        return self._wanted

    def owner(self, node: Node, channel: int) -> Weight:
        """Which of a node's experts has the largest bound in this channel."""
        measured = (self._measured or {}).get((self.instance.key, node.index, "rows"))
        return node.weights[measured.owners[channel] if measured else 0]

    def values(self) -> Iterator[tuple[Node, Value]]:
        nodes = self.instance.nodes
        last_use = {source: node for node in nodes for source in node.inputs}
        live: dict[Node | None, Value] = {}
        for node in nodes:
            with np.errstate(all="ignore"):
                value = self._evaluate(node, [live.get(source, UNKNOWN) for source in node.inputs])
            if value.peak is not None:
                value.peak[np.isnan(value.peak)] = np.inf
            if node in last_use:
                live[node] = value
            for source in node.inputs:
                if last_use[source] is node:
                    live.pop(source, None)
            yield node, value

    def _request(self, node: Node, purpose: str, weights: list[Weight], make: Callable[[], Measure]) -> Array:
        key = (self.instance.key, node.index, purpose)
        if self._measured is not None:
            return self._measured[key].statistics
        measure = make()
        self._wanted += [(weight, Wanted(key, measure, position)) for position, weight in enumerate(weights)]
        return np.zeros(measure.shape)

    def _evaluate(self, node: Node, given: list[Value]) -> Value:
        if node.missing:
            return UNKNOWN
        match node.step:
            case steps.Input() as step:
                return self._input(step)
            case steps.Embedding() as step:
                return self._embedding(node, step)
            case steps.RmsNorm() | steps.LayerNorm() as step:
                return self._norm(node, step, given[0])
            case steps.Affine():
                return affine(node.weights, node.companions, node.transposed, given[0], partial(self._request, node))
            case steps.Activation() as step:
                return _activation(step, given[0])
            case steps.Scale() as step:
                return self._scale(node, step, given[0])
            case steps.Split() as step:
                return self._split(step, node.part, given[0])
            case steps.Join() as step:
                return _join(step, given)
            case steps.Rope() as step:
                return self._rope(step, given[0])
            case steps.Attention() as step:
                return _attention(given[0], given[1], given[len(step.attention) - 1])
            case steps.Route():
                return given[0]
            case steps.Mix():
                return self._mix(node, given[0])
            case steps.Convolve():
                return self._convolve(node, given[0])
            case steps.DeltaRule():
                return UNKNOWN if given[2].peak is None else unbounded(given[2].peak.size)
            case steps.Add():
                return _combine(lambda left, right: (left + right) * _SUM_ROUNDING, given)
            case steps.Multiply():
                return _combine(np.multiply, given)
            case steps.Either():
                return _combine(np.maximum, given)
            case steps.Standardize():
                return self._standardize(node)
        return UNKNOWN

    def _vector(self, weights: list[Weight]) -> Array | None:
        return self._vectors.get(weights[0]) if len(weights) == 1 else None

    def _input(self, step: steps.Input) -> Value:
        if step.input != "image":
            return Value(pixels=Pixels() if step.input == "pixels" else None)
        settings = self.instance.model.component.side_configs["preprocessor_config.json"]
        try:
            mean, spread = (np.array(settings[key], float).ravel() for key in ("image_mean", "image_std"))
            if settings.get("do_normalize") is False:
                mean, spread = np.zeros(1), np.ones(1)
            white = 255.0 if settings.get("do_rescale") is False else 255 * settings.get("rescale_factor", 1 / 255)
            pixels = Pixels(tuple(-mean / spread), tuple((white - mean) / spread), colour_innermost=False)
            if mean.size and np.isfinite([pixels.low, pixels.high]).all():
                return Value(pixels=pixels)
        except (KeyError, TypeError, ValueError):
            pass
        # Every usual normalization still produces all of [0, 1], so those patches stay valid inputs.
        return Value(pixels=Pixels(outer=_ANY_NORMALIZATION, colour_innermost=False))

    def _embedding(self, node: Node, step: steps.Embedding) -> Value:
        widths = {weight.shape[-1:] for weight in node.weights}
        if len(widths) > 1 or widths == {()}:
            return UNKNOWN
        peak, rows = self._request(node, "columns", node.weights, lambda: ColumnPeaks(node.weights)).copy()
        replaced = self.instance.settings.stated(*step.replaced_if) is not None
        bound = np.full_like(peak, np.inf) if replaced else peak
        return Value(bound, attained=peak, rows=rows if len(node.weights) == 1 else None)

    def _norm(self, node: Node, step: steps.RmsNorm | steps.LayerNorm, given: Value) -> Value:
        centred = isinstance(step, steps.LayerNorm)
        stored, offset = self._vector(node.weights), self._vector(node.companions)
        if isinstance(step, steps.RmsNorm) and step.rms_norm is None:
            sized = given.peak if step.size_of is None else stored
            size = step.size or (None if sized is None else sized.size)
            gain, offset = np.ones(size) if size and size <= MAX_VECTOR else None, None
        else:
            gain = None if stored is None else stored + step.gain_offset
        if gain is None or (offset is not None and offset.size != gain.size):
            return UNKNOWN
        size, width = gain.size, gain.size if given.peak is None else given.peak.size
        if width % size:
            return unbounded(width)
        # Centring leaves n - 1 degrees of freedom to gather in one channel.
        peak = math.sqrt(size - centred) * np.abs(gain) + (0 if offset is None else np.abs(offset))
        peak = np.tile(peak, width // size)
        if width != size:
            return Value(peak, peak)
        norm = Norm(gain, offset, centred, step.epsilon)
        pixels = None
        if given.pixels is not None and given.pixels.norm is None:
            pixels = Pixels(given.pixels.low, given.pixels.high, None, given.pixels.colour_innermost, norm)
        return Value(peak, peak, norm=norm, pixels=pixels)

    def _scale(self, node: Node, step: steps.Scale, given: Value) -> Value:
        if given.peak is None:
            return UNKNOWN
        factor: Any = step.scale
        if step.scale in steps.WIDTH_POWERS:
            factor = given.peak.size ** steps.WIDTH_POWERS[str(step.scale)]
        elif isinstance(step.scale, str):
            factor = self._vector(node.weights)
            if factor is None or not (step.by_largest or factor.size in (1, given.peak.size)):
                return unbounded(given.peak.size)
        if step.by_largest:
            return Value(given.peak * np.abs(factor).max())
        norm = given.norm
        if norm is not None:
            norm = Norm(
                norm.gain * factor, None if norm.offset is None else norm.offset * factor, norm.centred, norm.epsilon
            )
        attained = None if given.attained is None else given.attained * np.abs(factor)
        return Value(given.peak * np.abs(factor), attained, norm=norm, rows=given.rows)

    def _split(self, step: steps.Split, part: int, given: Value) -> Value:
        sizes = None if given.peak is None else part_sizes(step, given.peak.size, self.instance.settings)
        return (
            Value(take_part(given.peak, sizes, part)) if given.peak is not None and sizes and sizes[part] else UNKNOWN
        )

    def _rope(self, step: steps.Rope, given: Value) -> Value:
        if given.peak is None:
            return UNKNOWN
        # Pairing each channel with the largest holds for every way of pairing them.
        return Value(np.hypot(given.peak, given.peak.max()) * largest_factor(step, self.instance.settings))

    def _mix(self, node: Node, given: Value) -> Value:
        """The worst expert, times the most that a token's routing weights can add up to."""
        router = node.inputs[1]
        if given.peak is None or router is None or router.missing or not isinstance(router.step, steps.Route):
            return UNKNOWN
        route = router.step
        total = abs(route.factor) * (1 if route.normalize or route.scoring == "softmax" else route.top)
        if "times" in router.extras:
            factors = self._vector([router.extras["times"]])
            total *= math.inf if factors is None else float(np.abs(factors).max())
        return Value(given.peak * total * _SUM_ROUNDING)

    def _convolve(self, node: Node, given: Value) -> Value:
        kernel, bias = self._vector(node.weights), self._vector(node.companions)
        if given.peak is None:
            return UNKNOWN
        size = given.peak.size
        if kernel is None or node.weights[0].shape[0] != size or (bias is not None and bias.size != size):
            return unbounded(size)
        return Value(given.peak * np.abs(kernel.reshape(size, -1)).sum(axis=1) + (0 if bias is None else np.abs(bias)))

    def _standardize(self, node: Node) -> Value:
        mean, scale = self._vector(node.weights), self._vector(node.companions)
        if mean is None or scale is None or mean.size != scale.size:
            return UNKNOWN
        # A zero scale switches its channel off, and says nothing of that channel's spread.
        spread = np.where(scale == 0, 0, 1 / np.abs(scale))
        return Value(np.full(mean.size, np.inf), statistics=(mean, spread))


def _combine(op: Callable[[Array, Array], Array], given: list[Value]) -> Value:
    peaks = [value.peak for value in given if value.peak is not None]
    widths = {peak.size for peak in peaks}
    if not peaks or len(widths - {1}) > 1:
        return UNKNOWN
    return Value(reduce(op, peaks).copy()) if len(peaks) == len(given) else unbounded(max(widths))


def _activation(step: steps.Activation, given: Value) -> Value:
    if given.peak is None:
        return UNKNOWN
    bound, peak = _ACTIVATIONS.get(step.activation), given.peak
    if bound is None:
        return unbounded(peak.size)
    low, high = (
        (-peak if step.low is None else np.maximum(-peak, step.low)),
        (peak if step.high is None else np.minimum(peak, step.high)),
    )
    if step.high is not None and step.activation in _FLAT_BELOW_ZERO:
        low = np.maximum(low, -1)
    # The clamp's own ends count too, for a range that does not hold zero.
    ends = max(step.low or 0, -(step.high or 0), 0)
    peak = bound(np.maximum(np.maximum(-low, high), ends))
    return Value((peak if step.cap is None else np.minimum(peak, step.cap)) + abs(step.plus))


def _join(step: steps.Join, given: list[Value]) -> Value:
    peaks = [value.peak for value in given if value.peak is not None]
    try:
        return Value(join(peaks, step.sizes)) if len(peaks) == len(given) else UNKNOWN
    except ValueError:
        return UNKNOWN


def _attention(queries: Value, keys: Value, values: Value) -> Value:
    """A weighted mean of V. Several query heads can share each head of K and V."""
    if queries.peak is None:
        return UNKNOWN
    shared = values.peak if keys.peak is None else keys.peak
    if values.peak is None or shared is None or queries.peak.size % shared.size:
        return unbounded(queries.peak.size)
    copies = queries.peak.size // shared.size
    if copies == 1:
        return Value(values.peak.copy())
    length = math.sqrt(copies) * float(np.linalg.norm(values.peak))
    return Value(np.full(copies * values.peak.size, values.peak.max()), length=length)
