"""Where a sound enters a model."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from dtype_lint.flow.bounds.value import Value
from dtype_lint.flow.graph import Node
from dtype_lint.flow.log_mel import LogMel
from dtype_lint.flow.ops.base import BoundContext, Width
from dtype_lint.flow.ops.media import MediaInput

_Size = Annotated[int, Meta(gt=0, le=2048)]


class Sound(MediaInput):
    """A sound of this many frames, as Whisper's log-mel features with `size` bands of pitch. It has `rate` samples a
    second. A frame has `window` samples, and one starts every `hop`. A sound that is cut short has a `multiple` of this
    many frames."""

    noun = "sound"

    sound: Annotated[int, Meta(gt=0, le=12_000)]
    size: _Size = 80
    rate: Annotated[int, Meta(ge=1000, le=192_000)] = 16_000
    window: _Size = 400
    hop: _Size = 160
    multiple: _Size = 1

    @property
    def log_mel(self) -> LogMel:
        return LogMel(self.size, self.rate, self.window, self.hop)

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        return Width.promised(self.size, node.size_basis)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The largest feature of any wave within [-1, 1]."""
        return Value(np.full(self.size, self.log_mel.largest()))
