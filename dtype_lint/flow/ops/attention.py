"""Softmax attention, and the bias by distance that T5 adds to its scores."""

import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from dtype_lint.flow.bounds.value import UNKNOWN, Value, unbounded
from dtype_lint.flow.graph import Node
from dtype_lint.flow.ops.activations import softmax
from dtype_lint.flow.ops.base import BoundContext, Op, Passes, RunContext, ScalingRule, Width, needed_head_size
from dtype_lint.flow.pattern.step import Count, Positive, TensorName, ValueName, listed
from dtype_lint.flow.rows import Rows, Tokens, require
from dtype_lint.numerics.formats import Array

# Heads and queries are taken a few at a time, so that a long prompt's scores stay under this many values.
_MAX_SCORES = 1 << 20


class ScoreBias(Op):
    """Biases for attention scores, with a row for each bucket of distances up to `max_distance`, as in T5."""

    takes_input = False
    gives_token_rows = False

    score_bias: TensorName
    max_distance: Count = 128

    @property
    def can_grow(self) -> bool:
        return False

    def tensor_names(self) -> list[str]:
        return [self.score_bias]

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        table = node.weights[0]
        require(len(table.shape) == 2, "it is not a matrix")
        return Rows(context.vector(table).reshape(table.shape), context.tokens)

    def for_distances(self, table: Array, distances: Array, *, causal: bool) -> Array:
        """`distances` is the query's position less the key's. Buckets are exact nearby, and then logarithmic."""
        count = len(table) if causal else len(table) // 2
        exact, far = count // 2, np.maximum(distances, 0) if causal else np.abs(distances)
        require(0 < exact < self.max_distance, f"{count} buckets cannot cover a distance of {self.max_distance}")
        steps_out = np.log(np.maximum(far, 1).astype(np.float32) / exact) / math.log(self.max_distance / exact)
        buckets = np.where(far < exact, far, np.minimum(exact + (steps_out * (count - exact)).astype(int), count - 1))
        bias: Array = table.T[:, buckets if causal else buckets + count * (distances < 0)]
        return bias


