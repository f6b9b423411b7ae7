"""How large the values get that input scales and KV scales were calibrated on."""

from collections.abc import Iterator

import numpy as np

from dtype_lint.flow import ops
from dtype_lint.flow.forward import Computed
from dtype_lint.weights.resolve import Model


def scaled_peaks(model: Model, computed: Computed) -> Iterator[tuple[str, float]]:
    """The name of each such scale of this step, with the largest value that reached it."""
    node = computed.node
    if isinstance(node.op, ops.Affine):
        given = computed.inputs[0]
        for number, weight in enumerate(node.weights):
            if scale := weight.scale("input"):
                routing = given.routing if len(node.weights) > 1 else None
                values = given.values[routing.by_expert[number]] if routing else given.values
                if values.size:
                    yield scale.tensor.name, float(np.abs(values).max())
    elif isinstance(node.op, ops.Attention):
        for kind, given in zip("kv", computed.inputs[1:3], strict=False):
            for ending in (f"{kind}_scale", f"{kind}_proj.{kind}_scale", "kv_scale"):
                if (name := f"{node.module}.{ending}") in model.by_name:
                    yield name, float(np.abs(given.values).max())
