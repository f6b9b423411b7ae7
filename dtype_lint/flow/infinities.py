"""Which infinities do harm. tanh, ReLU and clamps turn some into the number that a large value would give."""

from collections.abc import Mapping

import numpy as np

from dtype_lint.flow import ops
from dtype_lint.flow.graph import Node
from dtype_lint.numerics.formats import Array


def harmful_channels(node: Node, consumers: Mapping[Node | None, list[Node]], width: int, sign: int) -> Array:
    """For each channel of the node's value, whether an Inf of this sign would reach anything."""
    harmful = np.full(width, not consumers[node])
    for consumer in consumers[node]:
        sizes = consumer.op.part_sizes(width) if isinstance(consumer.op, ops.Split) else None
        if sizes:
            start = sum(sizes[: consumer.part])
            part = harmful.reshape(-1, sum(sizes))[:, start : start + sizes[consumer.part]]
            if part.size and consumers[consumer]:
                part |= harmful_channels(consumer, consumers, part.size, sign).reshape(part.shape)
        elif not consumer.op.absorbs_infinity(sign):
            harmful[:] = True
    return harmful