class Attention(Op):
    """Attention over `[queries, keys, values]`, in heads of `head_size`. Without keys it is bounded, and not run.
    `score_scale` is by default 1 / √head_size, and `cap` is a soft cap on the scores. It is `causal` by default. With a
    `window`, a token sees those that are fewer than so many positions away. `sinks` is a stored score for each head,
    which takes a share of the softmax. `add_to_scores` names a `score_bias`. On an image, a patch can be held to its
    own `tile`, a square of so many patches a side. Keys and values can have other rows than the queries, as an
    encoder's have. With `sees_whole_image`, the tokens of an image in a text also see its later ones. `summaries`
    names the value of a `compress` step: a token also sees each complete group of `summary_group` tokens in that, as
    key and as value."""

    attention: Annotated[list[ValueName], Meta(min_length=2, max_length=3)]
    head_size: Count | None = None
    score_scale: float | None = None
    causal: bool = True
    window: Count | None = None
    tile: Count | None = None
    sees_whole_image: bool = False
    cap: Positive | None = None
    sinks: TensorName | None = None
    add_to_scores: ValueName | None = None
    summaries: ValueName | None = None
    summary_group: Count = 1

    @property
    def can_grow(self) -> bool:
        return False

    @property
    def can_run(self) -> bool:
        return len(self.attention) == 3

    @property
    def mixes_tokens(self) -> bool:
        return True

    def operands(self) -> list[str]:
        return [*self.attention, *listed(self.summaries), *listed(self.add_to_scores)]

    def extra_names(self) -> dict[str, str | None]:
        return {"sinks": self.sinks}

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        if not self.can_run:
            return super().width(node, given)
        queries, keys, values = given[:3]
        if not (queries and keys and values):
            return None
        return Width(queries.size // max(keys.size, 1) * values.size, queries.keys if values.keys else ())

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The bound of the values, of which it is a weighted mean."""
        queries, keys, values = given[0].peak, given[1].peak, given[len(self.attention) - 1].peak
        if queries is None:
            return UNKNOWN
        if self.summaries and values is not None:
            further = given[len(self.attention)].peak
            values = np.maximum(values, further) if further is not None and further.size == values.size else None
        shared = values if keys is None else keys
        if values is None or shared is None or queries.size % shared.size:
            return unbounded(queries.size)
        # Several query heads can share each head of K and V.
        copies = queries.size // shared.size
        if copies == 1:
            return Value(values.copy())
        length = math.sqrt(copies) * float(np.linalg.norm(values))
        return Value(np.full(copies * values.size, values.max()), length=length)

    def check_rows(self, given: list[Rows]) -> None:
        queries, keys = (rows.tokens for rows in given[:2])
        super().check_rows(given[:1])
        super().check_rows(given[1:3])
        compares_places = self.causal or self.window or self.tile or self.add_to_scores
        is_paired = queries.spans == keys.spans if compares_places else len(queries.spans) == len(keys.spans)
        require(is_paired, "its inputs do not have a row for each of the same tokens")

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        head_size, sinks = needed_head_size(node, self.head_size), context.extras(node).get("sinks")
        last = node.inputs[-1]
        score_bias = last.op if self.add_to_scores and last and isinstance(last.op, ScoreBias) else None
        queries, keys = (rows.in_heads(head_size).transpose(1, 0, 2) for rows in given[:2])
        values, count = given[2].in_head_count(len(keys)).transpose(1, 0, 2), len(queries)
        require(count % len(keys) == 0, f"{count} query heads cannot share {len(keys)} key heads evenly")
        require(sinks is None or sinks.size == count, f"its sinks are not one for each of {count} heads")
        require(not score_bias or given[-1].width == count, f"its biases are not one for each of {count} heads")
        summaries = self._summary_heads(given, keys, values)
        key_head = np.arange(count) // (count // len(keys))
        output = np.empty((*queries.shape[:2], values.shape[2]), np.float32)
        largest = np.empty(queries.shape[:2], np.float32)
        for rows, span, distances in self._query_blocks(given[0].tokens, given[1].tokens):
            hidden = None
            if self.causal or self.window:
                hidden = (np.abs(distances) >= (self.window or math.inf)) | ((distances < 0) & self.causal)
                if self.sees_whole_image:
                    hidden &= ~(_in_one_image(given[0].tokens, rows) & (distances < 0))
            at_once, seen_keys, seen_values = max(_MAX_SCORES // distances.size, 1), keys[:, span], values[:, span]
            if summaries is not None and hidden is not None:
                ends = slice(self.summary_group - 1, None, self.summary_group)
                further = summaries[:, span][:, ends]
                seen_keys, seen_values = (np.concatenate((seen, further), axis=1) for seen in (seen_keys, seen_values))
                hidden = np.hstack((hidden, distances[:, ends] < 0))
            for heads in (slice(first, first + at_once) for first in range(0, count, at_once)):
                scores = queries[heads, rows] @ seen_keys[key_head[heads]].mT
                # The softmax absorbs a score of -Inf, unless a token has no other.
                best = scores.max(axis=-1)
                best_visible = best if hidden is None else scores.max(axis=-1, where=~hidden, initial=-np.inf)
                largest[heads, rows] = np.maximum(best, -best_visible)
                scores *= head_size**-0.5 if self.score_scale is None else self.score_scale
                if self.cap:
                    scores = self.cap * np.tanh(scores / self.cap)
                if score_bias:
                    scores += score_bias.for_distances(given[-1].values[:, heads], distances, causal=self.causal)
                if hidden is not None:
                    np.copyto(scores, -np.inf, where=hidden)
                shares = _shares(scores, None if sinks is None else sinks[heads])
                output[heads, rows] = shares @ seen_values[key_head[heads]]
        return replace(given[0], values=output.transpose(1, 0, 2).reshape(output.shape[1], -1), scores=largest.T)

    def _summary_heads(self, given: list[Rows], keys: Array, values: Array) -> Array | None:
        if not self.summaries:
            return None
        heads = given[3].in_heads(keys.shape[2]).transpose(1, 0, 2)
        require(heads.shape == keys.shape == values.shape, "its summaries are not like its keys and values")
        require(self.causal and not self.add_to_scores, "summaries need causal attention with no biases")
        return heads

    def scaling(self, node: Node) -> ScalingRule:
        if self.summaries:
            return super().scaling(node)
        *scored, values = node.inputs[: len(self.attention)]
        reason = f"dividing it would change the attention scores of {node.module}"
        return Passes([values], scored, reason, by_channel=True)

    def _query_blocks(self, queries: Tokens, keys: Tokens) -> Iterator[tuple[Array, Array | slice, Array]]:
        """The rows of some queries, those of the keys that they can see, and each query's position less each key's."""
        for sample, own, seen in zip(queries.samples, queries.spans, keys.spans, strict=True):
            rows = np.arange(own.start, own.stop)
            if self.tile:
                require(len(sample.grid) == 2 and not sample.leading, "it has tiles, and its input is no image")
                down, across = (range(self.tile, side, self.tile) for side in sample.grid)
                tiles = (
                    each for band in np.vsplit(rows.reshape(sample.grid), down) for each in np.hsplit(band, across)
                )
                for tile in map(np.ravel, tiles):
                    yield from ((part, tile, distances) for part, distances in _few_at_once(tile, tile.size))
            else:
                yield from ((part, seen, distances) for part, distances in _few_at_once(rows, seen.stop - seen.start))


def _few_at_once(rows: Array, keys: int) -> Iterator[tuple[Array, Array]]:
    at_once, positions = max(_MAX_SCORES // keys, 1), np.arange(max(rows.size, keys), dtype=np.int32)
    for first in range(0, rows.size, at_once):
        part = slice(first, min(first + at_once, rows.size))
        yield rows[part], np.subtract.outer(positions[part], positions[:keys])


def _in_one_image(tokens: Tokens, rows: Array) -> Array:
    """For these queries and each key of their input, whether both are features of an image."""
    sample = tokens.sample_at(rows[0])
    is_feature = np.zeros(sample.size, bool)
    if sample.media:
        is_feature[sample.media_at :][: len(sample.media.values)] = True
    return np.logical_and.outer(is_feature[tokens.positions[rows]], is_feature)


def _shares(scores: Array, sinks: Array | None) -> Array:
    if sinks is None:
        return softmax(scores)
    column = np.broadcast_to(sinks[:, None, None], (*scores.shape[:2], 1))
    return softmax(np.concatenate((scores, column), axis=-1))[..., :-1]
