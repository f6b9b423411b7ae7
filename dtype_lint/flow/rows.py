"""A value of a run: one row for each token, for each pair of a token and an expert, or for each place on a grid."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from dtype_lint.numerics.formats import Array


class CannotRun(Exception):
    """The checkpoint or its config does not allow the run to go on. The message says why."""


class DoesNotFit(Exception):
    """A step cannot be done with the shapes or settings that it has. `Forward` adds which step it is."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise DoesNotFit(otherwise)


# The height and width of an image in patches, or the frames of a sound.
Grid = tuple[int, ...]


class Media(Struct, frozen=True, eq=False):
    """An image, a sound or the features that a part made of one, with a row for each place on its grid."""

    values: Array
    grid: Grid
    # False if it was made smaller than the model would ever get it. What it shows must be confirmed on a whole one.
    is_whole: bool = True
    # Further features, by the number of the layer after which they are added.
    later: dict[int, Array] = field(default_factory=dict)


class Sample(Struct, frozen=True):
    label: str
    ids: tuple[int, ...] = ()
    # The positions whose token a working language model predicts well.
    scored: range = range(0)
    # Whether it was written by the chat template.
    is_chat: bool = False
    # For a pair of texts, the type of each token.
    segments: tuple[int, ...] = ()
    # For a piece of a longer input, the position of its first token there.
    start: int = 0
    # What a part starts from, or for a text model the features that replace its tokens from `media_at` on.
    media: Media | None = None
    media_at: int = 0
    # Set where the rows are places and not tokens. So many `leading` rows, such as a class token, come before them.
    grid: Grid = ()
    leading: int = 0

    @property
    def size(self) -> int:
        return self.leading + math.prod(self.grid) if self.grid else len(self.ids)

    @property
    def shape(self) -> Grid:
        return self.grid or (len(self.ids),)

    def on_grid(self, grid: Grid, leading: int = 0) -> "Sample":
        return Sample(self.label, grid=grid, leading=leading)

    def cut(self, most: int) -> "Sample":
        """Its start, of which nothing is scored."""
        return Sample(self.label, self.ids[:most], segments=self.segments[:most])


class Tokens(Struct, frozen=True, dict=True):
    """Several inputs, one after the other."""

    samples: Sequence[Sample]
    # A decoder reads the same tokens as its encoder, shifted by one, after this one.
    decoder_start: int | None = None

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(accumulate((sample.size for sample in self.samples), initial=0))]

    @cached_property
    def ids(self) -> Array:
        start = self.decoder_start
        if self.samples[0].grid:
            return np.zeros(self.spans[-1].stop, np.int8)
        return np.concatenate([sample.ids if start is None else (start, *sample.ids[:-1]) for sample in self.samples])

    @cached_property
    def positions(self) -> Array:
        return np.concatenate([sample.start + np.arange(sample.size) for sample in self.samples])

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

    def on_grids(self, change: Callable[[Grid], Grid] = lambda grid: grid, *, leading: int = 0) -> "Tokens":
        """The same inputs after a step that changes their number of rows."""
        return Tokens([sample.on_grid(change(sample.shape), leading) for sample in self.samples])

    def sample_at(self, row: int) -> Sample:
        return next(sample for sample, span in zip(self.samples, self.spans, strict=True) if row < span.stop)


class Routing(Struct, frozen=True):
    """The pairs of a token and an expert, sorted by expert."""

    token_rows: Array
    weights: Array
    by_expert: list[slice]


class Rows(Struct, frozen=True):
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

    def by_sample(self) -> Iterator[tuple[Sample, Array]]:
        return zip(self.tokens.samples, (self.values[span] for span in self.tokens.spans), strict=True)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def in_heads(self, size: int) -> Array:
        require(0 < size <= self.width and self.width % size == 0, f"{self.width} values do not form groups of {size}")
        return self.values.reshape(len(self.values), -1, size)

    def in_head_count(self, count: int) -> Array:
        require(count and self.width % count == 0, f"{self.width} values cannot be shared among {count} heads")
        return self.in_heads(self.width // count)
