"""Probing one model, from its config to an Observation."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager

import torch

from dtype_lint.flow.trust import own_code
from dtype_lint.numerics.formats import FP16
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.probe.failures import NonFiniteOutput, reason_to_skip
from dtype_lint.observe.probe.forward import ProbeForward
from dtype_lint.observe.probe.inputs.batches import Batch, InputEncoder, record_not_run
from dtype_lint.observe.probe.inputs.processors import open_processors
from dtype_lint.observe.probe.loading import conversion
from dtype_lint.observe.probe.loading.heads import what_it_predicts, writes_no_text
from dtype_lint.observe.probe.loading.misfits import find_misfits
from dtype_lint.observe.probe.loading.model import LazyModel, build_from
from dtype_lint.observe.probe.loading.sources import WeightFile
from dtype_lint.observe.probe.loading.weight_use import loaded_without_running, record_unused_weights
from dtype_lint.observe.probe.lockstep import WeightRequest
from dtype_lint.observe.probe.pacing import expect_passes, paced
from dtype_lint.observe.probe.request import ProbeSettings
from dtype_lint.observe.probe.watching.observer import SharedState
from dtype_lint.observe.probe.watching.rounding import ProbeRounding
from dtype_lint.observe.probe.watching.shadows import OverflowShadows
from dtype_lint.observe.scale_fits import ScaleMeter
from dtype_lint.results.findings import Peak, Skipped
from dtype_lint.storage.store import Store
from dtype_lint.util.progress import Advance, shown
from dtype_lint.util.text import some
from dtype_lint.util.threads import PROCESS_SETTINGS
from dtype_lint.weights.resolve import Model


def probe(store: Store, model: Model, settings: ProbeSettings, advance: Advance) -> Observation:
    """What stops the model is recorded as skipped. Unreadable bytes, or running out of memory, raise."""
    observation = Observation()
    try:
        with quiet(), torch.inference_mode(), closing(WeightFile(store, advance)) as file:
            _probe(file, store, model, settings, observation)
    except Exception as error:
        record_stop(observation, model, error)
    return observation


def record_stop(observation: Observation, model: Model, error: Exception) -> None:
    extent = "run to its end" if observation.inputs else "run"
    observation.skipped.append(Skipped(probe_name(model), f"the model was not {extent}: {reason_to_skip(error)}"))


def probe_name(model: Model) -> str:
    return f"probe of {model.component.prefix}" if model.component.prefix else "probe"


def _probe(
    file: WeightFile,
    store: Store,
    model: Model,
    settings: ProbeSettings,
    observation: Observation,
) -> None:
    with shown("Building the model", None):
        lazy = build_from(model, store, eager_attention=settings.eager_attention)
    observation.loaded = loaded_without_running(lazy, model)
    # These stand if the model cannot be run. A run then shows which of the missing tensors it reads.
    observation.misfits = find_misfits(lazy, model)
    observation.writes_no_text = writes_no_text(lazy)
    shared = shared_state(observation, settings)
    has_chat = any(sample.is_chat for sample in settings.shared_samples)
    predicts = what_it_predicts(lazy, has_chat=has_chat) if settings.judges_text else None
    if settings.judges_text and not predicts:
        observation.why_no_predictions = f"a healthy {type(lazy.module).__name__} may predict plain text badly too"
    forward = ProbeForward(lazy, shared, settings.keep_fp32, predicts)
    # The run's inputs are needed only to compare the two engines, or to judge the predictions.
    is_judged = predicts and any(sample.scored for sample in settings.shared_samples)
    samples = settings.shared_samples if settings.compares or is_judged else ()
    failed: dict[str, Batch] = {}
    non_finite: dict[str, Peak] = {}
    finished: set[str] = set()
    scored: list[Batch] = []

    def read(request: WeightRequest) -> torch.Tensor:
        if (expert := request.source.expert_number) is not None:
            shared.experts_reached[request.source.name].add(expert)
        return request.source.read(file, request.rows)

    with keeping_findings(observation, shared), open_processors(store, model.component.folder) as processors:
        encoder = InputEncoder(
            lazy.module,
            processors,
            settings.request,
            observation,
            samples,
            compares=settings.compares,
            text_only=lazy.is_text_only,
        )
        users = settings.request.positions
        for wave in paced(encoder.waves(), model, len(users), users.__contains__):
            for batch, error in zip(wave, forward.run(wave, read), strict=True):
                if error is None:
                    observation.inputs += batch.labels
                    finished.add(batch.modality)
                    scored += [batch] if batch.sample and batch.sample.scored else []
                elif isinstance(error, NonFiniteOutput):
                    non_finite.setdefault(batch.modality, error.first)
                else:
                    user_labels = [label for label in batch.labels if label in settings.request.positions]
                    record_not_run(observation, batch.modality, error, user_labels)
                    failed.setdefault(batch.modality, batch)
            if not observation.inputs:
                break  # The model runs none of the built-in inputs, so further waves would only take time.

        observation.has_text = encoder.has_text

    if settings.serving.rounds and observation.predictions:
        expect_passes(model, 1)
        served = SharedState.discarded(settings.serving)
        ProbeForward(lazy, served, settings.keep_fp32, predicts).run(scored, read)
        observation.unrounded_predictions = observation.predictions
        observation.predictions = served.observation.predictions
    observation.inputs.sort(key=lambda label: settings.request.positions.get(label, -1))
    observation.upcast_by_transformers = conversion.kept_in_fp32(lazy.module)
    if (failed or observation.misfits) and not lazy.own_code:
        ran = {name for name, source in lazy.sources.items() if not file.used.isdisjoint(source.weights)}
        observation.misfits = find_misfits(lazy, model, ran | _read_on_zeros(lazy, list(failed.values()), settings))
    _say_what_ran(lazy, model, observation)
    for modality, first in non_finite.items():
        # A blank image or silence can make a healthy model divide zero by zero.
        if observation.is_stand_in or (modality != "text" and modality in finished):
            reason = f"the model's output holds NaN or Inf even in float32, on {first.input}"
            observation.skipped.append(Skipped(f"probe ({modality})", reason))
        else:
            observation.non_finite = observation.non_finite or first
    if observation.inputs:
        observation.used = file.used
        record_unused_weights(lazy, model, observation, shared.experts_reached)


def shared_state(observation: Observation, settings: ProbeSettings) -> SharedState:
    edges = (float(FP16.overflow_edge), FP16.max / max(settings.headroom, 1)) if settings.has_fp16_target else ()
    limits = [OverflowShadows(edge) for edge in edges]
    meter = ScaleMeter(settings.fit_limits)
    observation.fits, observation.scaled_peaks = meter.fits, meter.peaks
    return SharedState(
        observation, limits, ProbeRounding(settings.serving, meter), settings.eager_attention, settings.fp16_norms
    )


@contextmanager
def keeping_findings(observation: Observation, shared: SharedState) -> Iterator[None]:
    """What was measured stands, even if a later input stops the probe."""
    try:
        yield
    finally:
        observation.peak = max(
            filter(None, (observation.peak, shared.inner_peak)), key=lambda peak: peak.value, default=None
        )
        if shared.limits:
            observation.overflows, observation.near_misses = (shadows.harmful() for shadows in shared.limits)
        observation.epsilon_failures = {excess.peak.module: excess.peak for excess in shared.epsilons.harmful()}


def _read_on_zeros(lazy: LazyModel, batches: list[Batch], settings: ProbeSettings) -> set[str]:
    """A real run stops at the first tensor that does not fit. A run on zeros shows all that the model reads."""
    needed = set()

    def zeros(request: WeightRequest) -> torch.Tensor:
        source, rows = request.source, request.rows
        needed.add(source.name)
        return torch.zeros(source.shape if rows is None else (rows[1] - rows[0], *source.shape[1:]))

    if batches:
        ProbeForward(lazy, SharedState.discarded(), settings.keep_fp32).run(batches, zeros)
    return needed


def _say_what_ran(lazy: LazyModel, model: Model, observation: Observation) -> None:
    ran = type(lazy.module).__name__
    if lazy.filled:
        observation.remarks.append(
            f"The checkpoint lacks {some(lazy.filled)}, which the architecture fills in by itself."
        )
    if lazy.headless_class:
        observation.remarks.append(
            f"The config names {lazy.headless_class}, but the checkpoint is a base model with no head, "
            f"so the probe ran {ran}."
        )
    if lazy.own_code:
        observation.mark_as_stand_in(probe_name(model), lazy.own_code, f"transformers' {ran}")
    elif own_code(model.component):
        observation.assumptions.append(
            f"The config's auto_map points to the repo's own code, which was not run. The probe ran transformers' "
            f"{ran}, so the result holds only if you load the model without trust_remote_code, or the two agree."
        )


@contextmanager
def quiet(library: str = "transformers") -> Iterator[None]:
    """Silences a library, because our API prints nothing, and gives it torch's usual default dtype."""
    with PROCESS_SETTINGS, warnings.catch_warnings():
        logger = logging.getLogger(library)
        level, dtype = logger.level, torch.get_default_dtype()
        warnings.simplefilter("ignore")
        logger.setLevel(logging.CRITICAL)
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            logger.setLevel(level)
            torch.set_default_dtype(dtype)
