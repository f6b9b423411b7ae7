"""The built-in inputs of diffusion models, and what all of their batches share."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image

from dtype_lint.observe.media.image_files import read_image
from dtype_lint.observe.probe.inputs import built_in
from dtype_lint.observe.probe.inputs.batches import Batch
from dtype_lint.observe.probe.loading.tensors import NarrowTensor
from dtype_lint.observe.probe.request import ProbeRequest

# Out of 1,000, from pure noise to an almost finished image.
TIMESTEPS = (999, 750, 400, 50)
# The height and width of latents. Most VAEs make these from an image of 128 pixels.
LATENT_SIDE = 16
IMAGES_PER_BATCH = 2


def images(request: ProbeRequest, side: int, channels: int = 3) -> Iterator[tuple[str, torch.Tensor]]:
    """The user's images and then the built-in ones, each under its label, with channels first and within [-1, 1]."""

    def pixels(picture: Image.Image) -> torch.Tensor:
        values = torch.tensor(np.asarray(picture.resize((side, side)), np.float32) / 127.5 - 1)
        return values.permute(2, 0, 1)[torch.arange(channels) % 3]

    yield from ((label, pixels(read_image(path))) for label, path in request.images.items())
    yield from ((label, pixels(Image.fromarray(array))) for label, array in built_in.images().items())


def count_images(request: ProbeRequest) -> int:
    return len(request.images) + len(built_in.images())


def noise(*shape: int, seed: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def narrow(values: torch.Tensor) -> torch.Tensor:
    """An input that a pipeline in fp16 would pass in fp16."""
    return NarrowTensor(values.to(torch.float32, memory_format=torch.contiguous_format, copy=True))


def batch_of(labels: list[str], call: Callable[[], Any], *, has_feature_maps: bool) -> Batch:
    return Batch("image", labels, {}, str, call=call, layout="maps" if has_feature_maps else "tokens")
