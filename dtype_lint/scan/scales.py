"""Every value of one scale tensor, sorted into the ways that a scale can be wrong."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from dtype_lint.numerics.formats import E4M3, FP32, Array, FloatFormat
from dtype_lint.numerics.kernels.searches import magnitude_range
from dtype_lint.scan.values import Offenders, merge_offenders
from dtype_lint.weights.weight import Scale

ValueKind = Literal["nan", "inf", "zero", "negative", "denormal", "tiny"]
ScaleFault = ValueKind | tuple[Literal["overflow", "underflow"], FloatFormat]


@dataclass(slots=True)
class ScaleTally:
    scale: Scale
    # The range of the magnitudes that are finite and normal.
    low: float = math.inf
    high: float = 0.0
    faults: dict[ScaleFault, Offenders] | None = None
    # Only for block scales in E4M3: how many there are of each subnormal value and, if any, the sum of all squares.
    subnormals: Counter[float] | None = None
    squares: float = field(default=0.0, compare=False)

    def add(self, offset: int, values: Array, formats: Sequence[FloatFormat], tiny: float) -> None:
        low, high, signs = magnitude_range(values)
        if self.scale.role == "weight" and self.scale.dtype == "F8_E4M3":
            self._add_block_scales(values, low)
        floor = max(tiny, FP32.min_normal, *(format.flush_edge for format in formats))
        ceiling = min(format.overflow_edge for format in (FP32, *formats))
        if self.scale.may_be_any_number:
            if not low <= high < ceiling:
                suspects = np.flatnonzero(~(np.abs(values) < ceiling))
                self._sort(offset + suspects, values[suspects], formats, tiny)
            return
        if not floor < low <= high < ceiling:
            magnitudes = np.abs(values)
            is_ordinary = (magnitudes > floor) & (magnitudes < ceiling)
            suspects = np.flatnonzero(~is_ordinary | (values < 0))
            self._sort(offset + suspects, values[suspects], formats, tiny)
            low, high, _ = magnitude_range(values[np.isfinite(values) & (magnitudes >= FP32.min_normal)])
        elif signs:
            worst = int(values.argmin())
            self._offenders("negative").add(signs, float(values[worst]), offset + worst)
        self.low, self.high = min(self.low, low), max(self.high, high)

    def merge(self, other: "ScaleTally") -> None:
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.squares += other.squares
        if other.subnormals:
            self.subnormals = other.subnormals + (self.subnormals or Counter())
        if other.faults:
            self.faults = self.faults or {}
            merge_offenders(self.faults, other.faults)

    def fault(self, kind: ScaleFault) -> Offenders | None:
        return self.faults.get(kind) if self.faults else None

    def count(self, *kinds: ValueKind) -> int:
        return sum(offenders.count for kind in kinds if (offenders := self.fault(kind)))

    def stays_normal(self, factor: float) -> bool:
        """Whether it can be multiplied by this, and get no new E4M3 subnormal. The Marlin kernel loses those."""
        return self.scale.dtype != "F8_E4M3" or factor >= 1 or self.low * factor >= E4M3.min_normal

    def _add_block_scales(self, values: Array, low: float) -> None:
        self.squares += float(np.vdot(values, values))
        if low < E4M3.min_normal:
            small, counts = np.unique(values[(values > 0) & (values < E4M3.min_normal)], return_counts=True)
            self.subnormals = self.subnormals or Counter()
            self.subnormals.update(dict(zip(small.tolist(), counts.tolist(), strict=True)))

    def _offenders(self, kind: ScaleFault) -> Offenders:
        self.faults = self.faults or {}
        return self.faults.setdefault(kind, Offenders())

    def _sort(self, places: Array, values: Array, formats: Sequence[FloatFormat], tiny: float) -> None:
        magnitudes = np.abs(values)
        normal = np.isfinite(values) & (magnitudes >= FP32.min_normal)
        masks: dict[ScaleFault, Array] = {
            "nan": np.isnan(values),
            "inf": np.isinf(values),
            "zero": values == 0,
            "negative": np.isfinite(values) & (values < 0),
            "denormal": (magnitudes > 0) & (magnitudes < FP32.min_normal),
            "tiny": normal & (magnitudes <= tiny),
        }
        for format in formats:
            masks["overflow", format] = normal & (magnitudes >= format.overflow_edge)
            masks["underflow", format] = normal & (magnitudes <= format.flush_edge)
        for kind, mask in masks.items():
            if count := int(np.count_nonzero(mask)):
                worst = int(np.where(mask, np.nan_to_num(magnitudes, nan=1.0), -1).argmax())
                self._offenders(kind).add(count, float(values[worst]), int(places[worst]))
