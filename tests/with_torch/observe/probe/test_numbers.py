"""Masks against real huge values, and epsilons that round to zero. True fp16 runs confirm each case."""

import math

import pytest
import torch
from transformers.activations import NewGELUActivation
from transformers.models.llama import modeling_llama

import dtype_lint
from tests.support import tiny_models
from tests.support.reference_run import Reference, probe_result

MLP = "model.layers.0.mlp"


@pytest.fixture
def llama(tmp_path):
    return tiny_models.save("llama", tiny_models.build("llama"), tmp_path)


def is_finite_in_fp16(folder):
    return all(output.isfinite().all() for output in Reference(folder, torch.float16).outputs())


def with_mlp(monkeypatch, change):
    forward = modeling_llama.LlamaMLP.forward
    monkeypatch.setattr(modeling_llama.LlamaMLP, "forward", lambda self, x: forward(self, change(x)))


@pytest.mark.parametrize(
    "change",
    [
        lambda x: ((x.float().sign() * 1e19) * 1e19).to(x.dtype) / 1e19 / 1e19,
        lambda x: x.sign().mul(2).mul(5e37).sin().sign() * x,
        lambda x: (x.abs() * 0 + 100).exp().cos().nan_to_num(0) + (x.abs() * 0 + 100).exp(),
        lambda x: x / (x * 0),
    ],
    ids=["cast of 1e38", "huge factor", "exp gives Inf", "division by zero"],
)
def test_a_computed_huge_value_is_an_overflow(change, llama, monkeypatch):
    with_mlp(monkeypatch, change)
    first = probe_result(llama).overflows[0].peak
    assert (first.module, 1e37 <= first.value < math.inf) == (MLP, True)


def test_a_weight_of_1e38_is_an_overflow(tmp_path):
    model = tiny_models.build("llama")
    model.model.layers[1].mlp.down_proj.bias.data[3] = -1e38
    folder = tiny_models.save("llama", model, tmp_path)
    first = probe_result(folder).overflows[0].peak
    assert (first.module, first.channel) == ("model.layers.1.mlp.down_proj", 3)
    assert not is_finite_in_fp16(folder)


@pytest.mark.parametrize(
    "make",
    [
        lambda keep, low: (1.0 - keep) * low,
        lambda keep, low: torch.zeros_like(keep).masked_fill(keep == 0, low),
        lambda keep, low: torch.zeros_like(keep).masked_fill_(keep == 0, -math.inf),
        lambda keep, low: torch.where(keep > 0, torch.tensor(0.0, dtype=keep.dtype), low),
        lambda keep, low: torch.where(keep > 0, keep * 0, torch.tensor(low, dtype=keep.dtype)),
        lambda keep, low: torch.full_like(keep, low).triu(1),
        lambda keep, low: torch.tensor(-math.inf).expand_as(keep).triu(1).to(keep.dtype),
        lambda keep, _: keep.log(),
    ],
)
def test_a_mask_is_no_overflow_and_no_peak(make, llama, monkeypatch):
    def attend(x):
        keep = torch.ones(x.shape[1], x.shape[1], dtype=x.dtype).tril()
        mask = make(keep, torch.finfo(x.dtype).min)
        return torch.nn.functional.scaled_dot_product_attention(x, x, x, mask) + (x @ x.mT + mask).softmax(-1) @ x

    with_mlp(monkeypatch, attend)
    result = probe_result(llama)
    assert (result.overflows, result.near_misses, result.skipped) == ([], [], [])
    assert result.peak.value < 100
    assert is_finite_in_fp16(llama)


def test_the_sum_that_a_norm_takes_counts_towards_the_headroom(tmp_path):
    model = tiny_models.build("bert")
    layer = model.base_model.encoder.layer[0]
    layer.attention.output.LayerNorm.bias.data[3] = 400
    layer.output.dense.bias.data[3] = 600
    report = dtype_lint.check(tiny_models.save("bert", model, tmp_path), "fp16", probe=True)
    assert report.run.peak.value == pytest.approx(1000, rel=0.05)
    assert report.probe.peak.value >= report.run.peak.value * 0.999
    assert report.probe.peak.module.endswith("layer.0.output")


@pytest.mark.parametrize(
    "hide",
    [
        lambda x, large: (x + large) / 1000,
        lambda x, large: x * large / 1000,
        lambda x, _: torch.nn.functional.layer_norm(x + 1000, x.shape[-1:]),
    ],
)
def test_a_value_that_shrinks_before_it_leaves_its_module_is_a_peak(hide, llama, monkeypatch):
    with_mlp(monkeypatch, lambda x: hide(x, torch.full_like(x, 1000)))
    assert probe_result(llama).peak.value > 999


def test_the_cube_inside_a_gelu_is_no_peak(tmp_path):
    model = tiny_models.build("gpt2")
    mlp = model.base_model.h[0].mlp
    assert isinstance(mlp.act, NewGELUActivation)
    mlp.c_fc.bias.data[3] = 60
    assert probe_result(tiny_models.save("gpt2", model, tmp_path)).peak.value < 100


def test_an_inf_in_a_float32_output_is_not_a_clean_run(llama, monkeypatch):
    forward = modeling_llama.LlamaForCausalLM.forward

    def overflowing(self, input_ids):
        return (forward(self, input_ids).logits.float().abs() + 100).exp()

    monkeypatch.setattr(modeling_llama.LlamaForCausalLM, "forward", overflowing)
    result = probe_result(llama)
    assert (result.inputs, result.skipped, result.non_finite.module) == ([], [], "")


def unit(x, epsilon=1e-12):
    return x / (x.abs().sum(-1, keepdim=True) + epsilon)


@pytest.mark.parametrize(
    ("change", "flushed", "harmful"),
    [
        (unit, True, False),
        (lambda x: unit(x * 0), True, True),
        (lambda x: torch.nn.functional.normalize(x * 0, dim=-1), True, True),
        (lambda x: x / (x.relu() + 1e-12).sqrt().sqrt().sqrt(), True, True),
        (lambda x: x.relu().add_(1e-12).log(), True, True),
        (lambda x: x.relu() + 1e-12, True, False),
        (lambda x: unit(x * 0, 1e-6), False, False),
        (lambda x: unit(x * 0, torch.finfo(x.dtype).tiny), False, False),
        (lambda x: unit(x.float() * 0).to(x.dtype), False, False),
        (lambda x: torch.nn.functional.layer_norm(x * 0, x.shape[-1:], eps=1e-12), False, False),
    ],
)
def test_an_epsilon_that_rounds_to_zero(change, flushed, harmful, llama, monkeypatch):
    with_mlp(monkeypatch, change)
    result = probe_result(llama)
    assert result.flushed_epsilons.get(MLP) == (1e-12 if flushed else None)
    assert (MLP in result.epsilon_failures, result.overflows) == (harmful, [])
    assert is_finite_in_fp16(llama) != harmful


def test_an_epsilon_in_a_module_kept_in_fp32_does_not_count(llama, monkeypatch):
    with_mlp(monkeypatch, lambda x: unit(x * 0))
    result = probe_result(llama, keep_fp32=["mlp"])
    assert (result.flushed_epsilons, result.epsilon_failures) == ({}, {})
