"""The run of a plain check, on a synthetic language model."""

import json

import numpy as np
import pytest

import dtype_lint
from dtype_lint.flow.serving import Serving
from dtype_lint.observe import chat
from dtype_lint.observe.run import passes
from tests.support import small_language_model as small
from tests.support.checkpoints import QUANTIZED, config_of, load, save
from tests.support.running import cli, dequantized_twin, only, serious, verdict_but_for_text

CHECKPOINTS = sorted(path for path in QUANTIZED.iterdir() if path.is_dir())
ROTATING = {
    "quant_method": "compressed-tensors",
    "format": "dense",
    "transform_config": {"config_groups": {"v": {"apply": [{"location": "input"}, {"location": "weight_input"}]}}},
}


def with_peak(peak, word="The"):
    """On this word, channel 5 of the residual stream reaches about `peak` after the first layer's attention."""
    tensors = small.tensors()
    tensors["model.embed_tokens.weight"][small.WORDS.index(word), 5] = peak - 20_000
    tensors["model.layers.0.self_attn.o_proj.bias"] = np.where(np.arange(small.WIDTH) == 5, 20_000, 0).astype(
        np.float32
    )
    tensors["model.layers.1.self_attn.o_proj.bias"] = -tensors["model.layers.0.self_attn.o_proj.bias"]
    return tensors


def garbled():
    tensors = small.tensors()
    tensors["lm_head.weight"] *= -1
    return tensors


def test_a_working_model_is_measured_and_its_predictions_are_ranked(tmp_path):
    report = dtype_lint.check(small.write(tmp_path, small.tensors(), template=small.TEMPLATE), "fp16")
    assert (verdict_but_for_text(report), report.run.rank, report.run.not_run) == ("pass", 1, [])
    assert "the built-in chat" in report.run.inputs
    assert report.run.headroom == 65504 / report.run.peak.value
    assert {layer.kind for layer in report.layers} == {"measured"}
    assert "Largest value in each layer" in cli("check", tmp_path, "-t", "fp16", "-v").stdout


def test_an_overflow_names_its_first_module_its_channel_and_its_token(tmp_path):
    folder = small.write(tmp_path, with_peak(70_000))
    found = only(serious(dtype_lint.check(folder, "fp16")))
    assert (found.severity, found.evidence, found.module, found.channel) == ("error", "reproduced", "model.layers.0", 5)
    assert (found.value, "token 1 ('The')" in found.how) == (pytest.approx(70_000, rel=1e-3), True)
    assert dtype_lint.check(folder, "fp16", keep_fp32=found.keep_fp32).count("error") == 0
    assert verdict_but_for_text(dtype_lint.check(folder, "bf16")) == "pass"


@pytest.mark.parametrize(("peak", "options", "verdict"), [(50_000, {}, "warn"), (70_000, {"run": False}, "unproven")])
def test_little_headroom_is_a_warning_and_no_run_turns_it_all_off(peak, options, verdict, tmp_path):
    assert verdict_but_for_text(dtype_lint.check(small.write(tmp_path, with_peak(peak)), "fp16", **options)) == verdict


def test_a_clean_run_settles_nothing_and_a_prompt_can_find_what_it_missed(tmp_path, monkeypatch):
    folder = small.write(tmp_path / "model", with_peak(70_000, "bell"))
    report = dtype_lint.check(folder, "fp16")
    assert (verdict_but_for_text(report), report.probe_can_help, report.coverage.sites.probed) == ("unproven", True, 0)
    assert "number 1, at token 2 ('bell')" in only(serious(dtype_lint.check(folder, "fp16", prompt="one bell"))).how

    (tmp_path / "prompts.txt").write_text("one quiet kettle\n" * 40 + "bell\n")
    whole = dtype_lint.check(folder, "fp16", prompts=tmp_path / "prompts.txt")
    monkeypatch.setattr(passes, "WAVE_TOKENS", 50)
    waves = dtype_lint.check(folder, "fp16", prompts=tmp_path / "prompts.txt")
    assert (only(serious(waves)).how, waves.coverage) == (only(serious(whole)).how, whole.coverage)
    assert waves.run.module_peaks == pytest.approx(whole.run.module_peaks, rel=1e-4)


def test_prompts_that_cannot_be_run_rule_out_a_pass():
    report = dtype_lint.check(QUANTIZED / "llama-bf16", "fp16", prompt="Hello")
    assert (verdict_but_for_text(report), only(report.coverage.skipped).reason) == (
        "unproven",
        "not all were run: there is no tokenizer.json",
    )


