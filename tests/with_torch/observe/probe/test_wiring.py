"""Patterns against transformers under --probe, on tiny seeded models."""

import textwrap

import pytest

import dtype_lint
from dtype_lint.knowledge.shipped import SHIPPED
from tests.support import tiny_models
from tests.support.checkpoints import config_of, load, save
from tests.support.pattern_run import lively
from tests.support.running import only

# Written for a release in which patterns only bounded. It has no factor after the embedding.
ONLY_BOUNDS = """
id: mine
summary: The start of a decoder
model_types: [granite]
match: ["{prefix}layers.{n}.input_layernorm"]
flow:
  - {embedding: "{prefix}embed_tokens", as: residual}
  - {rms_norm: "{prefix}layers.0.input_layernorm"}
  - {affine: "{prefix}layers.0.self_attn.q_proj"}
"""


def saved(name, folder):
    return tiny_models.save(name, lively(tiny_models.build(name)), folder / "model")


def mismatches(report):
    return [found for found in report.findings if found.rule == "pattern-mismatch"]


def said(report, words):
    return any(words in remark for remark in report.remarks)


@pytest.mark.parametrize("name", tiny_models.MODELS | tiny_models.WRAPPED_MODELS)
def test_shipped_patterns_agree_with_transformers(name, tmp_path):
    report = dtype_lint.check(saved(name, tmp_path), "fp16", probe=True)
    assert mismatches(report) == []
    assert said(report, "and they agree" if report.run.tokens else "They hold on"), report.remarks


@pytest.mark.parametrize("name", ["llama", "gemma3", "gemma4-moe", "qwen3-moe", "t5-gated", "bert", "gpt2"])
def test_the_bounds_of_shipped_patterns_hold_without_a_run(name, tmp_path):
    report = dtype_lint.check(saved(name, tmp_path), "fp16", probe=True, run=False)
    assert mismatches(report) == []
    assert said(report, "only its bounds were compared"), report.remarks


LAYER = "model.layers.0"


@pytest.mark.parametrize(
    ("name", "right", "wrong", "place"),
    [
        ("llama", 'input_layernorm", eps', 'input_layernorm", gain_offset: 1, eps', f"at {LAYER}.input_layernorm"),
        ("phi3", "split: [gate, up]", "split: [up, gate]", f"at the input of {LAYER}.mlp.down_proj"),
        ("qwen3", "[rotated_q, rotated_k, v]", "[q, k, v]", f"at the input of {LAYER}.self_attn.o_proj"),
        ("qwen3", "use: qk_norms\n", "use: qk_norms\n        gain_offset: 1\n", f"at {LAYER}.self_attn.q_norm"),
        ("mistral", "if slides and sliding_window", "if False", f"at the input of {LAYER}.self_attn.o_proj"),
        (
            "llama",
            "[residual, scaled_attention]",
            "[branch, branch]",
            f"at the input of {LAYER}.post_attention_layernorm",
        ),
        ("mixtral", "top: =num_experts_per_tok", "top: 1", "at the input of model.layers.1.input_layernorm"),
        ("llama", "=embedding_factor, when: =embedding_factor != 1", "2", f"of {LAYER}.input_layernorm"),
    ],
)
def test_a_miswired_pattern_is_named_at_its_first_wrong_step_and_proves_nothing(name, right, wrong, place, tmp_path):
    # A pattern's own blocks replace the shipped ones, so that these can be miswired too.
    blocks = {path.stem: path.read_text() for path in (SHIPPED / "blocks").glob("*.yaml")}
    own_blocks = "".join(f"  {block}:\n{textwrap.indent(steps, '    ')}" for block, steps in blocks.items())
    text = (SHIPPED / "patterns" / "llama.yaml").read_text().replace("\nblocks:\n", f"\nblocks:\n{own_blocks}")
    assert right in text
    (tmp_path / "llama.yaml").write_text(text.replace(right, wrong))
    report = dtype_lint.check(saved(name, tmp_path), "fp16", probe=True, rules=[tmp_path / "llama.yaml"])
    assert only(mismatches(report)).message.endswith(place)
    assert (report.coverage.sites.proved, report.run.inputs, said(report, "they agree")) == (0, [], False)


@pytest.mark.parametrize("factor", [1, 500])
def test_a_pattern_that_only_bounds_is_caught_leaving_out_a_large_factor(factor, tmp_path):
    folder = saved("mistral", tmp_path)
    granite = {"model_type": "granite", "architectures": ["GraniteForCausalLM"], "embedding_multiplier": factor}
    save(folder, load(folder), config_of(folder) | granite)
    (tmp_path / "mine.yaml").write_text(ONLY_BOUNDS)
    report = dtype_lint.check(folder, "fp16", probe=True, rules=[tmp_path / "mine.yaml"])
    own = [found.module for found in mismatches(report) if "mine" in found.message]
    assert own == ([] if factor == 1 else [f"{LAYER}.input_layernorm"])
    assert said(report, "The mine pattern was not run, so only its bounds") == (factor == 1)


def test_the_report_says_when_a_pattern_could_not_be_compared(tmp_path):
    folder = saved("llama", tmp_path)
    save(folder, load(folder), config_of(folder) | {"architectures": ["XForCausalLM"]})
    report = dtype_lint.check(folder, "fp16", probe=True)
    assert said(report, "The llama pattern could not be compared with transformers: the model has its own code")
