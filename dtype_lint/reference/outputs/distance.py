"""How far apart the outputs of a model and its reference are, added up over pieces of their inputs."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from dtype_lint.numerics.formats import Array
from dtype_lint.results.outputs import OutputSummary
from dtype_lint.weights.weight import ceil_div

# The logits of both sides are held at once, and this many take 64 MB.
MAX_LOGITS = 16_000_000
# An input can have thousands of tokens or patches, so a layer is compared on evenly spaced ones.
_MAX_LAYER_ROWS = 256


class NotComparable(Exception):
    """The message says why."""


class CannotStart(NotComparable):
    """The reference can be run, and nothing can start the checkpoint. That may be a limit of dtype-lint."""


class FailsToRun(NotComparable):
    """The reference ran on an input, and the checkpoint failed on it."""


@dataclass
class Trace:
    """What one model gave for a piece of the inputs."""

    # For each token: its logits, or with no language head its final hidden state.
    final: Array
    has_logits: bool
    # For each layer, how alike each two tokens are in the residual stream after it.
    likeness: dict[str, Array] = field(default_factory=dict)
    # Whether `final` holds a classifier's scores.
    has_scores: bool = False


@dataclass
class _SquareSums:
    """Two sums of squares: of the difference, and of the reference's values."""

    difference: float = 0.0
    reference: float = 0.0

    def add(self, ours: Array, theirs: Array) -> None:
        wide = theirs.astype(np.float64)
        self.difference += float(np.square(ours - wide).sum())
        self.reference += float(np.square(wide).sum())

    def relative(self, least_reference: float = 1e-60) -> float:
        distance = math.sqrt(self.difference / max(self.reference, least_reference))
        return distance if math.isfinite(distance) else math.inf


class OutputDistance:
    """Compares traces piece by piece. It keeps only sums, so its memory does not grow with the inputs."""

    def __init__(self) -> None:
        self._final = _SquareSums()
        self._layers: dict[str, _SquareSums] = defaultdict(_SquareSums)
        self._has_logits = False
        self._rows = self._same_top_token = self._scores = 0
        self._divergence = 0.0

    def add(self, ours: Trace, theirs: Trace) -> None:
        if not np.isfinite(theirs.final).all():
            raise NotComparable("the reference's output holds NaN or Inf")
        if ours.has_logits != theirs.has_logits:
            raise NotComparable("only one of the two has a language head")
        if ours.has_logits and len(ours.final) == len(theirs.final):
            self._add_logits(ours.final, theirs.final)
        elif ours.final.shape == theirs.final.shape:
            self._final.add(ours.final, theirs.final)
        else:
            raise NotComparable("their outputs have different shapes")
        self._has_logits = ours.has_logits
        self._rows += len(ours.final)
        self._scores += ours.final.size if ours.has_scores else 0
        if len(ours.likeness) == len(theirs.likeness):
            for (layer, our_cosines), their_cosines in zip(
                ours.likeness.items(), theirs.likeness.values(), strict=True
            ):
                if our_cosines.shape == their_cosines.shape:
                    self._layers[layer].add(our_cosines, their_cosines)

    def _add_logits(self, ours: Array, theirs: Array) -> None:
        # A vocabulary can be padded on one side only.
        width = min(ours.shape[1], theirs.shape[1])
        for our_row, their_row in zip(ours[:, :width], theirs[:, :width], strict=True):
            our_logits, their_logits = our_row.astype(np.float64), their_row.astype(np.float64)
            self._divergence += _divergence(our_logits, their_logits)
            self._same_top_token += int(our_logits.argmax() == their_logits.argmax())
            # Adding one number to all the logits of a token changes no prediction.
            self._final.add(our_logits - our_logits.mean(), their_logits - their_logits.mean())

    def summary(self, inputs: list[str], parting: float) -> OutputSummary:
        """The streams have parted at the first layer where their distance is above `parting`."""
        layers = {layer: squares.relative() for layer, squares in self._layers.items()}
        summary = OutputSummary(
            inputs=inputs,
            tokens=self._rows,
            relative_error=self._final.relative(),
            parts_at=next((layer for layer, distance in layers.items() if distance > parting), None),
            layers=layers,
        )
        if self._has_logits:
            agreement = self._same_top_token / self._rows
            return replace(summary, kl_divergence=self._divergence / self._rows, top_token_agreement=agreement)
        # A classifier's few scores can all be near zero by chance, so each counts as at least 1.
        error = self._final.relative(self._scores) if self._scores else summary.relative_error
        return replace(summary, hidden_state_error=error)


def combined(summaries: Sequence[OutputSummary]) -> OutputSummary:
    """One summary for several kinds of input, with the figures of the one furthest off. Logits are preferred."""
    worst = max(summaries, key=lambda summary: (summary.kl_divergence is not None, summary.distance))
    return replace(
        worst,
        inputs=list(dict.fromkeys(label for summary in summaries for label in summary.inputs)),
        left_out=[label for summary in summaries for label in summary.left_out],
        tokens=sum(summary.tokens for summary in summaries),
        relative_error=max(summary.relative_error or 0.0 for summary in summaries),
    )


def allowing_for_rotation(outputs: OutputSummary) -> OutputSummary:
    """With no head to turn them back, a rotated model's hidden states point elsewhere, and only their angles agree."""
    if outputs.hidden_state_error is None or not math.isfinite(outputs.hidden_state_error):
        return outputs
    if not outputs.layers:
        return OutputSummary(not_compared="the model was rotated, and has neither a language head nor matching layers")
    *_, angle_error = outputs.layers.values()
    if outputs.hidden_state_error <= angle_error:
        return outputs
    return replace(outputs, hidden_state_error=angle_error, by_angles=True)


def likeness(stream: Array) -> Array:
    """Cosines between tokens, which neither a rotation nor a rescaling of the stream changes."""
    directions = _unit_rows(stream[:: ceil_div(len(stream), _MAX_LAYER_ROWS)])
    # All tokens share a few large channels, which would make every cosine nearly 1.
    directions = _unit_rows(directions - directions.mean(axis=0))
    cosines: Array = directions @ directions.T
    np.fill_diagonal(cosines, 0)
    return cosines


def _unit_rows(values: Array) -> Array:
    unit: Array = values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-30)
    return unit


def _divergence(ours: Array, theirs: Array) -> float:
    """KL(reference, model) at one token, in nats."""
    our_logs, their_logs = _log_probabilities(ours), _log_probabilities(theirs)
    divergence = float(np.exp(their_logs) @ (their_logs - our_logs))
    return max(divergence, 0.0) if math.isfinite(divergence) else math.inf


def _log_probabilities(logits: Array) -> Array:
    shifted: Array = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted
