"""Turning the weights that MLX stores in its own way back into the parameters of transformers."""

import re
from collections.abc import Iterator

import torch

from dtype_lint.observe.probe.sources import Source, WeightFile, absent, stored
from dtype_lint.weights.mlx_conventions import has_raised_gain, in_transformers, is_convolution, is_rescaled
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight

_GATE = re.compile(r"(.*)\.(?:switch_mlp|experts\.switch_glu)\.gate_proj")


def mlx_source(model: Model, name: str, shape: tuple[int, ...], weight: Weight) -> Source | None:
    """None for a weight that is stored as transformers stores it."""
    if not (model.is_mlx and weight.has_values):
        return None
    if is_rescaled(model, weight):
        return absent(name, shape, "MLX stores it at another scale", [weight])
    if has_raised_gain(model, weight) and weight.shape == shape:
        return Source(name, shape, [weight], lambda file: file.whole(weight) - 1)
    if is_convolution(weight) and shape == (weight.shape[0], weight.shape[-1], *weight.shape[1:-1]):
        return Source(name, shape, [weight], lambda file: file.whole(weight).movedim(-1, 1).contiguous())
    return None


def mlx_expert_sources(model: Model, shapes: dict[str, tuple[int, ...]]) -> Iterator[Source]:
    """MLX keeps three stacks of experts, where transformers has `gate_up_proj` and `down_proj`."""
    for gate in model.weights:
        match = _GATE.fullmatch(model.local(gate.module))
        if match is None or not gate.experts:
            continue
        up, down = model.sibling(gate, "up_proj"), model.sibling(gate, "down_proj")
        spellings = (match[1], match[1].replace(".block_sparse_moe", ".mlp"))
        blocks = [name for spelling in spellings for name in (spelling, in_transformers(spelling))]
        block = next((name for name in blocks if f"{name}.experts.down_proj" in shapes), match[1])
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
            return torch.cat([file.rows(each, number * rows, (number + 1) * rows, number) for each in weights])

        return Source(name, shape[1:], weights, load, None, number)

    def whole(file: WeightFile) -> torch.Tensor:
        return torch.cat([file.whole(each) for each in weights], dim=1)

    return Source(name, shape, weights, whole, expert, is_converted=True)
