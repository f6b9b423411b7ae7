"""Rounded activations, against hooks that round them in plain transformers."""

from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as tf
from huggingface_hub import snapshot_download

import dtype_lint
from dtype_lint.observe.inputs import PARAGRAPH, TEXTS
from tests.observe.test_run import with_peak
from tests.support import small_language_model as small
from tests.support import tiny_models
from tests.support.checkpoints import QUANTIZED, load
from tests.support.running import dequantized_twin, only, serious
from tests.support.static_export import export_fp8, with_ranges


def fp8(values, scale=1.0):
    return (values / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale


def rounding_attention(scales, names):
    def attend(module, queries, keys, values, *args, **options):
        keys, values = (
            fp8(each, scales[f"{names[module]}.{kind}_scale"]) for kind, each in (("k", keys), ("v", values))
        )
        return tf.AttentionInterface()["sdpa"](module, fp8(queries), keys, values, *args, **options)

    return attend


def as_served(export, folder):
    """The export's weights in float32, with its input scales and those of its cache applied."""
    model = tf.AutoModelForCausalLM.from_pretrained(dequantized_twin(export, folder), dtype=torch.float32)
    scales = {name: float(tensor[0]) for name, tensor in load(export).items() if name.endswith("_scale")}
    for name, module in model.named_modules():
        if scale := scales.get(f"{name}.input_scale"):
            module.register_forward_pre_hook(lambda _, given, scale=scale: fp8(given[0], scale))
    if any(name.endswith("k_scale") for name in scales):
        names = {module: name for name, module in model.named_modules()}
        tf.AttentionInterface.register("rounding", rounding_attention(scales, names))
        model.config._attn_implementation = "rounding"
    return model


@torch.no_grad()
def divergence(ours, theirs, inputs):
    logs = [
        torch.cat([model(torch.tensor([ids])).logits[0] for ids in inputs]).log_softmax(-1) for model in (ours, theirs)
    ]
    return float((logs[1].exp() * (logs[1] - logs[0])).sum(-1).mean())


def with_large_layers(weights):
    for name in weights:
        weights[name] *= 3 if name.endswith(("o_proj.weight", "down_proj.weight")) else 1


@pytest.mark.parametrize("options", [{}, {"probe": True, "run": False}], ids=["run", "probe"])
@pytest.mark.parametrize(("factor", "endings"), [(1, ()), (0.1, ("input_scale",)), (0.02, ("k_scale", "v_scale"))])
def test_the_divergence_is_that_of_transformers_with_the_same_rounding(factor, endings, options, tmp_path):
    healthy, source = small.export_with_static_scales(tmp_path, change=with_large_layers)
    export, prompt = with_ranges(healthy, tmp_path / "changed", factor, *endings), " ".join(small.WORDS[100:400])
    tokenizer = tf.PreTrainedTokenizerFast(tokenizer_file=str(source / "tokenizer.json"))
    inputs = [tokenizer(text)["input_ids"] for text in (prompt, PARAGRAPH)]
    expected = divergence(as_served(export, tmp_path / "twin"), tf.AutoModelForCausalLM.from_pretrained(source), inputs)
    outputs = dtype_lint.check(export, reference=source, prompt=prompt, **options).reference.outputs
    assert outputs.kl_divergence == pytest.approx(expected, rel=0.05)


def test_the_probe_alone_makes_the_text_test_as_served(tmp_path):
    export, _ = small.export_with_static_scales(tmp_path)
    report = dtype_lint.check(with_ranges(export, tmp_path / "wide", 1e7, "lm_head.input_scale"), probe=True, run=False)
    found = only(serious(report))
    assert (found.severity, found.module, [effect.outcome for effect in found.folded]) == (
        "error",
        "lm_head",
        ["rounded"],
    )


def test_a_pattern_is_compared_with_the_probe_before_any_rounding():
    report = dtype_lint.check(QUANTIZED / "ct-nvfp4", probe=True)
    assert (serious(report), [found for found in report.findings if found.rule == "pattern-mismatch"]) == ([], [])


def test_a_clean_probe_does_not_hide_what_only_the_deep_texts_reach(tmp_path):
    biases = (f"model.layers.{layer}.self_attn.{name}_proj.bias" for layer in range(2) for name in "qkv")
    weights = with_peak(70_000, "bell") | dict.fromkeys(biases, np.zeros(small.WIDTH, np.float32))
    folder = small.write(tmp_path, weights, {"attention_bias": True})
    tokenizer = (folder / "tokenizer.json").read_text()
    (folder / "tokenizer.json").write_text(tokenizer.replace('"bell"', '"lighthouse"'))
    assert not serious(dtype_lint.check(folder, "fp16", probe=True))
    assert "'lighthouse'" in only(serious(dtype_lint.check(folder, "fp16", probe=True, deep=True))).how


def test_latent_attention_caches_its_short_vector_and_not_its_values(tmp_path):
    def findings(parameter):
        model = tiny_models.build("deepseek-v3")
        model.get_parameter(f"model.layers.1.self_attn.{parameter}.weight").data *= 1e4
        folder = tiny_models.save("deepseek-v3", model, tmp_path / parameter)
        return serious(dtype_lint.check(folder, "bf16", kv_cache_dtype="fp8", select="calibration-error"))

    assert (only(findings("kv_a_layernorm")).module, findings("kv_b_proj")) == ("model.layers.1.self_attn", [])


@contextmanager
def measuring(model, ranges):
    def keep(name):
        return lambda _, given: ranges.update({name: max(ranges.get(name, 0), float(given[0].abs().max()))})

    with ExitStack() as hooks, torch.no_grad():
        for name, module in model.named_modules():
            if name.endswith("_proj"):
                hooks.enter_context(module.register_forward_pre_hook(keep(name)))
        yield


@pytest.mark.hub
def test_a_real_model_with_static_fp8_inputs(tmp_path):
    source = Path(
        snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    )
    model, ranges = tf.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32), {}
    tokenizer = tf.AutoTokenizer.from_pretrained(source)
    with measuring(model, ranges):
        for text in list(TEXTS.values())[:5]:
            chat = tokenizer.apply_chat_template([{"role": "user", "content": text}], tokenize=False)
            model.model(torch.tensor([tokenizer(chat)["input_ids"]]))
    export = export_fp8(source, tmp_path / "export", ranges)

    def about_files(factor, ending):
        report = dtype_lint.check(with_ranges(export, tmp_path / "changed", factor, ending))
        return report.verdict, [found.module for found in report.findings if found.evidence != "advisory"]

    assert about_files(1, "input_scale") == about_files(8, "input_scale") == ("pass", [])
    assert about_files(1 / 3, "input_scale")[0] == "fail"
    assert about_files(1 / 10, "layers.11.mlp.down_proj.input_scale")[1] == ["model.layers.11.mlp.down_proj"]
