"""Synthetic adapters in PEFT's format, and the weights that the product merges from them."""

import json

from dtype_lint.collect.reading import survey
from dtype_lint.numerics.targets import parse_target
from dtype_lint.reference import open_reference
from dtype_lint.settings.options import Setup
from dtype_lint.weights.reader import TensorReader
from tests.support.checkpoints import save_file

PREFIX = "base_model.model."


def save_adapter(folder, tensors, **config):
    folder.mkdir(parents=True, exist_ok=True)
    save_file(folder / "adapter_model.safetensors", {PREFIX + name: tensor for name, tensor in tensors.items()})
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", **config}))
    return folder


def merged_weights(adapter, base):
    """Also shows that a weight read in pieces is the same as one read whole."""
    surveyed = survey(str(adapter), [parse_target("bf16")], Setup({"base": base, "run": False}), open_reference)
    assert not surveyed.merge.mismatches
    assert not surveyed.merge.objections
    assert not surveyed.checkpoint.skipped
    values = {}
    with surveyed.checkpoint.store.reader() as reader:
        for weight in filter(lambda weight: weight.has_values, surveyed.models[0].weights):
            whole = weight.dense(TensorReader(reader))
            start = len(whole) // 3
            assert abs(weight.dense(TensorReader(reader), start) - whole[start:]).max() <= 1e-5 * abs(whole).max()
            values[weight.name] = whole.reshape(weight.shape)
    return values
