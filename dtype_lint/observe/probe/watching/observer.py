"""Watching each op of one batch's forward pass for overflows, peaks and epsilons that round to zero."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch
from msgspec import Struct, field
from msgspec.structs import replace

from dtype_lint.flow.serving import UNROUNDED_SERVING, Serving
from dtype_lint.numerics.formats import FP16
from dtype_lint.observe.observation import Excess, Observation
from dtype_lint.observe.probe.loading.sources import Source
from dtype_lint.observe.probe.watching.epsilons import EpsilonShadows, flushes
from dtype_lint.observe.probe.watching.masks import peak_of, without_mask
from dtype_lint.observe.probe.watching.norms import squares_of
from dtype_lint.observe.probe.watching.places import Places
from dtype_lint.observe.probe.watching.rounding import ATTENTION, ProbeRounding
from dtype_lint.observe.probe.watching.shadows import OverflowShadows, Shadow, Shadows
from dtype_lint.observe.sketch import Side
from dtype_lint.results.findings import Peak

MATMULS = frozenset({"linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "einsum"})
_SOFTMAXES = ("softmax", "_softmax")
# These only move, choose or shrink values, so they cannot be the first to overflow.
_NEVER_GROW = frozenset(
    {
        "clone",
        "contiguous",
        "reshape",
        "cat",
        "index",
        "neg",
        "relu",
        "silu",
        "gelu",
        "tanh",
        "sigmoid",
        ATTENTION,
        *_SOFTMAXES,
    }
)


class SharedState(Struct):
    """What all the batches of a probe add to."""

    observation: Observation
    # One for the fp16 limit, and one for the lower limit that leaves the wanted headroom. Empty if no target is fp16.
    limits: list[OverflowShadows]
    rounding: ProbeRounding
    eager_attention: bool = False
    fp16_norms: bool = False
    epsilons: EpsilonShadows = field(default_factory=EpsilonShadows)
    # For each stack of experts, by the name of its parameter: those that an input was routed to.
    experts_reached: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    # The largest value between two ops of one module. On a tie, a module's input or output names the place better.
    inner_peak: Peak | None = None

    @classmethod
    def discarded(cls, serving: Serving = UNROUNDED_SERVING) -> Self:
        """For a forward pass of which only the outputs are wanted. It rounds as `serving` does."""
        return cls(Observation(), [], ProbeRounding(serving))

    @property
    def all_shadows(self) -> list[Shadows]:
        return [*self.limits, self.epsilons]


class OpCall(Struct):
    """One op that has run on float32 values."""

    op: str
    inputs: list[torch.Tensor]
    narrow_inputs: list[torch.Tensor]
    outputs: list[torch.Tensor]
    is_narrow: bool
    weight: Source | None
    # The epsilon that the op adds, if it is zero in fp16.
    epsilon: float | None
    # Runs the op again with each tensor replaced, and returns its float outputs.
    rerun: Callable[[Callable[[torch.Tensor], torch.Tensor]], list[torch.Tensor]]

    @property
    def is_sink(self) -> bool:
        """Whether the op mixes channels, so that an Inf can no longer be absorbed. RoPE in complex numbers does."""
        return self.op in MATMULS or self.op in (ATTENTION, "view_as_complex") or self.op.startswith("conv")


class ProbeObserver:
    def __init__(self, places: Places, shared: SharedState) -> None:
        self._places = places
        self._shared = shared
        self._observation = shared.observation
        self._common_reads = 0
        self._ops = 0
        # The first module output that held NaN or Inf. It matters only if the model's output does too.
        self.non_finite: Peak | None = None

    def common_read(self) -> None:
        """Counts the weights that every batch reads in the same order. The count puts findings in forward order."""
        self._common_reads += 1
        self._ops = 0

    def as_served(self, op: str, weight: Source | None, narrow_inputs: list[torch.Tensor], args: Any) -> Any:
        """The arguments of an op, once they are rounded or measured."""
        if weight is not None:
            return self._shared.rounding.of_linear(weight, args, narrow_inputs[0]) if narrow_inputs else args
        return self._shared.rounding.of_attention(op, self._places.frame, args) if op in (ATTENTION, "matmul") else args

    def before_write(self, target: torch.Tensor, inputs: list[torch.Tensor]) -> None:
        """An in-place op destroys its input, so a shadow of it must exist beforehand."""
        for shadows in self._shared.all_shadows:
            if shadows and any(self._live(shadows, tensor) for tensor in inputs):
                shadows.ensure(target)
            elif shadows:
                shadows.drop(target)

    def after(self, call: OpCall, *, in_place: bool) -> None:
        self._ops += 1
        if call.is_sink:
            self._see_sink(call)
        limits = self._shared.limits
        shadowed = [self._follow(shadows, call, in_place) for shadows in limits if shadows]
        if self._shared.epsilons:
            self._follow(self._shared.epsilons, call, in_place)
        if limits and call.epsilon is not None and not self._places.frame.kept_in_fp32:
            self._flush(call.outputs[0], call.op.rstrip("_"), call.epsilon)
        if call.op in _SOFTMAXES and self._places.frame.scoring:
            self._end_scores(call.outputs[0])
        self._see_inner_values(call)
        if limits and call.is_narrow and (call.op not in _NEVER_GROW or any(shadowed)):
            # A norm's further outputs are its statistics.
            outputs = call.outputs[:1] if "norm" in call.op else call.outputs
            for output in outputs:
                peak = peak_of(output)
                if self._shared.eager_attention and self._places.frame.scoring:
                    self._consider_peak(output, peak, "attention scores")
                for shadows in limits:
                    if peak >= shadows.edge:
                        self._overflow(shadows, output, call, peak)

    @property
    def is_in_fp16_norm(self) -> bool:
        return self._shared.fp16_norms and self._places.frame.is_norm

    def see_norm_statistics(self, op: str, args: Any, kwargs: dict[str, Any]) -> None:
        """One infinite square makes the variance of its row infinite, so this overflow always does harm."""
        frame, limits = self._places.frame, self._shared.limits
        if not (self._shared.fp16_norms and limits) or frame.kept_in_fp32:
            return
        squares = squares_of(op, args, kwargs, in_norm=frame.is_norm)
        if squares is None:
            return
        peak, order = peak_of(squares.values), (self._common_reads, self._ops)
        self._consider_peak(squares.values, peak, "square")
        for shadows in (shadows for shadows in limits if peak >= shadows.edge):
            known = shadows.excesses.get((frame.name, "square"))
            if known is None or peak > known.peak.value:
                place, profile = self._places.locate(squares.values, "square")
                earliest = min(order, known.order) if known else order
                excess = Excess(place, profile, earliest, {frame.name: None}, harmful=True, kind="squares")
                shadows.excesses[frame.name, "square"] = excess
        if squares.variances is not None and squares.epsilon and flushes(torch.tensor(squares.epsilon)):
            self._observation.flushed_epsilons.setdefault(frame.name, squares.epsilon)
            zeroed = flushes(squares.variances + squares.epsilon)
            if zeroed.any():
                rows = zeroed.repeat_interleave(squares.values.numel() // len(zeroed)).reshape(squares.values.shape)
                place = replace(self._places.locate(rows.float(), op)[0], value=squares.epsilon)
                self._shared.epsilons.excesses.setdefault((frame.name, op), Excess(place, None, order, harmful=True))

    def module_output(self, values: torch.Tensor) -> None:
        name, peaks = self._places.frame.name, self._observation.module_peaks
        peak = peak_of(values)
        peaks[name] = max(peak, peaks.get(name, 0.0))
        self._consider_peak(values, peak, "output")
        if self.non_finite is None and not values.sum().isfinite():
            self.non_finite = self.locate_non_finite(values)

    def locate_non_finite(self, values: torch.Tensor) -> Peak | None:
        broken = ~without_mask(values).isfinite()
        return self._places.locate(broken.float(), "output")[0] if broken.any() else None

    def step_value(self, side: Side, values: torch.Tensor) -> None:
        key, peaks = (self._places.frame.name, side), self._observation.step_peaks
        peaks[key] = max(peak_of(values), peaks.get(key, 0.0))

    def model_output(self, values: torch.Tensor) -> None:
        for shadows in self._shared.all_shadows:
            shadow = shadows.get(values)
            if shadow and not shadow.latent and shadows.does_harm(shadow, values):
                _mark_harmful(shadow)

    def _live(self, shadows: Shadows, tensor: torch.Tensor) -> Shadow | None:
        """A latent shadow does not count while the value stays in a module that runs in fp32."""
        shadow = shadows.get(tensor)
        return None if shadow is None or (shadow.latent and self._places.frame.kept_in_fp32) else shadow

    def _shadow_values(self, shadows: Shadows, tensor: torch.Tensor) -> torch.Tensor:
        shadow = self._live(shadows, tensor)
        return shadow.of(tensor) if shadow else tensor

    def _follow(self, shadows: Shadows, call: OpCall, in_place: bool) -> bool:
        """Carry shadows from the inputs to the outputs. Returns whether any input has one, latent or not."""
        present = [shadow for tensor in call.inputs if (shadow := shadows.get(tensor))]
        for shadow in present:
            if shadow.excess:
                shadow.excess.holders[self._places.frame.name] = None
        live = [(tensor, shadow) for tensor in call.inputs if (shadow := self._live(shadows, tensor))]
        if live and call.is_sink:
            for tensor, shadow in live:
                if shadows.does_harm(shadow, tensor):
                    _mark_harmful(shadow)
        elif live and call.outputs:
            origins = set().union(*(shadow.origins for _, shadow in live))
            shadow_outputs = call.rerun(partial(self._shadow_values, shadows))
            for output, shadow_output in zip(call.outputs, shadow_outputs, strict=True):
                shadow = shadows.ensure(output)
                shadow.origins |= origins
                if not in_place:
                    shadow.of(output).copy_(shadow_output)
                    if not shadows.differs(shadow, output):
                        shadows.drop(output)
        return bool(present)

    def _overflow(self, shadows: OverflowShadows, output: torch.Tensor, call: OpCall, value: float) -> None:
        frame, weight = self._places.frame, call.weight
        op = call.op.rstrip("_")
        key = (frame.name, f"{op} {weight.name} {weight.expert_number}" if weight else op)
        excess = shadows.excesses.get(key)
        order = (self._common_reads, self._ops)
        if excess is None:
            # An addition in a layer's own code is a residual one. In a module with no children, it adds a bias.
            is_residual = (
                op == "add" and bool(re.search(r"\.\d+(\.output)?$", frame.name)) and any(frame.module.children())
            )
            excess = Excess(*self._places.locate(output, op, weight), order, {frame.name: None}, is_residual)
            shadows.excesses[key] = excess
        elif value > excess.peak.value:
            excess.peak, excess.profile = self._places.locate(output, op, weight)
        excess.order = min(excess.order, order)
        if frame.scoring:
            frame.score_excesses.add(excess)
            excess.kind = "scores"
        shadows.overflow(output, excess, latent=frame.kept_in_fp32)

    def _flush(self, output: torch.Tensor, op: str, epsilon: float) -> None:
        name, shadows = self._places.frame.name, self._shared.epsilons
        self._observation.flushed_epsilons.setdefault(name, epsilon)
        zeroed = flushes(output)
        if zeroed.any():
            excess = shadows.excesses.get((name, op))
            if excess is None or not excess.harmful:
                place = replace(self._places.locate(zeroed.float(), op)[0], value=epsilon)
                excess = shadows.excesses.setdefault((name, op), Excess(place, None, (self._common_reads, self._ops)))
                excess.peak = place
            shadows.flush(output, excess)

    def _see_sink(self, call: OpCall) -> None:
        frame = self._places.frame
        for tensor in call.narrow_inputs:
            self._consider_peak(tensor, peak_of(tensor), f"input to {call.op}")
        if call.op == "bmm" and call.weight and call.weight.expert and call.weight.expert_number is None:
            # Llama 4 multiplies by every expert, and gives zeros to those that a token was not routed to.
            has_input = call.inputs[0].flatten(1).any(1)
            self._shared.experts_reached[call.weight.name].update(has_input.nonzero().flatten().tolist())
        if call.op == ATTENTION:
            if call.is_narrow and self._shared.limits:
                self._check_fused_scores(*call.inputs[:2])
        elif call.weight is None and call.op in MATMULS and frame.is_attention and not frame.scoring:
            # Eager attention has two matmuls: by the keys before the softmax, and by the values after it.
            frame.scoring = not frame.scored

    def _end_scores(self, probabilities: torch.Tensor) -> None:
        """Fused kernels hold attention scores in fp32, so what overflowed among them does not count."""
        frame = self._places.frame
        frame.scoring, frame.scored = False, True
        if self._shared.eager_attention:
            return
        for shadows in self._shared.limits:
            shadow = shadows.get(probabilities)
            if shadow is None:
                continue
            among_scores = shadow.origins & frame.score_excesses
            if among_scores and shadows is self._shared.limits[0]:
                self._observation.score_overflows[frame.name] = min(among_scores, key=lambda excess: excess.order).peak
            shadow.origins -= among_scores
            if not shadow.origins:
                shadows.drop(probabilities)

    def _check_fused_scores(self, queries: torch.Tensor, keys: torch.Tensor) -> None:
        name = self._places.frame.name
        if queries.dim() != 4 or self._places.frame.kept_in_fp32:
            return
        known = self._observation.score_overflows.get(name)
        to_beat = known.value if known else FP16.overflow_edge
        # No score is larger than the product of the norms, so most layers need not compute them.
        if float(queries.norm(dim=-1).max() * keys.norm(dim=-1).max()) >= to_beat:
            group = queries.shape[1] // keys.shape[1]
            heads = (queries[:, head] @ keys[:, head // group].mT for head in range(queries.shape[1]))
            largest = torch.stack([scores.abs().amax(-1) for scores in heads], dim=-1)
            if peak_of(largest) >= to_beat:
                self._observation.score_overflows[name] = self._places.locate(largest, "attention scores")[0]

    def _see_inner_values(self, call: OpCall) -> None:
        """Values that are neither a module's output nor a matmul's input, such as the sum that a LayerNorm takes."""
        frame, shared = self._places.frame, self._shared
        # Fused kernels hold the scores in fp32, and an activation function absorbs an Inf of its own, as GELU does.
        if frame.scoring or frame.is_activation:
            return
        # An op on one tensor and a constant may be making a mask, such as one of -10,000.
        outputs = call.outputs[:1] if call.is_narrow and (len(call.inputs) > 1 or call.weight) else []
        norm_inputs = call.narrow_inputs if frame.is_norm or "norm" in call.op else []
        for tensors, op in ((norm_inputs, "input to norm"), (outputs, call.op.rstrip("_"))):
            for tensor in tensors:
                if self._beats(shared.inner_peak, peak_of(tensor)):
                    shared.inner_peak = self._places.locate(tensor, op, call.weight)[0]

    def _consider_peak(self, values: torch.Tensor, peak: float, op: str) -> None:
        if self._beats(self._observation.peak, peak):
            self._observation.peak = self._places.locate(values, op)[0]

    def _beats(self, best: Peak | None, value: float) -> bool:
        # A value past the lower limit is reported as an excess if it does harm, and does not matter otherwise.
        limits = self._shared.limits
        if self._places.frame.kept_in_fp32 or (limits and value >= limits[-1].edge):
            return False
        return value > (best.value if best else 0)


def _mark_harmful(shadow: Shadow) -> None:
    for excess in shadow.origins:
        excess.harmful = True
