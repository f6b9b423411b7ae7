"""The probe's inputs through an ordinary transformers forward pass, and through the probe itself."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import torch
import transformers

from dtype_lint.checkpoint.source import open_checkpoint
from dtype_lint.flow.serving import Serving
from dtype_lint.observe.inputs import make_samples
from dtype_lint.observe.observation import Observation
from dtype_lint.observe.probe.inputs.batches import InputEncoder
from dtype_lint.observe.probe.inputs.processors import open_processors
from dtype_lint.observe.probe.loading.model import build
from dtype_lint.observe.probe.probe_model import probe
from dtype_lint.observe.probe.request import ProbeRequest, ProbeSettings, make_request
from dtype_lint.observe.scale_fits import FitLimits
from dtype_lint.settings.prompts import labelled_prompts
from dtype_lint.util.globs import KeptInFp32
from dtype_lint.weights.resolve import resolve


def _open(source):
    with ThreadPoolExecutor(1) as executor:
        checkpoint = open_checkpoint(str(source), None, executor)
    return checkpoint.store, resolve(checkpoint.components[0], checkpoint.store)


def probe_result(source, prompts=(), images=(), keep_fp32=(), **more):
    """The probe's own result under fp16, before any check reads it."""
    request = make_request(labelled_prompts(list(prompts), []), list(images), [])
    settings = ProbeSettings(
        request,
        KeptInFp32(keep_fp32),
        headroom=1.5,
        serving=Serving(),
        fit_limits=FitLimits(0.2, 0.02),
        has_fp16_target=True,
        **more,
    )
    return probe(*_open(source), settings, lambda _: None)


def first_tensor(output):
    if isinstance(output, dict):
        output = list(output.values())
    if isinstance(output, list | tuple):
        return next((tensor for tensor in map(first_tensor, output) if tensor is not None), None)
    return output if torch.is_tensor(output) else None


class Reference:
    """Only the inputs and the checkpoint's names for modules come from the product."""

    def __init__(self, source, dtype=torch.float32, report=None):
        """With a report, also the inputs of the numpy run that its probe took."""
        store, model = _open(source)
        with torch.inference_mode():
            lazy = build(model)
        self.names = {path: lazy.names[module] for path, module in lazy.module.named_modules()}
        self._store, self._lazy = store, lazy
        rows = getattr(lazy.module.config.get_text_config(), "vocab_size", 1)
        samples = make_samples(model.vocabulary, rows, 512, {}).built_in if report else []
        self._shared = [sample for sample in samples if sample.label in report.probe.inputs]
        model_class = getattr(transformers, type(lazy.module).__name__)
        # Cast after loading, which leaves no module in fp32 behind the test's back.
        self.model = (
            model_class.from_pretrained(source, dtype=torch.float32, experts_implementation="eager").to(dtype).eval()
        )

    @cached_property
    def batches(self):
        with open_processors(self._store, "") as processors:
            [batches] = InputEncoder(
                self._lazy.module, processors, ProbeRequest({}, {}, {}), Observation(), self._shared
            ).waves()
        return batches

    def outputs(self, see=lambda name, values: None):
        def hook(name):
            return lambda _, __, output: ((values := first_tensor(output)) is not None and see(name, values)) or None

        handles = [
            module.register_forward_hook(hook(self.names[path])) for path, module in self.model.named_modules() if path
        ]
        with torch.no_grad():
            results = [first_tensor(self.model(**self._cast(batch.arguments))) for batch in self.batches]
        for handle in handles:
            handle.remove()
        return results

    def _cast(self, arguments):
        floats = {key for key, value in arguments.items() if torch.is_tensor(value) and value.is_floating_point()}
        return {key: value.to(self.model.dtype) if key in floats else value for key, value in arguments.items()}

    def channel_peaks(self):
        """Each module's largest magnitude in each channel, in the order that modules finish."""
        peaks = {}

        def see(name, values):
            if values.is_floating_point() and values.dim():
                own = values.abs().reshape(-1, values.shape[-1]).amax(0)
                known = peaks.get(name, own)
                peaks[name] = torch.maximum(own, known) if own.shape == known.shape else torch.cat([own, known])

        self.outputs(see)
        return peaks


def assert_peaks_match(report, peaks):
    measured = report.probe.module_peaks
    assert len(measured) > len(peaks) * 0.85
    for name, value in measured.items():
        true = float(peaks[name.replace("switch_mlp", "experts")].max())
        assert abs(value - true) <= 0.01 * true, (name, value, true)
