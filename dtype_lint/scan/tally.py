"""Everything that the scan gathers about one weight, from all of its rows or from some."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec import Struct, field

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.formats import Array, FloatFormat
from dtype_lint.numerics.targets import Target
from dtype_lint.scan.codes import CodeTally, PackingFault
from dtype_lint.scan.measure import Measured, Wanted
from dtype_lint.scan.product import ProductTally
from dtype_lint.scan.quantization import QuantizationLoss, QuantizationTally
from dtype_lint.scan.scales import ScaleTally
from dtype_lint.scan.values import ValueFaults, ValueLimits, ValueTally
from dtype_lint.scan.zero_runs import ZeroRuns, ZeroRunTally
from dtype_lint.storage.store import Reader
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.tile import Tile
from dtype_lint.weights.weight import LayoutFault, Scale, Undecodable, Weight, ceil_div

_MAX_KEPT_VECTOR = 1 << 16


class ScanPlan(Struct, frozen=True):
    # The formats whose range values are compared with.
    formats: tuple[FloatFormat, ...] = ()
    # Those of them that values are cast to with no scale, so that small ones are lost.
    casts: tuple[FloatFormat, ...] = ()
    quantize_to: tuple[Target, ...] = ()
    max_error: float = 0.0
    tiny_scale: float = 0.0
    limits: ValueLimits = field(default_factory=ValueLimits)
    # For a weight that was scanned before, or that is not the one being checked.
    only_multiplies: bool = False

    def formats_of(self, scale: Scale) -> tuple[FloatFormat, ...]:
        """A global scale stays in float32."""
        return self.formats if scale.role != "global" else ()


ONLY_MULTIPLYING = ScanPlan(only_multiplies=True)


class WeightScan(Struct, frozen=True):
    values: ValueFaults | None = None
    zeros: ZeroRuns | None = None
    scales: tuple[ScaleTally, ...] = ()
    # Whether a zero scale erases codes that are not zero.
    wiped: bool = False
    packing: PackingFault | None = None
    losses: dict[Target, QuantizationLoss] | None = None
    # The values of a norm's gain or statistics, which checks compare with other weights, or of a router's bias.
    vector: Array | None = None
    skip_reason: str | None = None
    fault: LayoutFault | None = None

    def tally(self, role: str) -> ScaleTally | None:
        return next((tally for tally in self.scales if tally.scale.role == role), None)


def _keeps_vector(weight: Weight) -> bool:
    if weight.is_router_bias:
        is_vector = weight.matrix[0] == 1 and len(weight.shape) in (1, 2)
    else:
        is_vector = len(weight.shape) == 1 and not weight.is_bias
    return is_vector and 0 < weight.shape[-1] <= _MAX_KEPT_VECTOR and weight.is_float


class WeightTally:
    def __init__(self, weight: Weight, plan: ScanPlan, wanted: Sequence[Wanted]) -> None:
        self.weight = weight
        self._plan = plan
        self._values = ValueTally(weight, plan.formats, plan.casts, plan.limits)
        self._zeros = ZeroRunTally(weight)
        self._codes = CodeTally(weight)
        self._scales = {scale.tensor.name: ScaleTally(scale) for scale in weight.scales}
        targets = plan.quantize_to if plan.quantize_to and weight.is_quantizable else ()
        self._quantizations = [QuantizationTally(weight, target, plan.max_error) for target in targets]
        self._totals = [(request, request.measure.start(weight)) for request in wanted]
        self._vector = np.zeros(weight.shape[-1], np.float32) if _keeps_vector(weight) else None
        self._wiped = False
        self._skip_reason = weight.skip_reason
        self._fault: LayoutFault | None = None

    def tiles(
        self,
        reader: Reader,
        start: int,
        stop: int,
        on_bytes: Callable[[int], None],
        products: Sequence[ProductTally] = (),
        *,
        are_kept: bool = False,
    ) -> Iterator[Tile]:
        """Tallies rows [start, stop), and the same share of each scale tensor. Each tile is handed on afterwards.

        Unless they `are_kept`, the next tile may overwrite its bytes.
        """
        weight, rows = self.weight, self.weight.matrix[0]
        shares = {
            scale: range(ceil_div(scale.tensor.size * start, rows), ceil_div(scale.tensor.size * stop, rows))
            for scale in weight.scales
        }
        decodes = are_kept or bool(self._quantizations) or any(wanted.measure.decodes for wanted, _ in self._totals)
        decodes |= any(product.decodes for product in products)
        on_raw = (lambda *_: None) if self._plan.only_multiplies else self._add_raw
        read = TensorReader(reader, on_bytes, self._add_scales, shares, on_raw, decodes)
        try:
            if weight.has_values:
                for tile in weight.tiles(read, start, stop):
                    self._add_tile(tile, products)
                    yield tile
                self._fault = self._fault or read.fault
        except Undecodable as problem:
            self._skip_reason, self._fault = str(problem), problem.fault
        read.finish()

    def _add_raw(self, tensor: Tensor, offset: int, raw: Array) -> None:
        self._zeros.add(tensor, offset, raw)
        self._codes.add(tensor, offset, raw)

    def _add_scales(self, scale: Scale, offset: int, values: Array) -> None:
        self._scales[scale.tensor.name].add(offset, values, self._plan.formats_of(scale), self._plan.tiny_scale)

    def _add_tile(self, tile: Tile, products: Sequence[ProductTally]) -> None:
        for product in products:
            product.add(tile)
        if self._plan.only_multiplies:
            return
        for wanted, total in self._totals:
            wanted.measure.add(total, tile)
        if self.weight.is_float:
            self._values.add(tile)
        for quantization in self._quantizations:
            quantization.add(tile)
        if self._vector is not None:
            self._vector[tile.cols] = tile.values()[0]
        self._wiped = self._wiped or tile.wiped()

    def merge(self, other: "WeightTally") -> None:
        """Take in the tally of the rows that come next."""
        self._values.merge(other._values)
        self._zeros.merge(other._zeros)
        self._codes.merge(other._codes)
        for name, tally in self._scales.items():
            tally.merge(other._scales[name])
        for quantization, theirs in zip(self._quantizations, other._quantizations, strict=True):
            quantization.merge(theirs)
        for (wanted, total), (_, their_total) in zip(self._totals, other._totals, strict=True):
            wanted.measure.merge(total, their_total)
        self._wiped |= other._wiped
        self._skip_reason, self._fault = self._skip_reason or other._skip_reason, self._fault or other._fault

    def finish(self) -> tuple[WeightScan, list[tuple[Wanted, Measured]]]:
        decoded = self._skip_reason is None
        losses = {tally.target: loss for tally in self._quantizations if (loss := tally.finish())}
        values = self._values.finish() if decoded else None
        scan = WeightScan(
            values=values,
            zeros=self._zero_runs(values) if decoded else None,
            scales=tuple(self._scales.values()),
            wiped=self._wiped,
            packing=self._codes.finish() if decoded else None,
            losses=losses or None,
            vector=self._vector,
            skip_reason=self._skip_reason,
            fault=self._fault,
        )
        return scan, [(wanted, Measured.of(wanted, total if decoded else None)) for wanted, total in self._totals]

    def _zero_runs(self, values: ValueFaults | None) -> ZeroRuns | None:
        """A tensor that was multiplied by zero holds -0 as well, whose bytes are not zero."""
        weight = self.weight
        is_zero_matrix = values is not None and values.zero_rows.count == weight.matrix[0]
        if not weight.scheme and (is_zero_matrix or (self._vector is not None and not self._vector.any())):
            return ZeroRuns((range(weight.tensor.nbytes),), 0.0)
        return self._zeros.finish()
