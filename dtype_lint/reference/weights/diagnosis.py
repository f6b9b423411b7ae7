"""From the balances of a whole model to the few modules that are at fault, each with its cause."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.reference.weights.cancelling import Balance
from dtype_lint.reference.weights.differences import Cause, Difference
from dtype_lint.reference.weights.limits import ErrorLimits, is_quantized
from dtype_lint.reference.weights.links import Links
from dtype_lint.reference.weights.measure import UNRELATED
from dtype_lint.reference.weights.parts import Part
from dtype_lint.reference.weights.typical_errors import TypicalErrors

# Distances between sketches, which have length 1: quantizing to 4 bits gives up to 0.35, and unrelated weights 1.4.
_SAME_QUANTIZED, _SAME_UNQUANTIZED = 0.6, 0.01
# A row of an unquantized matrix may have this many times the error allowed for the whole.
_ROW_ALLOWANCE = 4
# A row of a quantized matrix may have this many times the median error. Honest ones have up to 1.3.
_ROUNDED_ROW_ALLOWANCE = 5


class Diagnosis:
    def __init__(self, balances: Sequence[Balance], links: Links, limits: ErrorLimits) -> None:
        self.balances, self._links, self._limits = balances, links, limits
        self._typical = TypicalErrors(balances, limits)
        self._fed: dict[Balance, list[Balance]] = defaultdict(list)
        self._by_shape: dict[tuple[int, int], list[Balance]] = defaultdict(list)
        self._sketches: dict[tuple[int, int], Array] = {}
        for balance in balances:
            pair = balance.pair
            self._by_shape[pair.theirs.shape].append(balance)
            if balance.feeder and not pair.ours.is_vector:
                self._fed[balance.feeder].append(balance)
        self._is_smoothed = any(
            balance.columns_alone > self._noise(balance) / 2 or balance.weight.scale("smoothing")
            for balance in balances
        )
        self._has_changed_norms = any(
            balance.measured.error > limits.error(balance.pair) for balance in self._fed if balance.part.is_vector
        )
        self.stream_factor = self._stream_factor()
        self.differences: dict[Balance, Difference] = {}
        # The weights whose factors are accounted for by a finding at their feeder, or cannot be judged because of one.
        self._excused = self._without_neighbours()
        for balance in balances:
            self._judge_values(balance)
        for feeder in sorted(self._fed, key=lambda balance: not balance.part.is_vector):
            self._judge_link(feeder, self._fed[feeder])
        # A bias comes after its module's weight, whose fault would otherwise be reported a second time.
        for balance in sorted(balances, key=lambda balance: balance.weight.is_bias):
            if balance not in self.differences and balance not in self._excused:
                self._judge_factors(balance)
        self._drop_biases_of_faulty_weights()

    def _drop_biases_of_faulty_weights(self) -> None:
        """Smoothing changes a bias by its weight's factors, which cannot be told once that weight is damaged."""
        if not self._is_smoothed:
            return
        parts = [difference.part for difference in self.differences.values()]
        faulty = {part.weight.module for part in parts if not part.weight.is_bias}
        for balance, (part, cause, *_) in list(self.differences.items()):
            if part.weight.is_bias and cause == "changed" and part.weight.module in faulty:
                del self.differences[balance]

    def _without_neighbours(self) -> set[Balance]:
        """The weights whose factors could be cancelled by a weight that was left out or could not be read."""
        compared = {balance.weight for balance in self.balances}
        feeders = self._links.feeders
        alone = {fed for fed, feeder in feeders.items() if feeder not in compared}
        alone |= set(feeders.values()) - {feeder for fed, feeder in feeders.items() if fed in compared}
        modules = {weight.module for weight in alone}
        return {balance for balance in self.balances if balance.weight.module in modules}

    def error(self, balance: Balance) -> float:
        """The error to show for a weight. Factors are taken out of it only if they are known to cancel."""
        if balance in self.differences or balance in self._excused:
            return balance.measured.error
        if balance.feeds and balance.part.is_vector:
            return 0.0
        return min(balance.measured.error, math.hypot(balance.residual, balance.columns, balance.rows, balance.erased))

    def _stream_factor(self) -> float:
        """The factor that the embedding shares with most of the layers that add to the residual stream, or else 1."""
        writers = [balance.factor for balance in self.balances if balance.weight in self._links.writers]
        if not writers:
            return 1.0
        for balance in self.balances:
            pair = balance.pair
            is_scaled = balance.factor > 0 and self._limits.is_off(pair, balance.factor)
            if pair.ours.weight in self._links.embeddings and is_scaled:
                tolerance = self._limits.threshold("factor")
                if 1 / tolerance < median(writers) / balance.factor < tolerance:
                    return balance.factor
        return 1.0

    def _report(
        self, balance: Balance, cause: Cause, *, factor: float = 1.0, others: Sequence[Part] = (), error: float = 0.0
    ) -> None:
        error = error or balance.measured.error
        self.differences[balance] = Difference(
            balance.part, cause, error, self._typical.limit(balance), factor, tuple(others)
        )

    def _judge_values(self, balance: Balance) -> None:
        """The faults that no factors can explain."""
        measured, is_vector = balance.measured, balance.part.is_vector
        if measured.damage and measured.error > self._typical.median(balance) / 2:
            self._report(balance, measured.damage)
        elif self._has_erased_outputs(balance):
            self._report(balance, "erased", error=balance.erased)
        elif balance.residual > self._typical.limit(balance):
            if original := self._original_of(balance):
                self._report(balance, "copy", others=[original])
            elif not is_vector and balance.residual > UNRELATED and self._typical.has_sound_peers(balance):
                self._report(balance, "unrelated")
            elif not (is_vector and (balance.feeds or balance in self._excused)):
                self._report(balance, "unexplained" if is_quantized(measured.pair) else "changed")

    def _has_erased_outputs(self, balance: Balance) -> bool:
        """Quantizing flushes rows that are all but zero, which costs less than rounding the others does."""
        rounding = 0.0 if balance.part.is_vector else balance.residual
        return balance.erased > max(rounding, self._limits.threshold("unquantized"))

    def _original_of(self, balance: Balance) -> Part | None:
        """The other weight of the reference that this one equals."""
        measured = balance.measured
        shape = measured.pair.theirs.shape
        candidates = self._by_shape[shape]
        if shape not in self._sketches:
            self._sketches[shape] = np.array([other.measured.their_sketch for other in candidates], np.float32)
        ours = measured.our_sketch.astype(np.float32)
        distances = np.sqrt(np.maximum(2 - 2 * self._sketches[shape] @ ours, 0))
        closest = candidates[int(np.argmin(distances))].measured
        distance, to_partner = (float(np.linalg.norm(ours - other.their_sketch)) for other in (closest, measured))
        most = _SAME_QUANTIZED if is_quantized(measured.pair) else _SAME_UNQUANTIZED
        return closest.pair.theirs if ours.any() and distance < min(most, to_partner / 2) else None

    def _noise(self, balance: Balance) -> float:
        """The error from factors that quantizing can give by itself, by clipping some rows and columns."""
        return max(balance.residual, 2 * self._limits.threshold("unquantized"))

    def _net_factor(self, balance: Balance, factor: float) -> float:
        """The factor, less the one that the whole residual stream was rescaled by."""
        weight = balance.weight
        is_in_stream = weight in self._links.writers or weight in self._links.embeddings
        if weight in self._links.tower_outputs:
            is_in_stream = self._limits.is_off(balance.pair, factor)
        return factor / self.stream_factor if is_in_stream else factor

    def _is_off(self, balance: Balance, factor: float) -> bool:
        return self._limits.is_off(balance.pair, self._net_factor(balance, factor))

    def _judge_link(self, feeder: Balance, fed: list[Balance]) -> None:
        """Where factors do not cancel, blame the side that changed, or the norm that should have."""
        if feeder in self.differences or feeder in self._excused:
            self._excused.update(fed)
            return
        sound = [matrix for matrix in fed if matrix not in self.differences]
        pair, parts = feeder.pair, [matrix.part for matrix in sound]
        if not sound:
            return
        is_norm = pair.ours.is_vector
        if is_norm and feeder.measured.error <= self._limits.error(pair):
            scaled = [matrix for matrix in sound if matrix.columns > self._noise(matrix)]
            if len(scaled) > len(sound) / 2:
                error = median(matrix.columns for matrix in scaled)
                self._report(feeder, "left-behind", others=[matrix.part for matrix in scaled], error=error)
                self._excused.update(sound)
            return
        uneven = [matrix.columns > max(self._noise(matrix) / 2, 2 * matrix.columns_alone) for matrix in sound]
        if is_norm and feeder.residual > max(map(self._noise, sound)):
            # A few channels of a norm can change greatly, and be a small share of each matrix.
            uneven = [matrix.columns > 2 * matrix.columns_alone for matrix in sound]
        if is_norm and not self._is_smoothed and feeder.residual > self._limits.error(pair):
            uneven = [True]
        judged = [matrix for matrix in sound if not matrix.feeds]
        all_off = bool(judged) and all(self._is_off(matrix, matrix.factor) for matrix in judged)
        # Whether each matrix would be off even if its feeder had not changed.
        off_alone = [self._is_off(matrix, matrix.factor_alone) for matrix in judged]
        if all(uneven):
            self._report(feeder, "changed" if is_norm else "row-factors", others=parts)
        elif all_off and not any(off_alone):
            self._report(feeder, "factor", factor=feeder.factor)
        elif all_off and feeder.rows > self._noise(feeder):
            # The rows of a fused matrix that feed nothing have changed too, so the factor is its own.
            self._report(feeder, "factor", factor=self._net_factor(judged[0], judged[0].factor))
        elif all_off and all(off_alone) and not self._is_smoothed and self._is_off(feeder, feeder.factor):
            # Each side has a wrong factor of its own.
            self._report(feeder, "factor", factor=feeder.factor)
            for matrix in judged:
                self._report(matrix, "factor", factor=self._net_factor(matrix, matrix.factor_alone))
        else:
            return
        self._excused.update(sound)

    def _judge_factors(self, balance: Balance) -> None:
        pair = balance.pair
        weight, factor = pair.ours.weight, self._net_factor(balance, balance.factor)
        if weight == self._links.norm_before_tied_head and self.stream_factor != 1:
            # The head is the rescaled embedding, so this norm must make up for it.
            if self._limits.is_off(pair, factor * self.stream_factor):
                self._report(balance, "tied-head", factor=factor * self.stream_factor)
        elif pair.ours.is_vector:
            if balance.feeds:
                return
            owner = balance.feeder
            if owner and balance.columns and owner not in self.differences and owner not in self._excused:
                self._report(balance, "left-behind", others=[owner.part], error=balance.columns)
                return
            # The last norm makes up for a rescaled embedding that is also the head.
            allowed = (1.0, 1 / self.stream_factor, self.stream_factor)
            if all(self._limits.is_off(pair, factor / expected) for expected in allowed):
                self._report(balance, "factor", factor=factor)
        elif balance.columns > self._noise(balance):
            feeders = [balance.feeder.part] if balance.feeder else []
            self._report(balance, "column-factors" if feeders else "unpaired-factors", others=feeders)
        elif balance.rows > max(self._noise(balance), self._typical.limit(balance) / 2):
            self._report(balance, "unpaired-factors")
        elif not balance.feeds and self._limits.is_off(pair, factor):
            self._report(balance, "factor", factor=factor)
        elif self._has_changed_row(balance):
            self._report(balance, "changed", error=balance.measured.worst_row)
        elif self._has_damaged_row(balance):
            self._report(balance, "rows", error=balance.measured.worst_row)

    def _has_damaged_row(self, balance: Balance) -> bool:
        """GPTQ and smoothing change single rows greatly, so only a model that was just rounded can tell."""
        if self._is_smoothed or self._has_changed_norms or not self._typical.is_only_rounded(balance):
            return False
        limit = max(self._limits.threshold("row"), _ROUNDED_ROW_ALLOWANCE * self._typical.median(balance))
        return balance.measured.worst_row > limit and not self._limits.is_off(balance.pair, balance.measured.factor)

    def _has_changed_row(self, balance: Balance) -> bool:
        """One token's row is too small a share of an embedding to show in its error."""
        measured, limit = balance.measured, self._typical.limit(balance)
        is_smoothed = balance.feeds or (balance.feeder is not None and balance.feeder.measured.error > 0)
        is_as_stored = measured.error <= limit and not is_smoothed and not is_quantized(measured.pair)
        return is_as_stored and measured.worst_row > _ROW_ALLOWANCE * limit
