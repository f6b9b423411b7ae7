"""Planted overflows in tiny synthetic models of every family, repaired and then run in true fp16."""

import re

import pytest
import torch
import transformers as tf

import dtype_lint
from tests.support import tiny_models
from tests.support.planting import (
    FIRST_MLP_END,
    error,
    largest_output,
    load,
    multiply,
    output_of,
    plant,
    with_live_values,
)

# One model for each way through each pattern.
FAMILIES = [
    *("llama", "llama-yarn-tied", "mixtral", "qwen2-moe", "qwen3-moe", "phi3", "gemma"),
    *("gemma2", "gemma3", "gemma4", "gemma4-moe", "gemma4-per-layer", "gpt-neox", "gpt-neox-sequential"),
    *("distilbert", "mpnet", "modernbert", "t5", "t5-gated", "mt5", "bart", "gpt2"),
    *("bert", "camembert", "deepseek-v3", "deepseek-v3.2", "glm4", "glm4-moe", "qwen3-next"),
    *("qwen3.5", "gpt-oss", "minimax-m2"),
    *("deepseek-v2", "granitemoe", "hunyuan", "cohere2", "phi", "starcoder2", "falcon-grouped", "llama4", "mimo-v2"),
]


def repaired(name, model, tmp_path, **options):
    source = tiny_models.save(name, model, tmp_path / "source")
    result = dtype_lint.fix(source, tmp_path / "fixed", "fp16", **options)
    assert result.before.verdict == "fail"
    assert result.outcome == "written", (result.rejected_because, result.remaining)
    assert not result.fails(), result.remaining
    assert result.after.measured.headroom >= 4
    expected, fixed = output_of(load(name, source)), load(name, tmp_path / "fixed")
    assert error(output_of(fixed), expected) < 1e-3
    assert largest_output(fixed) < 65504
    assert error(output_of(fixed.half()), expected) < 0.02
    return result


@pytest.mark.parametrize("name", FAMILIES)
def test_a_branch_that_overflows(name, tmp_path):
    model = plant(with_live_values(tiny_models.build(name)), FIRST_MLP_END)
    if name in ("qwen3-next", "qwen3.5"):
        # Fresh linear attention gives tiny values, and the usual epsilon would then rule a rescale out.
        model.config.get_text_config().rms_norm_eps = 1e-14
    repaired(name, model, tmp_path, engine="sglang" if name == "gpt-oss" else None)
    again = dtype_lint.fix(tmp_path / "fixed", tmp_path / "again", "fp16")
    assert again.outcome == "unchanged"
    assert not (tmp_path / "again").exists()


@pytest.mark.parametrize(
    ("name", "planted", "undone", "rows"),
    [
        ("llama", r"0\.mlp\.up_proj", r"0\.mlp\.down_proj\.weight", slice(None)),
        ("llama", r"0\.self_attn\.v_proj", r"0\.self_attn\.o_proj\.weight", slice(None)),
        ("qwen3", r"0\.self_attn\.q_proj", None, slice(None)),
        ("phi3", r"0\.mlp\.gate_up_proj", r"0\.mlp\.down_proj", slice(48, None)),
        ("phi3", r"0\.self_attn\.qkv_proj", r"0\.self_attn\.o_proj", slice(48, None)),
        ("qwen3-moe", r"0\.mlp\.experts\.gate_up", None, (slice(None), slice(24, None))),
        ("gpt2", r"0\.attn\.c_attn", r"0\.attn\.c_proj\.weight", (..., slice(64, None))),
        ("t5", r"encoder\.block\.0.*\.wi", r"encoder\.block\.0.*\.wo", slice(None)),
        ("t5-gated", r"encoder\.block\.0.*wi_1", r"encoder\.block\.0.*\.wo", slice(None)),
        ("gemma3", r"0\.post_feedforward_layernorm", None, slice(None)),
        ("gemma4", r"0\.post_attention_layernorm", None, slice(None)),
        ("olmo2", r"0\.mlp\.down_proj", None, slice(None)),
        ("opt", r"0\.fc1", r"0\.fc2\.weight", slice(None)),
        ("step3.7", r"0\.self_attn\.v_proj", r"0\.self_attn\.o_proj", slice(None)),
        ("llama-yarn-tied", r"embed_tokens|o_proj|down_proj", r"model\.norm", slice(None)),
        ("bert", r"0\.attention\.self\.value", r"0\.attention\.output\.dense\.weight", slice(None)),
    ],
)
def test_each_kind_of_place(name, planted, undone, rows, tmp_path):
    model = with_live_values(tiny_models.build(name))
    if "layernorm" in planted:
        next(each for key, each in model.named_parameters() if re.search(planted, key)).data += 1
    repaired(name, plant(model, planted, undone, rows), tmp_path)


