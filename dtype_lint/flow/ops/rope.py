"""Rotary position embeddings, and the ways in which configs stretch them to longer inputs."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta

from dtype_lint.flow.bounds.value import UNKNOWN, Value
from dtype_lint.flow.graph import Node
from dtype_lint.flow.ops.base import BoundContext, Op, Passes, RunContext, ScalingRule, needed_head_size
from dtype_lint.flow.pattern.settings import Settings
from dtype_lint.flow.pattern.step import Count, Positive, ValueName
from dtype_lint.flow.rows import Rows, Sample, Tokens, require
from dtype_lint.numerics.formats import Array

_UNSCALED = ("default", "linear", "dynamic", "llama3", "proportional", "mrope")
_MAX_HEAD_SIZE = 1 << 16
_LONG = ("longrope", "su")
_BAD_VALUES = (AttributeError, ArithmeticError, LookupError, TypeError, ValueError)


class UnknownRope(Exception):
    pass


class Rotation(NamedTuple):
    # In radians for each position.
    frequencies: Array
    factor: float


class Rope(Op):
    """Rotary position embedding of a named value, in heads of `head_size`. It rotates the first `share` of each head,
    or its `last` so many values, with base `theta`. With `interleaved`, neighbours form a pair, and not the two halves.
    `first` is the first token's position. `parameters` override `theta` and `share`, and are by default the config's
    `rope_scaling` or `rope_parameters`. `alpha` raises the base until the slowest pair is so many times slower. With
    `sections`, so many pairs turn with the time, the row and the column of an image's features. They follow each other,
    or with `sections_alternate` take turns. With `only_stretches`, the parameters change neither the base nor the
    vector's length. Each `group` of so many tokens takes the position of its first, and `inverse` turns the other
    way."""

    noun = "rotary embedding"

    rope: ValueName
    head_size: Count | None = None
    parameters: dict[str, Any] | None = None
    theta: Positive = 10_000.0
    share: Annotated[float, Meta(gt=0, le=1)] = 1.0
    last: Count | None = None
    interleaved: bool = False
    first: int = 0
    alpha: Positive = 1.0
    sections: list[Annotated[int, Meta(ge=0, le=_MAX_HEAD_SIZE)]] | None = None
    sections_alternate: bool = False
    only_stretches: bool = False
    group: Count = 1
    inverse: bool = False

    @property
    def mixes_tokens(self) -> bool:
        return True

    def operands(self) -> list[str]:
        return [self.rope]

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The hypotenuse with the largest channel, times the config's attention factor."""
        peak = given[0].peak
        if peak is None:
            return UNKNOWN
        # Pairing each channel with the largest holds for every way of pairing them.
        return Value(np.hypot(peak, peak.max()) * self._largest_factor(context.instance.settings))

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        head_size = needed_head_size(node, self.head_size)
        rotation = self.rotation(context.instance.settings, head_size)
        heads, pairs = given[0].in_heads(head_size).copy(), rotation.frequencies.size
        require(0 < 2 * pairs <= head_size, f"{2 * pairs} values cannot be rotated in a head of {head_size}")
        positions = self._positions(given[0].tokens, pairs) // self.group * self.group + float(self.first)
        angles = ((-positions if self.inverse else positions) * rotation.frequencies)[:, None]
        cosine, sine = (np.float32(rotation.factor) * wave(angles).astype(np.float32) for wave in (np.cos, np.sin))
        turned = heads[..., -2 * pairs :] if self.last else heads[..., : 2 * pairs]
        first, second = (
            (turned[..., ::2], turned[..., 1::2]) if self.interleaved else (turned[..., :pairs], turned[..., pairs:])
        )
        first[...], second[...] = first * cosine - second * sine, second * cosine + first * sine
        return given[0].holding(heads.reshape(len(heads), -1))

    def _positions(self, tokens: Tokens, pairs: int) -> Array:
        """For each token, that of each pair, or one for all."""
        if not (self.sections and any(sample.media for sample in tokens.samples)):
            return tokens.positions[:, None]
        require(len(self.sections) == 3, "its sections are not three")
        if self.sections_alternate:
            turns, axes = np.divmod(np.arange(pairs), 3)
            axes *= turns < np.take(self.sections, axes)
        else:
            require(sum(self.sections) == pairs, f"its sections do not add up to {pairs} pairs")
            axes = np.repeat(np.arange(3), self.sections)
        return np.concatenate([_time_row_and_column(sample) for sample in tokens.samples])[:, axes]

    def scaling(self, node: Node) -> ScalingRule:
        return Passes(node.inputs)

    def rotation(self, settings: Settings, head_size: int) -> Rotation:
        """For inputs that are no longer than the model's original context."""
        try:
            parameters = self._parameters(settings)
            if any(isinstance(value, dict) for value in parameters.values()):
                raise UnknownRope("it does not expect RoPE settings for each type of layer")
            if head_size > _MAX_HEAD_SIZE:
                raise ValueError
            if self.only_stretches:
                parameters = parameters | {"rope_theta": self.theta, "attention_factor": 1.0}
            rope = _Parameters(parameters, settings)
            share = float(rope.given.get("partial_rotary_factor", self.share))
            size = self.last or (head_size if rope.kind == "proportional" else int(head_size * share))
            theta = float(rope.given.get("rope_theta", self.theta)) * self.alpha ** (size / max(size - 2, 1))
            with np.errstate(all="ignore"):
                frequencies = _stretched(rope, theta ** -(np.arange(0, min(size, head_size), 2) / size), theta, share)
            if not np.isfinite([*frequencies, rope.factor]).all():
                raise ValueError
            return Rotation(frequencies, rope.factor)
        except _BAD_VALUES:
            raise UnknownRope("the config's RoPE settings are incomplete or not numbers") from None

    def _parameters(self, settings: Settings) -> Any:
        if self.parameters is not None or "parameters" in self.formulas:
            return self.parameters or {}
        # As in transformers, rope_scaling wins where a config has both.
        return settings.stated("rope_scaling") or settings.stated("rope_parameters") or {}

    def _largest_factor(self, settings: Settings) -> float:
        """How much the rotation can lengthen a vector: Inf for a kind that is not known."""
        try:
            if self.head_size:
                self.rotation(settings, self.head_size)  # It raises for settings that cannot be run.
            parameters = self._parameters(settings)
            by_layer_type = [value for value in parameters.values() if isinstance(value, dict)]
            ropes = [_Parameters(section, settings) for section in by_layer_type or [parameters]]
            factors = [abs(rope.factor) * rope.largest_query_scale for rope in ropes]
        except (UnknownRope, *_BAD_VALUES):
            return math.inf
        return max(1.0, *factors) if all(map(math.isfinite, factors)) else math.inf


