"""A value of a run: one row for each token, or for each pair of a token and an expert."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from dtype_lint.numerics.formats import Array


class CannotRun(Exception):
    """The checkpoint or its config does not allow the run to go on. The message says why."""


class DoesNotFit(Exception):
    """A step cannot be done with the shapes or settings that it has. `Forward` adds which step it is."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise DoesNotFit(otherwise)


@dataclass(frozen=True)
class Sample:
    label: str
    ids: tuple[int, ...]
    # The positions whose token a working language model predicts well.
    scored: range = range(0)
    # Whether it was written by the chat template.
    is_chat: bool = False
    # For a pair of texts, the type of each token.
    segments: tuple[int, ...] = ()
    # For a piece of a longer input, the position of its first token there.
    start: int = 0
    # For an image or a sound, the number of positions along each axis. Its rows go through the last axis first.
    grid: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grid or (len(self.ids),)

    def on_grid(self, grid: tuple[int, ...]) -> "Sample":
        """The same image or sound, with a row for each position of this grid."""
        return replace(self, ids=(0,) * math.prod(grid), grid=grid)

    def cut(self, most: int) -> "Sample":
        """Its start, of which nothing is scored."""
        return Sample(self.label, self.ids[:most], segments=self.segments[:most])


@dataclass(frozen=True)
class Tokens:
    """Several inputs, one after the other."""

    samples: Sequence[Sample]
    # A decoder reads the same tokens as its encoder, shifted by one, after this one.
    decoder_start: int | None = None

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate((len(sample.ids) for sample in self.samples), initial=0))]

    @cached_property
    def ids(self) -> Array:
        start = self.decoder_start
        return np.concatenate([sample.ids if start is None else (start, *sample.ids[:-1]) for sample in self.samples])

    @cached_property
    def positions(self) -> Array:
        return np.concatenate([sample.start + np.arange(len(sample.ids)) for sample in self.samples])

    @cached_property
    def segments(self) -> Array:
        return np.concatenate([sample.segments or (0,) * len(sample.ids) for sample in self.samples])

    def part(self, rows: slice) -> "Tokens":
        """Some rows, for steps that take each token by itself."""
        pieces = []
        for sample, span in zip(self.samples, self.spans, strict=True):
            first = max(span.start, rows.start)
            if ids := self.ids[first : min(span.stop, rows.stop)].tolist():
                pieces.append(Sample(sample.label, tuple(ids), is_chat=sample.is_chat, start=first - span.start))
        return Tokens(pieces)

    def sample_at(self, row: int) -> Sample:
        return next(sample for sample, span in zip(self.samples, self.spans, strict=True) if row < span.stop)


@dataclass(frozen=True)
class Routing:
    """The pairs of a token and an expert, sorted by expert."""

    token_rows: Array
    weights: Array
    by_expert: list[slice]


@dataclass(frozen=True)
class Rows:
    values: Array
    tokens: Tokens
    routing: Routing | None = None
    # All the logits of a long input would not fit in memory, so only those of this many tokens are kept.
    # Two further rows hold each channel's highest and lowest logit over the remaining tokens.
    whole_rows: int | None = None
    # For the output of attention: each token's largest score in each head, before it is scaled.
    scores: Array | None = None

    def holding(self, values: Array) -> "Rows":
        return replace(self, values=values.astype(np.float32, copy=False), scores=None)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def in_heads(self, size: int) -> Array:
        require(0 < size <= self.width and self.width % size == 0, f"{self.width} values do not form groups of {size}")
        return self.values.reshape(len(self.values), -1, size)

    def in_head_count(self, count: int) -> Array:
        require(count and self.width % count == 0, f"{self.width} values cannot be shared among {count} heads")
        return self.in_heads(self.width // count)
