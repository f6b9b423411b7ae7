"""The forms that only rule files from earlier releases use. Nothing else knows of them."""

from typing import Any

import numpy as np

from dtype_lint.flow import ops
from dtype_lint.flow.bounds.value import Value, unbounded
from dtype_lint.flow.graph import Node
from dtype_lint.flow.ops.base import BoundContext
from dtype_lint.flow.pattern.formula import as_term
from dtype_lint.flow.pattern.step import EachLayer, Step, TensorName, listed
from dtype_lint.numerics.formats import Array
from dtype_lint.util.validation import Invalid, convert

# The options that `translate` takes, for the JSON Schema.
OLD_OPTIONS: dict[type[Step], tuple[str, ...]] = {
    Step: ("skip_if",),
    EachLayer: ("count",),
    ops.Activation: ("config",),
    ops.Split: ("shares",),
    ops.ScaleBy: ("by_largest",),
    ops.RmsNorm: ("size_of",),
}


def translate(written: dict[str, Any], kind: type[Step], key: str) -> tuple[dict[str, Any], type[Step]]:
    """A step in today's form, and its class. Config keys become formulas."""
    item = dict(written)

    def take_keys(option: str) -> list[str]:
        return convert(item.pop(option), list[str], f"{key}.{option}")

    if "skip_if" in item:
        conditions = convert(item.pop("skip_if"), dict[str, bool | int | str], f"{key}.skip_if")
        terms = [f"{_stated([name])} != {value!r}" for name, value in conditions.items()]
        item["when"] = (
            "=" + " and ".join([as_term(item.get("when", True)), *terms]) if terms else item.get("when", True)
        )
    if kind is EachLayer and isinstance(item.get("count"), list) and (keys := take_keys("count")):
        item["count"] = f"={_stated(keys)}"
    if kind is ops.Activation and "config" in item and (keys := take_keys("config")):
        item["activation"] = f"=str({_stated(keys)} or {as_term(item['activation'])})"
    if kind is ops.Split and "shares" in item and (keys := take_keys("shares")):
        if len(keys) != len(convert(item["split"], list[str], f"{key}.split")):
            raise Invalid(f"{key}.shares", "needs one config key for each part")
        return item | {"shares": f"=[{', '.join(_stated([name]) for name in keys)}]"}, _SplitByShares
    if kind is ops.ScaleBy and "by_largest" in item:
        return item, _ScaleByLargest
    if kind is ops.RmsNorm and "size_of" in item:
        return item, _NormWithSizeOf
    return item, kind


def _stated(keys: list[str]) -> str:
    return f"stated({', '.join(map(repr, keys))})"


class _SplitByShares(ops.Split):
    """The parts' sizes are in the ratio of `shares`."""

    shares: list[Any] = []

    def part_sizes(self, width: int) -> list[int] | None:
        if self.sizes or "sizes" in self.formulas:
            return super().part_sizes(width)
        if not all(isinstance(share, int) and share > 0 for share in self.shares) or width % sum(self.shares):
            return None
        return [width // sum(self.shares) * share for share in self.shares]


class _ScaleByLargest(ops.ScaleBy):
    """Every channel is multiplied by the largest factor, which gives a bound and no real value."""

    by_largest: bool = False

    @property
    def can_run(self) -> bool:
        return not self.by_largest

    def bound(self, node: Node, given: list[Value], context: BoundContext) -> Value:
        peak = given[0].peak
        if not self.by_largest or peak is None:
            return super().bound(node, given, context)
        factor = self.stored_or_constant(node, peak.size, context)
        return unbounded(peak.size) if factor is None else Value(peak * np.abs(factor).max())


class _NormWithSizeOf(ops.RmsNorm):
    """A norm with no gain, over as many values as the gain of the module `size_of` has."""

    size_of: TensorName | None = None

    @property
    def has_weight(self) -> bool:
        return self.rms_norm is not None

    def tensor_names(self) -> list[str]:
        return listed(self.rms_norm or self.size_of)

    def gain(self, node: Node, source: Value, context: BoundContext) -> Array | None:
        if self.has_weight or self.size or self.size_of is None:
            return super().gain(node, source, context)
        other_gain = context.vector(node.weights)
        return None if other_gain is None or not other_gain.size else np.ones(other_gain.size)