def _time_row_and_column(sample: Sample) -> Array:
    """They are equal for text. An image takes up as many positions as its longer side has features."""
    positions = np.arange(sample.size)[:, None].repeat(3, axis=1)
    if sample.media:
        grid, first, count = sample.media.grid, sample.media_at, len(sample.media.values)
        require(len(grid) == 2, "its features are not those of an image")
        positions[first : first + count] = first + np.indices((1, *grid)).reshape(3, -1).T
        positions[first + count :] += max(grid) - count
    return positions


class Temperature(Op):
    """Multiply by 1 + temperature * log(1 + the number of whole periods up to the token), as Llama 4 does its queries.
    A `period` is so many tokens, and no input has more than `longest`."""

    temperature: Annotated[float, Meta(ge=0)]
    period: Positive = 8192
    longest: Count = 1 << 40

    @property
    def mixes_tokens(self) -> bool:
        return True

    def _factor(self, tokens: Array) -> Array:
        factor: Array = 1 + self.temperature * np.log1p(tokens // self.period)
        return factor

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The input's bound, times the factor at the end of the longest input."""
        peak = given[0].peak
        return UNKNOWN if peak is None else Value(peak * self._factor(np.array(self.longest)))

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        return given[0].holding(given[0].values * self._factor(given[0].tokens.positions + 1)[:, None])

    def scaling(self, node: Node) -> ScalingRule:
        return Passes(node.inputs)


class _Parameters:
    """A config's RoPE parameters."""

    def __init__(self, parameters: dict[str, Any], settings: Settings) -> None:
        self.given = {key: value for key, value in parameters.items() if value is not None}
        self.kind = self.given.get("rope_type") or self.given.get("type") or "default"
        # Older Phi-3 configs call LongRoPE "yarn".
        if self.kind == "yarn" and "short_factor" in self.given:
            self.kind = "longrope"
        if self.kind not in (*_UNSCALED, *_LONG, "yarn"):
            raise UnknownRope(f"it does not know the RoPE type {self.kind!r}")
        self._longest = settings.stated("max_position_embeddings")
        key = "original_max_position_embeddings"
        self.original = settings.stated(key) or self.given.get(key) or self._longest

    @property
    def stretch(self) -> float:
        return float(self.given.get("factor") or self._longest / self.original)

    @property
    def factor(self) -> float:
        if self.kind in _UNSCALED:
            return 1.0
        if "attention_factor" in self.given:
            return float(self.given["attention_factor"])
        logarithm = math.log(max(self.stretch, 1.0))
        if self.kind in _LONG:
            return math.sqrt(1 + logarithm / math.log(self.original))
        if self.given.get("mscale") and self.given.get("mscale_all_dim"):
            over, under = (1 + 0.1 * float(self.given[key]) * logarithm for key in ("mscale", "mscale_all_dim"))
            return over / under
        return 1 + 0.1 * logarithm

    @property
    def largest_query_scale(self) -> float:
        """Ministral 3 multiplies its queries by a factor that is 1 within the original context, and grows after it."""
        beta = self.given.get("llama_4_scaling_beta")
        return 1 + abs(float(beta)) * math.log(1 + self._longest // self.original) if beta else 1.0


def _stretched(rope: _Parameters, frequencies: Array, theta: float, share: float) -> Array:
    given, pairs = rope.given, np.arange(frequencies.size)
    kept: Array | float
    match rope.kind:
        case "linear":
            kept = 0.0
        case "proportional":
            return np.where(pairs < int(share * frequencies.size), frequencies / given.get("factor", 1.0), 0.0)
        case "longrope" | "su":
            shortened: Array = frequencies / np.array(given["short_factor"], float)
            return shortened
        case "llama3":
            turns = rope.original * frequencies / (2 * math.pi)
            low, high = given["low_freq_factor"], given["high_freq_factor"]
            kept = np.clip((turns - low) / ((high - low) or 1e-9), 0, 1)
        case "yarn":
            # The pairs that turn so many times within the original context.
            fast, slow = (
                frequencies.size * math.log(rope.original / (2 * math.pi * turns)) / math.log(theta)
                for turns in (given.get("beta_fast") or 32, given.get("beta_slow") or 1)
            )
            if given.get("truncate", True):
                fast, slow = math.floor(fast), math.ceil(slow)
            fast, slow = max(fast, 0), min(slow, 2 * frequencies.size - 1)
            kept = 1 - np.clip((pairs - fast) / ((slow - fast) or 0.001), 0, 1)
        case _:
            return frequencies
    return frequencies * (kept + (1 - kept) / rope.stretch)
