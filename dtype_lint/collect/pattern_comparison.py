"""Comparing what a pattern computes with what transformers computed in the probe."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from dtype_lint.flow import ops
from dtype_lint.flow.bounds.evaluation import Evaluation
from dtype_lint.flow.graph import Node
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.sketch import Side, Sketches, difference


class PatternMismatch(NamedTuple):
    module: str
    side: Side
    # Without a bound, the relative difference between the two engines. With one, the probe's peak that passed it.
    value: float
    bound: float | None = None


class PatternComparison(NamedTuple):
    # What was compared: the values of a run, or only the bounds. None if nothing could be.
    of: Literal["values", "bounds"] | None
    modules: int = 0
    mismatch: PatternMismatch | None = None


def compare(run: Sketches, bounds: Evaluation | None, probe: Observation, tolerance: float) -> PatternComparison:
    if probe.is_stand_in:
        return PatternComparison(None)
    differences = dict(_differences(run, probe.sketches))
    limits = _bounds_at_modules(bounds) if bounds else {}
    peaks = {key: probe.step_peaks[key] for key in limits if key in probe.step_peaks}
    mismatches = [PatternMismatch(*key, apart) for key, apart in differences.items() if apart > tolerance]
    mismatches += [
        PatternMismatch(*key, peak, limits[key]) for key, peak in peaks.items() if peak > limits[key] * (1 + tolerance)
    ]
    modules = {module for module, _ in differences or peaks}
    if not modules:
        return PatternComparison(None)
    return PatternComparison("values" if differences else "bounds", len(modules), next(iter(mismatches), None))


def _differences(run: Sketches, reference: Sketches) -> Iterator[tuple[tuple[str, Side], float]]:
    for key, ours in run.items():
        theirs = reference.get(key)
        if theirs is not None and theirs.shape == ours.shape:
            if not (np.isfinite(ours).all() or np.isfinite(theirs).all()):
                return  # Both are past the range of float32 from here on.
            yield key, difference(ours.astype(np.float64), theirs.astype(np.float64))


def _bounds_at_modules(evaluation: Evaluation) -> dict[tuple[str, Side], float]:
    """Inputs count too, because a norm hides from its output any factor that the pattern left out before it."""
    peaks: dict[Node | None, float] = {}
    bounds: dict[tuple[str, Side], float] = {}
    for node, value in evaluation.values():
        # A value with statistics has only an estimate, which a measured peak may pass.
        peaks[node] = float(value.peak.max()) if value.peak is not None and value.statistics is None else np.inf
        if isinstance(node.op, ops.Affine | ops.Norm) and node.op.has_weight:
            sides: dict[Side, float] = {"input": peaks.get(node.inputs[0], np.inf), "output": peaks[node]}
            for side, peak in sides.items():
                bounds[node.module, side] = max(peak, bounds.get((node.module, side), 0))
    return {key: bound for key, bound in bounds.items() if bound < np.inf}
