"""Turning the 4-bit codes of AWQ and GPTQ, which are stored column by column, into rows."""

import numpy as np

from dtype_lint.numerics.formats import Array
from dtype_lint.numerics.kernels import backend
from dtype_lint.numerics.kernels.columns import ColumnCodes, decode_columns


def turn_nibbles(raw: Array, outputs: int, rows: Array, first_output: int, first_input: int, *, is_awq: bool) -> None:
    """`raw` is as in `ColumnCodes`, for a multiple of eight inputs from `first_input` on.

    Their codes go into `rows`, which is contiguous uint8 with two to a byte, low first, for the outputs from
    `first_output` on.
    """
    inputs = 2 * raw.size // outputs
    if backend.native:
        backend.native.turn_nibbles(raw, is_awq, inputs, outputs, rows, *rows.shape, first_output, first_input)
        return
    ones = np.ones((1, outputs), np.float32)
    codes = ColumnCodes(raw, is_awq, 4, ones, np.zeros(ones.shape, np.uint8), np.zeros(inputs, np.int32))
    nibbles = decode_columns(codes)[first_output:][: len(rows)].astype(np.uint8)
    rows[:, first_input // 2 :][:, : inputs // 2] = nibbles[:, ::2] | nibbles[:, 1::2] << 4
