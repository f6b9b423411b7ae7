"""How far apart the outputs of a model and its reference are, added up over pieces of their inputs."""

import math
from array import array
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from dtype_lint.numerics.formats import Array
from dtype_lint.results.outputs import OutputKind, OutputSummary
from dtype_lint.weights.weight import ceil_div

# The logits of both sides are held at once, and this many take 64 MB.
MAX_LOGITS = 16_000_000
# An input can have thousands of tokens or patches, so a layer is compared on evenly spaced ones.
_MAX_LAYER_ROWS = 256
_RUN_TOKENS = 32
# Order and neighbours are compared among this many scores or embeddings.
_MAX_KEPT = 512
# Embeddings of length 1 count as lying at least this far from their mean. Those of trained models lie further.
_LEAST_SPREAD = 0.3
# A gap that rounding alone should not close: as a share of the scores' size, and of the embeddings' spread.
_CLEAR_SCORE_GAP, _CLEAR_COSINE_GAP = 0.5, 0.1
_FEWEST_CLEAR = 6


class NotComparable(Exception):
    """The message says why."""


class CannotStart(NotComparable):
    """The reference can be run, and nothing can start the checkpoint. That may be a limit of dtype-lint."""


class FailsToRun(NotComparable):
    """The reference ran on an input, and the checkpoint failed on it."""


class Trace(Struct):
    """What one model gave for a piece of the inputs."""

    # A row for each token or text. Embeddings have a length of 1.
    final: Array
    kind: OutputKind
    # For each layer, how alike each two tokens are in the residual stream after it.
    likeness: dict[str, Array] = field(default_factory=dict)
    # For a model that continues a text: the token after each row's, or -1 at the end of a text.
    next_ids: Array | None = None
    # For logits: whether each row is from a chat.
    in_chat: Array | None = None


class Perplexity:
    def __init__(self) -> None:
        self._loss = 0.0
        self._tokens = 0

    def add(self, trace: Trace) -> None:
        for logits, token in zip(trace.final, () if trace.next_ids is None else trace.next_ids, strict=False):
            self.add_token(_log_probabilities(logits.astype(np.float64)), token)

    def add_token(self, log_probabilities: Array, token: int) -> None:
        if 0 <= token < len(log_probabilities):
            self._loss -= float(log_probabilities[token])
            self._tokens += 1

    @property
    def value(self) -> float | None:
        return math.exp(min(self._loss / self._tokens, 700)) if self._tokens and math.isfinite(self._loss) else None


