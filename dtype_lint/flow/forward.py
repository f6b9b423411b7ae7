"""One forward pass of a flow over some inputs, step by step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from dtype_lint.flow import ops
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.rows import CannotRun, DoesNotFit, Rows, Tokens, require
from dtype_lint.numerics.formats import Array
from dtype_lint.scan.product import Product
from dtype_lint.scan.stream import WeightStream
from dtype_lint.weights.weight import Weight


class Computed(NamedTuple):
    node: Node
    inputs: list[Rows]
    output: Rows


def runnable_nodes(instance: Instance, *, with_language_head: bool) -> list[Node]:
    """Those whose value can be worked out from token ids."""
    known: dict[Node | None, None] = {}
    for node in instance.nodes:
        is_unwanted_head = isinstance(node.op, ops.Affine) and node.op.predicts and not with_language_head
        can_run = node.op.can_run and not isinstance(node.op, ops.Input) and not is_unwanted_head
        if can_run and all(source in known for source in node.inputs):
            known[node] = None
    return [node for node in known if node]


def reading_order(nodes: Sequence[Node]) -> list[list[Weight]]:
    """The matrices that a pass over these nodes multiplies, in the groups that it reads together."""
    return [[weight for node in stage for weight in node.weights] for stage in _stages(nodes)]


def _stages(nodes: Sequence[Node]) -> list[dict[Node, ops.Affine]]:
    """Linear layers that take the same value, as Q, K and V do, form one stage."""
    stages: list[dict[Node, ops.Affine]] = []
    by_input: dict[Node | None, dict[Node, ops.Affine]] = {}
    for node in nodes:
        if isinstance(node.op, ops.Affine):
            stage = by_input.get(node.inputs[0])
            if not stage or any(other.layer != node.layer or node.weights[0] in other.weights[:1] for other in stage):
                stage = by_input[node.inputs[0]] = {}
                stages.append(stage)
            stage[node] = node.op
    return stages


class Forward:
    """Its public methods are what ops can use: see `RunContext`."""

    def __init__(
        self,
        instance: Instance,
        nodes: Sequence[Node],
        vectors: Mapping[Weight, Array],
        stream: WeightStream,
        tokens: Tokens,
        whole_logits: int,
        input_rows: Array | None = None,
    ) -> None:
        """Logits are kept whole for the first `whole_logits` tokens."""
        self.instance = instance
        self.tokens = tokens
        self.input_rows = input_rows
        self._nodes = nodes
        self._vectors = vectors
        self._stream = stream
        self._whole_logits = whole_logits
        self._stage_of = {node: stage for stage in _stages(nodes) for node in stage}
        self._multiplied: dict[Node, Rows] = {}

    def __iter__(self) -> Iterator[Computed]:
        last_use = {source: node for node in self._nodes for source in node.inputs}
        live: dict[Node | None, Rows] = {}
        for node in self._nodes:
            given = [live[source] for source in node.inputs]
            output = self._compute(node, given)
            if node in last_use:
                live[node] = output
            for source in node.inputs:
                if last_use[source] == node:
                    live.pop(source, None)
            yield Computed(node, given, output)

    def _compute(self, node: Node, given: list[Rows]) -> Rows:
        try:
            node.op.check_rows(given)
            return node.op.run(node, given, self)
        except DoesNotFit as problem:
            raise CannotRun(f"{node.label} does not fit the config or the other tensors: {problem}") from None

    def vector(self, weight: Weight, width: int | None = None) -> Array:
        if weight not in self._vectors:
            raise CannotRun(f"{weight.name} is quantized or very large, where a small float tensor is expected")
        vector = self._vectors[weight]
        require(width is None or vector.size in (1, width), f"{weight.name} has {vector.size} values for {width}")
        return vector

    def bias(self, node: Node, width: int) -> Array | float:
        return self.vector(node.biases[0], width) if node.biases else 0.0

    def extras(self, node: Node) -> dict[str, Array]:
        return {option: self.vector(weight) for option, weight in node.extras.items()}

    def table_rows(self, table: Weight, ids: Array) -> Array:
        return self._stream.rows(table, ids)

    def linear(self, node: Node, given: Rows) -> Rows:
        if node not in self._multiplied:
            self._multiply_stage(self._stage_of[node], given)
        return self._multiplied.pop(node)

    def _multiply_stage(self, stage: dict[Node, ops.Affine], given: Rows) -> None:
        is_long = len(given.values) > self._whole_logits + 2
        whole_rows: dict[Node, int | None] = {}
        wanted: dict[Weight, Product] = {}
        for node, op in stage.items():
            whole_rows[node] = self._whole_logits if is_long and op.predicts and not node.transposed else None
            wanted.update(op.products(node, given, whole_rows[node]))
        products = self._stream.multiply(wanted)
        for node, op in stage.items():
            values = op.assemble(node, products, self.vector)
            self._multiplied[node] = replace(given, values=values, whole_rows=whole_rows[node], scores=None)
