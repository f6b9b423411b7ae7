"""From the balances of a whole model to the few modules that are at fault, each with its cause."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.reference.weights.cancelling import Balance
from dtype_lint.reference.weights.limits import Limits, is_quantized
from dtype_lint.reference.weights.links import Links
from dtype_lint.reference.weights.measure import UNRELATED
from dtype_lint.reference.weights.parts import Part
from dtype_lint.reference.weights.peers import Peers
from dtype_lint.reference.weights.result import Cause, Difference

# Distances between sketches, which have length 1: quantizing to 4 bits gives up to 0.35, and unrelated weights 1.4.
_SAME_QUANTIZED, _SAME_UNQUANTIZED = 0.6, 0.01
# A row of an unquantized matrix may have this many times the error allowed for the whole.
_ROW_ALLOWANCE = 4
# A row of a quantized matrix may have this many times the median error. Honest ones have up to 1.3.
_ROUNDED_ROW_ALLOWANCE = 5


class Diagnosis:
    def __init__(self, balances: Sequence[Balance], links: Links, limits: Limits) -> None:
        self.balances, self._links, self._limits = balances, links, limits
        self._peers = Peers(balances, limits)
        self._fed: dict[Balance, list[Balance]] = defaultdict(list)
        self._by_shape: dict[tuple[int, int], list[Balance]] = defaultdict(list)
        self._sketches: dict[tuple[int, int], Array] = {}
        for each in balances:
            pair = each.measured.pair
            self._by_shape[pair.theirs.shape].append(each)
            if each.feeder and not pair.ours.is_vector:
                self._fed[each.feeder].append(each)
        self._is_smoothed = any(each.columns_alone > self._noise(each) / 2 for each in balances)
        self._has_changed_norms = any(
            each.measured.error > limits.error(each.measured.pair)
            for each in self._fed
            if each.measured.pair.ours.is_vector
        )
        self.stream_factor = self._stream_factor()
        self.differences: dict[Balance, Difference] = {}
        # Those whose factors are accounted for by a finding at their feeder, or cannot be judged because of one.
        self._excused = self._without_neighbours()
        for each in balances:
            self._judge_values(each)
        for feeder in sorted(self._fed, key=lambda each: not each.measured.pair.ours.is_vector):
            self._judge_link(feeder, self._fed[feeder])
        # A bias comes after its module's weight, whose fault would otherwise be reported a second time.
        for each in sorted(balances, key=lambda each: each.measured.pair.ours.weight.is_bias):
            if each not in self.differences and each not in self._excused:
                self._judge_factors(each)
        self._drop_biases_of_faulty_weights()

    def _drop_biases_of_faulty_weights(self) -> None:
        """Smoothing changes a bias by its weight's factors, which cannot be told once that weight is damaged."""
        parts = [each.part for each in self.differences.values()]
        faulty = {part.weight.module for part in parts if not part.weight.is_bias}
        for each, (part, cause, *_) in list(self.differences.items()) if self._is_smoothed else ():
            if part.weight.is_bias and cause == "changed" and part.weight.module in faulty:
                del self.differences[each]

    def _without_neighbours(self) -> set[Balance]:
        """Those whose factors could be cancelled by a weight that was left out or could not be read."""
        compared = {each.measured.pair.ours.weight for each in self.balances}
        feeders = self._links.feeders
        alone = {fed for fed, feeder in feeders.items() if feeder not in compared}
        alone |= set(feeders.values()) - {feeder for fed, feeder in feeders.items() if fed in compared}
        modules = {weight.module for weight in alone}
        return {each for each in self.balances if each.measured.pair.ours.weight.module in modules}

    def error(self, each: Balance) -> float:
        """Without the factors, if they are honest."""
        if each in self.differences or each in self._excused:
            return each.measured.error
        if each.feeds and each.measured.pair.ours.is_vector:
            return 0.0
        return min(each.measured.error, math.hypot(each.residual, each.columns, each.rows))

    def _stream_factor(self) -> float:
        """The factor that the embedding shares with most of the layers that add to the residual stream, or else 1."""
        writers = [each.factor for each in self.balances if each.measured.pair.ours.weight in self._links.writers]
        for each in self.balances if writers else ():
            pair = each.measured.pair
            is_scaled = each.factor > 0 and self._limits.is_off(pair, each.factor)
            if pair.ours.weight in self._links.embeddings and is_scaled:
                tolerance = self._limits.threshold("factor")
                if 1 / tolerance < median(writers) / each.factor < tolerance:
                    return each.factor
        return 1.0

    def _report(
        self, each: Balance, cause: Cause, *, factor: float = 1.0, others: Sequence[Part] = (), error: float = 0.0
    ) -> None:
        error = error or each.measured.error
        self.differences[each] = Difference(
            each.measured.pair.ours, cause, error, self._peers.limit(each), factor, tuple(others)
        )

    def _judge_values(self, each: Balance) -> None:
        """The faults that no factors can explain."""
        measured, is_vector = each.measured, each.measured.pair.ours.is_vector
        if measured.damage and measured.error > self._peers.median(each) / 2:
            self._report(each, measured.damage)
        elif each.residual > self._peers.limit(each):
            if original := self._original_of(each):
                self._report(each, "copy", others=[original])
            elif not is_vector and each.residual > UNRELATED and self._peers.has_sound_peers(each):
                self._report(each, "unrelated")
            elif not (is_vector and (each.feeds or each in self._excused)):
                self._report(each, "unexplained" if is_quantized(measured.pair) else "changed")

    def _original_of(self, each: Balance) -> Part | None:
        """The other weight of the reference that this one equals."""
        measured = each.measured
        shape = measured.pair.theirs.shape
        candidates = self._by_shape[shape]
        if shape not in self._sketches:
            self._sketches[shape] = np.array([other.measured.their_sketch for other in candidates], np.float32)
        ours = measured.our_sketch.astype(np.float32)
        distances = np.sqrt(np.maximum(2 - 2 * self._sketches[shape] @ ours, 0))
        closest = candidates[int(np.argmin(distances))].measured
        distance, own = (float(np.linalg.norm(ours - one.their_sketch)) for one in (closest, measured))
        most = _SAME_QUANTIZED if is_quantized(measured.pair) else _SAME_UNQUANTIZED
        return closest.pair.theirs if ours.any() and distance < min(most, own / 2) else None

    def _noise(self, each: Balance) -> float:
        """The error from factors that quantizing can give by itself, by clipping some rows and columns."""
        return max(each.residual, 2 * self._limits.threshold("unquantized"))

    def _own_factor(self, each: Balance, factor: float) -> float:
        weight = each.measured.pair.ours.weight
        is_in_stream = weight in self._links.writers or weight in self._links.embeddings
        if weight in self._links.tower_outputs:
            is_in_stream = self._limits.is_off(each.measured.pair, factor)
        return factor / self.stream_factor if is_in_stream else factor

    def _is_off(self, each: Balance, factor: float) -> bool:
        return self._limits.is_off(each.measured.pair, self._own_factor(each, factor))

    def _judge_link(self, feeder: Balance, fed: list[Balance]) -> None:
        """Where factors do not cancel, blame the side that changed, or the norm that should have."""
        if feeder in self.differences or feeder in self._excused:
            self._excused.update(fed)
            return
        sound = [each for each in fed if each not in self.differences]
        pair, parts = feeder.measured.pair, [each.measured.pair.ours for each in sound]
        if not sound:
            return
        is_norm = pair.ours.is_vector
        if is_norm and feeder.measured.error <= self._limits.error(pair):
            scaled = [each for each in sound if each.columns > self._noise(each)]
            if len(scaled) > len(sound) / 2:
                error = median(each.columns for each in scaled)
                self._report(feeder, "left-behind", others=[each.measured.pair.ours for each in scaled], error=error)
                self._excused.update(sound)
            return
        uneven = [each.columns > max(self._noise(each) / 2, 2 * each.columns_alone) for each in sound]
        if is_norm and feeder.residual > max(map(self._noise, sound)):
            # A few channels of a norm can change greatly, and be a small share of each matrix.
            uneven = [each.columns > 2 * each.columns_alone for each in sound]
        if is_norm and not self._is_smoothed and feeder.residual > self._limits.error(pair):
            uneven = [True]
        judged = [each for each in sound if not each.feeds]
        if all(uneven):
            self._report(feeder, "changed" if is_norm else "row-factors", others=parts)
        elif judged and all(self._is_off(e, e.factor) and not self._is_off(e, e.factor_alone) for e in judged):
            self._report(feeder, "factor", factor=feeder.factor)
        elif judged and feeder.rows > self._noise(feeder) and all(self._is_off(e, e.factor) for e in judged):
            # The rows of a fused matrix that feed nothing have changed too, so the factor is its own.
            self._report(feeder, "factor", factor=self._own_factor(judged[0], judged[0].factor))
        elif not self._is_smoothed and self._is_off(feeder, feeder.factor) and self._all_off(judged):
            # Each side has a wrong factor of its own.
            self._report(feeder, "factor", factor=feeder.factor)
            for each in judged:
                self._report(each, "factor", factor=self._own_factor(each, each.factor_alone))
        else:
            return
        self._excused.update(sound)

    def _all_off(self, fed: Sequence[Balance]) -> bool:
        return bool(fed) and all(self._is_off(e, e.factor) and self._is_off(e, e.factor_alone) for e in fed)

    def _judge_factors(self, each: Balance) -> None:
        pair = each.measured.pair
        weight, factor = pair.ours.weight, self._own_factor(each, each.factor)
        if weight == self._links.norm_before_tied_head and self.stream_factor != 1:
            # The head is the rescaled embedding, so this norm must make up for it.
            if self._limits.is_off(pair, factor * self.stream_factor):
                self._report(each, "tied-head", factor=factor * self.stream_factor)
        elif pair.ours.is_vector:
            if each.feeds:
                return
            owner = each.feeder
            if owner and each.columns and owner not in self.differences and owner not in self._excused:
                self._report(each, "left-behind", others=[owner.measured.pair.ours], error=each.columns)
                return
            # The last norm makes up for a rescaled embedding that is also the head.
            allowed = (1.0, 1 / self.stream_factor, self.stream_factor)
            if all(self._limits.is_off(pair, factor / one) for one in allowed):
                self._report(each, "factor", factor=factor)
        elif each.columns > self._noise(each):
            feeders = [each.feeder.measured.pair.ours] if each.feeder else []
            self._report(each, "column-factors" if feeders else "unpaired-factors", others=feeders)
        elif each.rows > max(self._noise(each), self._peers.limit(each) / 2):
            self._report(each, "unpaired-factors")
        elif not each.feeds and self._limits.is_off(pair, factor):
            self._report(each, "factor", factor=factor)
        elif self._has_changed_row(each):
            self._report(each, "changed", error=each.measured.worst_row)
        elif self._has_damaged_row(each):
            self._report(each, "rows", error=each.measured.worst_row)

    def _has_damaged_row(self, each: Balance) -> bool:
        """GPTQ and smoothing change single rows greatly, so only a model that was just rounded can tell."""
        if self._is_smoothed or self._has_changed_norms or not self._peers.is_only_rounded(each):
            return False
        limit = max(self._limits.threshold("row"), _ROUNDED_ROW_ALLOWANCE * self._peers.median(each))
        return each.measured.worst_row > limit and not self._limits.is_off(each.measured.pair, each.measured.factor)

    def _has_changed_row(self, each: Balance) -> bool:
        """One token's row is too small a share of an embedding to show in its error."""
        measured, limit = each.measured, self._peers.limit(each)
        is_smoothed = each.feeds or (each.feeder is not None and each.feeder.measured.error > 0)
        is_as_stored = measured.error <= limit and not is_smoothed and not is_quantized(measured.pair)
        return is_as_stored and measured.worst_row > _ROW_ALLOWANCE * limit
