"""Measured activations against the range that their stored scales allow."""

import math
from collections.abc import Mapping

import torch

from dtype_lint.numerics.formats import E4M3, NVFP4_BLOCK, VANISHING_RATIO
from dtype_lint.observe.observation import ScaleFit
from dtype_lint.observe.probe.loading.sources import Source
from dtype_lint.scan.tally import WeightScan
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.scheme import Format
from dtype_lint.weights.weight import Weight


class Calibration:
    def __init__(self, model: Model, scans: Mapping[Weight, WeightScan], *, fp8_cache: bool) -> None:
        self.fits: dict[tuple[str, str], ScaleFit] = {}
        self._model = model
        self._scans = scans
        self._fp8_cache = fp8_cache

    def see_input(self, source: Source, values: torch.Tensor) -> None:
        for weight in source.weights:
            if fit := self._fit(weight, "input", weight.module, "input"):
                _accumulate(
                    fit,
                    values,
                    NVFP4_BLOCK if weight.format is Format.NVFP4 else 1,
                    vanishes=not weight.scales[0].integer,
                )

    def see_cache(self, attention: str, kind: str, values: torch.Tensor, *, is_cached: bool) -> None:
        """`kind` is k or v, as they enter attention: after RoPE, which is what engines cache."""
        names = (f"{attention}.{kind}_scale", f"{attention}.{kind}_proj.{kind}_scale", f"{attention}.kv_scale")
        weight = next(filter(None, map(self._model.by_name.get, names)), None)
        fit = weight and self._fit(weight, "kv", attention, kind)
        if weight is None and self._fp8_cache and is_cached:
            fit = self.fits.setdefault((attention, kind), ScaleFit(attention, None, kind, 1.0, E4M3.max))
        if fit:
            _accumulate(fit, values, 1, vanishes=True)

    def _fit(self, weight: Weight, role: str, module: str, kind: str) -> ScaleFit | None:
        if (module, kind) not in self.fits:
            tally = self._scans[weight].tally(role) if weight in self._scans else None
            if tally is None or not tally.high or not (tally.scale.used or (role == "kv" and self._fp8_cache)):
                return None
            # If each head or expert has its own scale, take the widest, so that a fault is never overstated.
            scale = tally.scale
            stored = tally.low if scale.divides else tally.high
            self.fits[module, kind] = ScaleFit(
                module, scale.tensor.name, kind, stored, scale.multiplier(stored) * scale.code_max
            )
        return self.fits[module, kind]


def _accumulate(fit: ScaleFit, values: torch.Tensor, block: int, *, vanishes: bool) -> None:
    magnitudes = values.abs().reshape(-1, block if values.shape[-1] % block == 0 else 1)
    peak = float(magnitudes.max()) if magnitudes.numel() else math.nan
    if not math.isfinite(peak):
        return
    fit.amax = max(fit.amax, peak)
    fit.energy += _energy(magnitudes)
    if peak > fit.implied_amax:
        fit.clipped += _energy((magnitudes - fit.implied_amax).clamp_(min=0))
    if vanishes:
        fit.vanished += _energy(magnitudes[magnitudes.amax(1) <= min(fit.implied_amax / VANISHING_RATIO, peak)])


def _energy(values: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(values)) ** 2
