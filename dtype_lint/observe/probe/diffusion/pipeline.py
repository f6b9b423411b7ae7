"""Which diffusers models the probe runs, and how they belong together in a pipeline."""

import posixpath
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec import Struct, field

from dtype_lint.checkpoint.assemble import pipeline_index
from dtype_lint.checkpoint.checkpoint import Component, Config
from dtype_lint.storage.store import Store
from dtype_lint.weights.resolve import Model

if TYPE_CHECKING:
    import torch

AUTOENCODERS = ("AutoencoderKL", "AutoencoderKLQwenImage", "AutoencoderKLWan", "AutoencoderTiny")
DENOISERS = (
    "FluxTransformer2DModel",
    "QwenImageTransformer2DModel",
    "SD3Transformer2DModel",
    "UNet2DConditionModel",
    "UNet2DModel",
    "WanTransformer3DModel",
    "ZImageTransformer2DModel",
)
SAFETY_CHECKER = "StableDiffusionSafetyChecker"


def diffusers_class(component: Component) -> str | None:
    if component.config.get("architectures") == [SAFETY_CHECKER]:
        return SAFETY_CHECKER  # It is part of diffusers, but its config is one of transformers.
    return component.diffusers_class


def name_in_reports(component: Component) -> str:
    return component.prefix.rstrip("/") or "the model"


def can_be_probed(component: Component) -> bool:
    return diffusers_class(component) in (*AUTOENCODERS, *DENOISERS, SAFETY_CHECKER)


def in_feeding_order(models: Sequence[Model]) -> list[Model]:
    """Denoisers come last, because they take what the other components give."""
    return sorted(models, key=lambda model: diffusers_class(model.component) in DENOISERS)


class Pipelines(Struct):
    """The models of one source that may feed each other."""

    store: Store
    models: Sequence[Model]
    # For each VAE that has run: its encoded images, scaled as a denoiser takes them.
    latents: dict[Model, "torch.Tensor"] = field(default_factory=dict)

    def index(self, model: Model) -> Config:
        """The model_index.json of the pipeline that the model is part of. Empty if there is none."""
        return pipeline_index(self.store, model.component.folder)

    def sibling(self, model: Model, name: str) -> Model | None:
        """The component in the folder `name` beside this one, of the same variant if there is one."""
        component = model.component
        folder = posixpath.join(posixpath.dirname(component.folder), name)
        candidates = [
            other
            for other in self.models
            if other.component.folder == folder
            and other.component.config
            and other.component.variant in ("", component.variant)
        ]
        return max(candidates, key=lambda other: bool(other.component.variant), default=None)
