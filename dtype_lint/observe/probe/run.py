"""Probing one model, from its config to an Observation."""

import logging
import posixpath
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

import torch

from dtype_lint.flow.trust import own_code
from dtype_lint.numerics.formats import FP16
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.probe import conversion
from dtype_lint.observe.probe.accounting import account_for_the_rest, loaded_without_running
from dtype_lint.observe.probe.batches import Batch, Encoder, record_not_run
from dtype_lint.observe.probe.calibration import Calibration
from dtype_lint.observe.probe.failures import reason_to_skip
from dtype_lint.observe.probe.forward import Forward
from dtype_lint.observe.probe.heads import what_it_predicts, writes_no_text
from dtype_lint.observe.probe.lockstep import Request
from dtype_lint.observe.probe.misfits import find_misfits
from dtype_lint.observe.probe.model import LazyModel, build
from dtype_lint.observe.probe.observer import SharedState
from dtype_lint.observe.probe.processors import open_processors
from dtype_lint.observe.probe.request import ProbeSettings
from dtype_lint.observe.probe.result import NonFiniteOutput
from dtype_lint.observe.probe.shadows import OverflowShadows
from dtype_lint.observe.probe.sources import WeightFile
from dtype_lint.results.findings import Peak, Skipped
from dtype_lint.scan.tally import WeightScan
from dtype_lint.storage.store import Store
from dtype_lint.util.progress import Advance
from dtype_lint.util.text import some
from dtype_lint.util.threads import PROCESS_SETTINGS
from dtype_lint.weights.misfit import Misfit
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import Weight


def probe(
    store: Store, model: Model, scans: Mapping[Weight, WeightScan], settings: ProbeSettings, advance: Advance
) -> Observation:
    """What stops the model is recorded as skipped. Unreadable bytes, or running out of memory, raise."""
    result = Observation()
    try:
        with quiet(), torch.inference_mode(), closing(WeightFile(store, advance)) as file:
            _probe(file, store, model, scans, settings, result)
    except Exception as error:
        record_stop(result, model, error)
    return result


def record_stop(result: Observation, model: Model, error: Exception) -> None:
    extent = "run to its end" if result.inputs else "run"
    result.skipped.append(Skipped(probe_name(model), f"the model was not {extent}: {reason_to_skip(error)}"))


def build_from(model: Model, store: Store, *, eager_attention: bool = False) -> LazyModel:
    is_embedder = posixpath.join(model.component.folder, "modules.json") in store.files
    return build(model, is_embedder=is_embedder, eager_attention=eager_attention)


def probe_name(model: Model) -> str:
    return f"probe of {model.component.prefix}" if model.component.prefix else "probe"


