"""Whether a model still predicts text, as the probe judges it with no pattern's run."""

from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import snapshot_download

import dtype_lint
from dtype_lint.flow.rows import Sample
from tests.support import tiny_models
from tests.support.checkpoints import config_of, load, save
from tests.support.pattern_run import lively
from tests.support.reference_run import probe_result
from tests.support.running import only, serious

IDS = tuple(np.random.default_rng(0).integers(20, 260, 24).tolist())
SAMPLES = [Sample("whole", IDS, range(1, 24)), Sample("end", IDS, range(17, 22))]


def predictions(name, folder, samples=SAMPLES):
    model = lively(tiny_models.build(name))
    result = probe_result(tiny_models.save(name, model, folder), shared_samples=samples, judges_text=True)
    return model, sorted(result.predictions, key=lambda each: each.label, reverse=True)


@pytest.mark.parametrize(("name", "shift"), [("gemma2", 1), ("llama4", 1), ("roberta", 0), ("bert", 0), ("bart", 0)])
def test_ranks_are_those_of_an_ordinary_forward_pass(name, shift, tmp_path):
    model, found = predictions(name, tmp_path)
    with torch.no_grad():
        logits = model(input_ids=torch.tensor([IDS]))[0][0]
    for sample, prediction in zip(SAMPLES, found, strict=True):
        ranks = [int((logits[at - shift] >= logits[at - shift, IDS[at]]).sum()) for at in sample.scored]
        assert prediction.rank == np.median(ranks)
        assert (*prediction.context, prediction.expected) == IDS[: len(prediction.context) + 1]


@pytest.mark.parametrize("name", ["bert-tokens", "camembert", "xlnet", "gemma3-vision"])
def test_a_model_that_need_not_predict_plain_text_is_not_judged(name, tmp_path):
    assert predictions(name, tmp_path)[1] == []


def test_nan_in_float32_is_an_error_at_its_module(tmp_path):
    model = tiny_models.build("llama")
    for name in ("gate_proj", "up_proj"):
        model.get_parameter(f"model.layers.1.mlp.{name}.weight").data *= 1e22
    report = dtype_lint.check(tiny_models.save("llama", model, tmp_path), "bf16", probe=True, run=False)
    found = only([each for top in report.findings for each in (top, *top.folded) if each.rule == "garbled-output"])
    assert (found.outcome, found.module, report.coverage.skipped) == ("non-finite", "model.layers.1.mlp.down_proj", [])


@pytest.mark.hub
def test_a_real_model_with_gate_and_up_swapped_fails_without_the_run(tmp_path):
    source = Path(
        snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"], ignore_patterns="*/*"
        )
    )
    for file in ("tokenizer.json", "tokenizer_config.json"):
        (tmp_path / file).write_bytes((source / file).read_bytes())
    swapped = {
        name.replace("gate_proj", "up_proj") if "gate_proj" in name else name.replace("up_proj", "gate_proj"): tensor
        for name, tensor in load(source).items()
    }
    report = dtype_lint.check(save(tmp_path, swapped, config_of(source)), "bf16", probe=True, run=False)
    found = only(serious(report))
    assert (report.verdict, found.rule, "in place of" in found.how) == ("fail", "garbled-output", True)
