"""A bound past the fp16 limit, on a side that the next step absorbs. The layers are synthetic."""

import numpy as np
import pytest

import dtype_lint
from tests.support.checkpoints import save

LAYER, WIDTH = "model.decoder.layers.0.", 64


@pytest.mark.parametrize(
    ("activation", "entry", "bias", "shift", "reach"),
    [
        ("relu", 1000, -60_000, 0, None),
        ("relu", 1000, 0, -60, None),
        ("relu2", 1000, -60_000, 0, None),
        ("tanh", 9000, 0, 0, None),
        ("relu", 1000, 60_000, 0, 67_937),
        ("relu", -1000, 0, -60, 67_937),
        # Both ends are past the limit, and the one that counts is the nearer.
        ("relu", 9000, -2000, 0, 69_435),
        # These multiply -Inf by zero.
        ("gelu", 1000, -60_000, 0, 67_937),
        ("silu", 1000, -60_000, 0, 67_937),
        ("unheard-of", 1000, -60_000, 0, 67_937),
    ],
)
def test_only_an_overflow_that_gets_through_is_reported(activation, entry, bias, shift, reach, tmp_path):
    """After a LayerNorm of width 64, a row with one entry x reaches √63 x either way from its middle."""
    matrix, biases = np.zeros((WIDTH, WIDTH), np.float32), np.zeros(WIDTH, np.float32)
    matrix[5, 0], biases[5] = entry, bias
    tensors = {f"{LAYER}{norm}_layer_norm.weight": np.ones(WIDTH, np.float32) for norm in ("self_attn", "final")}
    tensors[f"{LAYER}final_layer_norm.bias"] = np.full(WIDTH, shift, np.float32)
    tensors |= {f"{LAYER}self_attn.q_proj.weight": np.eye(WIDTH, dtype=np.float32)}
    tensors |= {f"{LAYER}fc1.weight": matrix, f"{LAYER}fc1.bias": biases}
    folder = save(tmp_path, tensors, {"model_type": "opt", "activation_function": activation})
    report = dtype_lint.check(folder, "fp16", run=False)
    reaches = [found.value for found in report.findings if found.rule == "affine-overflow"]
    assert reaches == ([pytest.approx(reach, abs=1)] if reach else [])
