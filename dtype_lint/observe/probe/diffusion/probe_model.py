"""Probing one model of diffusers, from its config to an Observation."""

import importlib
import posixpath
from collections.abc import Iterable
from contextlib import closing

import torch
from msgspec.structs import replace

from dtype_lint.observe.force_upcast import honour_force_upcast
from dtype_lint.observe.inputs import DIFFUSION_PROMPTS
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.probe.diffusion import safety_checker
from dtype_lint.observe.probe.diffusion.autoencoders import Autoencoder, half_of
from dtype_lint.observe.probe.diffusion.denoiser_batches import DenoiserBatches
from dtype_lint.observe.probe.diffusion.denoisers import FAMILIES
from dtype_lint.observe.probe.diffusion.inputs import TIMESTEPS, count_images
from dtype_lint.observe.probe.diffusion.pipeline import (
    AUTOENCODERS,
    SAFETY_CHECKER,
    Pipelines,
    can_be_probed,
    diffusers_class,
    name_in_reports,
)
from dtype_lint.observe.probe.failures import CannotProbe, NonFiniteOutput, reason_to_skip
from dtype_lint.observe.probe.forward import ProbeForward
from dtype_lint.observe.probe.inputs.batches import Batch
from dtype_lint.observe.probe.loading.model import LazyModel
from dtype_lint.observe.probe.loading.sources import WeightFile
from dtype_lint.observe.probe.loading.weight_use import loaded_without_running, record_unused_weights
from dtype_lint.observe.probe.pacing import paced
from dtype_lint.observe.probe.probe_model import keeping_findings, probe_name, quiet, record_stop, shared_state
from dtype_lint.observe.probe.request import ProbeSettings
from dtype_lint.results.findings import Skipped
from dtype_lint.util.progress import Advance, shown
from dtype_lint.weights.resolve import Model

_CLAMPING_CLASSES = ("FluxTransformer2DModel", "QwenImageTransformer2DModel")


def probe_diffusion(pipelines: Pipelines, model: Model, settings: ProbeSettings, advance: Advance) -> Observation:
    """What stops the model is recorded as skipped. Unreadable bytes, or running out of memory, raise."""
    class_name = str(diffusers_class(model.component))
    observation = Observation(makes_images=class_name != SAFETY_CHECKER)
    try:
        if not can_be_probed(model.component):
            raise CannotProbe(f"the probe has no inputs for the class {class_name!r}")
        with quiet(), shown("Loading diffusers", None):
            importlib.import_module("diffusers")  # This sets up its logger, which can be silenced only afterwards.
        with quiet(), quiet("diffusers"), torch.inference_mode(), closing(WeightFile(pipelines.store, advance)) as file:
            _probe(file, pipelines, model, class_name, settings, observation)
    except Exception as error:
        record_stop(observation, model, error)
    return observation


