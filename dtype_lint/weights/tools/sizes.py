"""Widths and block sizes, as the configs of several tools write them."""

from typing import Annotated

from msgspec import Meta

from dtype_lint.weights.quant_config import Declared
from dtype_lint.weights.scheme import UNROUNDED, Block, Format, Rounding

Bits = Annotated[int, Meta(ge=1, le=64)]
# Some exporters write 4.0.
FloatBits = Annotated[float, Meta(ge=1, le=64)]
# 0 and -1 both stand for a whole row or column.
BlockSide = Annotated[int, Meta(ge=-1, le=1 << 31)]


def block_of(sides: tuple[int, int] | None) -> Block | None:
    return None if sides is None else (max(sides[0], 0), max(sides[1], 0))


def integer_weights(bits: float | None, group_size: int | None, symmetric: bool | None = None) -> Declared:
    """Integers with a scale for each group of columns, and inputs that are not rounded."""
    block = None if group_size is None else block_of((1, group_size))
    return Declared(Rounding(Format.INT, None if bits is None else int(bits), block, symmetric), UNROUNDED)
