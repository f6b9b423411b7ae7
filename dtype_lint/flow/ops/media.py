"""Where images and sounds enter a part, and where one part's features enter another."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from dtype_lint.flow.bounds.images import processor_pixels
from dtype_lint.flow.bounds.value import Pixels, Value, unbounded
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.ops.base import BoundContext, Op, Passes, RunContext, ScalingRule, Width
from dtype_lint.flow.pattern.step import Count, ValueName
from dtype_lint.flow.rows import Rows, Sample, Tokens, require

_Side = Annotated[int, Meta(gt=0, le=1 << 12)]


class MediaInput(Op, kw_only=True):
    """It starts a part. `observe/media/` makes its samples, and reports count them by its `noun`."""

    takes_input = False

    @property
    def can_grow(self) -> bool:
        return False

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        samples = context.tokens.samples
        media = [sample.media for sample in samples if sample.media]
        places = [Sample(sample.label, grid=each.grid) for sample, each in zip(samples, media, strict=True)]
        return Rows(np.concatenate([each.values for each in media], dtype=np.float32), Tokens(places))


class Image(MediaInput):
    """An RGB image, usually of this side in pixels, with a row for each square of `patch` pixels. A row has all its red
    first, unless `colour_innermost`, and holds so many `frames` of a video. The sides in patches are a `multiple` of
    this number. Pixels are normalized as the processor's config says, or else lie in this `range`. `resize` is how the
    processor fits an image: to a `fixed` size, into `tiles` of that size, within an `area`, within a `longest_edge`, or
    to `fill` a number of patches. With the first two, only a model that takes `any_size` accepts a smaller one.
    `cost_per_patch` is the multiply-adds of the whole part, where the sizes of its matrices do not give them."""

    noun = "image"

    image: _Side
    patch: _Side = 1
    multiple: _Side = 1
    frames: Annotated[int, Meta(gt=0, le=16)] = 1
    colour_innermost: bool = False
    range: Annotated[list[float], Meta(min_length=2, max_length=2)] | None = None
    resize: Literal["fixed", "tiles", "area", "longest_edge", "fill"] = "fixed"
    any_size: bool = False
    cost_per_patch: Count | None = None

    @property
    def accepts_smaller(self) -> bool:
        return self.any_size or self.resize not in ("fixed", "tiles")

    def pixels(self, instance: Instance) -> Pixels:
        if self.range:
            return Pixels((self.range[0],), (self.range[1],), colour_innermost=self.colour_innermost)
        return processor_pixels(instance.model.component, colour_innermost=self.colour_innermost)

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        return Width(3 * self.frames * self.patch**2)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The range of the pixels."""
        return Value(pixels=self.pixels(context.instance))


class Feed(Op):
    """Marks a named value as one that the model returns, or that this part hands on to another. With `after_layer`, a
    text model adds it to its residual stream after the layer of that number."""

    feed: ValueName
    after_layer: int | None = None

    @property
    def can_grow(self) -> bool:
        return False

    @property
    def description(self) -> str:
        return self.feed.replace("_", " ")

    def operands(self) -> list[str]:
        return [self.feed]

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The input's bound."""
        return given[0]

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        return given[0].holding(given[0].values)

    def scaling(self, node: Node) -> ScalingRule:
        return Passes(node.inputs)


class Features(Op):
    """The named value, in which what a tower `feed`s replaces the rows of an image's tokens. Those tokens have the id
    `placeholder`. With `after_layer`, what the tower feeds for that layer is added to those rows."""

    takes_features = True

    features: ValueName
    after_layer: int | None = None
    placeholder: Annotated[int, Meta(ge=0)] = 0

    @property
    def can_grow(self) -> bool:
        return self.after_layer is not None

    def operands(self) -> list[str]:
        return [self.features]

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """None."""
        return given[0] if given[0].peak is None else unbounded(given[0].peak.size)

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        rows = given[0].holding(given[0].values.copy())
        for sample, values in rows.by_sample():
            if sample.media is None:
                continue
            fed = sample.media.values if self.after_layer is None else sample.media.later.get(self.after_layer)
            if fed is not None:
                require(fed.shape[1] == rows.width, f"the tower gives {fed.shape[1]} channels for {rows.width}")
                places = values[sample.media_at :][: len(fed)]
                places[...] = fed if self.after_layer is None else places + fed
        return rows

    def scaling(self, node: Node) -> ScalingRule:
        return Passes(node.inputs)
