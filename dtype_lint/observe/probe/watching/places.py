"""Where a value is: its module, its channel, and the input and token that caused it."""

import math

import numpy as np
import torch
from msgspec import Struct, field

from dtype_lint.observe.observation import Excess
from dtype_lint.observe.probe.inputs.batches import Batch
from dtype_lint.observe.probe.loading.sources import Source
from dtype_lint.observe.probe.watching.masks import real_magnitudes
from dtype_lint.results.findings import ChannelProfile, Peak
from dtype_lint.scan.values import channel_profile


class Frame(Struct):
    """One call of one module."""

    module: torch.nn.Module
    name: str
    kept_in_fp32: bool
    # The tokens that an expert took, as rows of the flattened batch.
    tokens: torch.Tensor | None = None
    # For eager attention: whether the scores are being computed, whether they are done, and their overflows.
    scoring: bool = False
    scored: bool = False
    score_excesses: set[Excess] = field(default_factory=set)

    @property
    def is_attention(self) -> bool:
        return "Attention" in type(self.module).__name__

    @property
    def is_norm(self) -> bool:
        return "Norm" in type(self.module).__name__

    @property
    def is_activation(self) -> bool:
        """Activation functions have no common class, so any module with no weights and no children counts."""
        return not (self.module._parameters or self.module._modules or self.is_norm)


class Places:
    """The stack of modules that one batch is in, from which a value's place is worked out."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self.whole_logits_from = batch.whole_logits_from
        self.frames: list[Frame] = []
        # Once most logits have been dropped: the token that gave each of those that are left.
        self.logit_tokens: torch.Tensor | None = None

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def _ids(self) -> torch.Tensor | None:
        arguments = self._batch.arguments
        in_decoder = any("decoder" in frame.name or "head" in frame.name for frame in self.frames)
        return arguments.get("decoder_input_ids" if in_decoder and "decoder_input_ids" in arguments else "input_ids")

    def note_gather(self, values: torch.Tensor, index: torch.Tensor) -> None:
        """An expert picks its tokens by indexing. Keeping the index lets a value be traced back to its token."""
        ids = self._ids()
        if (
            ids is not None
            and values.dim() == 2
            and len(values) == ids.numel()
            and index.dim() == 1
            and index.dtype != torch.bool
        ):
            self.frame.tokens = index

    def locate(self, values: torch.Tensor, op: str, weight: Source | None = None) -> tuple[Peak, ChannelProfile]:
        magnitudes = real_magnitudes(values)
        magnitudes = magnitudes.reshape(1, -1) if magnitudes.dim() < 2 else magnitudes
        index = [int(axis) for axis in np.unravel_index(int(magnitudes.argmax()), magnitudes.shape)]
        axis = 1 if self._has_channels_first(op, magnitudes.dim()) else magnitudes.dim() - 1
        channels = magnitudes.movedim(axis, 0).flatten(1).amax(1).numpy()
        module, channel = self.frame.name, index[axis]
        if weight is not None and weight.expert_number is not None:
            owner, stored_channel = weight.owner(channel)
            if len(weight.weights) > 1 or not owner.experts:
                channels = channels[channel - stored_channel :][: owner.shape[-2]]
            module, channel = owner.module, stored_channel
        label, token = self._cause(index, tuple(magnitudes.shape))
        return Peak(float(magnitudes[tuple(index)]), module, op, channel, label, token), channel_profile(channels)

    def _has_channels_first(self, op: str, axes: int) -> bool:
        if "conv" in op:
            return True
        if self._batch.layout is None:
            return axes == 4 and not any(frame.is_attention for frame in self.frames[-2:]) and self._ids() is None
        module = self.frame.module
        if isinstance(module, torch.nn.modules.conv._ConvNd | torch.nn.GroupNorm):
            return True
        takes_rows = isinstance(module, torch.nn.Linear | torch.nn.LayerNorm) or "attention" in op
        return self._batch.layout == "maps" and axes >= 4 and not takes_rows

    def _cause(self, index: list[int], shape: tuple[int, ...]) -> tuple[str, str | None]:
        labels, ids = self._batch.labels, self._ids()
        row = None
        if self.logit_tokens is not None and shape[-2:] == self.logit_tokens.shape:
            row, ids = int(self.logit_tokens[index[-2], index[-1]]), self._batch.arguments.get("decoder_input_ids", ids)
        elif ids is not None:
            row = self._token_row(index, shape, *ids.shape)
        if row is not None and ids is not None and row < ids.numel():
            sample, position = divmod(row, ids.shape[1])
            return labels[sample], f"token {position} ({self._batch.spell(int(ids[sample, position]))})"
        if shape[0] % len(labels) == 0:
            return labels[index[0] * len(labels) // shape[0]], None
        return " or ".join(labels[:3]) + (" or another input" if len(labels) > 3 else ""), None

    def _token_row(self, index: list[int], shape: tuple[int, ...], samples: int, length: int) -> int | None:
        taken = next((frame.tokens for frame in reversed(self.frames) if frame.tokens is not None), None)
        if taken is not None and len(shape) == 2 and shape[0] == len(taken):
            return int(taken[index[0]])
        if math.prod(shape[:-1]) == samples * length:
            return int(np.ravel_multi_index(index[:-1], shape[:-1]))
        if shape[0] == samples and length in shape[1:]:
            return index[0] * length + index[shape.index(length, 1)]
        return None
