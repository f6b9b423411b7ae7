"""Scanning many small quantized weights as one tall matrix, which spares Python's overhead for each.

This can only show that all of them are healthy. Otherwise each is scanned by itself.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from dtype_lint.checkpoint.header import Tensor
from dtype_lint.numerics.dtypes import DTYPES
from dtype_lint.numerics.formats import Array
from dtype_lint.scan.batches import WeightPiece
from dtype_lint.scan.codes import may_be_packed_wrongly
from dtype_lint.scan.measure import Measured
from dtype_lint.scan.scales import ScaleTally
from dtype_lint.scan.tally import ScanPlan, WeightScan
from dtype_lint.scan.values import ValueTally
from dtype_lint.scan.zero_runs import zero_runs_by_row
from dtype_lint.storage.memory import MemoryReader
from dtype_lint.weights.layouts.grid import GridWeight
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.weight import Scale

_SMALL_BYTES = 256 << 10
_HELD_BYTES = 4 << 20
_FEWEST = 8

Scanned = tuple[dict[str, WeightScan], dict[Hashable, Measured]]


def runs_of_small(pieces: Sequence[WeightPiece]) -> Iterator[tuple[list[WeightPiece], bool]]:
    """The pieces in order, cut into runs, each with whether it is many small ones to be read together."""
    run: list[WeightPiece] = []
    size = 0
    for piece in pieces:
        is_small = _is_small(piece)
        if run and (not is_small or size > _HELD_BYTES):
            yield run, len(run) >= _FEWEST
            run, size = [], 0
        if is_small:
            run.append(piece)
            size += piece.weight.tensor.nbytes
        else:
            yield [piece], False
    if run:
        yield run, len(run) >= _FEWEST


def _is_small(piece: WeightPiece) -> bool:
    weight = piece.weight
    return (
        isinstance(weight, GridWeight)
        and weight.is_stackable
        and len(weight.shape) == 2
        and weight.tensor.nbytes <= _SMALL_BYTES
        and weight.shape[0] % weight.grid.block_rows == weight.grid.chunk_rows == 0
        and weight.grid.order == "rows"
        and piece.stop - piece.start == weight.shape[0]
        and not piece.products
        and not weight.faults
        and (not piece.wanted or all(wanted.measure.is_by_rows and wanted.measure.folded for wanted in piece.wanted))
    )


def stackable_groups(pieces: Sequence[WeightPiece]) -> list[list[WeightPiece]]:
    """Weights can be stacked if they have the same layout, shape and measures."""
    groups = defaultdict(list)
    for piece in pieces:
        weight = piece.weight
        assert isinstance(weight, GridWeight)
        scales = [(scale.role, scale.dtype, scale.divides, scale.tensor.shape) for scale in weight.scales]
        measures = [wanted.key for wanted in piece.wanted]
        groups[weight.place.role, weight.tensor.dtype, weight.shape, weight.grid, *scales, *measures].append(piece)
    return list(groups.values())


def scan_together(pieces: Sequence[WeightPiece], plan: ScanPlan, held: MemoryReader) -> Scanned | None:
    """None unless all are healthy."""
    weights, first = [piece.weight for piece in pieces], pieces[0].weight
    assert isinstance(first, GridWeight)
    values: dict[Scale, Array] = {}
    tallies = []
    shared: dict[float, float] = {}
    for place, scale in enumerate(first.scales):
        siblings = [weight.scales[place] for weight in weights]
        decoded = DTYPES[scale.dtype].decode(_stacked(held, [sibling.tensor for sibling in siblings]).ravel())
        values[scale] = decoded = decoded.astype(np.float32, copy=False).reshape(len(siblings), -1)
        lows, highs, together = decoded.min(axis=1), decoded.max(axis=1), ScaleTally(scale)
        together.add(0, np.append(lows, highs), plan.formats_of(scale), plan.tiny_scale)
        if together.faults is not None or together.subnormals:
            return None
        # Equal numbers share one object, which saves much memory where a model has 100,000 scales.
        numbers = [[shared.setdefault(number, number) for number in ends.tolist()] for ends in (lows, highs)]
        tallies.append(list(map(ScaleTally, siblings, *numbers)))

    codes = _stacked(held, [weight.tensor for weight in weights])
    if may_be_packed_wrongly(first, codes):
        return None
    tall, reader = _as_one(first, codes, values)
    checked = ValueTally(tall, plan.formats, plan.casts, plan.limits)
    totals = [np.tile(wanted.measure.start(first), len(pieces)) for wanted in pieces[0].wanted]
    for tile in tall.tiles(TensorReader(reader), 0, tall.shape[0]):
        for wanted, total in zip(pieces[0].wanted, totals, strict=True):
            wanted.measure.add(total, tile)
        checked.add(tile)
    if checked.finish() is not None:
        return None
    zeros = zero_runs_by_row(weights, codes)
    scans = {
        weight.key: WeightScan(zeros=zeros.get(place), scales=scales)
        for place, (weight, scales) in enumerate(zip(weights, zip(*tallies, strict=True), strict=True))
    }
    measured = {}
    for place, total in enumerate(totals):
        requests = [piece.wanted[place] for piece in pieces]
        measured[requests[0].key] = Measured.of_several(requests, total)
    return scans, measured


def _stacked(held: MemoryReader, tensors: Sequence[Tensor]) -> Array:
    """The bytes of tensors of one size, as a row for each."""
    rows = [held.view(tensor.file, tensor.begin, tensor.end) for tensor in tensors]
    return np.concatenate(rows).reshape(len(rows), -1)


def _as_one(first: GridWeight, codes: Array, values: dict[Scale, Array]) -> tuple[GridWeight, MemoryReader]:
    """The weights one under the other, with each global scale worked into the block scales."""
    count, scales = len(codes), values[first.block_scale]
    if first.global_scale:
        factors = values[first.global_scale]
        scales = scales / factors if first.global_scale.divides else scales * factors
    rows, grid = count * first.shape[0], first.grid._replace(rows=count * first.grid.rows)
    stored = Tensor("scales", "F32", (grid.rows, grid.cols), "scales", 0, scales.nbytes)
    tall = replace(
        first,
        tensor=Tensor("codes", first.tensor.dtype, (rows, codes.size // rows), "codes", 0, codes.size),
        shape=(rows, first.shape[1]),
        grid=grid,
        block_scale=Scale(stored, "weight", first.block_scale.code_max, "F32"),
        global_scale=None,
    )
    return tall, MemoryReader({"codes": [(0, codes.ravel())], "scales": [(0, scales.ravel().view(np.uint8))]})
