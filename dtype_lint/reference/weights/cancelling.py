"""Whether the factors that were fitted in one layer cancel along the flow, as those of AWQ and SmoothQuant do.

Each weight is reduced to a few numbers here, so that the factors of only one layer are in memory at a time.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtype_lint.knowledge.reference_names import reference_names
from dtype_lint.numerics.formats import Array
from dtype_lint.reference.weights.limits import Limits
from dtype_lint.reference.weights.links import Links
from dtype_lint.reference.weights.measure import Measurement, quotient, relative
from dtype_lint.weights.weight import Weight


@dataclass(eq=False, slots=True)
class Balance:
    """What is left of one weight's difference once its neighbours have been allowed for."""

    measured: Measurement
    # The error that no factors explain, and the one factor that is left on its outputs.
    residual: float
    factor: float
    # The error that comes from factors on its columns, and on its rows, that nothing cancels.
    columns: float = 0.0
    rows: float = 0.0
    feeder: "Balance | None" = None
    # Whether its outputs are the inputs of another weight that was compared, which then answers for its factors.
    feeds: bool = False
    # As `factor` and `columns`, had its feeder not changed.
    factor_alone: float = 1.0
    columns_alone: float = 0.0
    # A norm's gain is 1 in every channel.
    is_ones: bool = False
    was_ones: bool = False


def balance_layer(layer: Sequence[Measurement], links: Links, limits: Limits) -> list[Balance]:
    balances = _Layer(layer, links, limits).balance()
    for each in layer:
        each.factors = each.values = None
    return balances


