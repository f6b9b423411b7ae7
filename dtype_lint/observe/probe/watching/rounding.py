"""Rounding the probe's activations as an engine does, or measuring what that would do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dtype_lint.flow.rounding import Kind, Rounder
from dtype_lint.flow.serving import Serving
from dtype_lint.observe.probe.loading.sources import Source
from dtype_lint.observe.probe.watching.places import Frame
from dtype_lint.observe.scale_fits import ScaleMeter

ATTENTION = "scaled_dot_product_attention"


class ProbeRounding:
    def __init__(self, serving: Serving, meter: ScaleMeter | None = None) -> None:
        """With a meter, it measures and leaves the values as they are."""
        self.meter = meter
        self._serving = serving

    def of_linear(self, source: Source, args: Sequence[Any], given: torch.Tensor) -> list[Any]:
        """The arguments of a matmul with a weight, of which `given` is the input."""
        weights = source.weights
        if source.expert_number is not None:
            weights = [weight for weight in weights if weight.place.expert in (None, source.expert_number)]
        if not (weights and self._serving.rounds and given.dim()):
            return list(args)
        rows = given.reshape(-1, given.shape[-1])
        if self.meter:
            for weight in weights:
                self.meter.see_input(weight, rows.numpy())
        rounded = self._rounded(self._serving.before_linear(weights[0]), rows).reshape(given.shape)
        return [rounded if argument is given else argument for argument in args]

    def of_attention(self, op: str, frame: Frame, args: Sequence[Any]) -> list[Any]:
        """Eager attention has two matmuls: by the keys before the softmax, and by the values after it."""
        args = list(args)
        if not (self._serving.cached and getattr(frame.module, "is_causal", True)) or self._serving.is_latent(
            frame.name
        ):
            return args
        if op == ATTENTION:
            kinds: tuple[Kind, ...] = ("q", "k", "v")
            args[:3] = [self._in_heads(frame.name, kind, given) for kind, given in zip(kinds, args, strict=False)]
        elif op == "matmul" and frame.is_attention and not frame.scoring and min(args[0].dim(), args[1].dim()) == 4:
            if frame.scored:
                args[1] = self._in_heads(frame.name, "v", args[1])
            else:
                args[:2] = self._in_heads(frame.name, "q", args[0]), self._in_heads(frame.name, "k", args[1].mT).mT
        return args

    def _in_heads(self, module: str, kind: Kind, given: torch.Tensor) -> torch.Tensor:
        """`given` is [batch, heads, tokens, channels]."""
        rounder = self._serving.in_attention(module, kind)
        if rounder is None or given.dim() != 4:
            return given
        by_token = given.transpose(1, 2)
        return self._rounded([rounder], by_token.flatten(2).flatten(0, 1)).reshape(by_token.shape).transpose(1, 2)

    def _rounded(self, rounders: Sequence[Rounder], rows: torch.Tensor) -> torch.Tensor:
        with np.errstate(all="ignore"):
            for rounder in rounders if rows.dtype == torch.float32 else ():
                if self.meter is None:
                    rows = torch.from_numpy(rounder.round(rows.numpy()))
                elif rounder.rounding.static:
                    self.meter.measure(rounder, rows.numpy(), rounder.round(rows.numpy()))
        return rows