@pytest.mark.parametrize("target", ["fp16", "bf16", "nvfp4"])
def test_a_model_that_predicts_nothing_fails_and_the_finding_quotes_it(target, tmp_path):
    found = only(serious(dtype_lint.check(small.write(tmp_path, garbled(), template=small.TEMPLATE), target)))
    assert (found.rule, found.severity, "in place of" in found.how) == ("garbled-output", "error", True)
    assert "calibrat" not in (found.how + found.effect + found.fix).lower()


def test_overconfident_logits_are_fine_and_flat_ones_are_a_warning(tmp_path):
    for tensors, factor, outcomes in ((small.tensors(), 8, []), (garbled(), 0.1, ["untrained"])):
        tensors["lm_head.weight"] *= factor
        assert [found.outcome for found in serious(dtype_lint.check(small.write(tmp_path, tensors)))] == outcomes


@pytest.mark.parametrize("config", [{"architectures": ["LlamaModel"]}, "modules.json"])
def test_a_model_that_is_not_for_text_gets_no_verdict_on_text(config, tmp_path):
    small.write(tmp_path, garbled(), config if isinstance(config, dict) else None)
    if config == "modules.json":
        (tmp_path / config).write_text("[]")
    report = dtype_lint.check(tmp_path)
    assert (verdict_but_for_text(report), report.run.rank, bool(report.run.inputs)) == ("pass", None, True)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ raise_exception('only images') }}", "only images"),
        ("{{ ''.__class__.__mro__[1].__subclasses__() }}", "SecurityError"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "took more than"),
        ("{{ 'a' * 9999999999 }}", "more than 512 MiB"),
        ("{{ messages | no_such_filter }}", "no_such_filter"),
        ("Hello", "leaves the messages out"),
    ],
)
def test_a_template_that_cannot_be_tried_leaves_only_a_warning(template, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(chat, "LIMITS", chat.LIMITS._replace(seconds=1 if "range" in template else 30))
    report = dtype_lint.check(small.write(tmp_path, garbled(), template=template))
    assert (report.verdict, only(serious(report)).outcome) == ("warn", "chat-not-tried")
    assert cause in only(report.run.remarks)


@pytest.mark.parametrize("text", ["", "{", '{"model": {"type": "Nothing"}}'])
def test_a_broken_tokenizer_is_an_error_and_leaves_token_ids(text, tmp_path):
    (small.write(tmp_path, garbled()) / "tokenizer.json").write_text(text)
    report = dtype_lint.check(tmp_path)
    assert (only(serious(report)).rule, report.run.inputs[0]) == ("unusable-file", "random token ids")
    assert "overflow only" in report.run.remarks[0]


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"rope_scaling": {"rope_type": "spiral"}}, "RoPE type 'spiral'"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "RoPE settings are incomplete"),
        ({"residual_multiplier": 0.2}, "residual_multiplier"),
        ({"quantization_config": ROTATING}, "rotates activations"),
        ({"scale_embedding": True}, "scale_embedding"),
        ({"num_attention_heads": 0}, "num_attention_heads is 0"),
        ({"auto_map": {"AutoModelForCausalLM": "modeling_llama.LlamaForCausalLM"}}, "auto_map"),
        ({"hidden_act": "xielu"}, "activation 'xielu'"),
        ({"architectures": ["MyForCausalLM"]}, "MyForCausalLM"),
        ({"model_type": "mine", "architectures": None}, "by itself"),
    ],
)
def test_a_setting_that_the_pattern_does_not_know_leaves_the_output_open(config, reason, tmp_path):
    report = dtype_lint.check(small.write(tmp_path, garbled(), config), "fp16")
    assert (verdict_but_for_text(report) != "pass", report.run.rank, report.questions["output"].state) == (
        True,
        None,
        "open",
    )
    assert all(found.rule != "garbled-output" for found in report.findings)
    assert reason in report.questions["output"].reason
    assert report.coverage.tensors.read == report.coverage.tensors.total


def test_a_weight_in_a_layer_that_no_step_takes_means_no_run(tmp_path):
    report = dtype_lint.check(
        small.write(tmp_path, garbled() | {"model.layers.1.mlp.act.scales": np.ones(96, np.float32)})
    )
    assert (serious(report), "no step for model.layers.1.mlp.act.scales" in only(report.run.not_run)) == ([], True)


