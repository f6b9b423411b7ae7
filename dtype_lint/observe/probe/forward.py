"""Running batches through the model while an observer watches every op."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from msgspec.structs import replace
from torch.utils._python_dispatch import _disable_current_modes
from transformers.pytorch_utils import Conv1D

from dtype_lint.flow.rows import Sample
from dtype_lint.knowledge.anatomy import anatomy
from dtype_lint.observe.prediction import Prediction, judge_prediction
from dtype_lint.observe.probe.dispatch import Float32Mode, leaves
from dtype_lint.observe.probe.failures import NonFiniteOutput
from dtype_lint.observe.probe.inputs.batches import Batch
from dtype_lint.observe.probe.loading.heads import Predicts
from dtype_lint.observe.probe.loading.model import LazyModel
from dtype_lint.observe.probe.loading.tensors import LazyWeight, NarrowTensor
from dtype_lint.observe.probe.lockstep import Fetch, Lockstep, WeightRequest
from dtype_lint.observe.probe.watching import masks
from dtype_lint.observe.probe.watching.observer import ProbeObserver, SharedState
from dtype_lint.observe.probe.watching.places import Frame, Places
from dtype_lint.observe.probe.watching.sketcher import Sketcher
from dtype_lint.observe.sketch import Side
from dtype_lint.util.globs import KeptInFp32

# The kinds of read, most urgent first. Every batch makes the common ones; only some make each of the others.
_LOOKUP, _TOWER, _EXPERT, _COMMON = range(4)


class ProbeForward:
    def __init__(
        self,
        model: LazyModel,
        shared: SharedState,
        keep: KeptInFp32,
        predicts: Predicts | None = None,
        on_output: Callable[[Batch, torch.nn.Module, Any], None] | None = None,
    ) -> None:
        """`on_output` is given what each module returns, the whole model included."""
        self._on_output = on_output
        self._predicts = predicts
        self._model = model
        self._shared = shared
        self._kept = {module: keep.match(name) for module, name in model.names.items()}
        self._kept_with_contents = {module: keep.match_with_contents(name) for module, name in model.names.items()}
        self._current = threading.local()
        # A model declares its parameters in about the order of use: an expert's down projection comes last.
        self._positions = {name: position for position, name in enumerate(model.module.state_dict(keep_vars=True))}
        self._towers = tuple(
            f"{path}." for path, _ in model.module.named_modules() if anatomy().towers.may_be_tower(path)
        )

    def run(self, batches: list[Batch], read: Fetch) -> list[BaseException | None]:
        """One pass over the weights. Returns the error of each batch, if it had one."""
        with self._hooks():
            return Lockstep(read, self._urgency).run([partial(self._run_batch, batch) for batch in batches])

    def _kind(self, request: WeightRequest) -> int:
        source = request.source
        if request.is_lookup:
            return _LOOKUP
        if source.name.startswith(self._towers):
            return _TOWER
        return _EXPERT if source.expert_number is not None or ".experts." in source.name else _COMMON

    def _urgency(self, request: WeightRequest) -> Any:
        """Reads that only some batches make are served first, so that those batches catch up with the others."""
        source = request.source
        return self._kind(request), source.expert_number or 0, self._positions.get(source.name, 0), request.rows or ()

    @contextmanager
    def _hooks(self) -> Iterator[None]:
        with ExitStack() as stack:
            for module in self._model.names:
                stack.enter_context(module.register_forward_pre_hook(self._enter, with_kwargs=True))
                stack.enter_context(module.register_forward_hook(self._leave, with_kwargs=True))
            yield

    def _enter(self, module: torch.nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        frames = self._current.places.frames
        kept = self._kept[module] or any(self._kept_with_contents[frame.module] for frame in frames)
        frames.append(Frame(module, self._model.names[module], kept))
        self._see_step("input", args, kwargs)

    def _leave(self, module: torch.nn.Module, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        first = next((leaf for leaf in leaves(output) if isinstance(leaf, torch.Tensor)), None)
        if isinstance(first, NarrowTensor) and module is not self._model.module:
            with _disable_current_modes():
                self._current.observer.module_output(first.held)
        self._see_step("output", args, kwargs, output)
        if self._on_output:
            with _disable_current_modes():
                self._on_output(self._current.batch, module, output)
        self._current.places.frames.pop()

    def _see_step(self, side: Side, args: Any, kwargs: dict[str, Any], output: Any = None) -> None:
        """Records a value to compare with a pattern, if the module is a plain linear layer or norm.

        A norm that takes a second tensor also gates or adds, so no single step of a pattern matches it.
        """
        frame = self._current.places.frame
        if not (frame.is_norm or type(frame.module) in (torch.nn.Linear, Conv1D)):
            return
        given = plain_tensors((args, kwargs))
        values = given if side == "input" else plain_tensors(output)
        if len(given) == len(values) == 1 and not isinstance(values[0], LazyWeight):
            with _disable_current_modes():
                self._current.observer.step_value(side, values[0])
                if frame.is_norm and self._current.sketcher:
                    self._current.sketcher.see(frame.name, side, values[0])

    def _run_batch(self, batch: Batch, fetch: Fetch) -> None:
        observation, sample = self._shared.observation, batch.sample
        self._current.batch = batch
        places = self._current.places = Places(batch)
        observer = self._current.observer = ProbeObserver(places, self._shared)
        sketcher = Sketcher(observation.sketches, len(sample.ids)) if sample and batch.is_compared else None
        self._current.sketcher = sketcher

        def counting_fetch(request: WeightRequest) -> torch.Tensor:
            if self._kind(request) == _COMMON:
                observer.common_read()
            return fetch(request)

        module = self._model.module
        with torch.inference_mode():
            arguments = {key: _as_narrow(value) for key, value in batch.arguments.items()}
            head = module.get_output_embeddings() if hasattr(module, "get_output_embeddings") else None
            root = self._model.names[module]
            if batch.call:  # It can run ops outside the model's `forward`, where no hook has opened a frame.
                places.frames.append(Frame(module, root, self._kept[module]))
            with Float32Mode(counting_fetch, places, observer, head, sketcher):
                output = batch.call() if batch.call else module(**arguments)
            tensors = plain_tensors(output)
            for tensor in tensors:
                observer.model_output(tensor)
            places.frames.append(Frame(module, root, kept_in_fp32=False))
            if last := next(filter(None, map(observer.locate_non_finite, tensors)), None):
                raise NonFiniteOutput(observer.non_finite or last)
            if sample and sample.scored and self._predicts:
                observation.predictions += _predictions(output, sample, batch.whole_logits_from or 0, self._predicts)


def plain_tensors(value: Any) -> list[torch.Tensor]:
    held = (leaf.held if isinstance(leaf, NarrowTensor) else leaf for leaf in leaves(value))
    return [leaf for leaf in held if isinstance(leaf, torch.Tensor)]


def _predictions(output: Any, sample: Sample, start: int, predicts: Predicts) -> Iterator[Prediction]:
    """The last rows of the logits are those of the tokens from `start` on."""
    tail = Sample(
        sample.label, sample.ids[start:], range(sample.scored.start - start, sample.scored.stop - start), sample.is_chat
    )
    for logits in plain_tensors([getattr(output, key, None) for key in ("logits", "prediction_logits")]):
        if logits.dim() == 3 and logits.shape[1] >= len(tail.ids) and logits.shape[2] > max(sample.ids):
            rows = masks.without_mask(logits[0, -len(tail.ids) :]).numpy()
            prediction = judge_prediction(tail, rows, predicts_next=predicts == "next_token")
            yield replace(prediction, context=sample.ids[:start] + prediction.context)


def _as_narrow(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return NarrowTensor(value.to(torch.float32, copy=True)) if value.is_floating_point() else value.clone()
