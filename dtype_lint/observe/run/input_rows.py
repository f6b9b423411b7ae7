"""Running the start of a flow that begins at an `input` step, on seeded rows in place of tokens."""

import math

import numpy as np
from msgspec import Struct

from dtype_lint.flow import ops
from dtype_lint.flow.bounds.images import ordinary_patches
from dtype_lint.flow.bounds.value import Pixels
from dtype_lint.flow.graph import Instance, Node
from dtype_lint.flow.ops.linear import linear_shape
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.run.passes import RunPlan

_NOISE_ROWS = 16


class InputFlow(Struct, frozen=True):
    # The input, and the steps that depend on nothing else.
    plan: RunPlan
    rows: Array
    description: str

    @classmethod
    def of(cls, instance: Instance) -> "InputFlow | None":
        start = next((node for node in instance.nodes if isinstance(node.op, ops.Input)), None)
        if start is None:
            return None
        nodes = [start]
        for node in instance.nodes:
            if _can_run(node) and node.inputs and all(source in nodes for source in node.inputs):
                nodes.append(node)
        # Stop at a norm. A correct repair may rescale a value before one, so such a value cannot be compared.
        while nodes and nodes[-1] is not instance.nodes[-1] and not isinstance(nodes[-1].op, ops.Norm):
            nodes.pop()
        width = _input_width(nodes)
        if not width:
            return None
        assert isinstance(start.op, ops.Input)
        return cls(RunPlan(instance, nodes, judges_text=False), *_seeded_rows(start.op, width))


def _can_run(node: Node) -> bool:
    return node.op.can_run and not (node.missing or node.op.mixes_tokens)


def _input_width(nodes: list[Node]) -> int | None:
    for node in nodes:
        if isinstance(node.op, ops.Affine):
            shape = linear_shape(node.weights[0], node.transposed)
            return shape[1] if shape else None
    return next((math.prod(node.weights[0].shape) for node in nodes if node.weights), None)


def _seeded_rows(step: ops.Input, width: int) -> tuple[Array, str]:
    random = np.random.default_rng(0)
    if step.input == "any":
        return random.standard_normal((_NOISE_ROWS, width), np.float32), "seeded random vectors"
    patches = ordinary_patches(Pixels(colour_innermost=step.input == "pixels"), width)
    rows = np.vstack([*patches.values(), random.random((_NOISE_ROWS, width))]).astype(np.float32)
    return rows if step.input == "pixels" else 2 * rows - 1, "image patches of solid colours, patterns and noise"
