"""Running Stable Diffusion's safety checker, a CLIP image encoder that compares each image with fixed concepts."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from dtype_lint.observe.probe.diffusion.inputs import IMAGES_PER_BATCH, batch_of, images, narrow
from dtype_lint.observe.probe.inputs.batches import Batch
from dtype_lint.observe.probe.loading import model as transformers_model
from dtype_lint.observe.probe.request import ProbeRequest
from dtype_lint.weights.resolve import Model


def build(model: Model, *, eager_attention: bool) -> transformers_model.LazyModel:
    from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker

    return transformers_model.build(model, eager_attention=eager_attention, model_class=StableDiffusionSafetyChecker)


def waves(module: Any, request: ProbeRequest) -> Iterator[list[Batch]]:
    mean, deviation = (torch.tensor(values).view(3, 1, 1) for values in (OPENAI_CLIP_MEAN, OPENAI_CLIP_STD))
    pictures = images(request, module.config.vision_config.image_size)
    while group := dict(islice(pictures, IMAGES_PER_BATCH)):
        pixels = ((torch.stack(list(group.values())) + 1) / 2 - mean) / deviation
        # `forward` computes the same, but ends in numpy. The second argument stands for the images to black out.
        call = partial(module.forward_onnx, narrow(pixels), torch.zeros(len(pixels)))
        yield [batch_of(list(group), call, has_feature_maps=False)]
