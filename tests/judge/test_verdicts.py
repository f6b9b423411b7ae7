"""What earns a pass, and what silencing a finding may and may not do. All checkpoints here are synthetic."""

import json
import random
import shutil

import numpy as np
import pytest

import dtype_lint
from dtype_lint.judge import judgement
from dtype_lint.rulebook.load import Rulebook
from dtype_lint.util.globs import ModuleGlobs
from tests.support.checkpoints import FIXTURES, QUANTIZED, config_of, edited, load, noise, save, with_value
from tests.support.running import cli, only, serious, verdict_but_for_text

DOWN = "model.layers.0.mlp.down_proj"
LLAMA = QUANTIZED / "llama-bf16"
DOUBLING = """\
id: mine
flow:
  - {embedding: "{prefix}emb", as: e}
  - {add: [e, e], as: residual}
  - {add: [residual, residual], as: residual}
"""


def identities(findings):
    return {(found.rule, found.module, found.tensor) for found in findings}


def everything(report):
    return [each for found in report.findings for each in found.with_folded()]


def test_two_sites_with_one_label_are_counted_apart(tmp_path):
    (tmp_path / "rule.yaml").write_text(DOUBLING)
    folder = save(tmp_path / "model", {"m.emb.weight": np.full((4, 8), 20000, np.float32)})
    report = dtype_lint.check(folder, "fp16", rules=tmp_path / "rule.yaml")
    assert (verdict_but_for_text(report), report.coverage.sites.proved, report.coverage.sites.unproven) == (
        "unproven",
        2,
        1,
    )


def test_two_patterns_over_one_module_can_be_selected_apart(tmp_path):
    flow = '[{input: pixels}, {layer_norm: "{prefix}patch_ln1"}, {affine: "{prefix}patch_dense"}]'
    (tmp_path / "rule.yaml").write_text(f"id: mine\nflow: {flow}")
    for options in ({}, {"select": "mine"}, {"ignore": "mine"}, {"ignore": "gemma4-patch-embedder"}):
        report = dtype_lint.check(FIXTURES / "gemma4-patch-embedder", "fp16", rules=tmp_path / "rule.yaml", **options)
        assert only(report.findings).channel == 1215


def inverted_with_a_nan(tensors):
    tensors[f"{DOWN}.weight_scale"] = 1 / tensors[f"{DOWN}.weight_scale"]
    tensors[f"{DOWN}.weight"][0, 0] = np.nan


@pytest.mark.parametrize("options", [{}, {"ignore": "scale-inverted"}, {"select": "non-finite-value"}])
def test_a_nan_shows_whatever_else_is_wrong_with_its_module(options, tmp_path):
    report = dtype_lint.check(edited(QUANTIZED / "modelopt-fp8", tmp_path, inverted_with_a_nan), **options)
    assert ("non-finite-value", DOWN, f"{DOWN}.weight") in identities(report.findings)


def test_an_effect_is_folded_under_its_cause_and_shows_when_that_is_silenced(tmp_path):
    folder = edited(QUANTIZED / "modelopt-fp8", tmp_path, lambda tensors: tensors[f"{DOWN}.weight_scale"].fill(np.nan))
    cause = only(serious(dtype_lint.check(folder)))
    assert (cause.rule, cause.folded[0].rule) == ("scale-unusable", "non-finite-value")
    assert only(serious(dtype_lint.check(folder, ignore="scale"))).rule == "non-finite-value"


@pytest.mark.parametrize("target", ["bf16", "fp8", "nvfp4"])
@pytest.mark.parametrize(
    "options", [{"ignore": "ALL"}, {"select": "scale"}, {"per_module_ignores": {"a": "non-finite"}}]
)
def test_a_silenced_error_is_no_pass(target, options, tmp_path):
    report = dtype_lint.check(save(tmp_path, {"a.weight": with_value(noise(4, 16), (0, 0), np.nan)}), target, **options)
    assert (verdict_but_for_text(report), report.silenced) == ("unproven", 1)


