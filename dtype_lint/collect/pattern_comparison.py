"""Comparing what a pattern computes with what transformers computed in the probe."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from dtype_lint.flow import ops
from dtype_lint.flow.bounds.evaluation import Evaluation
from dtype_lint.flow.graph import Node
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.sketch import Sketches, difference


class Mismatch(NamedTuple):
    module: str
    # "input" or "output".
    side: str
    # The relative difference, or else the measured peak that passed `bound`.
    value: float
    bound: float | None = None


class Comparison(NamedTuple):
    # What was compared: the values of a run, or only the bounds. None if nothing could be.
    of: Literal["values", "bounds"] | None
    modules: int = 0
    mismatch: Mismatch | None = None


def compare(run: Sketches, bounds: Evaluation | None, probe: Observation, tolerance: float) -> Comparison:
    if probe.is_stand_in:
        return Comparison(None)
    differences = dict(_differences(run, probe.sketches))
    limits = _bounds_at_modules(bounds) if bounds else {}
    peaks = {key: probe.step_peaks[key] for key in limits if key in probe.step_peaks}
    mismatches = [Mismatch(*key, apart) for key, apart in differences.items() if apart > tolerance]
    mismatches += [
        Mismatch(*key, peak, limits[key]) for key, peak in peaks.items() if peak > limits[key] * (1 + tolerance)
    ]
    modules = {module for module, _ in differences or peaks}
    return Comparison(
        "values" if differences else "bounds" if peaks else None, len(modules), next(iter(mismatches), None)
    )


def _differences(run: Sketches, reference: Sketches) -> Iterator[tuple[tuple[str, str], float]]:
    for key, ours in run.items():
        theirs = reference.get(key)
        if theirs is not None and theirs.shape == ours.shape:
            if not (np.isfinite(ours).all() or np.isfinite(theirs).all()):
                return  # Both are past the range of float32 from here on.
            yield key, difference(ours.astype(np.float64), theirs.astype(np.float64))


def _bounds_at_modules(evaluation: Evaluation) -> dict[tuple[str, str], float]:
    """Inputs count too, because a norm hides from its output any factor that the pattern left out before it."""
    peaks: dict[Node | None, float] = {}
    bounds: dict[tuple[str, str], float] = {}
    for node, value in evaluation.values():
        is_bounded = value.peak is not None and value.statistics is None
        peaks[node] = float(value.peak.max()) if value.peak is not None and is_bounded else np.inf
        if isinstance(node.op, ops.Affine | ops.Norm) and node.op.has_weight:
            for side, peak in (("input", peaks.get(node.inputs[0], np.inf)), ("output", peaks[node])):
                bounds[node.module, side] = max(peak, bounds.get((node.module, side), 0))
    return {key: bound for key, bound in bounds.items() if bound < np.inf}
