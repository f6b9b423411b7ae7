"""One forward pass of a flow over some inputs, step by step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple, Protocol

from msgspec import Struct, field
from msgspec.structs import replace

from dtype_lint.flow import ops
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.ops.base import Item
from dtype_lint.flow.rounding import Rounder
from dtype_lint.flow.rows import CannotRun, DoesNotFit, Rows, Tokens, require
from dtype_lint.flow.serving import UNROUNDED_SERVING, Serving
from dtype_lint.numerics.formats import Array
from dtype_lint.scan.product import Product
from dtype_lint.scan.stream import WeightStream
from dtype_lint.weights.weight import Weight


class Meter(Protocol):
    def measure(self, rounder: Rounder, values: Array, rounded: Array) -> bool:
        """Record what a static scale did to these values, and say whether it may have done harm."""


class Copy(Struct, eq=False):
    """One copy of the tokens, on its way through a flow."""

    serving: Serving = UNROUNDED_SERVING
    meter: Meter | None = None
    # False for a copy that only measures what its serving's scales would do.
    rounds: bool = True
    # The values that later steps need. Those that it starts with stand for steps that were run before.
    live: dict[Node | None, Rows] = field(default_factory=dict)
    # For each route, the experts that are given some tokens whether or not the router chooses them.
    experts_to_try: Mapping[Node, Sequence[int]] = field(default_factory=dict)
    # For a copy that only shares the reading of the weights: its own tokens, and the step after which it leaves.
    tokens: Tokens | None = None
    last: Node | None = None

    @property
    def is_as_served(self) -> bool:
        return self.rounds or not self.serving.rounds

    @property
    def is_unrounded(self) -> bool:
        return not (self.rounds and self.serving.rounds)


class Computed(NamedTuple):
    node: Node
    # Before any rounding.
    inputs: list[Rows]
    output: Rows
    copy: Copy


def runnable_nodes(instance: Instance, *, with_language_head: bool) -> list[Node]:
    """Those whose value can be worked out from token ids, an image or a sound."""
    known: dict[Node | None, None] = {}
    for node in instance.nodes:
        is_unwanted_head = isinstance(node.op, ops.Affine) and node.op.predicts and not with_language_head
        can_run = node.op.can_run and not (isinstance(node.op, ops.Input) or is_unwanted_head or node.is_unused)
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
        if isinstance(node.op, ops.Convolution):
            stages.append({node: node.op})
        elif isinstance(node.op, ops.Affine):
            stage = by_input.get(node.inputs[0])
            if not stage or any(other.layer != node.layer or node.weights[0] in other.weights[:1] for other in stage):
                stage = by_input[node.inputs[0]] = {}
                stages.append(stage)
            stage[node] = node.op
    return stages


class Forward:
    """Several copies of the tokens can go through at once, each rounded in its own way, for one reading of the weights.

    It yields each step once for each copy. Its public methods are what ops can use: see `RunContext`.
    """

    def __init__(
        self,
        instance: Instance,
        nodes: Sequence[Node],
        vectors: Mapping[Weight, Array],
        stream: WeightStream,
        tokens: Tokens,
        whole_logits: int,
        input_rows: Array | None = None,
        copies: Sequence[Copy] = (),
    ) -> None:
        """Logits are kept whole for the first `whole_logits` tokens. With no `copies`, there is one, unrounded."""
        self.instance = instance
        self._tokens = tokens
        self.input_rows = input_rows
        self._nodes = nodes
        self._vectors = vectors
        self._stream = stream
        self._whole_logits = whole_logits
        self._copies = list(copies) or [Copy()]
        self._stage_of = {node: stage for stage in _stages(nodes) for node in stage}
        # The outputs of a stage, by its nodes and for each copy. A copy that splits off later takes them over.
        self._multiplied: dict[Node, dict[Copy, Rows]] = {}
        # The weight of the latest convolution, which each copy needs.
        self._kernel: dict[Node, Array] = {}
        self._current = self._copies[0]
        # Layers that share keys and values read them from the cache of the first.
        self._cache_of = {node.inputs[1]: node.module for node in reversed(nodes) if isinstance(node.op, ops.Attention)}

    @property
    def tokens(self) -> Tokens:
        return self._current.tokens or self._tokens

    def __iter__(self) -> Iterator[Computed]:
        last_use = {source: node for node in self._nodes for source in node.inputs}
        for node in self._nodes:
            # Rounding can add a copy to the list, which then gets its own turn.
            for copy in self._copies:
                self._current = copy
                given = [copy.live[source] for source in node.inputs]
                output = self._compute(node, given)
                if node in last_use:
                    copy.live[node] = output
                yield Computed(node, given, output, copy)
            for source in node.inputs:
                if last_use[source] == node:
                    for copy in self._copies:
                        copy.live.pop(source, None)
            self._copies = [copy for copy in self._copies if copy.last is not node]

    def _compute(self, node: Node, given: list[Rows]) -> Rows:
        try:
            node.op.check_rows(given)
            return node.op.run(node, self._as_cached(node, given), self)
        except DoesNotFit as problem:
            raise CannotRun(f"{node.label} does not fit the config or the other tensors: {problem}") from None

    def _as_cached(self, node: Node, given: list[Rows]) -> list[Rows]:
        """The inputs of a step, as they come out of an FP8 cache."""
        copy, serving = self._current, self._current.serving
        if not serving.cached:
            return given
        rounders: list[Rounder | None] = []
        if isinstance(node.op, ops.Join) and serving.is_latent(node.module):
            rounders = [None, serving.in_attention(node.module, "k")]
        elif isinstance(node.op, ops.Attention) and node.op.causal and not serving.is_latent(node.module):
            cache = self._cache_of[node.inputs[1]]
            rounders = [serving.in_attention(*place) for place in ((node.module, "q"), (cache, "k"), (cache, "v"))]
        return [
            rows.holding(self._rounded(copy, [rounder], rows.values)) if rounder else rows
            for rows, rounder in zip_longest(given, rounders[: len(given)])
        ]

    def _rounded(self, copy: Copy, rounders: Sequence[Rounder], values: Array) -> Array:
        for rounder in rounders:
            meter = copy.meter if rounder.rounding.static else None
            if not (copy.rounds or meter):
                continue
            rounded = rounder.round(values)
            if meter and meter.measure(rounder, values, rounded) and copy.rounds:
                self._split(copy)
            values = rounded if copy.rounds else values
        return values

    def _split(self, copy: Copy) -> None:
        """A scale that does not fit spoils what every later one sees. So an unrounded copy measures from here on."""
        unrounded = Copy(copy.serving, copy.meter, rounds=False, live=dict(copy.live))
        copy.meter = None
        self._copies.append(unrounded)
        for outputs in self._multiplied.values():
            if copy in outputs:
                outputs[unrounded] = outputs[copy]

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

    def experts_to_try(self, node: Node) -> Sequence[int]:
        return self._current.experts_to_try.get(node, ())

    def table_rows(self, table: Weight, ids: Array) -> Array:
        return self._stream.rows(table, ids)

    def table(self, table: Weight, start: int, stop: int) -> Array:
        return self._stream.stretch(table, start, stop)

    def linear(self, node: Node, given: Rows) -> Rows:
        if node not in self._multiplied:
            self._multiply_stage(self._stage_of[node], node.inputs[0])
        return self._multiplied[node].pop(self._current)

    def matrix(self, node: Node) -> Array:
        if node not in self._kernel:
            self._kernel = {node: self._stream.matrix(node.weights[0])}
        return self._kernel[node]

    def in_threads(self, work: Callable[[Item], None], items: Sequence[Item]) -> None:
        self._stream.in_threads(work, items)

    def _multiply_stage(self, stage: dict[Node, ops.Affine], source: Node | None) -> None:
        is_long = len(self._current.live[source].values) > self._whole_logits + 2
        whole_rows = {
            node: self._whole_logits if is_long and op.predicts and not node.transposed else None
            for node, op in stage.items()
        }
        wanted = [self._products(copy, stage, copy.live[source], whole_rows) for copy in self._copies]
        products = self._stream.multiply(wanted)
        del wanted  # The rounded inputs would take memory while the outputs are assembled.
        for node, op in stage.items():
            self._multiplied[node] = {
                copy: replace(
                    copy.live[source],
                    values=op.assemble(node, outputs, self.vector),
                    whole_rows=whole_rows[node],
                    scores=None,
                )
                for copy, outputs in zip(self._copies, products, strict=True)
            }

    def _products(
        self, copy: Copy, stage: dict[Node, ops.Affine], given: Rows, whole_rows: Mapping[Node, int | None]
    ) -> dict[Weight, Product]:
        products: dict[Weight, Product] = {}
        # Fused layers, and the experts of one layer, share their rounding.
        rounded: dict[tuple[Rounder, ...], Rows] = {}
        for node, op in stage.items():
            by_weight = [tuple(copy.serving.before_linear(weight)) for weight in node.weights]
            if len(set(by_weight)) == 1 and not op.first_token:
                if (rounders := by_weight[0]) not in rounded:
                    rounded[rounders] = given.holding(self._rounded(copy, rounders, given.values))
                products.update(op.products(node, rounded[rounders], whole_rows[node]))
                continue
            for (weight, product), rounders in zip(op.products(node, given, whole_rows[node]), by_weight, strict=True):
                inputs = tuple(self._rounded(copy, rounders, values) for values in product.inputs)
                products[weight] = replace(product, inputs=inputs)
        for weight in products.keys() & copy.serving.weights.keys():
            products[weight] = replace(products[weight], quantized_to=copy.serving.weights[weight])
        return products
