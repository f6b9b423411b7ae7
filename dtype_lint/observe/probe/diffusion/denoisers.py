"""How each family of denoisers is called, as its pipeline in diffusers 0.43 calls it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn.functional import pixel_unshuffle

from dtype_lint.observe.probe.diffusion import text_encoders
from dtype_lint.observe.probe.diffusion.inputs import LATENT_SIDE, narrow, noise
from dtype_lint.observe.probe.diffusion.text_encoders import TextEmbedding, TextEncoders
from dtype_lint.observe.probe.failures import CannotProbe

# The size that SDXL is told that the image has, and the guidance scale of models that take one as an input.
_NOMINAL_SIDE = 1024.0
_GUIDANCE = 3.5
_SDXL_SIZES = 6
_WAN_IMAGE_TOKENS = 257
# With an image, Wan takes the last 512 rows of its context to be the text.
_WAN_TEXT_TOKENS = 512


class DenoiserInput(NamedTuple):
    """One prompt at several timesteps. Each tensor has a row for each timestep."""

    latents: torch.Tensor
    # From 0 to 1,000.
    timesteps: torch.Tensor
    tokens: torch.Tensor
    pooled: torch.Tensor


class Denoiser(NamedTuple):
    arguments: Callable[[DenoiserInput], dict[str, Any]]
    # Of one input: its channels, its frames if it is a video, its height and its width.
    shape: tuple[int, ...]
    # None if it takes no text.
    encode: Callable[[TextEncoders], list[TextEmbedding]] | None = None
    text_width: int = 1
    pooled_width: int | None = None
    is_unet: bool = False
    # The inputs that no component supplies, in words.
    made_up: str | None = None


def _unet_shape(config: Any) -> tuple[int, ...]:
    side = max(2 * LATENT_SIDE, 1 << min(len(config.block_out_channels), 8))
    return config.in_channels, side, side


def _class_labels(config: Any, step: DenoiserInput) -> dict[str, Any]:
    if config.class_embed_type not in (None, "timestep"):
        raise CannotProbe(f"the probe has no input for a class_embed_type of {config.class_embed_type!r}")
    classes = config.num_class_embeds or (config.class_embed_type and 1000)
    return {"class_labels": torch.arange(len(step.latents)) * (classes - 1) // len(step.latents)} if classes else {}


def _plain_unet(config: Any) -> Denoiser:
    def arguments(step: DenoiserInput) -> dict[str, Any]:
        return {"sample": narrow(step.latents), "timestep": step.timesteps.long(), **_class_labels(config, step)}

    return Denoiser(arguments, _unet_shape(config), is_unet=True)


def _conditioned_unet(config: Any) -> Denoiser:
    for key, known in (("addition_embed_type", ("text", "text_time")), ("encoder_hid_dim_type", ("text_proj",))):
        if config[key] not in (None, *known):
            raise CannotProbe(f"the probe has no input for the {key} {config[key]!r}")
    is_sdxl = config.addition_embed_type == "text_time"
    added, per_size = config.projection_class_embeddings_input_dim, config.addition_time_embed_dim

    def arguments(step: DenoiserInput) -> dict[str, Any]:
        given = _plain_unet(config).arguments(step) | {"encoder_hidden_states": narrow(step.tokens)}
        if is_sdxl:
            # The original size, the corner of the crop, and the wanted size. The refiner has a score for the last.
            sizes = [_NOMINAL_SIDE, _NOMINAL_SIDE, 0, 0, _NOMINAL_SIDE, _NOMINAL_SIDE]
            sizes = [*sizes[:4], 6.0] if added - step.pooled.shape[-1] == 5 * per_size else sizes
            time_ids = narrow(torch.tensor([sizes] * len(step.latents)))
            given["added_cond_kwargs"] = {"text_embeds": narrow(step.pooled), "time_ids": time_ids}
        if config.time_cond_proj_dim:
            given["timestep_cond"] = narrow(noise(len(step.latents), config.time_cond_proj_dim, seed=1).sin())
        return given

    width = config.encoder_hid_dim or config.cross_attention_dim
    return Denoiser(
        arguments,
        _unet_shape(config),
        text_encoders.for_sdxl if is_sdxl else text_encoders.for_stable_diffusion,
        width if isinstance(width, int) else width[0],
        added - _SDXL_SIZES * per_size if is_sdxl else None,
        is_unet=True,
        made_up="the guidance embedding" if config.time_cond_proj_dim else None,
    )


def _patches(latents: torch.Tensor) -> torch.Tensor:
    """Each square of 2x2 latents becomes one token."""
    return narrow(pixel_unshuffle(latents, 2).flatten(2).mT)


def _guidance(config: Any, step: DenoiserInput) -> torch.Tensor | None:
    return torch.full((len(step.latents),), _GUIDANCE) if config.guidance_embeds else None


def _flux(config: Any) -> Denoiser:
    def arguments(step: DenoiserInput) -> dict[str, Any]:
        line = torch.arange(LATENT_SIDE // 2)
        return {
            "hidden_states": _patches(step.latents),
            "timestep": narrow(step.timesteps / 1000),
            "guidance": _guidance(config, step),
            "encoder_hidden_states": narrow(step.tokens),
            "pooled_projections": narrow(step.pooled),
            "txt_ids": narrow(torch.zeros(step.tokens.shape[1], 3)),
            "img_ids": narrow(torch.cartesian_prod(line[:1], line, line)),
        }

    shape = config.in_channels // 4, LATENT_SIDE, LATENT_SIDE
    return Denoiser(arguments, shape, text_encoders.for_flux, config.joint_attention_dim, config.pooled_projection_dim)


def _sd3(config: Any) -> Denoiser:
    def arguments(step: DenoiserInput) -> dict[str, Any]:
        return {
            "hidden_states": narrow(step.latents),
            "timestep": step.timesteps,
            "encoder_hidden_states": narrow(step.tokens),
            "pooled_projections": narrow(step.pooled),
        }

    side = min(LATENT_SIDE, (config.pos_embed_max_size or LATENT_SIDE) * config.patch_size)
    width = config.joint_attention_dim
    shape = config.in_channels, side, side
    return Denoiser(arguments, shape, partial(text_encoders.for_sd3, width), width, config.pooled_projection_dim)


def _z_image(config: Any) -> Denoiser:
    def arguments(step: DenoiserInput) -> dict[str, Any]:
        return {
            "x": [narrow(latents) for latents in step.latents],
            "t": 1 - step.timesteps / 1000,
            "cap_feats": [narrow(tokens) for tokens in step.tokens],
            "patch_size": config.all_patch_size[0],
            "f_patch_size": config.all_f_patch_size[0],
        }

    shape = config.in_channels, config.all_f_patch_size[0], LATENT_SIDE, LATENT_SIDE
    return Denoiser(arguments, shape, text_encoders.for_z_image, config.cap_feat_dim)


def _qwen_image(config: Any) -> Denoiser:
    def arguments(step: DenoiserInput) -> dict[str, Any]:
        count = len(step.latents)
        return {
            "hidden_states": _patches(step.latents),
            "timestep": narrow(step.timesteps / 1000),
            "guidance": _guidance(config, step),
            "encoder_hidden_states": narrow(step.tokens),
            "img_shapes": [[(1, LATENT_SIDE // 2, LATENT_SIDE // 2)]] * count,
        } | ({"additional_t_cond": torch.arange(count) % 2} if config.get("use_additional_t_cond") else {})

    shape = config.in_channels // 4, LATENT_SIDE, LATENT_SIDE
    return Denoiser(arguments, shape, text_encoders.for_qwen_image, config.joint_attention_dim)


def _wan(config: Any) -> Denoiser:
    def arguments(step: DenoiserInput) -> dict[str, Any]:
        given = {"hidden_states": narrow(step.latents), "timestep": step.timesteps}
        if not config.image_dim:
            return given | {"encoder_hidden_states": narrow(step.tokens)}
        # A model that is given the first and the last frame has a position for each token of both.
        images = len(step.latents) * (2 if config.pos_embed_seq_len else 1)
        tokens = (config.pos_embed_seq_len or 2 * _WAN_IMAGE_TOKENS) // 2
        padded = torch.nn.functional.pad(step.tokens, (0, 0, 0, _WAN_TEXT_TOKENS - step.tokens.shape[1]))
        image = noise(images, tokens, config.image_dim, seed=1)
        return given | {"encoder_hidden_states": narrow(padded), "encoder_hidden_states_image": narrow(image)}

    shape = config.in_channels, 2 * config.patch_size[0], LATENT_SIDE, LATENT_SIDE
    made_up = "the image encoder's output" if config.image_dim else None
    return Denoiser(arguments, shape, text_encoders.for_wan, config.text_dim, made_up=made_up)


FAMILIES: dict[str, Callable[[Any], Denoiser]] = {
    "FluxTransformer2DModel": _flux,
    "QwenImageTransformer2DModel": _qwen_image,
    "SD3Transformer2DModel": _sd3,
    "UNet2DConditionModel": _conditioned_unet,
    "UNet2DModel": _plain_unet,
    "WanTransformer3DModel": _wan,
    "ZImageTransformer2DModel": _z_image,
}