class _SquareSums(Struct):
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
    """Compares traces piece by piece. It keeps only sums, a number for each token, and the first few outputs."""

    def __init__(self) -> None:
        self._final = _SquareSums()
        self._layers: dict[str, _SquareSums] = defaultdict(_SquareSums)
        self._kind: OutputKind = "vectors"
        self._rows = self._same_top_token = self._values = 0
        self._divergences, self._in_chat = array("d"), array("b")
        self._perplexities = Perplexity(), Perplexity()
        self._kept: tuple[list[Array], list[Array]] = [], []

    def add(self, ours: Trace, theirs: Trace) -> None:
        if not np.isfinite(theirs.final).all():
            raise NotComparable("the reference's output holds NaN or Inf")
        if (ours.kind == "logits") != (theirs.kind == "logits"):
            raise NotComparable("only one of the two has a language head")
        if ours.kind == "logits" and len(ours.final) == len(theirs.final):
            self._add_logits(ours, theirs)
        elif ours.final.shape == theirs.final.shape:
            self._final.add(ours.final, theirs.final)
            if ours.kind != "vectors":
                for kept, side in zip(self._kept, (ours.final, theirs.final), strict=True):
                    kept.extend((side.ravel() if ours.kind == "scores" else side)[: _MAX_KEPT - len(kept)].copy())
        else:
            raise NotComparable("their outputs have different shapes")
        self._kind = ours.kind
        self._rows += len(ours.final)
        self._values += ours.final.size
        if len(ours.likeness) == len(theirs.likeness):
            for (layer, our_cosines), their_cosines in zip(
                ours.likeness.items(), theirs.likeness.values(), strict=True
            ):
                if our_cosines.shape == their_cosines.shape:
                    self._layers[layer].add(our_cosines, their_cosines)

    def _add_logits(self, ours: Trace, theirs: Trace) -> None:
        # A vocabulary can be padded on one side only.
        width = min(ours.final.shape[1], theirs.final.shape[1])
        self._in_chat.extend(
            np.zeros(len(ours.final), bool).tolist() if ours.in_chat is None else ours.in_chat.tolist()
        )
        for row in range(len(ours.final)):
            logs = [_log_probabilities(side.final[row, :width].astype(np.float64)) for side in (ours, theirs)]
            self._divergences.append(_divergence(*logs))
            self._same_top_token += int(logs[0].argmax() == logs[1].argmax())
            if ours.next_ids is not None:
                for perplexity, side in zip(self._perplexities, logs, strict=True):
                    perplexity.add_token(side, ours.next_ids[row])
            # Adding one number to all the logits of a token changes no prediction.
            self._final.add(*(side - side.mean() for side in logs))

    def divergence(self, *, in_chat: bool) -> float | None:
        """The mean over the tokens of chats, or over the others."""
        chosen = np.array(self._divergences)[np.array(self._in_chat, bool) == in_chat]
        return float(chosen.mean()) if chosen.size else None

    @property
    def psnr(self) -> float | None:
        """In dB, for outputs that are pixels within [-1, 1]."""
        error = self._final.difference / max(self._values, 1)
        return 10 * math.log10(2**2 / error) if 0 < error < math.inf else None

    def summary(self, inputs: list[str], parting: float = math.inf) -> OutputSummary:
        """The streams have parted at the first layer where their distance is above `parting`."""
        layers = {layer: squares.relative() for layer, squares in self._layers.items()}
        summary = OutputSummary(
            inputs=inputs,
            tokens=self._rows,
            relative_error=self._final.relative(),
            parts_at=next((layer for layer, distance in layers.items() if distance > parting), None),
            layers=layers,
            kind=self._kind,
        )
        if self._kind == "logits":
            divergences = np.array(self._divergences)
            return replace(
                summary,
                kl_divergence=float(divergences.mean()),
                kl_standard_error=_standard_error(divergences),
                kl_99th_percentile=float(np.quantile(divergences, 0.99, method="inverted_cdf")),
                top_token_agreement=self._same_top_token / self._rows,
                perplexity=self._perplexities[0].value,
                reference_perplexity=self._perplexities[1].value,
            )
        if self._kind == "vectors":
            return replace(summary, hidden_state_error=summary.relative_error)
        ours, theirs = (np.array(side, np.float64) for side in self._kept)
        if self._kind == "scores":
            # A classifier's few scores can all be near zero by chance, so each counts as at least 1.
            error, agreement = self._final.relative(self._values), _same_order(ours, theirs)
        else:
            # Unrelated texts can have a cosine of 0.8, so the error is held against how far texts are from each other.
            spread = max(math.sqrt(theirs.var(axis=0).sum()), _LEAST_SPREAD)
            error, agreement = self._final.relative() / spread, _same_neighbours(ours, theirs)
        return replace(summary, hidden_state_error=error, order_agreement=agreement)


def _standard_error(divergences: Array) -> float | None:
    """Neighbouring tokens are alike, so it is worked out from the means of runs of them."""
    runs = np.array_split(divergences, ceil_div(len(divergences), _RUN_TOKENS))
    if len(runs) < 2 or not np.isfinite(divergences).all():
        return None
    return float(np.std([run.mean() for run in runs], ddof=1)) / math.sqrt(len(runs))


def _same_order(ours: Array, theirs: Array) -> float | None:
    is_clear = np.subtract.outer(theirs, theirs) > _CLEAR_SCORE_GAP * math.sqrt(np.square(theirs).mean())
    return _share(np.greater.outer(ours, ours)[is_clear])


def _same_neighbours(ours: Array, theirs: Array) -> float | None:
    our_cosines, their_cosines = (side @ side.T - 3 * np.eye(len(side)) for side in (ours, theirs))
    best = np.sort(their_cosines, axis=1)[:, -2:]
    is_clear = best[:, -1] - best[:, 0] > _CLEAR_COSINE_GAP * math.sqrt(max(theirs.var(axis=0).sum(), _LEAST_SPREAD**2))
    return _share((our_cosines.argmax(axis=1) == their_cosines.argmax(axis=1))[is_clear])


def _share(agreements: Array) -> float | None:
    return float(agreements.mean()) if agreements.size >= _FEWEST_CLEAR else None


def combined(summaries: Sequence[OutputSummary]) -> OutputSummary:
    """One summary for several kinds of input, with the figures of the one furthest off. Logits are preferred."""
    worst = max(summaries, key=lambda summary: (summary.kl_divergence is not None, summary.distance))
    return replace(
        worst,
        inputs=list(dict.fromkeys(label for summary in summaries for label in summary.inputs)),
        left_out=[label for summary in summaries for label in summary.left_out],
        tokens=sum(summary.tokens for summary in summaries),
        psnr=min((summary.psnr for summary in summaries if summary.psnr is not None), default=None),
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


def _divergence(our_logs: Array, their_logs: Array) -> float:
    """KL(reference, model) at one token, in nats."""
    divergence = float(np.exp(their_logs) @ (their_logs - our_logs))
    return max(divergence, 0.0) if math.isfinite(divergence) else math.inf


def _log_probabilities(logits: Array) -> Array:
    shifted: Array = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted
