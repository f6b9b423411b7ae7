"""Whether the factors that were fitted in one layer cancel along the flow, as those of AWQ and SmoothQuant do.

Each weight is reduced to a few numbers here, so that the factors of only one layer are in memory at a time.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from dtype_lint.knowledge.reference_names import reference_names
from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels.pairs import quotient
from dtype_lint.reference.weights.limits import ErrorLimits
from dtype_lint.reference.weights.links import Links
from dtype_lint.reference.weights.measure import PairMeasurement, relative
from dtype_lint.reference.weights.parts import Part, PartPair
from dtype_lint.weights.weight import Weight

# A row that is left with less than this of its size is too small a share of our weight to show in any other measure.
_ERASED = 1e-3


class Balance(Struct, eq=False):
    """What is left of one weight's difference, once the factors that its neighbours cancel are taken out.

    A weight's feeder is the norm or matrix whose outputs are its inputs. A bias's feeder is its module's weight.
    """

    measured: PairMeasurement
    # The error that no factors explain, and the one factor that is left on its outputs.
    residual: float
    factor: float
    # The error that comes from factors on its columns, and on its rows, that nothing cancels.
    columns: float = 0.0
    rows: float = 0.0
    # The error that comes from outputs that are gone. A factor of zero fits them exactly, and nothing can cancel it.
    erased: float = 0.0
    feeder: "Balance | None" = None
    # Whether its outputs are the inputs of another weight that was compared, which then answers for its factors.
    feeds: bool = False
    # What `factor` and `columns` are if the feeder's factors are ignored.
    factor_alone: float = 1.0
    columns_alone: float = 0.0
    # Whether a norm's gain is 1 in every channel: in the checkpoint, and in the reference.
    is_ones: bool = False
    was_ones: bool = False

    @property
    def pair(self) -> PartPair:
        return self.measured.pair

    @property
    def part(self) -> Part:
        return self.measured.pair.ours

    @property
    def weight(self) -> Weight:
        return self.part.weight


def balance_layer(layer: Sequence[PairMeasurement], links: Links, limits: ErrorLimits) -> list[Balance]:
    balances = _Layer(layer, links, limits).balance()
    for measured in layer:
        measured.factors = measured.values = None
    return balances


class _Layer:
    def __init__(self, layer: Sequence[PairMeasurement], links: Links, limits: ErrorLimits) -> None:
        self._links, self._limits = links, limits
        self._all = [
            Balance(measured, measured.residual, measured.factor, factor_alone=measured.factor) for measured in layer
        ]
        # Of a fused matrix that was compared in pieces, the last piece is the one that feeds another.
        self._by_weight = {(balance.weight, balance.part.expert): balance for balance in self._all}
        self._by_module: dict[str, list[Balance]] = defaultdict(list)
        for balance in self._all:
            self._by_module[balance.weight.module].append(balance)
        # The factor on each output channel.
        self._outputs: dict[Balance, Array] = {}

    def balance(self) -> list[Balance]:
        vectors = [balance for balance in self._all if balance.measured.values]
        matrices = [balance for balance in self._all if not balance.measured.values]
        for vector in vectors:
            if not vector.weight.is_bias:
                self._gain(vector)
        for matrix in matrices:
            feeder, expert = self._links.feeders.get(matrix.weight), matrix.part.expert
            if feeder:
                matrix.feeder = self._by_weight.get((feeder, expert)) or self._by_weight.get((feeder, None))
        # A matrix that is fed by another comes after it.
        matrices.sort(key=lambda matrix: matrix.feeder is not None and matrix.feeder.measured.values is None)
        for matrix in matrices:
            self._columns(matrix)
        for candidates in (vectors, matrices):
            for matrix in matrices:
                if matrix.feeder is None and matrix.columns > matrix.residual / 2:
                    self._search_for_feeder(matrix, candidates)
        for matrix in matrices:
            self._rows(matrix)
        for vector in vectors:
            if vector.weight.is_bias:
                self._bias(vector)
        return self._all

    def _gain(self, norm: Balance) -> None:
        assert norm.measured.values
        ours, theirs = (gain + self._links.gain_offsets.get(norm.weight, 0) for gain in norm.measured.values)
        self._outputs[norm] = quotient(ours, theirs)
        norm.factor = float(ours @ theirs / (theirs @ theirs)) if theirs.any() else 1.0
        norm.residual = relative(float(np.square(ours - norm.factor * theirs).sum()), float(ours @ ours))
        norm.erased = relative(float(np.square(theirs[ours == 0]).sum()), float(theirs @ theirs))
        norm.is_ones, norm.was_ones = bool((ours == 1).all()), bool((theirs == 1).all())

    def _columns(self, matrix: Balance) -> None:
        rows, cols = matrix.pair.theirs.shape
        factors = matrix.measured.factors
        scale, matrix.columns_alone = _fit_columns(matrix, np.ones(cols))
        matrix.columns = matrix.columns_alone
        inputs = self._inputs(matrix.feeder, cols) if matrix.feeder else None
        row_factors = factors.rows if factors else np.full(rows, matrix.measured.factor)
        shares = factors.row_shares if factors else np.full(rows, 1 / rows)
        matrix.factor_alone = scale * _typical(row_factors, shares)
        if matrix.feeder and inputs is not None:
            matrix.feeder.feeds = True
            scale, matrix.columns = _fit_columns(matrix, quotient(np.ones(cols), inputs))
        else:
            matrix.feeder = None
        self._outputs[matrix] = row_factors * scale
        matrix.factor = scale * _typical(row_factors, shares)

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
        part = matrix.part
        rows, leaf = part.shape[0], part.weight.place.leaf
        members = reference_names().fused.get(leaf, ()) if part.start == 0 else ()
        if len(members) == 2:
            return max(rows // 2, 1)
        return min(self._links.value_size or rows, rows) if members else rows

    def _search_for_feeder(self, matrix: Balance, candidates: Sequence[Balance]) -> None:
        """In a model that we have no description of, the factors themselves show which weights belong together."""
        cols = matrix.pair.theirs.shape[1]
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
        sizes = np.abs(factors.rows)
        is_erased = sizes == 0
        # Smoothing can leave the rows that are passed on as small as it likes.
        is_erased[:kept] |= sizes[:kept] < _ERASED * _typical(sizes, factors.their_row_shares)
        matrix.erased = math.sqrt(float(factors.their_row_shares[is_erased].sum()))

    def _bias(self, bias: Balance) -> None:
        """A bias must carry the factors of its module's outputs."""
        assert bias.measured.values
        ours, theirs = bias.measured.values
        part = bias.part
        for owner in self._by_module[part.weight.module]:
            owner_part = owner.part
            if owner in self._outputs and (owner_part.start, owner_part.stop) == (part.start, part.stop):
                # The factors of single rows are noise from quantizing, unless another weight cancels them.
                has_row_factors = owner.feeds or owner_part.is_vector
                scaled = (self._outputs[owner] if has_row_factors else owner.factor) * theirs
                error = relative(float(np.square(ours - scaled).sum()), float(scaled @ scaled))
                # A cast rounds the bias, and also the gain that the factors were taken from.
                allowed = max(self._limits.error(owner.pair) / 2, self._limits.threshold("unquantized"))
                if error <= allowed and error < bias.measured.error / 2:
                    bias.residual, bias.factor = 0.0, 1.0
                elif owner.feeds or owner.factor != 1:
                    bias.feeder, bias.columns = owner, error if error > allowed else 0.0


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
