"""The outputs of two checkpoints on the same inputs, for comparing them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch
from msgspec import Struct, field

from dtype_lint.checkpoint.checkpoint import Pooling
from dtype_lint.flow.serving import Serving, Side
from dtype_lint.numerics.formats import Array
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.outputs.distance import MAX_LOGITS, likeness
from dtype_lint.observe.outputs.job import pooled
from dtype_lint.observe.probe.failures import CannotProbe, NonFiniteOutput, reason_to_skip
from dtype_lint.observe.probe.forward import ProbeForward, plain_tensors
from dtype_lint.observe.probe.inputs.batches import Batch, ChooseTexts, InputEncoder, Modality
from dtype_lint.observe.probe.inputs.processors import Processors, open_processors
from dtype_lint.observe.probe.loading.model import LazyModel, build_from
from dtype_lint.observe.probe.loading.sources import WeightFile
from dtype_lint.observe.probe.probe_model import quiet
from dtype_lint.observe.probe.request import ProbeRequest
from dtype_lint.observe.probe.watching.masks import without_mask
from dtype_lint.observe.probe.watching.observer import SharedState
from dtype_lint.results.outputs import OutputKind
from dtype_lint.scan.batches import weight_bytes
from dtype_lint.storage.store import Store
from dtype_lint.util.globs import KeptInFp32
from dtype_lint.util.progress import Progress
from dtype_lint.weights.place import place_of
from dtype_lint.weights.resolve import Model
from dtype_lint.weights.weight import ceil_div

_MAX_OUTPUT_VALUES = 1 << 21
# What one pass over the weights takes. Each input runs in a thread of its own.
_WAVE_INPUTS, _WAVE_MEDIA, _WAVE_TOKENS = 16, 6, 512


class Output(Struct):
    """What one model gave for one input."""

    label: str
    modality: Modality
    kind: OutputKind = "vectors"
    # Logits have a row for each token, and an embedding is one row. Other outputs are flat.
    values: Array | None = None
    next_ids: Array | None = None
    rows: int = 0
    # Whether these are the logits of only the last tokens of a text.
    is_end: bool = False
    # Each layer's reduced output. Only a wave's last input of each modality has these, and the last text's cover all.
    layers: dict[str, Array] = field(default_factory=dict)
    # Why the model could not be run on it.
    failure: str | None = None


class CannotBuildFirst(CannotProbe):
    """The second checkpoint was built, and the first cannot be."""


def outputs_of_both(
    sides: Sequence[Side],
    request: ProbeRequest,
    choose_texts: ChooseTexts,
    progress: Progress,
    take: Callable[[list[Output], list[Output]], None],
    *,
    pools: bool,
) -> None:
    """Calls `take` with both sides' outputs, once for each wave. With `pools`, a text's output is its embedding."""
    (ours, our_store, _), (theirs, their_store, _) = sides
    with (
        quiet(),
        torch.inference_mode(),
        open_processors(our_store, ours.component.folder) as our_processors,
        open_processors(their_store, theirs.component.folder) as their_processors,
    ):
        their_model = _built(theirs, their_store, CannotProbe)
        models = _built(ours, our_store, CannotBuildFirst), their_model
        # The inputs are encoded once, by the first side's tokenizer and processors unless the second has more of them.
        processors = max(our_processors, their_processors, key=lambda side: side.has_vocabulary + side.has_preprocessor)
        vocabulary = getattr(their_model.module.config.get_text_config(), "vocab_size", None) or 1
        for wave in _waves(_batches(models[0], processors, request, choose_texts), max(MAX_LOGITS // vocabulary, 1)):
            outputs = []
            for lazy, (model, store, serving) in zip(models, sides, strict=True):
                with (
                    progress("Comparing outputs", sum(map(weight_bytes, model.weights))) as advance,
                    closing(WeightFile(store, advance)) as file,
                ):
                    outputs.append(_run(lazy, serving, file, wave, model.component.pooling if pools else None))
            take(*outputs)


def _built(model: Model, store: Store, refusal: type[CannotProbe]) -> LazyModel:
    try:
        lazy = build_from(model, store)
    except Exception as error:
        raise refusal(reason_to_skip(error)) from None
    if lazy.own_code:
        raise refusal(f"{lazy.own_code}, and a repo's own code is never run")
    return lazy


def _batches(
    lazy: LazyModel, processors: Processors, request: ProbeRequest, choose_texts: ChooseTexts
) -> Iterator[Batch]:
    observation, is_empty = Observation(), True
    encoder = InputEncoder(lazy.module, processors, request, observation, text_only=lazy.is_text_only)
    for batch in encoder.few_inputs(choose_texts):
        is_empty = False
        yield batch
    if is_empty:
        raise CannotProbe(observation.skipped[0].reason if observation.skipped else "no input could be made for it")


def _waves(batches: Iterable[Batch], logit_rows: int) -> Iterator[list[Batch]]:
    """An input with more logits than fit is run whole, and only its last ones are kept."""
    wave: list[Batch] = []
    for batch in batches:
        batch.last_logits = batch.last_logits and min(batch.last_logits, logit_rows)
        joined = [*wave, batch]
        if wave and (
            len(joined) > _WAVE_INPUTS
            or sum(member.modality != "text" for member in joined) > _WAVE_MEDIA
            or sum(member.last_logits or 0 for member in joined) > min(logit_rows, _WAVE_TOKENS)
        ):
            yield wave
            wave = []
        wave.append(batch)
    yield wave


def _run(
    lazy: LazyModel, serving: Serving, file: WeightFile, batches: list[Batch], pooling: Pooling | None
) -> list[Output]:
    outputs = {id(batch): Output(batch.labels[0], batch.modality) for batch in batches}
    layers = {module for module, name in lazy.names.items() if place_of(name).layer_name == name}
    # All patches of a plain image are alike, so layers are compared only on the last image or sound, which is noise.
    groups = {batch.modality: [id(batch)] for batch in batches}
    groups["text"] = [id(batch) for batch in batches if batch.modality == "text"]
    # The batches pass each layer together, so its rows wait here only until the last of them has arrived.
    waiting: dict[tuple[torch.nn.Module, str], dict[int, Array]] = {}

    def see(batch: Batch, module: torch.nn.Module, value: Any) -> None:
        group, key = groups[batch.modality], (module, batch.modality)
        if module is lazy.module:
            _keep_final(outputs[id(batch)], lazy.module, batch, value, pooling)
        elif module in layers and id(batch) in group and (tensors := _floats(value)):
            waiting.setdefault(key, {})[id(batch)] = _layer_rows(tensors[0])
            if len(waiting[key]) == len(group):
                rows = waiting.pop(key)
                if len({values.shape[1] for values in rows.values()}) == 1:
                    joined = np.concatenate([rows[member] for member in group])
                    outputs[group[-1]].layers[lazy.names[module]] = likeness(joined)

    forward = ProbeForward(lazy, SharedState.discarded(serving), KeptInFp32(()), on_output=see)
    # Some models draw random numbers even in evaluation, and both sides must draw the same.
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        errors = forward.run(batches, lambda request: request.source.read(file, request.rows))
    for output, error in zip(outputs.values(), errors, strict=True):
        if error is not None and not isinstance(error, NonFiniteOutput):
            output.failure = reason_to_skip(error)
    return list(outputs.values())


def _floats(value: Any) -> list[torch.Tensor]:
    return [without_mask(tensor) for tensor in plain_tensors(value) if tensor.is_floating_point() and tensor.numel()]


def _layer_rows(tensor: torch.Tensor) -> Array:
    is_feature_map = tensor.dim() == 4 and len(tensor) == 1
    tensor = tensor.movedim(1, -1) if is_feature_map else tensor[None]
    return tensor.reshape(-1, tensor.shape[-1]).numpy().copy()


def _keep_final(output: Output, module: Any, batch: Batch, value: Any, pooling: Pooling | None) -> None:
    named = value if isinstance(value, Mapping) else {}
    embeddings, scores = (_floats([named[key] for key in named if key.endswith(end)]) for end in ("embeds", "logits"))
    has_vocabulary = module.get_output_embeddings() is not None or type(module).__name__.endswith("ForCTC")
    if scores and scores[0].dim() == 3 and has_vocabulary:
        logits = scores[0].flatten(0, 1)[-(batch.last_logits or 0) :]
        output.kind, output.values, output.rows = "logits", logits.numpy().copy(), len(logits)
        output.is_end = batch.modality == "text" and batch.ids is not None and len(logits) < batch.ids.shape[-1]
        if batch.modality == "text" and batch.ids is not None and _continues_text(module):
            output.next_ids = np.append(batch.ids.flatten().numpy()[1:], -1)[-len(logits) :]
        return
    tensors = embeddings or scores or _floats(value)[:1]
    if not tensors:
        raise CannotProbe("its output holds no floating-point values")
    if pooling and batch.modality == "text" and tensors[0].dim() == 3:
        output.kind, output.values, output.rows = "embeddings", pooled(tensors[0][0].numpy(), pooling)[None], 1
        return
    flat = torch.cat([tensor.flatten() for tensor in tensors])
    output.kind = "scores" if tensors is scores else "vectors"
    output.values = flat[:: ceil_div(len(flat), _MAX_OUTPUT_VALUES)].numpy().copy()
    output.rows = tensors[0].shape[1] if tensors[0].dim() == 3 else 1


def _continues_text(module: Any) -> bool:
    return bool(module.can_generate()) and not module.config.is_encoder_decoder
