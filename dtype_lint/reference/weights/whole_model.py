"""Comparing all the weights of a model with those of its reference."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import chain, groupby
from statistics import median

import numpy as np
from msgspec import Struct

from dtype_lint.flow.graph import Instance
from dtype_lint.reference.weights.cancelling import Balance, balance_layer
from dtype_lint.reference.weights.diagnosis import Diagnosis
from dtype_lint.reference.weights.differences import Relation, WeightComparison, WeightError
from dtype_lint.reference.weights.limits import ErrorLimits, is_quantized
from dtype_lint.reference.weights.links import Links, links_of
from dtype_lint.reference.weights.matching import Matching
from dtype_lint.reference.weights.measure import UNRELATED, PairMeasurement, measure
from dtype_lint.reference.weights.parts import PartPair
from dtype_lint.reference.weights.rescaling import RescaleFit
from dtype_lint.results.findings import Skipped
from dtype_lint.storage.store import Store
from dtype_lint.util.progress import Advance
from dtype_lint.util.text import counted, natural_key, some
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Undecodable, Weight

_BATCH_VALUES = 16 << 20
_BATCH_PAIRS = 256
# A task that reads a matrix in bands holds up to 64 MB, so only this many run at once.
_BANDED_AT_ONCE = 2
# A rotation keeps the length of a matrix, but for quantization and the centring of the embedding.
_SAME_LENGTH = 0.1
_UNCERTAIN = ("unexplained", "unrelated", "changed", "unpaired-factors")


class WeightReading(Struct, frozen=True):
    """Where both models' weights are read from, on which threads, and who hears of the progress."""

    ours: Store
    theirs: Store
    executor: Executor
    # It is given the bytes that a reading will take.
    progress: Callable[[int], AbstractContextManager[Advance]]
    # The pairs that were measured while the models ran.
    measured: Mapping[PartPair, PairMeasurement]


def pairs_to_read(matching: Matching, chosen: Collection[Weight]) -> list[PartPair]:
    """Layer by layer. Nothing is read of a reference whose names and shapes show it to be another model."""
    pairs = [] if matching.is_another_shape else [pair for pair in matching.pairs if pair.ours.weight in chosen]
    return sorted(pairs, key=_layer)


def compare_weights(
    model: Model,
    instances: Sequence[Instance],
    matching: Matching,
    pairs: Sequence[PartPair],
    limits: ErrorLimits,
    reading: WeightReading,
) -> WeightComparison:
    if matching.is_another_shape:
        if not _has_same_shapes(matching):
            return WeightComparison("other-shapes", matching)
        gap = Skipped(model.component.weight_set.label, "it was not compared, because the reference has other names")
        return WeightComparison("other-names", matching, gaps=[gap])
    links, rescale = links_of(model, instances), RescaleFit(instances, limits.threshold("factor"))
    diagnosis, gaps = _diagnose(pairs, links, limits, reading, rescale.see)
    as_stored = {balance.part: balance.measured.error for balance in diagnosis.balances}
    rescale.solve()
    stream_factor = diagnosis.stream_factor
    if diagnosis.differences and (factors := rescale.factors()):
        undone = [
            PartPair(replace(pair.ours, undone=tuple(factors.get(pair.ours.weight, ()))), pair.theirs) for pair in pairs
        ]
        second, second_gaps = _diagnose(undone, links, limits, reading, lambda _: None)
        if len(second.differences) < len(diagnosis.differences):
            diagnosis, gaps, stream_factor = second, second_gaps, rescale.stream_factor() * second.stream_factor
    balances, gaps = diagnosis.balances, [*_not_compared(matching), *gaps]
    relation = _relation(model, balances, diagnosis, links)
    differences = list(diagnosis.differences.values())
    if relation == "other-values":
        return WeightComparison(relation, matching, gaps=gaps)
    if relation == "rotated":
        reason = "a rotation changed them, so only the outputs can be compared with the reference"
        unchanged = [balance for balance in balances if balance.measured.error <= limits.error(balance.pair)]
        gaps.append(Skipped(counted(len(balances) - len(unchanged), "weight"), reason))
        balances, differences = unchanged, []
    elif relation == "retrained":
        differences = [
            difference
            for difference in differences
            if difference.cause in ("nibbles", "transposed", "zero-points", "copy")
        ]
    errors = []
    for balance in balances:
        pair, error = balance.pair, diagnosis.error(balance)
        errors.append(WeightError(pair.ours, error, as_stored.get(pair.ours, error), is_quantized(pair)))
    norm_inputs = {stream_factor, *rescale.norm_input_factors()}
    return WeightComparison(relation, matching, errors, differences, gaps, stream_factor, norm_inputs)


def _diagnose(
    pairs: Sequence[PartPair],
    links: Links,
    limits: ErrorLimits,
    reading: WeightReading,
    see: Callable[[PairMeasurement], None],
) -> tuple[Diagnosis, list[Skipped]]:
    """`see` is given each measurement while it still has the factors of its rows and columns."""
    gaps: list[Skipped] = []
    balances: list[Balance] = []
    with np.errstate(all="ignore"):
        for _, group in groupby(_measure_all(pairs, reading, gaps), key=lambda measured: _layer(measured.pair)):
            layer = list(group)
            for measured in layer:
                see(measured)
            balances += balance_layer(layer, links, limits)
        return Diagnosis(balances, links, limits), gaps