def _probe(
    file: WeightFile,
    pipelines: Pipelines,
    model: Model,
    class_name: str,
    settings: ProbeSettings,
    observation: Observation,
) -> None:
    from dtype_lint.observe.probe.diffusion.model import build

    name = name_in_reports(model.component)
    if settings.request.sounds:
        observation.unused_options.append("--audio")
    if settings.request.prompts and class_name not in FAMILIES:
        observation.unused_options.append("--prompt")
    own_code = _own_code(pipelines, model)
    if class_name == SAFETY_CHECKER:
        lazy = replace(safety_checker.build(model, eager_attention=settings.eager_attention), own_code=own_code)
    else:
        with shown("Building the model", None):
            lazy = build(model, class_name, own_code)
    observation.loaded = loaded_without_running(lazy, model)
    shared = shared_state(observation, settings)
    observation.has_text = True
    forward, size = ProbeForward(lazy, shared, settings.keep_fp32), None
    with keeping_findings(observation, shared):
        if class_name == SAFETY_CHECKER:
            waves = safety_checker.waves(lazy.module, settings.request)
            _run(forward, paced(waves, model, count_images(settings.request)), file, observation)
        elif class_name in FAMILIES:
            denoiser = FAMILIES[class_name](lazy.module.config)
            batches = DenoiserBatches(lazy.module, denoiser, model, pipelines, observation)
            inputs = len(DIFFUSION_PROMPTS | settings.request.prompts) * len(TIMESTEPS)
            _run(forward, paced(batches.waves(settings.request), model, inputs), file, observation)
            size = f"inputs of {denoiser.shape[-2]}x{denoiser.shape[-1]}, at {len(TIMESTEPS)} timesteps"
        else:
            autoencoder = Autoencoder(lazy.module, class_name)
            waves = autoencoder.waves(settings.request)
            _run(forward, paced(waves, model, count_images(settings.request)), file, observation)
            size = f"images of {autoencoder.side}x{autoencoder.side} pixels"
            if (latents := autoencoder.latents()) is not None:
                pipelines.latents[model] = latents
    if class_name in AUTOENCODERS:
        for excess in (*observation.overflows, *observation.near_misses):
            excess.part = half_of(model.local(excess.peak.module))
    observation.used = file.used
    if size:
        observation.fp16_assumptions.append(
            f"The probe ran {name} only on {size}. Larger images can give larger peaks."
        )
        _note_fp16_behaviour(observation, lazy, name, pipelines.index(model).get("_class_name"))
    _note_gaps(observation, lazy, model, settings)
    record_unused_weights(lazy, model, observation, {})


def _run(forward: ProbeForward, waves: Iterable[list[Batch]], file: WeightFile, observation: Observation) -> None:
    for wave in waves:
        errors = forward.run(wave, lambda request: request.source.read(file, request.rows))
        for batch, error in zip(wave, errors, strict=True):
            if isinstance(error, NonFiniteOutput):
                observation.non_finite = observation.non_finite or error.first
            elif error is None:
                observation.inputs += batch.labels
            elif not (observation.inputs or observation.non_finite):
                raise error
            else:
                observation.skipped.append(Skipped(f"probe on {batch.labels[0]}", reason_to_skip(error)))


def _own_code(pipelines: Pipelines, model: Model) -> str | None:
    if "auto_map" in model.component.config:
        return "the config's auto_map points to the repo's own code"
    entry = pipelines.index(model).get(posixpath.basename(model.component.folder))
    # The safety checker is listed under the package of its pipeline.
    if isinstance(entry, list) and entry and entry[0] not in ("diffusers", "stable_diffusion", None):
        return f"model_index.json takes its class from {entry[0]!r}"
    return None


def _note_gaps(observation: Observation, lazy: LazyModel, model: Model, settings: ProbeSettings) -> None:
    if lazy.own_code:
        observation.mark_as_stand_in(probe_name(model), lazy.own_code, f"diffusers' {type(lazy.module).__name__}")
    if settings.eager_attention and observation.score_overflows:
        reason = "its attention scores pass the fp16 limit before they are scaled, and it ran only with fused attention"
        observation.skipped.append(Skipped(f"{probe_name(model)} with --attention eager", reason))


def _note_fp16_behaviour(observation: Observation, lazy: LazyModel, name: str, pipeline: object) -> None:
    """What diffusers itself does about fp16."""
    from dtype_lint.observe.probe.diffusion.model import kept_in_fp32

    if kept := kept_in_fp32(lazy.module):
        observation.fp16_assumptions.append(
            f"In {name}, {', '.join(kept)} stay in fp32, as diffusers loads them. model.half() would cast them to fp16."
        )
    if lazy.module.config.get("force_upcast"):
        honour_force_upcast(observation, lazy.module.config, name, pipeline)
    if observation.overflows and type(lazy.module).__name__ in _CLAMPING_CLASSES:
        observation.fp16_remarks.append(
            f"In fp16, diffusers clamps the output of some blocks of {name} to the limit. "
            "Where that removes an Inf, the image is changed and not black."
        )
