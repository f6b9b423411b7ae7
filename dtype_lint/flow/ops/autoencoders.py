"""The starts of a VAE's two halves."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from dtype_lint.flow.bounds.value import Value, unbounded
from dtype_lint.flow.graph import Node
from dtype_lint.flow.ops.base import BoundContext, Width
from dtype_lint.flow.ops.media import MediaInput

_Channels = Annotated[int, Meta(gt=0, le=1 << 10)]


class Picture(MediaInput):
    """An image of any size, with a row for each pixel, and so many channels within [-1, 1]. Red, green and blue take
    turns in them."""

    noun = "image"

    picture: _Channels

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        return Width(self.picture)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """1."""
        return Value(np.ones(self.picture))


class Latents(MediaInput):
    """What another pattern `feed`s, in so many channels. The flow turns it into an image within [-1, 1]."""

    noun = "image"
    takes_features = True

    latents: _Channels

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        return Width(self.latents)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """None, since a denoiser can give any."""
        return unbounded(self.latents)
