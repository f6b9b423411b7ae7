"""The factor on each weight that divides some values of a flow and keeps its outputs.

`fix` multiplies the weights by these factors, and --reference allows for them.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from dtype_lint.flow import ops
from dtype_lint.flow.beyond_pattern import UnknownTower, draft_ends, tower_outputs
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.ops.base import Absorbs, Undoes
from dtype_lint.flow.ops.linear import linear_shape
from dtype_lint.flow.scaling import ScaleGroup, Scaling
from dtype_lint.knowledge.anatomy import anatomy, ends_in
from dtype_lint.results.repairs import Stripes
from dtype_lint.weights.ends import has_language_head, is_tied
from dtype_lint.weights.weight import Weight


class Factor(NamedTuple):
    value: float
    # For some of a fused layer's outputs. The axis is the weight's own.
    stripes: Stripes | None = None
    # What a norm adds to this gain.
    offset: float = 0.0


class Edge(NamedTuple):
    """Where a tower's features enter a text model."""

    # A rescale of the tower in which nothing else is divided, and its step that gives the features.
    tower: "Rescale"
    feed: Node
    entry: Node


class Rescale:
    def __init__(
        self, instance: Instance, has_separate_rows: Callable[[Node], bool], *, frees_feeds: bool = False
    ) -> None:
        self.instance = instance
        self.scaling = Scaling(instance, _used_nodes(instance), has_separate_rows, frees_feeds=frees_feeds)
        self.edges = list(self._edges(has_separate_rows))
        for edge in self.edges:
            if reason := edge.tower.scaling.group(edge.feed).fixed_by:
                self.scaling.fix(edge.entry, f"a tower's features enter the residual stream, and {reason}")
        self.chosen: dict[ScaleGroup, float] = {}
        # The weights of towers that have no pattern, whose features stand in for an embedding's rows.
        self.towers: dict[Node, list[Weight]] = {}
        # A tied head is divided along with its embedding, so its input is multiplied: that group, and the embedding's.
        self.tied: dict[ScaleGroup, ScaleGroup] = {}
        embeddings = list(filter(_reads_tokens, self.scaling.nodes))
        for node in embeddings:
            assert isinstance(node.op, ops.Embedding)
            try:
                self.towers[node] = tower_outputs(instance) if node.op.can_be_replaced(instance) else []
            except UnknownTower as reason:
                self.scaling.fix(node, str(reason))
        self.heads = [node for node in self.scaling.nodes if _is_language_head(node)]
        has_tower = bool(self.edges) or any(self.towers.get(node) != [] for node in embeddings)
        for head in self.heads:
            if other := _other_head(instance, head, has_tower=has_tower):
                self.scaling.fix(head.inputs[0], f"{other.module} may read it too")
            if embeddings and head.inputs[0] and _is_tied_head(instance, head, embeddings[0]):
                self._tie(head, head.inputs[0], embeddings[0], other)

    def _edges(self, has_separate_rows: Callable[[Node], bool]) -> Iterator[Edge]:
        entries = {node.op.after_layer: node for node in self.scaling.nodes if isinstance(node.op, ops.Features)}
        for feeder in self.instance.fed_by if entries else ():
            tower = Rescale(feeder, has_separate_rows, frees_feeds=True)
            for node in tower.scaling.nodes:
                if isinstance(node.op, ops.Feed) and node.op.after_layer in entries:
                    yield Edge(tower, node, entries[node.op.after_layer])

    def unused_tied_head_divisor(self) -> float:
        """How many times smaller the logits of a tied head become, in a model that is taken to be used without it."""
        embedding = next(filter(_reads_tokens, self.scaling.nodes), None)
        unused = (node for node in self.instance.nodes if node not in self.scaling)
        is_affected = embedding and any(_is_tied_head(self.instance, node, embedding) for node in unused)
        return self.of(embedding) if is_affected else 1.0

    def _tie(self, head: Node, source: Node, embedding: Node, other: Weight | None) -> None:
        group, table = self.scaling.group(source), self.scaling.group(embedding)
        if other:
            reason = f"{head.module} is tied to {embedding.module}, and making up for that would change {other.module}"
            self.scaling.fix(embedding, reason)
        elif group.fixed_by or group == table:
            self.scaling.fix(embedding, f"{head.module} is tied to {embedding.module}, and nothing can make up for it")
        else:
            self.tied[group] = table
            self.scaling.fix(source, f"it is the input of {head.module}, which is tied to {embedding.module}")

    def of(self, node: Node | None) -> float:
        if node is None:
            return 1.0
        group = self.scaling.group(node)
        return 1 / self.chosen.get(self.tied[group], 1.0) if group in self.tied else self.chosen.get(group, 1.0)

    def factors(self) -> dict[Weight, list[Factor]]:
        """Each list covers the whole of its weight."""
        factors: dict[Weight, list[Factor]] = {}
        for node in self.scaling.nodes:
            factors |= self._factors(node)
        return factors | self._draft_factors() | self.tower_factors()

    def tower_factors(self) -> dict[Weight, list[Factor]]:
        """Those that divide the features of its towers. Any that a tower's own rescale has come on top of them."""
        for tower, feed, entry in self.edges:
            tower.chosen[tower.scaling.group(feed)] = self.of(entry)
        by_tower = (tower.factors() for tower in dict.fromkeys(edge.tower for edge in self.edges))
        return {
            weight: parts
            for factors in by_tower
            for weight, parts in factors.items()
            if any(factor.value != 1 for factor in parts)
        }

    def _draft_factors(self) -> dict[Weight, list[Factor]]:
        """A draft layer uses the model's embedding and head, or copies of them, and has a final norm of its own."""
        draft = draft_ends(self.instance)
        factors: dict[Weight, list[Factor]] = {}
        if embedding := next(filter(_reads_tokens, self.scaling.nodes), None):
            factors |= {weight: [Factor(1 / self.of(embedding))] for weight in draft.embeddings}
        for source in (source for head in self.heads if (source := head.inputs[0])):
            offset = source.op.gain_offset if isinstance(source.op, ops.Norm) else 0
            factors |= {weight: [Factor(1 / self.of(source), offset=offset)] for weight in draft.final_norms}
            factors |= {weight: [Factor(self.of(source))] for weight in draft.heads}
        return factors

    def _factors(self, node: Node) -> dict[Weight, list[Factor]]:
        match node.op.scaling(node):
            case Absorbs(offset) if node.op.has_weight:
                factor = 1 / self.of(node)
                gains = {weight: [Factor(factor, offset=offset)] for weight in node.weights}
                return gains | {weight: [Factor(factor)] for weight in (*node.biases, *self.towers.get(node, ()))}
            case Undoes() if isinstance(node.op, ops.Standardize) and not node.missing:
                given = self.of(node.inputs[0])
                return {node.weights[0]: [Factor(1 / given)], node.extras["times"]: [Factor(given / self.of(node))]}
            case Undoes():
                undo = self.of(node.inputs[0])
                matrices = {weight: self._by_output(node, output_axis(node, weight), undo) for weight in node.weights}
                return matrices | {bias: self._by_output(node, len(bias.shape) - 1, 1) for bias in node.biases}
        return {}

    def _by_output(self, node: Node, axis: int, times: float) -> list[Factor]:
        parts = self.parts(node, axis) if node in self.scaling.fused else {node: None}
        factors = [Factor(times / self.of(part), stripes) for part, stripes in parts.items()]
        return factors if len({factor.value for factor in factors}) > 1 else [Factor(factors[0].value)]

    def parts(self, node: Node, axis: int) -> dict[Node, Stripes | None]:
        parts, shape = self.scaling.fused[node], linear_shape(node.weights[0], node.transposed)
        assert shape is not None
        assert isinstance(parts[0].op, ops.Split)
        sizes = parts[0].op.part_sizes(shape[0]) or []
        return {
            part: Stripes(axis, sum(sizes), sum(sizes[: part.part]), sum(sizes[: part.part + 1])) if sizes else None
            for part in parts
        }


