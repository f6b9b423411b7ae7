"""Telling zeros that a model has on purpose from those that took the place of its weights."""

from collections import Counter, defaultdict
from enum import Enum, auto
from functools import cached_property

import numpy as np
from msgspec import Struct

from dtype_lint.collect.facts import Facts
from dtype_lint.judge.values.token_rows import token_embeddings
from dtype_lint.knowledge.anatomy import anatomy, ends_in, has_rows_by_head
from dtype_lint.knowledge.names import names
from dtype_lint.scan.zero_runs import SHORTEST_RUN
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight, ceil_div


class ZeroCause(Enum):
    """What a stretch of zeros is taken to be."""

    HARMLESS = auto()
    PRUNED = auto()
    # It starts or ends inside a row, or is in codes that no quantizer would leave at zero.
    CUT = auto()
    # Whole rows that neither pruning nor padding explains.
    ROWS = auto()
    EXPERT = auto()
    MATRIX = auto()
    MATRIX_IN_EVERY_LAYER = auto()
    # The last matrix of each branch of a layer, which is how a new layer is added without changing the model.
    NEW_LAYER = auto()
    GAIN = auto()
    GAIN_IN_EVERY_LAYER = auto()


class Stretch(Struct, frozen=True):
    """One run of zero bytes in one weight's tensor."""

    weight: Weight
    # The weight's number, counting in the order of the files.
    position: int
    run: range
    # The share of zeros near the run but outside it. It is high in a pruned matrix.
    scattered: float

    @property
    def is_tail(self) -> bool:
        return self.run.stop == self.weight.tensor.nbytes

    @property
    def is_whole(self) -> bool:
        return len(self.run) == self.weight.tensor.nbytes

    @property
    def whole_rows(self) -> range:
        row = self.weight.stored_row_bytes
        return range(ceil_div(self.run.start, row), self.run.stop // row)

    @property
    def overhang(self) -> int:
        """The most bytes that it takes of a row which it does not fill."""
        row = self.weight.stored_row_bytes
        return min(max(-self.run.start % row, self.run.stop % row), len(self.run))

    @property
    def first_whole_expert(self) -> int | None:
        if not self.weight.experts:
            return None
        size = max(self.weight.tensor.nbytes // self.weight.experts, 1)
        first = ceil_div(self.run.start, size)
        return first if (first + 1) * size <= self.run.stop else None

    def continues(self, other: "Stretch") -> bool:
        is_next = self.position == other.position + 1 and self.weight.tensor.file == other.weight.tensor.file
        return is_next and other.is_tail and self.run.start == 0


class ZeroClassifier:
    def __init__(self, facts: Facts, model: Model) -> None:
        self._facts = facts
        self._model = model
        stored = (weight for weight in model.weights if weight.tensor.nbytes and weight.has_values)
        in_file_order = sorted(stored, key=lambda weight: (weight.tensor.file, weight.tensor.begin))
        self.stretches = [
            Stretch(weight, position, run, scan.zeros.scattered)
            for position, weight in enumerate(in_file_order)
            if (scan := facts.scans.get(weight)) and scan.zeros
            for run in scan.zeros.runs
        ]
        self._all_zero = {stretch.weight for stretch in self.stretches if stretch.is_whole}

    def cause_of(self, stretch: Stretch, total: int) -> ZeroCause:
        """`total` is the length of the whole run, which may go on in the neighbouring tensors."""
        weight = stretch.weight
        if weight.is_buffer or weight.is_bias or not weight.is_float:
            return ZeroCause.HARMLESS
        if stretch.is_whole:
            return self._whole_matrix(weight) if _is_matrix(weight) else self._whole_vector(weight)
        if total < SHORTEST_RUN:
            return ZeroCause.HARMLESS
        if _is_matrix(weight):
            return self._part_of_matrix(stretch, total)
        is_long = total >= self._threshold("long-run") and stretch.overhang >= self._threshold("overhang")
        return ZeroCause.CUT if is_long and self._is_dense(stretch) else ZeroCause.HARMLESS

    def _threshold(self, name: str) -> float:
        return self._facts.rule("zero-run").threshold(name)

    def _is_dense(self, stretch: Stretch) -> bool:
        return stretch.scattered < self._threshold("scattered-zeros")

    def _whole_matrix(self, weight: Weight) -> ZeroCause:
        if len(self._all_zero) == len(self._model.weights) > 1:
            return ZeroCause.MATRIX
        if names().may_be_zero(weight.module):
            return ZeroCause.HARMLESS
        if self._depends_on_unread(weight):
            return ZeroCause.HARMLESS
        zero, count = self._zero_by_kind[_kind(weight)], len(self._by_kind[_kind(weight)])
        if zero < count:
            return ZeroCause.NEW_LAYER if self._is_in_new_layer(weight) else ZeroCause.MATRIX
        # A tensor that is not a layer's weight may be a cache or a statistic that was never filled.
        is_layer = weight.name.endswith("weight") or weight.scheme or weight.experts
        if not is_layer or names().is_gate(weight.module):
            return ZeroCause.HARMLESS
        return ZeroCause.MATRIX_IN_EVERY_LAYER if count > 1 else ZeroCause.MATRIX

    def _depends_on_unread(self, weight: Weight) -> bool:
        """Whether the unread weights could show that this matrix is zero in every layer, or that its layer is new."""
        unread, layer = self._facts.unread, weight.place.layer_name
        if not unread:
            return False
        others = [other for other in self._by_kind[_kind(weight)] if other not in self._all_zero]
        if others and unread.issuperset(others):
            return True
        may_be_new = layer is not None and names().ends_a_branch(weight.place.role)
        return may_be_new and any(other.place.layer_name == layer for other in unread)

    def _is_in_new_layer(self, weight: Weight) -> bool:
        layer = weight.place.layer_name
        zero = [other for other in self._all_zero if other.place.layer_name == layer and _is_matrix(other)]
        roles = {other.place.role for other in zero}
        return layer is not None and len(roles) > 1 and all(names().ends_a_branch(role) for role in roles)

    def _whole_vector(self, weight: Weight) -> ZeroCause:
        types = set(self._model.component.model_types())
        if not self._is_gain(weight) or anatomy().gain_offset(types):
            return ZeroCause.HARMLESS
        if types and types <= set(anatomy().plain_gain):
            return ZeroCause.GAIN
        if self._facts.has_unread(self._model):
            return ZeroCause.HARMLESS  # only the other gains can tell
        kind = _kind(weight)
        peers = self._by_kind[kind]
        if self._zero_by_kind[kind] < len(peers):
            return ZeroCause.GAIN if self._multiply_directly(peers) else ZeroCause.HARMLESS
        if len(peers) > 1:
            return ZeroCause.GAIN_IN_EVERY_LAYER if self._gains_multiply_directly else ZeroCause.HARMLESS
        # A norm outside the layers is compared with those of its width, since a vision tower's may work differently.
        alike = self._gains_by_shape[weight.shape]
        is_exception = 2 * len(self._all_zero.intersection(alike)) <= len(alike)
        return ZeroCause.GAIN if is_exception and self._multiply_directly(alike) else ZeroCause.HARMLESS

    def _is_gain(self, weight: Weight) -> bool:
        """A BatchNorm is left out: residual networks start the last one of each block at zero."""
        if len(weight.shape) != 1 or not names().is_norm_gain(weight.name) or self._model.component.is_adapter:
            return False
        return f"{weight.module}.running_var" not in self._model.by_name and not names().may_be_zero(weight.module)

    @cached_property
    def _gains_multiply_directly(self) -> bool:
        return self._multiply_directly([gain for gains in self._gains_by_shape.values() for gain in gains])

    @cached_property
    def _gains_by_shape(self) -> dict[tuple[int, ...], list[Weight]]:
        gains = defaultdict(list)
        for gain in filter(self._is_gain, self._model.weights):
            gains[gain.shape].append(gain)
        return gains

    def _multiply_directly(self, gains: list[Weight]) -> bool:
        """The `w` of a norm that multiplies by `1 + w` is spread around zero, and a plain gain is positive."""
        scans = (self._facts.scans.get(gain) for gain in gains if gain not in self._all_zero)
        shares = [np.mean(scan.vector > 0) for scan in scans if scan and scan.vector is not None]
        return bool(shares and np.median(shares) >= self._facts.rule("all-zeros").threshold("positive-gains"))

    def _part_of_matrix(self, stretch: Stretch, total: int) -> ZeroCause:
        weight = stretch.weight
        may_be_zero, is_long = names().may_be_zero(weight.module), total >= self._threshold("long-run")
        # Pruned columns leave runs that are shorter than a row.
        spans_rows = len(stretch.run) >= max(2 * weight.stored_row_bytes, SHORTEST_RUN)
        is_cut = stretch.overhang >= self._threshold("overhang") and self._is_dense(stretch)
        if is_cut and (is_long or (spans_rows and not may_be_zero)):
            return ZeroCause.CUT
        if may_be_zero or not spans_rows:
            return ZeroCause.HARMLESS
        if stretch.first_whole_expert is not None:
            return ZeroCause.EXPERT
        if weight.scheme and not self._decodes_to_zeros(stretch):
            return ZeroCause.CUT
        if self._is_by_token(weight):
            lost = self._ordinary_tokens_in(stretch) * weight.stored_row_bytes
            return ZeroCause.ROWS if lost >= self._threshold("long-run") else ZeroCause.HARMLESS
        if not weight.scheme and self._is_one_of_fused_projections(stretch):
            return ZeroCause.ROWS
        if self._is_padding(stretch):
            return ZeroCause.HARMLESS
        is_alone = self._matrices_with_zero_rows == 1 and len(stretch.run) >= self._threshold("lone-rows")
        if is_alone and not (self._is_whole_heads(stretch) or self._facts.has_unread(self._model)):
            return ZeroCause.ROWS
        # The zero-rows rule speaks for quantized weights.
        return ZeroCause.HARMLESS if weight.scheme else ZeroCause.PRUNED

    def _decodes_to_zeros(self, stretch: Stretch) -> bool:
        weight = stretch.weight
        if not weight.rows_are_contiguous:
            return weight.as_stored.stores_zeros_as_zero_bytes and self._is_in_steps(stretch)
        faults = self._facts.scans[weight].values
        return bool(faults and faults.zero_rows.count)

    def _is_one_of_fused_projections(self, stretch: Stretch) -> bool:
        """Such as all the keys. A pruned head would leave a stretch among the queries and the values too."""
        weight, share = stretch.weight, self._facts.rule("zero-rows").threshold("share")
        if not ends_in(weight.module, anatomy().fused_attention) or len(stretch.run) < share * weight.tensor.nbytes:
            return False
        return not any(other.weight is weight and other.whole_rows and other != stretch for other in self.stretches)

    def _is_padding(self, stretch: Stretch) -> bool:
        return stretch.is_tail and len(stretch.run) <= stretch.weight.tensor.nbytes * self._threshold("padding")

    def _is_whole_heads(self, stretch: Stretch) -> bool:
        return has_rows_by_head(stretch.weight.module) and self._is_in_steps(stretch)

    def _is_in_steps(self, stretch: Stretch) -> bool:
        step, rows = self._threshold("head-step"), stretch.whole_rows
        return rows.start % step == 0 and rows.stop % step == 0

    def _is_by_token(self, weight: Weight) -> bool:
        """Whether it has a row for each token, as an embedding and an output head do."""
        return names().is_lookup_table(weight.module) or weight.shape[0] in self._token_counts

    @cached_property
    def _token_counts(self) -> set[int]:
        return {embedding.shape[0] for embedding in token_embeddings(self._model)}

    def _ordinary_tokens_in(self, stretch: Stretch) -> int:
        """How many of its rows are neither padding nor for reserved tokens."""
        rows, vocabulary, count = stretch.whole_rows, self._model.vocabulary, stretch.weight.shape[0]
        if 0 < vocabulary.learnt <= count:
            rows = range(rows.start, min(rows.stop, vocabulary.learnt))
            return len(rows) - sum(id in rows for id in vocabulary.added.values())
        last = int(count * (1 - self._threshold("padding")))
        return len(range(max(rows.start, int(self._threshold("reserved-first-rows"))), min(rows.stop, last)))

    @cached_property
    def _matrices_with_zero_rows(self) -> int:
        weights = {stretch.weight for stretch in self.stretches if stretch.whole_rows and not stretch.is_whole}
        return sum(
            _is_matrix(weight)
            and not (weight.is_buffer or self._is_by_token(weight) or names().may_be_zero(weight.module))
            for weight in weights
        )

    @cached_property
    def _by_kind(self) -> dict[tuple[str, ...], list[Weight]]:
        weights = defaultdict(list)
        for weight in self._model.weights:
            weights[_kind(weight)].append(weight)
        return weights

    @cached_property
    def _zero_by_kind(self) -> Counter[tuple[str, ...]]:
        return Counter(map(_kind, self._all_zero))


def _kind(weight: Weight) -> tuple[str, ...]:
    """What the same tensor of every layer and expert has in common."""
    return *weight.place.kind, weight.name.removeprefix(weight.module)


def _is_matrix(weight: Weight) -> bool:
    return sum(size > 1 for size in weight.shape) > 1
