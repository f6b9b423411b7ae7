"""Small experts are scanned together, and must give what scanning each by itself gives. The models are synthetic."""

import msgspec
import numpy as np
import pytest

import dtype_lint
from dtype_lint.scan import small_weights
from dtype_lint.weights.place import place_of
from tests.support.checkpoints import BF16, E4M3, noise, nvfp4_moe, save

EXPERT = "model.layers.0.mlp.experts.5"
WIDTH = 128


def mixture():
    tensors, config = nvfp4_moe(1, 12, WIDTH)
    rng = np.random.default_rng(1)
    for name in [name for name in tensors if name.endswith("weight_scale")]:
        tensors[name] = rng.uniform(64, 448, tensors[name].shape).astype(E4M3)
    tensors["model.layers.0.input_layernorm.weight"] = np.ones(WIDTH, BF16)
    tensors["model.layers.0.mlp.gate.weight"] = noise(12, WIDTH)
    return tensors, config | {"hidden_size": WIDTH, "num_experts": 12, "moe_intermediate_size": WIDTH}


@pytest.mark.parametrize(
    ("tensor", "place", "value"),
    [
        ("down_proj.weight", (0, 0), 0),
        ("down_proj.weight", 3, 0),
        ("down_proj.weight", slice(64, None), 0),
        ("down_proj.weight", ..., 0),
        ("up_proj.weight_scale", (9, 1), np.nan),
        ("up_proj.weight_scale", 9, 0),
        ("up_proj.weight_scale", (9, 1), -1),
        ("gate_proj.weight_scale_2", ..., 1.5),
        ("gate_proj.weight_scale_2", ..., 1e3),
        ("gate_proj.weight_scale_2", ..., 1e-14),
        ("down_proj.input_scale", ..., np.inf),
        ("down_proj.input_scale", ..., 1e-8),
    ],
)
def test_the_report_is_the_same(tensor, place, value, tmp_path, monkeypatch):
    tensors, config = mixture()
    tensors[f"{EXPERT}.{tensor}"] = changed = np.array(tensors[f"{EXPERT}.{tensor}"])
    changed[place] = value
    save(tmp_path, tensors, config)
    results = []
    original = small_weights.scan_together
    monkeypatch.setattr(
        "dtype_lint.scan.task.scan_together", lambda *given: results.append(original(*given)) or results[-1]
    )
    together = dtype_lint.check(tmp_path, "fp16")
    assert any(results)
    assert together.coverage.sites.proved
    monkeypatch.setattr(small_weights, "_FEWEST", 10**6)
    assert msgspec.json.encode(together) == msgspec.json.encode(dtype_lint.check(tmp_path, "fp16"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("model.layers.3.mlp.experts.17.up_proj", ("model.layers", 3, "mlp.experts.*.up_proj", 17, True)),
        ("mlp.experts.17", ("", None, "mlp.experts.*", 17, True)),
        ("experts.2.inner.experts.4.w1", ("", None, "experts.*.inner.experts.4.w1", 2, True)),
        ("h.0.experts.07.w1", ("h", 0, "experts.07.w1", None, True)),
    ],
)
def test_an_experts_name_is_parsed(name, expected):
    assert place_of(name) == expected