def test_the_names_of_a_layout_that_is_not_known_are_not_taken_for_missing_weights(tmp_path):
    tensors = small.tensors()
    for name in [name for name in tensors if "_proj" in name]:
        shape = tensors.pop(name).shape
        tensors |= {f"{name}._data": np.ones(shape, np.int8), f"{name}._scale": np.ones((shape[0], 1), np.float32)}
    report = dtype_lint.check(small.write(tmp_path, tensors, {"quantization_config": {"quant_method": "quanto"}}))
    assert (verdict_but_for_text(report), report.run.inputs) == ("unproven", [])


def test_neither_an_odd_prompt_nor_a_bare_config_hides_a_garbled_model(tmp_path):
    tensors = garbled() | {"model.layers.0.self_attn.rotary_emb.cos_cached": np.ones((8, 16), np.float32)}
    report = dtype_lint.check(small.write(tmp_path, tensors, {"architectures": None}), prompt="one \ud83d")
    assert (only(serious(report)).rule, report.run.inputs[-1]) == ("garbled-output", "your --prompt number 1")


def test_a_misspelt_key_in_a_users_formula_is_pointed_out(tmp_path):
    flow = 'flow: [{embedding: "{prefix}embed_tokens", outputs: =hiden_size}, {affine: "{outer}lm_head"}]'
    (tmp_path / "mine.yaml").write_text(f"id: mine\nexact: true\n{flow}")
    report = dtype_lint.check(small.write(tmp_path / "model", small.tensors()), rules=tmp_path / "mine.yaml")
    assert only(report.remarks).endswith("have: hiden_size.")


def test_a_stored_nan_is_one_finding(tmp_path):
    tensors = small.tensors()
    tensors["model.layers.0.mlp.up_proj.weight"][3, 3] = np.nan
    cause = only(serious(dtype_lint.check(small.write(tmp_path, tensors), "fp16")))
    assert (cause.rule, only(cause.folded).outcome) == ("non-finite-value", "non-finite")


@pytest.mark.parametrize(
    ("options", "rule"),
    [({"attention": "eager"}, "attention-score-overflow"), ({"norms": "fp16"}, "norm-square-overflow")],
)
def test_the_run_measures_what_the_runtime_options_add(options, rule, tmp_path):
    tensors = small.tensors()
    tensors["model.embed_tokens.weight"] *= 200
    for name in "qk":
        tensors[f"model.layers.1.self_attn.{name}_proj.weight"] *= 1000
    folder = small.write(tmp_path, tensors)
    assert not serious(dtype_lint.check(folder, "fp16"))
    assert only(serious(dtype_lint.check(folder, "fp16", **options))).rule == rule


@pytest.mark.parametrize("folder", CHECKPOINTS, ids=lambda path: path.name)
def test_quantized_weights_in_small_pieces_run_as_their_dequantized_twin(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("dtype_lint.collect.reading.serving_of", lambda *_: Serving())
    twin = dtype_lint.check(dequantized_twin(folder, tmp_path), "fp16")
    unrun = dtype_lint.check(folder, "fp16", run=False)
    monkeypatch.setattr("dtype_lint.scan.batches._PIECE_BYTES", 3000)
    monkeypatch.setattr("dtype_lint.scan.batches._LOCAL_STAGE_BYTES", 3000)
    report = dtype_lint.check(folder, "fp16")
    assert report.run.not_run == twin.run.not_run
    assert report.run.module_peaks == pytest.approx(twin.run.module_peaks, rel=1e-4)
    assert (report.coverage, report.findings) == (unrun.coverage, unrun.findings)


def test_no_run_is_a_flag_and_a_config_key(tmp_path, monkeypatch):
    monkeypatch.chdir(save(tmp_path, load(QUANTIZED / "llama-bf16"), config_of(QUANTIZED / "llama-bf16")))

    def ran(*flags):
        return json.loads(cli("check", "--output-format", "json", *flags).stdout)["reports"][0]["run"] is not None

    assert (ran(), ran("--no-run")) == (True, False)
    (tmp_path / "dtype-lint.toml").write_text("run = false")
    assert (ran(), ran("--run")) == (False, True)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"model.layers.0.self_attn.q_proj.bias": np.ones(small.WIDTH, np.float32)}, "no bias, and one is stored"),
        ({"model.norm.weight": np.ones((1, small.WIDTH), np.float32)}, "is [1, 64], where [64] is needed"),
    ],
)
def test_a_tensor_that_a_loader_would_drop_or_refuse_stops_the_run(change, reason, tmp_path):
    report = dtype_lint.check(small.write(tmp_path, small.tensors() | change), "bf16")
    assert (report.verdict != "pass", reason in only(report.run.not_run)) == (True, True)
