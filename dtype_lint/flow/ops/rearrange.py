"""Cutting a value into parts, and putting values side by side."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta

from dtype_lint.flow.bounds.value import UNKNOWN, Value
from dtype_lint.flow.graph import Node
from dtype_lint.flow.ops.base import BoundContext, Op, Passes, RunContext, ScalingRule, Width, shared_keys
from dtype_lint.flow.pattern.step import Sizes, ValueNames
from dtype_lint.flow.rows import CannotRun, Rows, require
from dtype_lint.numerics.formats import Array


class Split(Op):
    """Cut a value into parts with these names: equal ones, or ones of these `sizes`. Sizes that add up to less than the
    width repeat, as they do for each head."""

    split: ValueNames
    sizes: Sizes = []

    @property
    def can_grow(self) -> bool:
        return False

    def part_names(self) -> list[str]:
        return self.split

    def part_sizes(self, width: int) -> list[int] | None:
        """The size of each part, within one repeat of them. None if the width cannot be cut that way."""
        count = len(self.split)
        if not self.sizes:
            return None if "sizes" in self.formulas or width % count else [width // count] * count
        total = sum(self.sizes)
        return self.sizes if len(self.sizes) == count and total > 0 and width % total == 0 else None

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        (whole,) = given
        sizes = whole and self.part_sizes(whole.size)
        return Width(whole.size // sum(sizes) * sizes[node.part], whole.keys) if whole and sizes else None

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The input's bound."""
        peak = given[0].peak
        sizes = None if peak is None else self.part_sizes(peak.size)
        return Value(_part(peak, sizes, node.part)) if peak is not None and sizes and sizes[node.part] else UNKNOWN

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        sizes = self.part_sizes(given[0].width)
        if sizes is None:
            raise CannotRun(f"{node.label} cannot be split as the config says")
        return given[0].holding(_part(given[0].values, sizes, node.part))

    def scaling(self, node: Node) -> ScalingRule:
        return Passes(node.inputs, by_channel=True)


class Join(Op):
    """Put named values side by side. With `sizes` they take turns for each head, and a value of just that size is
    repeated."""

    join: ValueNames
    sizes: Sizes = []

    @property
    def can_grow(self) -> bool:
        return False

    def operands(self) -> list[str]:
        return self.join

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        widths = [width for width in given if width]
        if len(widths) < len(given):
            return None
        if not self.sizes:
            return Width(sum(width.size for width in widths), shared_keys(widths))
        repeats = max(width.size // max(size, 1) for width, size in zip(widths, self.sizes, strict=False))
        return Width(repeats * sum(self.sizes), shared_keys(widths))

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The inputs' bounds."""
        peaks = [value.peak for value in given if value.peak is not None]
        fits = len(peaks) == len(given) and self._fits([peak.size for peak in peaks])
        return Value(self._joined(peaks)) if fits else UNKNOWN

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        widths = [rows.width for rows in given]
        require(self._fits(widths), f"{widths} values do not form pieces of {self.sizes}")
        return given[0].holding(self._joined([rows.values for rows in given]))

    def _fits(self, widths: Sequence[int]) -> bool:
        """Whether each input is one piece of its size, or as many pieces as the others."""
        if len(self.sizes) != len(widths) or 0 in (*widths, *self.sizes):
            return not self.sizes
        cuts = [divmod(width, size) for width, size in zip(widths, self.sizes, strict=True)]
        return not any(rest for _, rest in cuts) and len({pieces for pieces, _ in cuts} - {1}) <= 1

    def _joined(self, parts: Sequence[Array]) -> Array:
        if not self.sizes:
            return np.concatenate(parts, axis=-1)
        lead = parts[0].shape[:-1]
        cut = [part.reshape(*lead, -1, size) for part, size in zip(parts, self.sizes, strict=True)]
        repeats = max(part.shape[-2] for part in cut)
        spread = [np.broadcast_to(part, (*lead, repeats, part.shape[-1])) for part in cut]
        return np.concatenate(spread, axis=-1).reshape(*lead, -1)

    def scaling(self, node: Node) -> ScalingRule:
        return Passes(node.inputs)


class Repeat(Op):
    """Each channel so many times in a row, as when one gate serves a whole head."""

    repeat: Annotated[int, Meta(gt=0, le=1 << 12)]

    @property
    def can_grow(self) -> bool:
        return False

    def width(self, node: Node, given: list[Width | None]) -> Width | None:
        return given[0] and given[0]._replace(size=given[0].size * self.repeat)

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        """The input's bound."""
        return UNKNOWN if given[0].peak is None else Value(np.repeat(given[0].peak, self.repeat))

    def run(self, node: Node, given: list[Rows], context: RunContext) -> Rows:
        return given[0].holding(np.repeat(given[0].values, self.repeat, axis=1))

    def scaling(self, node: Node) -> ScalingRule:
        return Passes(node.inputs)


def _part(values: Array, sizes: Sequence[int], part: int) -> Array:
    start, lead = sum(sizes[:part]), values.shape[:-1]
    repeats = values.shape[-1] // sum(sizes)
    cut = values.reshape(*lead, repeats, sum(sizes))[..., start : start + sizes[part]]
    return cut.reshape(*lead, repeats * sizes[part]).copy()
