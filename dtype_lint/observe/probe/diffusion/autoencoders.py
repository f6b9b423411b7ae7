"""Running a VAE: images go through its encoder, and what comes out goes through its decoder."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch

from dtype_lint.numerics.formats import FP16
from dtype_lint.observe.probe.diffusion.inputs import IMAGES_PER_BATCH, LATENT_SIDE, batch_of, images, narrow, noise
from dtype_lint.observe.probe.inputs.batches import Batch
from dtype_lint.observe.probe.request import ProbeRequest

_MAX_SIDE = 128
# Wan's VAE takes the first frame alone and then four at a time, and some of its layers act only on the later ones.
_VIDEO_FRAMES = 5


def half_of(module: str) -> str:
    """Making an image from a prompt uses only the decoder, so each half fails by itself."""
    return "the decoder" if module.startswith(("decoder", "post_quant_conv")) else "the encoder"


class Autoencoder:
    def __init__(self, module: Any, class_name: str) -> None:
        self._module = module
        self._config = config = module.config
        self._frames = {"AutoencoderKLWan": _VIDEO_FRAMES, "AutoencoderKLQwenImage": 1}.get(class_name)
        widths = config.get("dim_mult") or config.get("encoder_block_out_channels") or config.block_out_channels
        self.side = min(_MAX_SIDE, LATENT_SIDE << (len(widths) - 1))
        self._encoded: list[torch.Tensor] = []

    def waves(self, request: ProbeRequest) -> Iterator[list[Batch]]:
        """One batch at a time, because a video VAE keeps the earlier frames of a pass in the module."""
        config = self._config
        # Wan 2.2 counts its input channels after it has folded each patch of pixels into them.
        channels = config.get("in_channels", config.get("input_channels", 3)) // (config.get("patch_size") or 1) ** 2
        pictures = images(request, self.side, channels)
        while group := {label: self._with_frames(pixels) for label, pixels in islice(pictures, IMAGES_PER_BATCH)}:
            call = partial(self._round_trip, narrow(torch.stack(list(group.values()))))
            yield [batch_of(list(group), call, has_feature_maps=True)]

    def latents(self) -> torch.Tensor | None:
        """The encoded images, scaled as pipelines scale them for a denoiser. None if fp16 cannot hold them."""
        if not self._encoded:
            return None
        config, latents = self._config, torch.cat(self._encoded)
        if not bool((latents.abs() <= FP16.max).all()):
            return None
        mean, deviation = config.get("latents_mean"), config.get("latents_std")
        if mean and deviation and len(mean) == len(deviation) == latents.shape[1]:
            latents = ((latents.movedim(1, -1) - torch.tensor(mean)) / torch.tensor(deviation)).movedim(-1, 1)
        scaled: torch.Tensor = (latents - (config.get("shift_factor") or 0)) * (config.get("scaling_factor") or 1)
        return scaled if bool(scaled.isfinite().all()) else None

    def _with_frames(self, pixels: torch.Tensor) -> torch.Tensor:
        if self._frames is None:
            return pixels
        return torch.stack([pixels.roll(frame, -1) for frame in range(self._frames)], dim=1)

    def _round_trip(self, pixels: torch.Tensor) -> Any:
        encoded = self._module.encode(pixels, return_dict=False)[0]
        if not isinstance(encoded, torch.Tensor):
            encoded = encoded.mean + encoded.std * noise(*encoded.mean.shape, seed=0).to(pixels.dtype)
        self._encoded.append(encoded.float())
        return self._module.decode(encoded, return_dict=False)
