"""A denoiser's batches: each prompt at several timesteps, on encoded images with that much noise added."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch

from dtype_lint.observe.inputs import DIFFUSION_PROMPTS
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.probe.diffusion.denoisers import Denoiser, DenoiserInput
from dtype_lint.observe.probe.diffusion.inputs import TIMESTEPS, batch_of, images, noise
from dtype_lint.observe.probe.diffusion.pipeline import Pipelines, name_in_reports
from dtype_lint.observe.probe.diffusion.text_encoders import TextEmbedding, TextEncoders
from dtype_lint.observe.probe.failures import reason_to_skip
from dtype_lint.observe.probe.inputs.batches import Batch
from dtype_lint.observe.probe.request import ProbeRequest
from dtype_lint.results.findings import Skipped
from dtype_lint.weights.resolve import Model

_PROMPTS_PER_WAVE = 6
_STAND_INS = 2
_STAND_IN_TOKENS = 32


class DenoiserBatches:
    def __init__(
        self, module: Any, denoiser: Denoiser, model: Model, pipelines: Pipelines, observation: Observation
    ) -> None:
        self._module = module
        self._denoiser = denoiser
        self._model = model
        self._pipelines = pipelines
        self._observation = observation
        self._name = name_in_reports(model.component)
        vae = pipelines.sibling(model, "vae")
        self._images = pipelines.latents.get(vae) if vae else None
        self._batch_count = 0

    def waves(self, request: ProbeRequest) -> Iterator[list[Batch]]:
        if self._takes_pixels():
            channels, side, _ = self._denoiser.shape
            self._images = torch.stack([pixels for _, pixels in images(request, side, channels)])
        if self._images is None:
            self._stand_in_for("encoded images")
        if self._denoiser.made_up:
            self._observation.fp16_assumptions.append(
                f"In place of {self._denoiser.made_up}, {self._name} ran on seeded random values. "
                "Real ones can give larger peaks."
            )
        if request.images and self._images is None:
            self._observation.remarks.append(f"--image was not used for {self._name}: no VAE encoded it.")
        for texts in self._texts(request):
            yield [self._batch(label, text) for label, text in texts.items()]

    def _takes_pixels(self) -> bool:
        """As the UNets of DDPM do. One with three latent channels has an autoencoder in its pipeline."""
        has_autoencoder = not self._pipelines.index(self._model).keys().isdisjoint(("vae", "vqvae"))
        return self._denoiser.encode is None and self._denoiser.shape[0] in (1, 3) and not has_autoencoder

    def _stand_in_for(self, missing: str, cause: str = "") -> None:
        reason = f"it ran on seeded random values{cause}, which can find faults but cannot rule them out"
        self._observation.skipped.append(
            Skipped(f"{self._name} on real {missing}", f"{reason}. Check the whole pipeline")
        )

    def _texts(self, request: ProbeRequest) -> Iterator[dict[str, TextEmbedding]]:
        denoiser = self._denoiser
        if denoiser.encode is None:
            if request.prompts:
                self._observation.unused_options.append("--prompt")
            # Each batch takes one image for each timestep, and every image is to be run.
            needed = 0 if self._images is None else math.ceil(len(self._images) / len(TIMESTEPS))
            samples = iter(self._stand_ins("noise sample", max(needed, _STAND_INS)).items())
            while group := dict(islice(samples, _PROMPTS_PER_WAVE)):
                yield group
            return
        prompts, is_first = iter((DIFFUSION_PROMPTS | request.prompts).items()), True
        while wave := dict(islice(prompts, _PROMPTS_PER_WAVE)):
            try:
                texts = denoiser.encode(TextEncoders(self._pipelines, self._model, list(wave.values())))
            except Exception as error:
                yield self._without_encoders(reason_to_skip(error), request, is_first)
                return
            if (width := texts[0].tokens.shape[-1]) != denoiser.text_width:
                reason = f"the text encoders give {width:,} channels, and it takes {denoiser.text_width:,}"
                self._observation.skipped.append(Skipped(f"{self._name} on real prompts", reason))
                yield self._stand_ins("random text embedding")
                return
            yield dict(zip(wave, texts, strict=True))
            is_first = False

    def _without_encoders(self, reason: str, request: ProbeRequest, is_first: bool) -> dict[str, TextEmbedding]:
        if request.prompts:
            self._observation.skipped.append(Skipped(f"your prompts in {self._name}", f"not all were run: {reason}"))
        if is_first:
            self._stand_in_for("text embeddings", f" ({reason})")
        return self._stand_ins("random text embedding")

    def _stand_ins(self, noun: str, count: int = _STAND_INS) -> dict[str, TextEmbedding]:
        width, pooled_width = self._denoiser.text_width, self._denoiser.pooled_width or 1
        return {
            f"{noun} {seed}": TextEmbedding(noise(_STAND_IN_TOKENS, width, seed=seed), noise(pooled_width, seed=seed))
            for seed in range(1, count + 1)
        }

    def _batch(self, label: str, text: TextEmbedding) -> Batch:
        count, timesteps = len(TIMESTEPS), torch.tensor(TIMESTEPS, dtype=torch.float32)
        pooled = torch.zeros(1) if text.pooled is None else text.pooled
        step = DenoiserInput(
            self._noisy(timesteps), timesteps, text.tokens.expand(count, -1, -1), pooled.expand(count, -1)
        )
        self._batch_count += 1
        call = partial(self._module, **self._denoiser.arguments(step), return_dict=False)
        labels = [f"{label} at timestep {timestep}" for timestep in TIMESTEPS]
        return batch_of(labels, call, has_feature_maps=self._denoiser.is_unet)

    def _noisy(self, timesteps: torch.Tensor) -> torch.Tensor:
        shape = (len(timesteps), *self._denoiser.shape)
        if self._denoiser.is_unet:
            # Stable Diffusion's schedule. Other schedules mix the same two parts in slightly different shares.
            betas = torch.linspace(0.00085**0.5, 0.012**0.5, 1000) ** 2
            alphas = (1 - betas).cumprod(0)[timesteps.long()]
            signal, rest = alphas.sqrt(), (1 - alphas).sqrt()
        else:
            signal, rest = 1 - timesteps / 1000, timesteps / 1000
        per_row = (-1, *[1] * len(self._denoiser.shape))
        return signal.view(per_row) * self._clean(shape) + rest.view(per_row) * noise(
            *shape, seed=100 + self._batch_count
        )

    def _clean(self, shape: tuple[int, ...]) -> torch.Tensor:
        """The next few encoded images, repeated or cut along each axis to fit. Inpainting takes extra channels."""
        clean = self._images
        if clean is None:
            return noise(*shape, seed=10_000 + self._batch_count)
        if clean.dim() != len(shape):
            clean = clean[:, :, 0] if clean.dim() > len(shape) else clean[:, :, None]
        clean = clean.roll(-self._batch_count * shape[0], 0)
        for axis, size in enumerate(shape):
            clean = clean.index_select(axis, torch.arange(size) % clean.shape[axis])
        return clean
