"""All that an engine rounds while it runs one model. `collect/serving.py` works that out."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from dtype_lint.flow.rounding import Kind, Rounder
from dtype_lint.numerics.targets import Target
from dtype_lint.storage.store import Store
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.scheme import PER_TENSOR, Format, Rounding
from dtype_lint.weights.weight import Weight

FP8_CACHE = Rounding(Format.FP8, 8, PER_TENSOR)


class Serving(Struct, frozen=True, eq=False, kw_only=True):
    inputs: Mapping[Weight, Rounder] = field(default_factory=dict)
    # What attention rounds. It is nothing unless the cache is FP8.
    cached: tuple[Kind, ...] = ()
    # By the attention module. `in_attention` adds those that have no stored scale.
    attention: dict[tuple[str, Kind], Rounder] = field(default_factory=dict)
    # The layers that expand the cache of latent attention into keys and values, each with its attention module.
    # Such a cache holds their input and the rotary key.
    latent: Mapping[Weight, str] = field(default_factory=dict)
    # To predict what quantizing would do: the format that each weight is rounded to, and the weight's amax.
    weights: Mapping[Weight, tuple[Target, float]] = field(default_factory=dict)
    # What the engine rounds in a way that dtype-lint cannot follow.
    unknown: str | None = None

    @property
    def rounds(self) -> bool:
        return bool(self.inputs or self.cached)

    @property
    def can_lose_small_values(self) -> bool:
        """Whether a format has so narrow a range that one large channel can round all the others to zero."""
        return any(rounder.rounding.format in (Format.INT, Format.MXFP4) for rounder in self.inputs.values())

    @property
    def depends_on_batch(self) -> bool:
        """Whether an input's outputs depend on which others are run with it."""
        return any(rounder.is_shared for rounder in (*self.inputs.values(), *self.attention.values()))

    def before_linear(self, weight: Weight) -> list[Rounder]:
        cache = self.in_attention(self.latent[weight], "k") if weight in self.latent else None
        return list(filter(None, (cache, self.inputs.get(weight))))

    def in_attention(self, module: str, kind: Kind) -> Rounder | None:
        """Engines take an absent scale to be 1."""
        if kind not in self.cached:
            return None
        bare = Rounder(rounding=FP8_CACHE, kind=kind, module=module, multipliers=np.ones(1))
        return self.attention.setdefault((module, kind), bare)

    def is_latent(self, attention: str) -> bool:
        return attention in self.latent.values()

    def stored_rounders(self) -> Iterator[Rounder]:
        """Those that depend on a scale in the file."""
        return (
            rounder for rounder in dict.fromkeys((*self.inputs.values(), *self.attention.values())) if rounder.scales
        )

    def in_words(self) -> list[str]:
        roundings = dict.fromkeys(rounder.rounding for rounder in self.inputs.values())
        formats = (
            f"INT{rounding.bits}" if rounding.format is Format.INT else rounding.format for rounding in roundings
        )
        return [
            *dict.fromkeys(f"{str(format).upper()} inputs" for format in formats),
            *["an FP8 cache"] * bool(self.cached),
        ]


# The weights as they are stored, with every activation in float32.
UNROUNDED_SERVING = Serving()


class Side(NamedTuple):
    """One of two models whose outputs are compared."""

    model: Model
    # Every tensor is read through this.
    store: Store
    serving: Serving = UNROUNDED_SERVING