def _used_nodes(instance: Instance) -> list[Node]:
    """Without a language head that the model's class does not have, so that its last hidden state is an output."""
    left_out: set[Node | None] = {node for node in instance.nodes if node.is_unused}
    if not has_language_head(instance.model.component):
        for node in instance.nodes:
            is_head = isinstance(node.op, ops.Affine) and node.op.tied_to
            if is_head or not left_out.isdisjoint(node.inputs):
                left_out.add(node)
    return [node for node in instance.nodes if node not in left_out]


def _reads_tokens(node: Node) -> bool:
    return isinstance(node.op, ops.Embedding) and node.op.of in ("tokens", "decoder_tokens")


def _is_language_head(node: Node) -> bool:
    return isinstance(node.op, ops.Affine) and bool(node.op.tied_to or node.op.predicts)


def _is_tied_head(instance: Instance, node: Node, embedding: Node) -> bool:
    if not (isinstance(node.op, ops.Affine) and node.op.tied_to):
        return False
    return is_tied(instance.model.component) is not False or not set(node.weights).isdisjoint(embedding.weights)


def _other_head(instance: Instance, head: Node, *, has_tower: bool) -> Weight | None:
    """A weight outside the pattern that may depend on the size of the head's input, as a value head does."""
    draft = draft_ends(instance)
    if draft.weights and not draft.final_norms:
        return draft.weights[0]
    model, widths = instance.model, {weight.shape[-1] for weight in head.weights}
    ends = model.ends
    known = {*instance.weights, *ends.heads, *ends.embeddings, *draft.weights}
    stacks = {weight.place.stack for weight in instance.weights} - {""}
    for weight in model.weights:
        is_outside = weight not in known and weight.place.stack not in stacks
        if is_outside and len(weight.shape) == 2 and weight.shape[1] in widths:
            # A tower has matrices of that width too, and can have a head of its own, further down in its name.
            outermost = model.local(weight.module).partition(".")[0]
            if not has_tower or ends_in(outermost, anatomy().task_heads):
                return weight
    return None


def output_axis(node: Node, weight: Weight) -> int:
    return len(weight.shape) - 1 if node.transposed else int(bool(weight.experts))
