"""Judging a survey asks the operating system nothing, once the shipped rules are loaded."""

import json
import os
import sys
import time
from pathlib import Path

import pytest

from dtype_lint.collect.reading import survey
from dtype_lint.judge.judgement import early_findings, judge
from dtype_lint.numerics.targets import parse_target
from dtype_lint.reference import open_reference
from dtype_lint.settings.options import Setup
from tests.support.checkpoints import FIXTURES, QUANTIZED, load, noise, save
from tests.support.running import cli

LLAMA = QUANTIZED / "llama-bf16"
OVERFLOWING = FIXTURES / "gemma4-patch-embedder"
SYSTEM_MODULES = {"posix", "nt", "io", "_io", "time"}


def system_calls(action):
    """The built-in functions that it calls for a file, the current folder, the environment or the time."""
    calls = set()

    def note(frame, event, function):
        if event == "c_call" and function.__module__ in SYSTEM_MODULES and function is not os.fspath:
            calls.add(function.__name__)
        elif event == "call" and frame.f_code is os.environ.__getitem__.__code__:
            calls.add("environ")

    sys.setprofile(note)
    try:
        action()
    finally:
        sys.setprofile(None)
    return calls


def calls_of_judging(source, **options):
    def judging():
        targets = [parse_target(name) for name in ("fp16", "bf16", "nvfp4")]
        surveyed = survey(str(source), targets, Setup(options), open_reference)
        all_facts = [surveyed.facts(target) for target in surveyed.targets]
        return lambda: (early_findings(surveyed), [judge(surveyed, facts) for facts in all_facts])

    judging()()  # loads the shipped rules that it needs
    return system_calls(judging())


def test_each_kind_of_call_is_noticed():
    calls = system_calls(lambda: (Path(__file__).read_bytes(), Path.cwd(), os.environ.get("HOME"), time.time()))
    assert calls >= {"open", "getcwd", "environ", "time"}


@pytest.mark.parametrize(
    ("source", "options"),
    [(OVERFLOWING, {"gpu": "T4", "engine": "vllm"}), (LLAMA, {"reference": LLAMA}), (FIXTURES / "comfyui", {})],
)
def test_judging_reads_nothing(source, options):
    assert calls_of_judging(source, **options) == set()


def test_a_baseline_of_several_sources_is_matched_before_judging(tmp_path):
    baseline = tmp_path / "baseline.json"
    cli("check", OVERFLOWING, FIXTURES / "gemma4-standardize", "-t", "fp16", "--write-baseline", baseline)
    assert len(Setup({"baseline": baseline}).baseline.sources) == 2
    assert calls_of_judging(OVERFLOWING, baseline=baseline) == set()


def test_the_name_of_an_adapters_base_is_made_safe_before_judging(tmp_path):
    module = "base_model.model.model.layers.0.self_attn.q_proj"
    rows, columns = load(LLAMA)["model.layers.0.self_attn.q_proj.weight"].shape
    save(tmp_path, {f"{module}.lora_A.weight": noise(2, columns), f"{module}.lora_B.weight": noise(rows, 2)})
    (tmp_path / "model.safetensors").rename(tmp_path / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 2, "target_modules": ["q_proj"]}
    (tmp_path / "adapter_config.json").write_text(json.dumps(config | {"base_model_name_or_path": str(LLAMA)}))
    assert calls_of_judging(tmp_path) == calls_of_judging(tmp_path, base=LLAMA) == set()
