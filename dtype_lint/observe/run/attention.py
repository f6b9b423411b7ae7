"""The steps that mix tokens: rotary positions, softmax attention, and the delta rule with its convolution."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dtype_lint.flow.pattern import steps
from dtype_lint.flow.rope import Rotation
from dtype_lint.flow.rows import Rows, require
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.run.activations import sigmoid, softmax, softplus

# Heads and queries are taken a few at a time, so that a long prompt's scores stay under this many values.
_MAX_SCORES = 1 << 20


class Buckets(NamedTuple):
    """A bias for each head, by the distance between two tokens: exact nearby, and logarithmic further away."""

    table: Array
    max_distance: int

    def bias(self, distances: Array, heads: slice, *, causal: bool) -> Array:
        """`distances` is the query's position less the key's."""
        count = len(self.table) if causal else len(self.table) // 2
        exact, far = count // 2, np.maximum(distances, 0) if causal else np.abs(distances)
        require(0 < exact < self.max_distance, f"{count} buckets cannot cover a distance of {self.max_distance}")
        steps_out = np.log(np.maximum(far, 1).astype(np.float32) / exact) / math.log(self.max_distance / exact)
        buckets = np.where(far < exact, far, np.minimum(exact + (steps_out * (count - exact)).astype(int), count - 1))
        bias: Array = self.table[:, heads].T[:, buckets if causal else buckets + count * (distances < 0)]
        return bias


def rotate(step: steps.Rope, rotation: Rotation, given: Rows, head_size: int) -> Array:
    heads, pairs = given.in_heads(head_size).copy(), rotation.frequencies.size
    require(0 < 2 * pairs <= head_size, f"{2 * pairs} values cannot be rotated in a head of {head_size}")
    angles = np.outer(given.tokens.positions + float(step.first), rotation.frequencies)[:, None]
    cosine, sine = (np.float32(rotation.factor) * each(angles).astype(np.float32) for each in (np.cos, np.sin))
    turned = heads[..., -2 * pairs :] if step.last else heads[..., : 2 * pairs]
    first, second = (
        (turned[..., ::2], turned[..., 1::2]) if step.interleaved else (turned[..., :pairs], turned[..., pairs:])
    )
    first[...], second[...] = first * cosine - second * sine, second * cosine + first * sine
    return heads.reshape(len(heads), -1)


def attend(
    step: steps.Attention, given: list[Rows], head_size: int, sinks: Array | None, buckets: Buckets | None
) -> tuple[Array, Array]:
    """The output, and for each token and head the largest score before it is scaled."""
    queries, keys = (each.in_heads(head_size).transpose(1, 0, 2) for each in given[:2])
    values, count = given[2].in_head_count(len(keys)).transpose(1, 0, 2), len(queries)
    require(count % len(keys) == 0, f"{count} query heads cannot share {len(keys)} key heads evenly")
    require(sinks is None or sinks.size == count, f"its sinks are not one for each of {count} heads")
    require(not buckets or buckets.table.shape[1:] == (count,), f"its biases are not one for each of {count} heads")
    key_head = np.arange(count) // (count // len(keys))
    output = np.empty((*queries.shape[:2], values.shape[2]), np.float32)
    largest = np.empty(queries.shape[:2], np.float32)
    for span, rows, distances in _query_blocks(given[0].tokens.spans):
        hidden = (np.abs(distances) >= (step.window or math.inf)) | ((distances < 0) & step.causal)
        at_once = max(_MAX_SCORES // distances.size, 1)
        for heads in (slice(first, first + at_once) for first in range(0, count, at_once)):
            scores = queries[heads, rows] @ keys[key_head[heads], span].mT
            # The softmax absorbs a score of -Inf, unless a token has no other.
            largest[heads, rows] = np.maximum(scores.max(axis=-1), -scores.max(axis=-1, where=~hidden, initial=-np.inf))
            scores *= head_size**-0.5 if step.score_scale is None else step.score_scale
            if step.cap:
                scores = step.cap * np.tanh(scores / step.cap)
            if buckets:
                scores += buckets.bias(distances, heads, causal=step.causal)
            np.copyto(scores, -np.inf, where=hidden)
            output[heads, rows] = (
                _shares(scores, None if sinks is None else sinks[heads]) @ values[key_head[heads], span]
            )
    return output.transpose(1, 0, 2).reshape(output.shape[1], -1), largest.T


def _query_blocks(spans: list[slice]) -> Iterator[tuple[slice, slice, Array]]:
    """The rows of an input, those of some of its queries, and each such query's position less each key's."""
    for span in spans:
        positions = np.arange(span.stop - span.start, dtype=np.int32)
        at_once = max(_MAX_SCORES // positions.size, 1)
        for first in range(0, positions.size, at_once):
            rows = slice(span.start + first, min(span.start + first + at_once, span.stop))
            yield span, rows, np.subtract.outer(positions[first : first + at_once], positions)


def _shares(scores: Array, sinks: Array | None) -> Array:
    if sinks is None:
        return softmax(scores)
    column = np.broadcast_to(sinks[:, None, None], (*scores.shape[:2], 1))
    return softmax(np.concatenate((scores, column), axis=-1))[..., :-1]


def convolve(given: Rows, kernel: Array) -> Array:
    require(0 < given.width <= kernel.size and kernel.size % given.width == 0, "its kernel does not fit its input")
    taps = kernel.reshape(given.width, -1)
    output = np.zeros_like(given.values)
    for back in range(taps.shape[1]):
        rows = np.flatnonzero(given.tokens.positions >= back)
        output[rows] += given.values[rows - back] * taps[:, -1 - back]
    return output


def delta_rule(given: list[Rows], head_size: int, decay_rate: Array, decay_bias: Array) -> Array:
    """Each head keeps a matrix that maps keys to values. It decays, and each token corrects it for its key."""
    count = decay_rate.size
    queries, keys = (_unit_length(each.in_heads(head_size)) for each in given[:2])
    values = given[2].in_head_count(count)
    require(
        queries.shape == keys.shape
        and count % keys.shape[1] == 0
        and decay_bias.size == given[3].width == given[4].width == count,
        f"its queries, keys and gates are not all for {count} heads",
    )
    queries, keys = (np.repeat(each, count // each.shape[1], axis=1) for each in (queries / math.sqrt(head_size), keys))
    decay = np.exp(-np.exp(decay_rate) * softplus(given[3].values + decay_bias))
    strength = sigmoid(given[4].values)
    output = np.empty_like(values)
    for span in given[0].tokens.spans:
        memory = np.zeros((count, head_size, values.shape[2]), np.float32)
        for row in range(span.start, span.stop):
            memory *= decay[row, :, None, None]
            correction = (values[row, :, None] - keys[row, :, None] @ memory) * strength[row, :, None, None]
            memory += keys[row, :, :, None] * correction
            output[row] = (queries[row, :, None] @ memory)[:, 0]
    return output.reshape(len(output), -1)


def _unit_length(heads: Array) -> Array:
    scaled: Array = heads / np.sqrt(np.square(heads).sum(axis=-1, keepdims=True) + 1e-6)
    return scaled
