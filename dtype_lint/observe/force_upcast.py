"""What force_upcast in a VAE's config means for its overflows."""

import re

from dtype_lint.checkpoint.checkpoint import Component, Config
from dtype_lint.observe.observation import Observation, Upcast

# diffusers 0.43: a VAE never reads its own force_upcast. These pipelines do, and move the whole VAE to float32.
UPCASTING_PIPELINES = re.compile(
    r"(StableDiffusionXL\w*|Kolors\w*|AnimateDiffSDXL|AuraFlow|StableDiffusionUpscale|StableVideoDiffusion)Pipeline"
)
_SDXL_SCALING_FACTOR = 0.13025


def asks_for_upcast(component: Component) -> bool:
    """For an AutoencoderKL, which does unless its config says otherwise."""
    return component.diffusers_class == "AutoencoderKL" and bool(component.config.get("force_upcast", True))


def honour_force_upcast(observation: Observation, config: Config, name: str, pipeline: object) -> None:
    """Whether the setting does anything depends on the pipeline. A VAE that is alone may go into any."""
    firsts = [*{excess.part: excess for excess in reversed(observation.overflows)}.values()]
    firsts.sort(key=lambda excess: excess.order)
    if isinstance(pipeline, str) and UPCASTING_PIPELINES.fullmatch(pipeline):
        observation.fp16_assumptions.append(
            f"{pipeline} runs {name} in fp32, because its config has force_upcast. Other programs may run it in fp16."
        )
        observation.upcasts = [Upcast(first, is_certain=True) for first in firsts]
    elif firsts and pipeline is None and config.get("scaling_factor") == _SDXL_SCALING_FACTOR:
        observation.upcasts = [Upcast(first, is_certain=False) for first in firsts]
    else:
        if firsts:
            who = f"{pipeline} does not" if pipeline else "the VAE itself and most pipelines do not"
            observation.fp16_remarks.append(
                f"The config of {name} has force_upcast. The SDXL pipelines of diffusers and a few others act on that, "
                f"but {who}, so it was checked in fp16."
            )
        return
    observation.overflows, observation.near_misses, observation.peak = [], [], None
    observation.score_overflows, observation.flushed_epsilons, observation.epsilon_failures = {}, {}, {}
