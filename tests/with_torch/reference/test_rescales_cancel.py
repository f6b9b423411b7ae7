"""A rescale that `fix` can make on a tiny synthetic model is quiet under --reference, and hides no fault."""

import random

import numpy as np
import pytest

import dtype_lint
from dtype_lint.collect.reading import survey
from dtype_lint.numerics.targets import parse_target
from dtype_lint.reference import open_reference
from dtype_lint.repair.plan.divisors import Divisors
from dtype_lint.settings.options import Setup
from tests.support import tiny_models
from tests.support.checkpoints import config_of, load, save
from tests.support.planting import with_live_values

# One model for each way in which a factor moves: fused, transposed, interleaved, tied, before a norm, and from a tower.
NAMES = [
    *("llama-yarn-tied", "qwen2-moe", "phi3", "gpt2", "gpt-oss", "gemma4-moe", "bert", "t5-gated"),
    *("deepseek-v3", "qwen3-next", "gpt-neox", "llava"),
]


def rescaled(source, seed):
    """Its tensors, with random powers of two on about half of the values that `fix` may divide."""
    tensors, chance = load(source), random.Random(seed)
    for instance in survey(str(source), [parse_target("bf16")], Setup({"run": False}), open_reference).instances:
        divisors = Divisors(instance)
        for group in dict.fromkeys(map(divisors.scaling.group, divisors.scaling.nodes)):
            if instance.trust.can_prove and (seed == 0 or chance.random() < 0.5):
                divisors.divide(group, 2.0 ** chance.randint(1, 6))
        for edit in divisors.edits():
            values, places = tensors[edit.tensor], slice(None)
            if stripes := edit.stripes:
                values = np.moveaxis(values, stripes.axis, 0)
                places = np.isin(np.arange(len(values)) % stripes.period, range(stripes.start, stripes.stop))
            values[places] = (values[places] + edit.offset) * edit.factor - edit.offset
    return tensors


def differences(folder, tensors, source):
    report = dtype_lint.check(save(folder, tensors, config_of(source)), "bf16", reference=source, run=False)
    findings = (finding for leader in report.findings for finding in leader.with_folded())
    return [finding for finding in findings if finding.rule in ("weight-differs", "wrong-reference")]


@pytest.mark.parametrize("name", NAMES)
def test_any_choice_of_divisors_is_quiet(name, tmp_path):
    source = tmp_path / "source"
    with_live_values(tiny_models.build(name)).save_pretrained(source)
    for seed in range(2):
        assert [finding.message for finding in differences(tmp_path / "out", rescaled(source, seed), source)] == []


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("qwen2-moe", "model.layers.1.mlp.shared_expert.down_proj.weight"),
        ("qwen2-moe", "model.layers.0.mlp.shared_expert_gate.weight"),
        ("phi3", "model.layers.1.self_attn.qkv_proj.weight"),
        ("gpt2", "transformer.h.0.attn.c_attn.weight"),
        ("bert", "bert.encoder.layer.0.output.dense.weight"),
    ],
)
def test_a_wrong_factor_on_top_of_a_rescale_is_found(name, tensor, tmp_path):
    source = tmp_path / "source"
    with_live_values(tiny_models.build(name)).save_pretrained(source)
    tensors = rescaled(source, seed=0)
    tensors[tensor] *= 2
    found = differences(tmp_path / "out", tensors, source)
    assert tensor in [finding.tensor for finding in found]
    # Where only two modules make a value, either may be the one that is off, so its neighbours may be named too.
    assert len({finding.module for finding in found}) <= 3
