"""Planting an overflow in a tiny synthetic model, and running the model in transformers."""

import re

import torch
import transformers as tf

from tests.support import tiny_models

IDS = torch.randint(20, 260, (2, 12), generator=torch.Generator().manual_seed(0))
FIRST_MLP_END = (
    r"(layers?|h|block)\.0\.(.*(down_proj|output_linear|wo|mlp\.(c_proj|fc2)|4h_to_h|lin2|mlp\.Wo)|fc2|output\.dense)"
)


def class_of(name):
    return getattr(tf, (tiny_models.MODELS | tiny_models.WRAPPED_MODELS)[name][0])


def output_of(model, **inputs):
    inputs = inputs or {"input_ids": IDS} | ({"decoder_input_ids": IDS} if model.config.is_encoder_decoder else {})
    with torch.no_grad():
        return model(**inputs)[0].float()


def load(name, folder):
    return class_of(name).from_pretrained(folder, dtype=torch.float32, experts_implementation="eager").eval()


def error(ours, theirs):
    return float((ours - theirs).norm() / theirs.norm())


def multiply(model, pattern, factor, rows=slice(None)):
    found = [each for key, each in model.named_parameters() if re.search(pattern, key)]
    assert found, pattern
    for parameter in found:
        parameter.data[rows] *= factor


def with_live_values(model):
    """Fresh biases are zero, which would hide one that was forgotten. Fresh layers shrink what they are given."""
    generator = torch.Generator().manual_seed(1)
    for key, parameter in model.named_parameters():
        if key.endswith("bias"):
            parameter.data += 0.02 * torch.randn(parameter.shape, generator=generator)
        elif parameter.dim() > 1 and re.search(r"mlp|DenseReluDense|intermediate|ffn|fc[12]|head.dense", key):
            parameter.data *= 0.15 / parameter.data.std().clamp(min=1e-3)
    return model


def largest_output(model):
    peaks = []

    def see(_, __, output):
        first = output[0] if isinstance(output, tuple) else output
        if torch.is_tensor(first) and first.is_floating_point():
            peaks.append(float(first.abs().max()))

    hooks = [module.register_forward_hook(see) for module in model.modules()]
    output_of(model)
    for hook in hooks:
        hook.remove()
    return max(peaks)


def plant(model, pattern, undo=None, rows=slice(None)):
    """Multiply some weights until a value is twice the fp16 limit."""
    for _ in range(30):
        if largest_output(model) > 2 * 65504:
            return model
        multiply(model, pattern, 4, rows)
        if undo:
            multiply(model, undo, 1 / 4)
    raise AssertionError(f"multiplying {pattern} gives no overflow")


def first_infinity(model, **inputs):
    """The first module with a weight whose output is not finite in true fp16, and the channels in which it is not."""
    found = []

    def hook(name):
        def see(module, _, output):
            values = output.movedim(1, -1) if isinstance(module, torch.nn.Conv1d) else output
            if channels := (~values.isfinite()).flatten(0, -2).any(0).nonzero().flatten().tolist():
                found.append((name, channels))

        return see

    leaves = [(name, module) for name, module in model.named_modules() if hasattr(module, "weight")]
    handles = [module.register_forward_hook(hook(name)) for name, module in leaves]
    with torch.no_grad():
        model.half()(**in_fp16(inputs))
    for handle in handles:
        handle.remove()
    return next(iter(found), None)


def in_fp16(inputs):
    return {key: value.half() if value.is_floating_point() else value for key, value in inputs.items()}
