"""The bound of each value of a flow.

A flow is evaluated twice. The first time, before the scan, every measure is zero, and the purpose is to learn
which ones the scan must gather. So what an op requests may depend on shapes and gains, but not on results.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np

from dtype_lint.flow.bounds.value import MAX_VECTOR, UNKNOWN, Value
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.numerics.formats import Array
from dtype_lint.scan.measure import Measure, Measured, Wanted
from dtype_lint.weights.weight import Weight


def vectors_needed(instance: Instance) -> Iterator[Weight]:
    """The small tensors that must be read before the scan."""
    for node in instance.nodes:
        # The scan measures the bias of a linear layer along with its matrix.
        tensors = node.extras.values() if node.op.streams_weights else node.all_weights
        yield from (weight for weight in tensors if math.prod(weight.shape) <= MAX_VECTOR)


def wanted_measures(instances: Sequence[Instance], vectors: Mapping[Weight, Array]) -> dict[Weight, list[Wanted]]:
    """What the scan must measure of each weight."""
    wanted: dict[Weight, list[Wanted]] = {}
    for instance in instances:
        for weight, measure in Evaluation(instance, vectors).wanted():
            wanted.setdefault(weight, []).append(measure)
    return wanted


class Evaluation:
    """With no `measured`, it only finds out what to measure: see `wanted`. Ops use it as their `BoundContext`."""

    def __init__(
        self, instance: Instance, vectors: Mapping[Weight, Array], measured: Mapping[Hashable, Measured] | None = None
    ) -> None:
        self.instance = instance
        self._vectors = vectors
        self._measured = measured
        self._wanted: list[tuple[Weight, Wanted]] = []

    def wanted(self) -> list[tuple[Weight, Wanted]]:
        for _ in self.values():
            pass
        return self._wanted

    def owner(self, node: Node, channel: int) -> Weight:
        """Which of a node's experts has the largest bound in this channel."""
        measured = (self._measured or {}).get((self.instance.key, node.index, "rows"))
        return node.weights[measured.owners[channel] if measured else 0]

    def values(self) -> Iterator[tuple[Node, Value]]:
        nodes = self.instance.nodes
        last_use = {source: node for node in nodes for source in node.inputs}
        live: dict[Node | None, Value] = {}
        for node in nodes:
            given = [live.get(source, UNKNOWN) for source in node.inputs]
            with np.errstate(all="ignore"):
                value = UNKNOWN if node.missing else node.op.bound(node, given, self)
            if value.peak is not None:
                value.peak[np.isnan(value.peak)] = np.inf
            if node in last_use:
                live[node] = value
            for source in node.inputs:
                if last_use[source] is node:
                    live.pop(source, None)
            yield node, value

    def measure(self, node: Node, purpose: str, weights: list[Weight], make: Callable[[], Measure]) -> Array:
        key = (self.instance.key, node.index, purpose)
        if self._measured is not None:
            return self._measured[key].statistics
        measure = make()
        self._wanted += [(weight, Wanted(key, measure, position)) for position, weight in enumerate(weights)]
        return np.zeros(measure.shape)

    def vector(self, weights: Sequence[Weight]) -> Array | None:
        return self._vectors.get(weights[0]) if len(weights) == 1 else None
