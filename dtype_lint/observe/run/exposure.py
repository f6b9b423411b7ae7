"""How much of an error in each linear layer would reach the residual stream, judged from a run's activations."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dtype_lint.flow import ops
from dtype_lint.flow.forward import Computed
from dtype_lint.flow.graph import Node
from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.quantizers import fake_quantize
from dtype_lint.numerics.targets import Target
from dtype_lint.observe.observation import Exposure
from dtype_lint.observe.run.residual import residual_sums

# Quantizing inputs is slow, so only about this many rows of each are tried.
_MAX_ROWS = 128


class _InputEnergies(NamedTuple):
    """Sums of squares, for each of the rows that were tried."""

    rows: Array
    energy: Array
    rounding: dict[Target, Array]
    peak_over_rms: float


class _WaitingLinear(NamedTuple):
    inputs: _InputEnergies
    tokens: Array
    output_energy: Array
    outputs: int


class ExposureMeter:
    """An error counts by its share of the layer's output, times the branch's share of the stream."""

    def __init__(self, nodes: Sequence[Node], targets: Sequence[Target]) -> None:
        self.exposures: dict[int, Exposure] = {}
        self._targets = targets
        self._sums = residual_sums(nodes)
        self._wanted = {linear for branch in self._sums.values() for linear in branch.linears}
        # Quantizers leave convolutions alone.
        self._wanted -= {node for node in nodes if isinstance(node.op, ops.Convolution)}
        self._waiting: dict[Node, _WaitingLinear] = {}
        self._inputs: dict[Node | None, _InputEnergies] = {}

    def see(self, computed: Computed) -> None:
        node, output = computed.node, computed.output
        if isinstance(node.op, ops.Affine) and node in self._wanted:
            if node.inputs[0] not in self._inputs:
                self._inputs[node.inputs[0]] = self._measure(computed.inputs[0].values)
            inputs = self._inputs[node.inputs[0]]
            tokens = output.routing.token_rows[inputs.rows] if output.routing else inputs.rows
            self._waiting[node] = _WaitingLinear(
                inputs, tokens, _energy(output.values[inputs.rows]), output.values.shape[1]
            )
        elif branch := self._sums.get(node):
            before, after = computed.inputs[branch.stream].values, output.values
            share = _energy(after - before) / np.maximum(_energy(after), _energy(before))
            for linear in filter(self._wanted.__contains__, branch.linears):
                self.exposures[linear.index] = _exposure(self._waiting.pop(linear), share)
            self._inputs.clear()

    def _measure(self, values: Array) -> _InputEnergies:
        # The largest input of the run stands in for the one that calibration would find.
        peak = float(np.abs(values).max())
        rows = np.sort(np.random.default_rng(0).permutation(len(values))[:_MAX_ROWS])
        tried, amax = values[rows], np.full(rows.size, peak)
        energy = _energy(tried)
        rounding = {target: _energy(fake_quantize(tried, target, amax) - tried) for target in self._targets}
        return _InputEnergies(rows, energy, rounding, _finite(peak / np.sqrt(np.median(energy) / values.shape[1])))


def _exposure(linear: _WaitingLinear, branch_share: Array) -> Exposure:
    inputs = linear.inputs
    reach = np.nan_to_num(branch_share[linear.tokens] * linear.outputs / linear.output_energy, posinf=0)
    return Exposure(
        to_weight_error=_finite(np.mean(reach * inputs.energy)),
        to_input_error={target: _finite(np.mean(reach * lost)) for target, lost in inputs.rounding.items()},
        input_error={
            target: _finite(np.sqrt(np.mean(np.nan_to_num(lost / inputs.energy))))
            for target, lost in inputs.rounding.items()
        },
        input_peak_over_rms=inputs.peak_over_rms,
    )


def _energy(values: Array) -> Array:
    energy: Array = np.einsum("ij,ij->i", values, values, dtype=np.float64)
    return energy


def _finite(value: float) -> float:
    return float(value) if np.isfinite(value) else 0.0