def _probe(
    file: WeightFile,
    store: Store,
    model: Model,
    scans: Mapping[Weight, WeightScan],
    settings: ProbeSettings,
    result: Observation,
) -> None:
    lazy = build_from(model, store, eager_attention=settings.eager_attention)
    result.loaded = loaded_without_running(lazy, model)
    result.writes_no_text = writes_no_text(lazy)
    shared = shared_state(result, Calibration(model, scans, fp8_cache=settings.fp8_cache), settings)
    has_chat = any(sample.is_chat for sample in settings.shared_samples)
    predicts = what_it_predicts(lazy, has_chat=has_chat) if settings.judges_text else None
    if settings.judges_text and not predicts:
        result.why_no_predictions = f"a healthy {type(lazy.module).__name__} may predict plain text badly too"
    forward = Forward(lazy, shared, settings.keep_fp32, predicts)
    # Without a run to cover or a prediction to judge, the run's inputs add nothing to the probe's own.
    is_judged = predicts and any(sample.scored for sample in settings.shared_samples)
    samples = settings.shared_samples if settings.compares or is_judged else ()
    failed: dict[str, Batch] = {}
    non_finite: dict[str, Peak] = {}
    finished: set[str] = set()

    def read(request: Request) -> torch.Tensor:
        if (expert := request.source.expert_number) is not None:
            shared.experts_reached[request.source.name].add(expert)
        return request.source.read(file, request.rows)

    with keeping_findings(result, shared), open_processors(store, model.component.folder) as processors:
        for wave in Encoder(
            lazy.module,
            processors,
            settings.request,
            result,
            samples,
            compares=settings.compares,
            text_only=lazy.is_text_only,
        ).waves():
            for batch, error in zip(wave, forward.run(wave, read), strict=True):
                if error is None:
                    result.inputs += batch.labels
                    finished.add(batch.modality)
                elif isinstance(error, NonFiniteOutput):
                    non_finite.setdefault(batch.modality, error.first)
                else:
                    own = [label for label in batch.labels if label in settings.request.positions]
                    record_not_run(result, batch.modality, error, own)
                    failed.setdefault(batch.modality, batch)
            if not result.inputs:
                break  # The model runs none of the built-in inputs, so further waves would only take time.

    result.inputs.sort(key=lambda label: settings.request.positions.get(label, -1))
    result.upcast_by_transformers = conversion.kept_in_fp32(lazy.module)
    if failed and not lazy.own_code:
        result.misfits = _misfits(lazy, model, list(failed.values()), settings)
    _say_what_ran(lazy, model, result)
    for modality, first in non_finite.items():
        # A blank image or silence can make a healthy model divide zero by zero.
        if result.is_stand_in or (modality != "text" and modality in finished):
            reason = f"the model's output holds NaN or Inf even in float32, on {first.input}"
            result.skipped.append(Skipped(f"probe ({modality})", reason))
        else:
            result.non_finite = result.non_finite or first
    if result.inputs:
        result.used = file.used
        account_for_the_rest(lazy, model, result, shared.experts_reached)


def shared_state(result: Observation, calibration: Calibration, settings: ProbeSettings) -> SharedState:
    edges = (float(FP16.overflow_edge), FP16.max / max(settings.headroom, 1)) if settings.narrow else ()
    limits = [OverflowShadows(edge) for edge in edges]
    return SharedState(result, limits, calibration, settings.eager_attention, settings.fp16_norms)


@contextmanager
def keeping_findings(result: Observation, shared: SharedState) -> Iterator[None]:
    """What was measured stands, even if a later input stops the probe."""
    try:
        yield
    finally:
        result.peak = max(filter(None, (result.peak, shared.inner_peak)), key=lambda peak: peak.value, default=None)
        if shared.limits:
            result.overflows, result.near_misses = (shadows.harmful() for shadows in shared.limits)
        result.epsilon_failures = {excess.peak.module: excess.peak for excess in shared.epsilons.harmful()}
        result.range_errors = list(shared.calibration.errors.values())
        for fit in result.range_errors:
            if fit.tensor and fit.amax > 0:
                result.scaled_peaks[fit.tensor] = max(fit.amax, result.scaled_peaks.get(fit.tensor, 0))


def _misfits(lazy: LazyModel, model: Model, batches: list[Batch], settings: ProbeSettings) -> list[Misfit]:
    """A real run stops at the first tensor that does not fit. A run on zeros shows all that the model reads."""
    needed = set()

    def zeros(request: Request) -> torch.Tensor:
        source, rows = request.source, request.rows
        needed.add(source.name)
        return torch.zeros(source.shape if rows is None else (rows[1] - rows[0], *source.shape[1:]))

    discarded = SharedState(Observation(), [], Calibration(model, {}, fp8_cache=False))
    Forward(lazy, discarded, settings.keep_fp32).run(batches, zeros)
    return find_misfits(lazy, model, needed)


def _say_what_ran(lazy: LazyModel, model: Model, result: Observation) -> None:
    ran = type(lazy.module).__name__
    if lazy.filled:
        result.remarks.append(f"The checkpoint lacks {some(lazy.filled)}, which the architecture fills in by itself.")
    if lazy.headless_class:
        result.remarks.append(
            f"The config names {lazy.headless_class}, but the checkpoint is a base model with no head, "
            f"so the probe ran {ran}."
        )
    if lazy.own_code:
        result.mark_as_stand_in(probe_name(model), lazy.own_code, f"transformers' {ran}")
    elif own_code(model.component):
        result.assumptions.append(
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