class _Layer:
    def __init__(self, layer: Sequence[Measurement], links: Links, limits: Limits) -> None:
        self._links, self._limits = links, limits
        self._all = [Balance(each, each.residual, each.factor, factor_alone=each.factor) for each in layer]
        # Of a fused matrix that was compared in pieces, the last piece is the one that feeds another.
        self._by_weight = {(_weight(each), each.measured.pair.ours.expert): each for each in self._all}
        self._by_module: dict[str, list[Balance]] = defaultdict(list)
        for each in self._all:
            self._by_module[_weight(each).module].append(each)
        # The factor on each output channel.
        self._outputs: dict[Balance, Array] = {}

    def balance(self) -> list[Balance]:
        vectors = [each for each in self._all if each.measured.values]
        matrices = [each for each in self._all if not each.measured.values]
        for each in vectors:
            if not _weight(each).is_bias:
                self._gain(each)
        for each in matrices:
            feeder, expert = self._links.feeders.get(_weight(each)), each.measured.pair.ours.expert
            if feeder:
                each.feeder = self._by_weight.get((feeder, expert)) or self._by_weight.get((feeder, None))
        # A matrix that is fed by another comes after it.
        matrices.sort(key=lambda each: each.feeder is not None and each.feeder.measured.values is None)
        for each in matrices:
            self._columns(each)
        for candidates in (vectors, matrices):
            for each in matrices:
                if each.feeder is None and each.columns > each.residual / 2:
                    self._search_for_feeder(each, candidates)
        for each in matrices:
            self._rows(each)
        for each in vectors:
            if _weight(each).is_bias:
                self._bias(each)
        return self._all

    def _gain(self, norm: Balance) -> None:
        assert norm.measured.values
        ours, theirs = (each + self._links.gain_offsets.get(_weight(norm), 0) for each in norm.measured.values)
        self._outputs[norm] = quotient(ours, theirs)
        norm.factor = float(ours @ theirs / (theirs @ theirs)) if theirs.any() else 1.0
        norm.residual = relative(float(np.square(ours - norm.factor * theirs).sum()), float(ours @ ours))
        norm.is_ones, norm.was_ones = bool((ours == 1).all()), bool((theirs == 1).all())

    def _columns(self, matrix: Balance) -> None:
        rows, cols = matrix.measured.pair.theirs.shape
        factors = matrix.measured.factors
        scale, matrix.columns_alone = _fit_columns(matrix, np.ones(cols))
        matrix.columns = matrix.columns_alone
        inputs = self._inputs(matrix.feeder, cols) if matrix.feeder else None
        own = factors.rows if factors else np.full(rows, matrix.measured.factor)
        shares = factors.row_shares if factors else np.full(rows, 1 / rows)
        matrix.factor_alone = scale * _typical(own, shares)
        if matrix.feeder and inputs is not None:
            matrix.feeder.feeds = True
            scale, matrix.columns = _fit_columns(matrix, quotient(np.ones(cols), inputs))
        else:
            matrix.feeder = None
        self._outputs[matrix] = own * scale
        matrix.factor = scale * _typical(own, shares)

    def _inputs(self, feeder: Balance, cols: int) -> Array | None:
        """The feeder's factors, in the order of the columns that they reach."""
        outputs, head = self._outputs.get(feeder), self._links.head_size
        if outputs is None or len(outputs) == cols:
            return outputs
        if feeder.measured.values:
            return None
        passed = self._passed_on(feeder)
        if passed == cols:
            return outputs[-cols:]
        if not head or passed % head or cols % passed:
            return None
        # Several query heads share each value head.
        return np.repeat(outputs[-passed:].reshape(-1, head), cols // passed, axis=0).reshape(-1)

    def _passed_on(self, matrix: Balance) -> int:
        """How many of its rows feed the next matrix: of a fused one, only its last projection."""
        part = matrix.measured.pair.ours
        rows, leaf = part.shape[0], part.weight.place.leaf
        members = reference_names().fused.get(leaf, ()) if part.start == 0 else ()
        if len(members) == 2:
            return max(rows // 2, 1)
        return min(self._links.value_size or rows, rows) if members else rows

    def _search_for_feeder(self, matrix: Balance, candidates: Sequence[Balance]) -> None:
        """In a model that we have no description of, the factors themselves show which weights belong together."""
        cols = matrix.measured.pair.theirs.shape[1]
        for other in candidates:
            is_changed = other is not matrix and (other.measured.factors or other.measured.values)
            inputs = self._inputs(other, cols) if is_changed else None
            if inputs is not None and _fit_columns(matrix, quotient(np.ones(cols), inputs))[1] < matrix.columns / 3:
                matrix.feeder = other
                self._columns(matrix)
                return

    def _rows(self, matrix: Balance) -> None:
        if not (factors := matrix.measured.factors):
            return
        kept = len(factors.rows) - (self._passed_on(matrix) if matrix.feeds else 0)
        outputs, shares = self._outputs[matrix][:kept], factors.row_shares[:kept]
        # What is left of a fused matrix must be unchanged. Any other may have one factor, which is judged later.
        usual = 1.0 if matrix.feeds else matrix.factor
        matrix.rows = math.sqrt(
            float(shares @ np.square(1 - quotient(np.full_like(outputs, usual), outputs)).clip(0, 1e6))
        )

    def _bias(self, bias: Balance) -> None:
        """A bias must carry the factors of its module's outputs."""
        assert bias.measured.values
        ours, theirs = bias.measured.values
        part = bias.measured.pair.ours
        for owner in self._by_module[part.weight.module]:
            own = owner.measured.pair.ours
            if owner in self._outputs and (own.start, own.stop) == (part.start, part.stop):
                # The factors of single rows are noise from quantizing, unless another weight cancels them.
                has_own_factors = owner.feeds or own.is_vector
                scaled = (self._outputs[owner] if has_own_factors else owner.factor) * theirs
                error = relative(float(np.square(ours - scaled).sum()), float(scaled @ scaled))
                # A cast rounds the bias, and also the gain that the factors were taken from.
                allowed = max(self._limits.error(owner.measured.pair) / 2, self._limits.threshold("unquantized"))
                if error <= allowed and error < bias.measured.error / 2:
                    bias.residual, bias.factor = 0.0, 1.0
                elif owner.feeds or owner.factor != 1:
                    bias.feeder, bias.columns = owner, error if error > allowed else 0.0


def _weight(balance: Balance) -> Weight:
    return balance.measured.pair.ours.weight


def _typical(factors: Array, shares: Array) -> float:
    """The factor of the row in the middle, by share of the weight."""
    order = np.argsort(factors)
    middle = np.searchsorted(np.cumsum(shares[order]), shares.sum() / 2)
    return float(factors[order[min(int(middle), len(order) - 1)]])


def _fit_columns(matrix: Balance, expected: Array) -> tuple[float, float]:
    """The multiple of `expected` that is closest to its column factors, and the error that this leaves."""
    factors = matrix.measured.factors
    cols, weights = (factors.cols, factors.col_weights) if factors else (1.0, np.full(len(expected), 1 / len(expected)))
    length = float(weights @ np.square(expected))
    scale = float(weights @ (cols * expected)) / length if length else 1.0
    return scale, math.sqrt(float(weights @ np.square(cols - scale * expected)))