def _not_compared(matching: Matching) -> Iterator[Skipped]:
    for pair in matching.undecodable:
        if reason := pair.theirs.weight.skip_reason:
            yield Skipped(pair.ours.label, f"it was not compared, because the reference's cannot be decoded: {reason}")
    if weights := sorted({part.weight.name for part in matching.rearranged}, key=natural_key):
        reason = f"not compared with the reference, because {matching.converter} stores them in another form: "
        reason += some(weights)
        yield Skipped(counted(len(weights), "weight"), reason)
    if matching.added and not matching.is_theirs_whole:
        reason = "not compared, because the reference is only a part of a model, or lacks a shard"
        yield Skipped(counted(len(matching.added), "weight"), reason)
    if matching.lost and not matching.is_ours_whole:
        reason = "not found here, and this may be only a part of a model"
        yield Skipped(f"{counted(len(matching.lost), 'weight')} of the reference", reason)


def _has_same_shapes(matching: Matching) -> bool:
    ours, theirs = (Counter(part.shape for part in parts) for parts in (matching.added, matching.lost))
    return bool(ours) and ours == theirs and not matching.reshaped


def _layer(pair: PartPair) -> tuple[str, int]:
    place = pair.ours.weight.place
    return place.stack, -1 if place.layer is None else place.layer


def _measure_all(pairs: Sequence[PartPair], reading: WeightReading, gaps: list[Skipped]) -> Iterator[PairMeasurement]:
    banded = threading.Semaphore(_BANDED_AT_ONCE)

    def measure_batch(batch: list[PartPair]) -> list[PairMeasurement | Skipped]:
        in_bands = any(pair.ours.is_read_in_bands or pair.theirs.is_read_in_bands for pair in batch)
        with (
            banded if in_bands else nullcontext(),
            reading.ours.reader(span for pair in batch for span in pair.ours.spans()) as ours,
            reading.theirs.reader(span for pair in batch for span in pair.theirs.spans()) as theirs,
            np.errstate(all="ignore"),
        ):
            return [
                _measure_or_skip(pair, TensorReader(ours, advance), TensorReader(theirs, advance)) for pair in batch
            ]

    unread = [pair for pair in pairs if pair not in reading.measured]
    size = sum(span.end - span.begin for pair in unread for part in (pair.ours, pair.theirs) for span in part.spans())
    with reading.progress(size) as advance:
        fresh = chain.from_iterable(reading.executor.map(measure_batch, _batches(unread)))
        for pair in pairs:
            result = reading.measured.get(pair) or next(fresh)
            if isinstance(result, Skipped):
                gaps.append(result)
            elif math.isfinite(result.error + result.residual + result.factor):
                yield result
            else:
                reason = "it was not compared with the reference: one of them holds NaN, Inf or a huge value"
                gaps.append(Skipped(pair.ours.label, reason))


def _measure_or_skip(pair: PartPair, ours: TensorReader, theirs: TensorReader) -> PairMeasurement | Skipped:
    try:
        return measure(pair, ours, theirs)
    except Undecodable as problem:
        return Skipped(pair.ours.label, f"it was not compared with the reference: {problem}")


def _batches(pairs: Sequence[PartPair]) -> Iterator[list[PartPair]]:
    batch: list[PartPair] = []
    size = 0
    for pair in pairs:
        batch.append(pair)
        size += math.prod(pair.ours.shape)
        if size >= _BATCH_VALUES or len(batch) >= _BATCH_PAIRS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _relation(model: Model, balances: Sequence[Balance], diagnosis: Diagnosis, links: Links) -> Relation:
    uncertain = {balance for balance, difference in diagnosis.differences.items() if difference.cause in _UNCERTAIN}
    matrices = [balance for balance in balances if not balance.part.is_vector]
    if not uncertain.intersection(matrices):
        return "same"
    is_widespread = len(uncertain.intersection(matrices)) > max(len(matrices) / 2, 2)
    if model.quantization.is_rotated or (is_widespread and _looks_rotated(balances, links)):
        return "rotated"
    # An exporter that scrambles every matrix still copies the ones that it does not quantize.
    copied = [balance for balance in matrices if not is_quantized(balance.pair)]
    if any(balance not in uncertain for balance in copied):
        return "same"
    if is_widespread and median(balance.residual for balance in matrices) > UNRELATED:
        return "other-values"
    plain = [balance for balance in balances if not is_quantized(balance.pair)]
    changed = sum(balance.measured.error > 0 for balance in plain)
    return "retrained" if copied and changed > max(len(plain) / 2, 2) else "same"


def _looks_rotated(balances: Sequence[Balance], links: Links) -> bool:
    """The norms' gains were moved into the matrices, and the matrices that no norm feeds kept their lengths."""
    norms = [balance for balance in balances if balance.feeds and balance.part.is_vector]
    lengths = [balance.measured.growth for balance in balances if balance.weight in links.writers]
    if not (norms and lengths and all(balance.is_ones for balance in norms)) or all(
        balance.was_ones for balance in norms
    ):
        return False
    return median(abs(growth - 1) for growth in lengths) < _SAME_LENGTH
