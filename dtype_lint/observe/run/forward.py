"""One forward pass of a flow over some inputs, step by step."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from dtype_lint.flow import rearrange
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.pattern import steps
from dtype_lint.flow.rope import rotation
from dtype_lint.flow.rows import DoesNotFit, Rows, Tokens, require
from dtype_lint.flow.shapes import part_sizes
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.run import attention, experts, linear
from dtype_lint.observe.run.activations import activate
from dtype_lint.observe.run.result import CannotRun
from dtype_lint.scan.stream import WeightStream
from dtype_lint.weights.weight import Weight


class Computed(NamedTuple):
    node: Node
    inputs: list[Rows]
    output: Rows
    # For attention: each token's largest score in each head, before scaling.
    scores: Rows | None


def runnable_nodes(instance: Instance, *, with_language_head: bool) -> list[Node]:
    """Those whose value can be worked out from token ids."""
    known: dict[Node | None, None] = {}
    for node in instance.nodes:
        step = node.step
        if isinstance(step, steps.Input | steps.Standardize):
            continue
        if isinstance(step, steps.Attention) and len(step.attention) < 3:
            continue
        if isinstance(step, steps.Affine) and step.predicts and not with_language_head:
            continue
        if all(source in known for source in node.inputs):
            known[node] = None
    return [node for node in known if node]


class Forward:
    def __init__(
        self,
        instance: Instance,
        nodes: Sequence[Node],
        vectors: Mapping[Weight, Array],
        stream: WeightStream,
        tokens: Tokens,
        kept: int,
        input_rows: Array | None = None,
    ) -> None:
        """Logits are kept whole for the first `kept` tokens. An `input` step gives `input_rows`, one for each token."""
        self._input_rows = input_rows
        self._instance = instance
        self._nodes = nodes
        self._vectors = vectors
        self._stream = stream
        self._tokens = tokens
        self._kept = kept
        self._stages = {node: stage for stage in linear.stages(nodes) for node in stage}
        self._ready: dict[Node, Rows] = {}

    def __iter__(self) -> Iterator[Computed]:
        last_use = {source: node for node in self._nodes for source in node.inputs}
        live: dict[Node | None, Rows] = {}
        for node in self._nodes:
            given = [live[source] for source in node.inputs]
            scores = None
            try:
                _require_same_rows(node, given)
                if isinstance(node.step, steps.Attention):
                    output, scores = self._attend(node, node.step, given)
                else:
                    output = self._compute(node, given)
            except DoesNotFit as problem:
                raise CannotRun(f"{node.label} does not fit the config or the other tensors: {problem}") from None
            if node in last_use:
                live[node] = output
            for source in node.inputs:
                if last_use[source] == node:
                    live.pop(source, None)
            yield Computed(node, given, output, scores)

    def _compute(self, node: Node, given: list[Rows]) -> Rows:
        values, widths = [each.values for each in given], [each.width for each in given]
        match node.step:
            case steps.Input() if self._input_rows is not None:
                return Rows(self._input_rows, self._tokens)
            case steps.Embedding() as step:
                return self._look_up(node.weights[0], step)
            case steps.ScoreBias():
                require(len(node.weights[0].shape) == 2, "it is not a matrix")
                return Rows(self._vector(node.weights[0]).reshape(node.weights[0].shape), self._tokens)
            case steps.Affine():
                return self._multiply(node, given[0])
            case steps.Route() as step:
                return experts.route(step, given[0], values[1], self._extras(node))
            case steps.Mix():
                return experts.mix(given[0])
            case steps.Either() as step:
                require(step.chosen < len(given), f"it has no value number {step.chosen}")
                return given[step.chosen]
            case steps.RmsNorm() | steps.LayerNorm() as step:
                result = self._normalize(node, step, given[0])
            case steps.Activation() as step:
                result = activate(step, values[0])
            case steps.Scale() as step:
                result = values[0] * self._factor(node, step, widths[0])
            case steps.Split() as step:
                sizes = part_sizes(step, widths[0], self._instance.settings)
                if sizes is None:
                    raise CannotRun(f"{node.label} cannot be split as the config says")
                result = rearrange.take_part(values[0], sizes, node.part)
            case steps.Join() as step:
                require(rearrange.can_join(widths, step.sizes), f"{widths} values do not form pieces of {step.sizes}")
                result = rearrange.join(values, step.sizes)
            case steps.Rope() as step:
                size = _head_size(node, step.head_size)
                result = attention.rotate(step, rotation(step, self._instance.settings, size), given[0], size)
            case steps.Convolve():
                result = attention.convolve(given[0], self._vector(node.weights[0])) + self._bias(node, widths[0])
            case steps.DeltaRule() as step:
                result = attention.delta_rule(given, _head_size(node, step.head_size), **self._extras(node))
            case steps.Add() | steps.Multiply() as step:
                require(len(set(widths) - {1}) <= 1, f"its inputs have the widths {widths}")
                result = reduce(np.add if isinstance(step, steps.Add) else np.multiply, values)
        return given[0].holding(result)

    def _vector(self, weight: Weight, width: int | None = None) -> Array:
        """A small tensor, flattened. With `width`, it has a value for each of so many channels, or one for all."""
        if weight not in self._vectors:
            raise CannotRun(f"{weight.name} is quantized or very large, where a small float tensor is expected")
        vector = self._vectors[weight]
        require(width is None or vector.size in (1, width), f"{weight.name} has {vector.size} values for {width}")
        return vector

    def _extras(self, node: Node) -> dict[str, Array]:
        return {option: self._vector(weight) for option, weight in node.extras.items()}

    def _bias(self, node: Node, width: int) -> Array | float:
        return self._vector(node.companions[0], width) if node.companions else 0.0

    def _look_up(self, table: Weight, step: steps.Embedding) -> Rows:
        tokens = Tokens(self._tokens.samples, step.first) if step.of == "decoder_tokens" else self._tokens
        has_rows = len(table.shape) == 2 and table.shape[1] and 0 <= step.first < table.shape[0]
        if has_rows:
            # A model with one type of token, as RoBERTa is, is not told which text of a pair a token is from.
            others = {"positions": tokens.positions + step.first, "segments": tokens.segments * (table.shape[0] > 1)}
            ids = others.get(step.of, tokens.ids)
        if not has_rows or ids.max() >= table.shape[0]:
            raise CannotRun(f"{table.name} has no row for each of the {step.of.replace('_', ' ')}")
        return Rows(self._stream.rows(table, ids), tokens)

    def _multiply(self, node: Node, given: Rows) -> Rows:
        if node not in self._ready:
            stage = self._stages[node]
            kept = {each: self._logits_kept(each, given) for each in stage}
            outputs = self._stream.multiply(
                dict(pair for each in stage for pair in linear.products(each, given, kept[each]))
            )
            self._ready |= {each: linear.assemble(each, given, outputs, self._vector, kept[each]) for each in stage}
        return self._ready.pop(node)

    def _logits_kept(self, node: Node, given: Rows) -> int | None:
        is_head = isinstance(node.step, steps.Affine) and node.step.predicts and not node.transposed
        return self._kept if is_head and len(given.values) > self._kept + 2 else None

    def _normalize(self, node: Node, step: steps.RmsNorm | steps.LayerNorm, given: Rows) -> Array:
        size = step.size or (self._vector(node.weights[0]).size if node.weights else given.width)
        groups = given.in_heads(size)
        if isinstance(step, steps.LayerNorm):
            groups = groups - groups.mean(axis=-1, keepdims=True)
        groups = groups / np.sqrt(np.square(groups).mean(axis=-1, keepdims=True) + step.epsilon)
        if node.weights and not node.is_anonymous:
            groups = groups * (self._vector(node.weights[0], size) + step.gain_offset) + self._bias(node, size)
        normalized: Array = groups.reshape(len(groups), -1)
        return normalized

    def _factor(self, node: Node, step: steps.Scale, width: int) -> Array | float:
        if step.by_largest:
            raise CannotRun("`by_largest` gives a bound, and no real value")
        if node.weights:
            return self._vector(node.weights[0], width)
        require(width, "its input is empty")
        return float(width ** steps.WIDTH_POWERS[step.scale]) if isinstance(step.scale, str) else step.scale

    def _attend(self, node: Node, step: steps.Attention, given: list[Rows]) -> tuple[Rows, Rows]:
        table = node.inputs[-1]
        buckets = None
        if step.add_to_scores and table and isinstance(table.step, steps.ScoreBias):
            buckets = attention.Buckets(given[-1].values, table.step.max_distance)
        size = _head_size(node, step.head_size)
        output, scores = attention.attend(step, given, size, self._extras(node).get("sinks"), buckets)
        return given[0].holding(output), given[0].holding(scores)


def _require_same_rows(node: Node, given: list[Rows]) -> None:
    """A pattern can mix up values that have a row for each token with those that have one for each chosen expert."""
    step = node.step
    if isinstance(step, steps.Mix | steps.Either):
        return
    counts = {len(rows.values) for rows in (given[:3] if isinstance(step, steps.Attention) else given)}
    mixes_tokens = isinstance(step, steps.Attention | steps.Rope | steps.Convolve | steps.DeltaRule | steps.Route)
    if mixes_tokens or (isinstance(step, steps.Affine) and step.first_token):
        counts.add(given[0].tokens.ids.size)
    require(len(counts) <= 1, "its inputs do not have a row for each of the same tokens")


def _head_size(node: Node, size: int | None) -> int:
    if size is None:
        raise CannotRun(f"the pattern gives no head_size for {node.label}")
    return size
