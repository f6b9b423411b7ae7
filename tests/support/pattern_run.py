"""A pattern's run with every value kept, and transformers' run of the same tokens."""

from collections import defaultdict

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from dtype_lint.collect.reading import survey
from dtype_lint.flow.rows import Sample
from dtype_lint.numerics.targets import FP16
from dtype_lint.observe.inputs import Samples
from dtype_lint.observe.run import observer
from dtype_lint.reference import open_reference
from dtype_lint.settings.options import Setup
from tests.support.reference_run import first_tensor

TOLERANCE = 1e-3


def lively(model):
    """Fresh weights leave attention flat and gains at 1, and would hide a wrong rotation or a wrong offset."""
    generator = torch.Generator().manual_seed(1)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            noise = torch.randn(tensor.shape, generator=generator)
            is_matrix = tensor.dim() > 1 and not name.endswith("bias")
            tensor.copy_(noise * 0.2 if is_matrix else tensor + noise * 0.3)
    return model


def is_close(ours, theirs):
    # Gemma 3 puts heads before tokens, and only then applies its norms of queries and keys.
    layouts = [theirs, theirs.transpose(1, 2)] if theirs.dim() == 4 else [theirs]
    return theirs.numel() == ours.size and any(
        np.abs(ours - layout.numpy().reshape(ours.shape)).max() <= TOLERANCE * np.abs(ours).max() for layout in layouts
    )


def pattern_run(folder, ids, monkeypatch):
    """The facts, and each step of a run on these tokens. Another input comes first, as it does in a real run."""
    computed, see = [], observer.RunObserver.see
    inputs = [Sample("another", tuple(ids[:5][::-1])), Sample("compared", tuple(ids))]
    monkeypatch.setattr("dtype_lint.collect.running.make_samples", lambda *_: Samples(inputs))
    monkeypatch.setattr("dtype_lint.observe.media.in_prompts.samples", lambda *_: [])
    monkeypatch.setattr(observer.RunObserver, "see", lambda self, step: computed.append(step) or see(self, step))
    return survey(str(folder), [FP16], Setup({}), open_reference).facts(FP16), computed


def compared_rows(rows):
    start = rows.tokens.spans[1].start
    return rows.values[start:] if rows.routing is None else rows.values[rows.routing.token_rows >= start]


class OpPeaks(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        for values in result if isinstance(result, tuple | list) else [result]:
            if torch.is_tensor(values) and values.is_floating_point() and values.numel():
                self.seen.append(float(values.abs().max()))
        if func is torch.nn.functional.silu and result.dim() == 3:
            # Kimi Linear convolves Q, K and V as one tensor, with its channels before its tokens.
            self.seen += args[0].abs().amax((0, 2)).tolist()
        return result


def reference_run(reference, ids, arguments=None):
    """By stored name, the input and output of each call of a module; the peak of every op; and the model's output."""
    calls, model, tokens = defaultdict(list), reference.model, torch.tensor([ids])
    # The default kernel leaves out Gemma 2's soft cap.
    model.set_attn_implementation("eager")

    def hook(name):
        def see(module, inputs, output):
            # Llama 4's router returns its logits after its scores.
            own = output[-1] if isinstance(module, torch.nn.Linear) and isinstance(output, tuple) else output
            calls[name].append((first_tensor(inputs), first_tensor(own).clone()))

        return see

    leaves = [
        (path, module)
        for path, module in model.named_modules()
        if not any(module.children()) and hasattr(module, "weight")
    ]
    handles = [module.register_forward_hook(hook(reference.names[path])) for path, module in leaves]
    arguments = arguments or {"input_ids": tokens}
    if model.config.is_encoder_decoder:
        arguments["decoder_input_ids"] = torch.tensor([[model.config.decoder_start_token_id, *ids[:-1]]])
    with torch.no_grad(), OpPeaks() as peaks:
        output = first_tensor(model(**arguments))
    for handle in handles:
        handle.remove()
    return calls, np.array(peaks.seen), output[0].numpy()
