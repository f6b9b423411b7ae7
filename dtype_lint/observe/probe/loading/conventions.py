"""Turning the weights that a tool stores in its own way back into the parameters of transformers."""

from collections.abc import Iterator

import torch

from dtype_lint.observe.probe.loading.sources import Source, WeightFile, absent, stored
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.tools import mixture_names
from dtype_lint.weights.weight import Weight


def restored_source(model: Model, name: str, shape: tuple[int, ...], weight: Weight) -> Source | None:
    """None for a weight that is stored as transformers stores it."""
    conventions = model.conventions
    if not weight.has_values:
        return None
    if conventions.is_rescaled(weight):
        return absent(name, shape, f"{conventions.converter} stores it at another scale", [weight])
    if conventions.has_raised_gain(weight) and weight.shape == shape:
        return Source(name, shape, [weight], lambda file: file.whole(weight) - 1)
    if conventions.has_channels_last(weight) and shape == (weight.shape[0], weight.shape[-1], *weight.shape[1:-1]):
        return Source(name, shape, [weight], lambda file: file.whole(weight).movedim(-1, 1).contiguous())
    return None


def restored_experts(model: Model, shapes: dict[str, tuple[int, ...]]) -> Iterator[Source]:
    """For a tool that keeps three stacks of experts, where transformers has `gate_up_proj` and `down_proj`."""
    for gate in model.weights:
        blocks = mixture_names(model.local(gate.module)) if gate.experts else []
        if not blocks:
            continue
        up, down = model.sibling(gate, "up_proj"), model.sibling(gate, "down_proj")
        block = next((name for name in blocks if f"{name}.experts.down_proj" in shapes), blocks[0])
        fused_name, down_name = (f"{block}.experts.{leaf}" for leaf in ("gate_up_proj", "down_proj"))
        count, rows, cols = gate.shape
        if up and up.shape == gate.shape and shapes.get(fused_name) == (count, 2 * rows, cols):
            yield _fused(fused_name, shapes[fused_name], [gate, up])
        if down and shapes.get(down_name) == down.shape:
            yield stored(down_name, down.shape, down)


def _fused(name: str, shape: tuple[int, ...], weights: list[Weight]) -> Source:
    def expert(number: int) -> Source:
        def load(file: WeightFile) -> torch.Tensor:
            rows = shape[1] // 2
            return torch.cat([file.rows(weight, number * rows, (number + 1) * rows, number) for weight in weights])

        return Source(name, shape[1:], weights, load, None, number)

    def whole(file: WeightFile) -> torch.Tensor:
        return torch.cat([file.whole(weight) for weight in weights], dim=1)

    return Source(name, shape, weights, whole, expert, is_converted=True)
