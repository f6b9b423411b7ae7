"""The linear layers of a run: which are read together, what each is given, and putting its result together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from dtype_lint.flow.graph import Node
from dtype_lint.flow.pattern import steps
from dtype_lint.flow.rows import Rows
from dtype_lint.flow.shapes import linear_shape
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.run.result import CannotRun
from dtype_lint.scan.product import Product
from dtype_lint.weights.weight import Weight


def stages(nodes: Sequence[Node]) -> list[list[Node]]:
    """Layers that take the same value, as Q, K and V do, are read at the same time."""
    groups: list[list[Node]] = []
    by_input: dict[Node | None, list[Node]] = {}
    for node in (node for node in nodes if isinstance(node.step, steps.Affine)):
        group = by_input.get(node.inputs[0])
        if group is None or group[0].layer != node.layer or any(node.weights[0] in each.weights[:1] for each in group):
            group = by_input[node.inputs[0]] = []
            groups.append(group)
        group.append(node)
    return groups


def products(node: Node, given: Rows, kept: int | None) -> Iterator[tuple[Weight, Product]]:
    assert isinstance(node.step, steps.Affine)
    values = given.values
    if node.step.first_token:
        values = values[np.arange(len(values)) - given.tokens.positions]
    inputs = [values] if given.routing is None else [values[pairs] for pairs in given.routing.by_expert]
    if len(inputs) != sum(max(weight.experts, 1) for weight in node.weights):
        raise CannotRun(f"{node.module} does not have one matrix for each of the router's experts")
    for number, weight in enumerate(node.weights):
        shape = linear_shape(weight, node.transposed)
        if (
            shape is None
            or 0 in weight.shape
            or shape[1] != values.shape[1]
            or len(weight.shape) > 2 + bool(weight.experts)
        ):
            raise CannotRun(f"the shape of {weight.name} does not fit its input, or does not say which way round it is")
        yield weight, Product(tuple(inputs) if weight.experts else (inputs[number],), node.transposed, kept)


def assemble(
    node: Node, given: Rows, outputs: dict[str, list[Array]], vector: Callable[[Weight], Array], kept: int | None
) -> Rows:
    """It takes the node's products out of `outputs`, so that their memory is freed at once."""
    parts = [part for weight in node.weights for part in outputs.pop(weight.key)]
    if len({len(part) for part in parts}) > 1:
        raise CannotRun(f"the experts of {node.module} differ in their number of outputs")
    if node.companions:
        # A bias can be stored under two names, and then both hold the same.
        biases = np.concatenate([vector(bias) for bias in node.companions[: len(node.weights)]])
        if biases.size != sum(map(len, parts)):
            raise CannotRun(f"{node.companions[0].name} does not have one value for each output")
        for part, bias in zip(parts, biases.reshape(len(parts), -1), strict=True):
            part += bias[:, None]
    joined = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
    # Logits are too large to copy, and nothing multiplies them.
    is_head = isinstance(node.step, steps.Affine) and node.step.final
    return replace(given, values=joined.T if is_head else np.ascontiguousarray(joined.T), kept=kept)