@pytest.mark.parametrize(
    ("name", "planted", "reason"),
    [
        ("llama", r"0\.self_attn\.q_proj", "attention scores"),
        ("gpt2", r"0\.mlp\.c_fc", "gelu_new"),
        ("llama", r"lm_head", "output of the model"),
    ],
)
def test_what_cannot_be_repaired_says_why(name, planted, reason, tmp_path):
    model = tiny_models.build(name)
    if name == "gpt2":
        plant(model, planted, r"0\.mlp\.c_proj\.weight")
    source = tiny_models.save(name, plant(model, planted), tmp_path / "source")
    result = dtype_lint.fix(source, tmp_path / "fixed", "fp16")
    assert (result.outcome, result.fails()) == ("unchanged", True)
    assert any(reason in (finding.not_repairable or "") for finding in result.remaining)
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_a_second_head_that_reads_the_hidden_state_stops_a_rescale_of_a_tied_embedding(tmp_path):
    model = plant(with_live_values(tf.GPT2DoubleHeadsModel(tiny_models.config_of("gpt2")).eval()), FIRST_MLP_END)
    result = dtype_lint.fix(tiny_models.save("gpt2", model, tmp_path / "source"), tmp_path / "fixed", "fp16")
    assert (result.outcome, result.fails()) == ("unchanged", True)
    assert any("multiple_choice_head" in (finding.not_repairable or "") for finding in result.remaining)


def test_a_repair_that_loses_the_embedding_to_rounding_is_not_kept(tmp_path):
    model = tiny_models.build("llama")
    multiply(model, r"1\.mlp\.up_proj", 2**19)
    multiply(model, r"1\.mlp\.down_proj", 2**19)
    source = tiny_models.save("llama", model, tmp_path / "source")
    result = dtype_lint.fix(source, tmp_path / "fixed", "fp16")
    assert (result.outcome, result.fails()) == ("rejected", True)
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_a_norm_that_cannot_follow_the_shared_epsilon_is_named(tmp_path):
    """Fresh linear attention gives values that are far smaller than the epsilon of the norm after it."""
    model = plant(with_live_values(tiny_models.build("qwen3.5")), FIRST_MLP_END)
    result = dtype_lint.fix(tiny_models.save("qwen3.5", model, tmp_path / "source"), tmp_path / "fixed", "fp16")
    assert result.outcome == "rejected"
    assert "linear_attn.norm" in result.repairs[0].remarks[-1]


def test_a_rescale_is_not_kept_if_an_engine_ignores_its_epsilon(tmp_path):
    model = plant(with_live_values(tiny_models.build("gpt-oss")), FIRST_MLP_END)
    multiply(model, FIRST_MLP_END, 8)
    result = dtype_lint.fix(tiny_models.save("gpt-oss", model, tmp_path / "source"), tmp_path / "fixed", "fp16")
    assert (result.outcome, "in vLLM" in result.rejected_because) == ("rejected", True)

    # The same, with transformers made to ignore the new epsilon.
    dtype_lint.fix(tmp_path / "source", tmp_path / "fixed", "fp16", engine="transformers")
    as_in_vllm = tf.GptOssForCausalLM.from_pretrained(
        tmp_path / "fixed", rms_norm_eps=1e-5, experts_implementation="eager"
    )
    assert error(output_of(as_in_vllm), output_of(model)) > 0.01


def test_inner_norms_are_verified_with_the_epsilon_that_engines_give_them(tmp_path):
    model = with_live_values(tiny_models.build("deepseek-v3"))
    multiply(model, r"kv_a_proj_with_mqa", 2**-6)
    source = tiny_models.save("deepseek-v3", plant(model, FIRST_MLP_END), tmp_path / "source")
    assert "in SGLang or vLLM" in dtype_lint.fix(source, tmp_path / "fixed", "fp16").rejected_because
    assert dtype_lint.fix(source, tmp_path / "fixed", "fp16", engine="transformers").outcome == "written"


def test_a_copy_whose_gains_need_fp16_loads_in_fp16(tmp_path):
    model = with_live_values(tiny_models.build("gemma3"))
    model.model.layers[0].post_feedforward_layernorm.weight.data += 2**16
    source = tiny_models.save("gemma3", model.bfloat16(), tmp_path / "source")
    refused = dtype_lint.fix(source, tmp_path / "fixed", "fp16", engine="vllm")
    assert refused.outcome == "unchanged"
    assert any("refuses gemma3_text" in (finding.not_repairable or "") for finding in refused.remaining)

    assert dtype_lint.fix(source, tmp_path / "fixed", "fp16").outcome == "written"
    assert tf.AutoModelForCausalLM.from_pretrained(tmp_path / "fixed").dtype == torch.float16
    assert "rescaled-for-fp16" in {finding.rule for finding in dtype_lint.check(tmp_path / "fixed", "bf16").findings}


def test_the_probe_finds_and_verifies_without_the_run(tmp_path):
    model = plant(with_live_values(tiny_models.build("qwen3-moe")), FIRST_MLP_END)
    result = repaired("qwen3-moe", model, tmp_path, probe=True, run=False)
    [check] = result.output_checks
    assert check.outputs.compared_by == "probe"
    assert check.outputs.relative_error < 1e-3