def test_a_silenced_note_still_passes(tmp_path):
    folder = save(tmp_path, {"a.weight": with_value(noise(4, 16), (0, 0), 500)})
    report = dtype_lint.check(folder, "fp8", ignore="past-bare-range")
    assert (verdict_but_for_text(report), report.silenced) == ("pass", 1)


def tiny_bert():
    tensors, layer = {}, "bert.encoder.layer.0."
    for table in ("word", "position", "token_type"):
        tensors[f"bert.embeddings.{table}_embeddings.weight"] = noise(8, 32)
    for norm in ("bert.embeddings.", f"{layer}attention.output.", f"{layer}output."):
        tensors[f"{norm}LayerNorm.weight"] = np.ones(32, np.float32)
        tensors[f"{norm}LayerNorm.bias"] = np.zeros(32, np.float32)
    attention = (f"attention.{name}" for name in ("self.query", "self.key", "self.value", "output.dense"))
    for linear in (*attention, "intermediate.dense", "output.dense"):
        tensors |= {f"{layer}{linear}.weight": noise(32, 32), f"{layer}{linear}.bias": noise(32)}
    return tensors | {"classifier.weight": noise(2, 32, scale=0.001), "classifier.bias": noise(2)}


def test_what_an_fp32_module_hands_on_must_fit_however_it_gets_there(tmp_path):
    tensors = tiny_bert()
    tensors["bert.encoder.layer.0.output.LayerNorm.bias"][3] = 1e5
    save(tmp_path, tensors, {"model_type": "bert", "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1})
    assert only(serious(dtype_lint.check(tmp_path, "fp16", keep_fp32="bert", run=False))).rule == "norm-overflow"
    assert dtype_lint.check(tmp_path, "fp16", keep_fp32="bert").findings[0].rule == "activation-overflow"
    report = dtype_lint.check(tmp_path, "fp16", keep_fp32=["bert", "classifier"])
    assert (verdict_but_for_text(report), "bert, classifier" in " ".join(report.assumptions)) == ("pass", True)


@pytest.mark.parametrize(
    ("config", "verdict"),
    [
        ({"architectures": ["XForCausalLM"]}, "unproven"),
        ({"architectures": ["LlamaForCausalLMEagle3", "LlamaBidirectionalModel"]}, "unproven"),
        ({"auto_map": {"AutoModelForCausalLM": "modeling_llama.LlamaForCausalLM"}}, "unproven"),
        ({"architectures": ["LlamaForFancyLM"]}, "unproven"),
        ({"model_type": "foo_vl", "architectures": None, "text_config": config_of(LLAMA)}, "unproven"),
        ({"embedding_multiplier": 12}, "unproven"),
        ({"rms_norm_eps": -1}, "fail"),
        ({"auto_map": {"AutoTokenizer": "tokenization_x.X"}}, "pass"),
        ({"architectures": ["LLaMAForCausalLM"]}, "pass"),
        ({"architectures": None}, "pass"),
    ],
)
def test_custom_code_is_not_proved_with_stock_wiring(config, verdict, tmp_path):
    report = dtype_lint.check(save(tmp_path, load(LLAMA), config_of(LLAMA) | config), "fp16")
    assert verdict_but_for_text(report) == verdict
    assert all("may not describe this model" in reason for reason in report.coverage.unproven_reasons)


@pytest.mark.parametrize(
    ("name", "shape", "verdict"),
    [
        ("block.time_emb_proj.weight", (32, 64), "warn"),
        ("x_embedder.weight", (32, 64), "warn"),
        ("block_sparse_moe.input_linear.weight", (1, 32, 64), "warn"),
        ("block.mystery.weight", (2, 32, 64), "unproven"),
        ("a.embed_tokens_proj.weight", (32, 64), "warn"),
        ("mlp.shared.weight", (32, 64), "warn"),
        ("a.proj.weight", (1, 32, 64), "unproven"),
        ("a.experts.w.weight", (2, 2, 16, 32), "unproven"),
        ("shared.weight", (32, 64), "pass"),
        ("model.embed_tokens.weight", (32, 64), "pass"),
        ("block.conv1d.weight", (2, 32, 64), "pass"),
    ],
)
def test_a_quantization_target_tries_each_matrix_or_says_that_it_did_not(name, shape, verdict, tmp_path):
    weight = noise(*shape, dtype=np.float32)
    weight.flat[0] = 1e8
    report = dtype_lint.check(save(tmp_path, {name: weight, "head.weight": noise(16, 16)}), "nvfp4")
    assert verdict_but_for_text(report) == verdict
    assert verdict != "pass" or name.removesuffix(".weight") in " ".join(report.assumptions)


def test_a_format_that_was_not_tried_is_named():
    own, other = dtype_lint.check_all([QUANTIZED / "ct-nvfp4"], "nvfp4,fp8").reports
    assert (own.not_tried, "already quantized as nvfp4" in other.not_tried) == (None, True)


def test_a_variants_findings_count_only_for_its_own_target(tmp_path):
    half = {name: tensor.astype(np.float16) for name, tensor in load(LLAMA).items()}
    half[f"{DOWN}.weight"][0, 0] = np.inf
    (save(tmp_path, half) / "model.safetensors").rename(tmp_path / "model.fp16.safetensors")
    save(tmp_path, load(LLAMA), config_of(LLAMA))
    assert [verdict_but_for_text(report) for report in dtype_lint.check_all([tmp_path], "fp16,bf16").reports] == [
        "fail",
        "pass",
    ]


def test_a_name_is_shortened_only_where_no_other_module_ends_the_same(tmp_path):
    tensors = {f"{name}.weight": with_value(noise(4, 4), (1, 1), np.nan) for name in ("a.0.fc", "a.1.fc", "b.head")}
    messages = [found.message.split()[0] for found in dtype_lint.check(save(tmp_path, tensors)).findings]
    assert messages == ["a.0.fc", "a.1.fc", "head"]


def test_the_probe_is_offered_only_where_it_can_help(tmp_path):
    unknown = save(tmp_path / "unknown", load(LLAMA), config_of(LLAMA) | {"model_type": "olmo"})
    vae, controlnet = (
        save(tmp_path / name, {"conv.weight": noise(4, 4)}, {"_class_name": name})
        for name in ("AutoencoderKL", "ControlNetModel")
    )
    adapter = save(tmp_path / "lora", {"q_proj.lora_A.weight": noise(2, 8), "q_proj.lora_B.weight": noise(8, 2)})
    reports = dtype_lint.check_all([unknown, vae, controlnet, adapter], "fp16").reports
    assert [(verdict_but_for_text(report), report.probe_can_help) for report in reports] == [
        *[("unproven", True)] * 2,
        *[("unproven", False)] * 2,
    ]


def damaged(seed, folder):
    """A quantized checkpoint with a few faults, crowded into few modules so that they meet."""
    chance = random.Random(seed)
    source = QUANTIZED / chance.choice(["modelopt-fp8", "modelopt-nvfp4", "ct-nvfp4", "ct-w8a8", "llama-bf16"])
    tensors = load(shutil.copytree(source, folder))
    floats = [name for name, tensor in tensors.items() if tensor.dtype.kind not in "iu"]
    crowded = [
        name
        for name in floats
        if "layers.0" in name and any(part in name for part in ("q_proj", "down", "input_layern"))
    ]
    for name in chance.sample(crowded, min(4, len(crowded))):
        values = np.array(tensors[name].astype(np.float32))
        if (fault := chance.choice([np.nan, np.inf, 0, 400, 1e6, "invert", "invert"])) == "invert":
            values = 1 / np.where(values == 0, 1, values)
        else:
            values.flat[0] = fault
        with np.errstate(all="ignore"):
            tensors[name] = np.asarray(values).astype(tensors[name].dtype)
    return save(folder, tensors), chance


@pytest.mark.parametrize("seed", range(20))
def test_silencing_removes_only_what_it_names(seed, tmp_path):
    folder, chance = damaged(seed, tmp_path / "model")
    whole = dtype_lint.check(folder, "fp16")
    assert serious(whole)
    named = chance.choice([found for found in everything(whole) if found.module])
    entry = {"rule": named.rule, "target": "fp16", "module": named.module, "tensor": named.tensor or ""}
    baseline = {"baseline_version": 1, "lists_effects": True, "sources": {"m": [entry | {"severity": named.severity}]}}
    (tmp_path / "baseline.json").write_text(json.dumps(baseline))
    for options, is_named in (
        ({"ignore": named.rule}, lambda found: found.rule == named.rule),
        ({"select": named.rule}, lambda found: found.rule != named.rule),
        (
            {"per_module_ignores": {named.module: named.rule}},
            lambda found: (found.rule, found.module) == (named.rule, named.module),
        ),
        ({"baseline": tmp_path / "baseline.json"}, lambda found: identities([found]) == identities([named])),
    ):
        report = dtype_lint.check(folder, "fp16", **options)
        assert identities(everything(report)) == identities(found for found in everything(whole) if not is_named(found))
        assert identities(report.findings) >= identities(found for found in whole.findings if not is_named(found))
        assert verdict_but_for_text(report) != "pass"


@pytest.mark.parametrize("seed", range(6))
def test_a_new_baseline_accepts_everything_and_the_order_of_checks_changes_nothing(seed, tmp_path, monkeypatch):
    folder, chance = damaged(seed, tmp_path / "model")
    whole = dtype_lint.check(folder, "fp16")
    groups = chance.sample(list(judgement.CHECKS.items()), len(judgement.CHECKS))
    monkeypatch.setattr(judgement, "CHECKS", {name: chance.sample(checks, len(checks)) for name, checks in groups})
    assert repr(dtype_lint.check(folder, "fp16")) == repr(whole)
    cli("check", folder, "-t", "fp16", "--write-baseline", tmp_path / "baseline.json")
    assert verdict_but_for_text(dtype_lint.check(folder, "fp16", baseline=tmp_path / "baseline.json")) == "unproven"


def test_no_rule_is_its_own_cause_by_way_of_others():
    book = Rulebook()
    for id in book.all():
        causes = set(book.causes_of(id)) - {id}
        assert causes <= book.all().keys()
        while more := {further for cause in causes for further in book.causes_of(cause)} - causes:
            causes |= more
        assert id not in causes


def test_a_name_is_tried_against_few_of_many_globs(monkeypatch):
    globs = ModuleGlobs(f"layers.{layer}.*.experts.{expert}" for layer in range(30) for expert in range(30))
    tried = []
    monkeypatch.setattr("fnmatch.fnmatchcase", lambda name, glob: tried.append(glob))
    globs.match("model.layers.3.mlp.experts.7.up_proj")
    assert 0 < len(tried) <= 4


def test_a_measured_overflow_of_a_kept_module_says_where_it_happens(tmp_path):
    llama, down = QUANTIZED / "llama-bf16", "model.layers.0.mlp.down_proj"
    tensors, norm = load(llama), "model.layers.0.post_attention_layernorm.weight"
    tensors[f"{down}.weight"][3] = np.sign(tensors[f"{down}.weight"][3]) * 5e4
    tensors[norm] *= 4
    first = dtype_lint.check(save(tmp_path, tensors, config_of(llama)), "fp16", keep_fp32=down).findings[0]
    assert (first.rule, first.module, "where it is handed to" in first.message) == ("activation-overflow", down, True)
    assert not any("handed" in later.message for later in first.folded)
