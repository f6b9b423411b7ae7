"""How a quantized module's weights and inputs are rounded, apart from how the result is stored."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

# The rows and columns that share one scale, where 0 stands for all of them. A row of the inputs is a token.
Block = tuple[int, int]
PER_TENSOR: Block = (0, 0)
PER_ROW: Block = (1, 0)
# How a grid of scales is stored: row by row, column by column, or in the tiles that cuBLAS reads.
ScaleOrder = Literal["rows", "columns", "tiles"]


class Format(StrEnum):
    INT = "int"
    FP8 = "fp8"
    FP8_E5M2 = "fp8-e5m2"
    MXFP8 = "mxfp8"
    NVFP4 = "nvfp4"
    MXFP4 = "mxfp4"
    MXFP6_E2M3 = "mxfp6-e2m3"
    MXFP6_E3M2 = "mxfp6-e3m2"
    # The codes are positions in a stored table of values, as in NF4.
    TABLE = "table"


# Each block of these has a power of two as its scale, which for inputs is never stored.
MX_FORMATS = (Format.MXFP4, Format.MXFP6_E2M3, Format.MXFP6_E3M2, Format.MXFP8)


class Precision(StrEnum):
    """Formats that lose about as much as each other. Each has a threshold of its name in the rule weight-differs."""

    INT8 = "int8"
    FP8 = "fp8"
    FP8_E5M2 = "fp8-e5m2"
    FOUR_BITS = "four-bits"
    FEWER_BITS = "fewer-bits"


class Rounding(Struct, frozen=True):
    """How one matrix of weights or inputs is rounded. A field is None where it is not known."""

    format: Format | None = None
    bits: int | None = None
    block: Block | None = None
    symmetric: bool | None = None
    # A static scale is stored in the checkpoint. A dynamic one is computed from the values as the model runs.
    # NVFP4 inputs count as static, because of their global scale.
    static: bool = True

    @property
    def precision(self) -> Precision | None:
        if self.format is None or self.bits is None:
            return None
        if self.bits < 8:
            return Precision.FOUR_BITS if self.bits >= 4 else Precision.FEWER_BITS
        if self.format is Format.FP8_E5M2:
            return Precision.FP8_E5M2
        return Precision.FP8 if self.format in (Format.FP8, Format.MXFP8) else Precision.INT8


# For values that stay in the model's dtype.
UNROUNDED = Rounding(bits=16, static=False)


class Scheme(Struct, frozen=True):
    """How a stored weight is quantized."""

    # What reports and rule files call it, such as nvfp4, int4 or awq.
    name: str
    # As the tensors show.
    weights: Rounding
    # As the config declares, or None if it does not. An engine may still leave the inputs as they are on some GPUs.
    inputs: Rounding | None = None

    @property
    def is_known(self) -> bool:
        return self.weights.format is not None


# For tensors that are quantized in a way that no layout recognizes.
UNKNOWN_SCHEME = Scheme("unknown", Rounding())
