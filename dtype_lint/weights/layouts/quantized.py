"""What every quantized layout must provide, and the answers that most of them share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from msgspec.structs import replace

from dtype_lint.results.repairs import Edit, Stripes
from dtype_lint.weights.layouts.stored_module import StoredModule
from dtype_lint.weights.reader import TensorReader
from dtype_lint.weights.tile import Tile
from dtype_lint.weights.weight import Scale, Weight


@dataclass(eq=False, slots=True, kw_only=True)
class QuantizedWeight(Weight, ABC):
    """Most layouts subclass GridWeight, which provides `tiles`.

    Set `is_rescalable` only if multiplying the block scales and offsets multiplies the values, or override
    `multiplied` too.
    """

    # What the table of layouts in the docs calls it.
    title: ClassVar[str]
    # A tensor's role is its name without the module's. These are the roles that the codes may have.
    code_roles: ClassVar[tuple[str, ...]] = ()
    # The roles of all its other tensors. A module that has a role that no layout lists is not decoded.
    other_roles: ClassVar[tuple[str, ...]] = ()
    # A regular expression for roles that have a dot in them. Such a role must start with `weight.`.
    dotted_roles: ClassVar[str | None] = None
    # Roles that show that the codes are packed bytes, even if their dtype is that of a float.
    packing_roles: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @abstractmethod
    def claims(cls, module: StoredModule) -> bool:
        """Whether the module is meant to be in this layout, even if some tensor is missing or misshapen."""

    @classmethod
    @abstractmethod
    def of(cls, module: StoredModule) -> "QuantizedWeight":
        """Call `module.recognize`, add the scales and check the shapes. Raises Undecodable."""

    @abstractmethod
    def tiles(self, read: TensorReader, start: int, stop: int) -> Iterator[Tile]: ...

    def channel_of_scale(self, scale: Scale, position: int) -> int | None:
        if scale.tensor.shape[: len(self.shape) - 1] != self.shape[:-1]:
            return None
        return self.channel_of(position * self.matrix[0] // scale.tensor.size, 0)

    def scale_axis(self, axis: int) -> int | None:
        scale = self.scale("weight")
        return axis if scale and scale.tensor.shape[: axis + 1] == self.shape[: axis + 1] else None

    def multiplied(self, factor: float, stripes: Stripes | None = None) -> list[Edit]:
        stripes = stripes and replace(stripes, axis=self.scale_axis(stripes.axis))
        return [scale.multiplied(factor, stripes) for scale in self.scales if scale.role in ("weight", "offset")]


LayoutClass = type[QuantizedWeight]
