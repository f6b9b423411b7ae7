"""The advice to keep layers in fp32, followed as printed, in true fp16. All models here are synthetic."""

import shlex

import pytest
import torch
import transformers as tf
from safetensors import safe_open
from safetensors.torch import load_file
from transformers.models.gemma4_unified.modeling_gemma4_unified import Gemma4UnifiedVisionEmbedder

import dtype_lint
from dtype_lint.judge.overflow.fp32_remedy import loaded_name
from dtype_lint.weights.place import place_of
from tests.support import tiny_models
from tests.support.checkpoints import FIXTURES
from tests.support.doc_examples import examples
from tests.support.planting import FIRST_MLP_END, IDS, class_of, error, load, output_of, plant, with_live_values
from tests.support.running import cli
from tests.support.wording import commands_in

[EXAMPLE] = [example for example in examples("python") if "def keep_fp32" in example.text]
FUNCTIONS = EXAMPLE.text.partition("\nmodel = ")[0]


def follow(report, model, original):
    finding = next(finding for finding in report.findings if finding.keep_fp32)
    [call] = [line.strip() for line in finding.fix.splitlines() if line.startswith("  keep_fp32(")]
    exec(f"{FUNCTIONS}\n{call}", {"model": model, "original": original})
    result = cli(*shlex.split(commands_in(finding.fix)[-1])[1:])
    assert result.exit_code == 0, result.output


def assert_helps(name, model, tmp_path, **options):
    source = tiny_models.save(name, model, tmp_path)
    half, original = (
        class_of(name).from_pretrained(source, dtype=dtype, experts_implementation="eager")
        for dtype in (torch.float16, "auto")
    )
    expected = output_of(load(name, source))
    if "t5" not in name:  # transformers has its own remedy for T5
        assert not error(output_of(half), expected) < 0.02
    follow(dtype_lint.check(source, "fp16", **options), half, original)
    assert error(output_of(half), expected) < 0.02
    return half


@pytest.mark.parametrize(
    "name",
    [
        *(
            "llama",
            "llama-yarn-tied",
            "mixtral",
            "qwen2-moe",
            "gemma3",
            "gemma4",
            "gemma4-per-layer",
            "gpt2",
            "gpt-neox",
        ),
        *("bert", "distilbert", "modernbert", "t5-gated", "deepseek-v3", "gpt-oss", "qwen3.5", "llava", "qwen2.5-vl"),
    ],
)
def test_the_end_of_a_branch(name, tmp_path):
    """In most of these it reaches the residual stream. In Gemma and BERT, a norm takes it first."""
    assert_helps(name, plant(with_live_values(tiny_models.build(name)), FIRST_MLP_END), tmp_path)


@pytest.mark.parametrize("options", [{}, {"probe": True, "run": False}], ids=["run", "probe"])
@pytest.mark.parametrize(
    ("name", "planted", "undone"),
    [
        ("qwen3", r"0\.self_attn\.q_proj", None),
        ("llama", r"0\.mlp\.(up|gate)_proj", r"0\.mlp\.down_proj\.weight"),
        ("llama", r"0\.mlp\.up_proj", r"0\.mlp\.down_proj\.weight"),
        ("llama", r"lm_head", None),
        ("mixtral", r"0\.mlp\.experts\.gate_up", r"0\.mlp\.experts\.down"),
        ("gpt-neox", r"lm_head|embed_out", None),
    ],
    ids=["before a norm", "a product", "inside an MLP", "a head", "experts", "a renamed head"],
)
def test_each_kind_of_place(name, planted, undone, options, tmp_path):
    model = plant(with_live_values(tiny_models.build(name)), planted, undone)
    half = assert_helps(name, model, tmp_path, **options)
    assert half.generate(IDS[:1], max_new_tokens=3, min_new_tokens=3, do_sample=False).shape == (1, 15)


def test_a_stored_value_that_fp16_cannot_hold(tmp_path):
    model = with_live_values(tiny_models.build("qwen3"))
    model.model.layers[0].self_attn.q_proj.weight.data[3, 5] = 1e5
    half = assert_helps("qwen3", model, tmp_path)
    assert {parameter.dtype for parameter in half.model.layers[1].parameters()} == {torch.float16}


def test_modules_that_the_user_keeps_already_stay_in_the_call(tmp_path):
    model = plant(with_live_values(tiny_models.build("qwen3")), r"0\.self_attn\.q_proj")
    half = assert_helps("qwen3", model, tmp_path, keep_fp32="lm_*")
    assert half.lm_head.weight.dtype == torch.float32


def embedder(dtype):
    """The fixture holds only the first steps of Gemma 4's patch embedder, so the others keep their fresh weights."""
    torch.manual_seed(0)
    vision = tf.Gemma4UnifiedVisionConfig(
        patch_size=4, pooling_kernel_size=1, mm_embed_dim=1280, output_proj_dims=1280, mm_posemb_size=4
    )
    whole = torch.nn.Module()
    whole.model = torch.nn.Module()
    whole.model.embed_vision = Gemma4UnifiedVisionEmbedder(vision, tf.Gemma4UnifiedTextConfig(hidden_size=32))
    stored = load_file(FIXTURES / "gemma4-patch-embedder" / "model.safetensors")
    stored = {name.replace("vision_embedder", "embed_vision"): values for name, values in stored.items()}
    assert whole.load_state_dict(stored, strict=False).unexpected_keys == []
    return whole.to(dtype)


@torch.no_grad()
def features_of_red(whole):
    red = torch.tensor([1.0, 0.0, 0.0]).repeat(1, 1, 16)
    return whole.model.embed_vision(red, torch.zeros(1, 1, 2, dtype=torch.long), return_dict=True).pooler_output.float()


def test_gemma_4s_patch_embedder():
    half = embedder(torch.float16)
    assert not features_of_red(half).isfinite().all()
    follow(dtype_lint.check(FIXTURES / "gemma4-patch-embedder", "fp16"), half, embedder(torch.bfloat16))
    assert error(features_of_red(half), features_of_red(embedder(torch.float32))) < 0.02


def test_t5_is_not_promised_nan_in_transformers(tmp_path):
    model = plant(with_live_values(tiny_models.build("t5-gated")), FIRST_MLP_END)
    source = tiny_models.save("t5-gated", model, tmp_path)
    effect = dtype_lint.check(source, "fp16").findings[0].effect
    assert effect.startswith("Expect NaN or wrong output.")
    assert effect.endswith("If you use it, add --engine transformers.")
    assert dtype_lint.check(source, "fp16", engine="transformers").verdict != "fail"
    loaded = class_of("t5-gated").from_pretrained(source, dtype=torch.float16)
    assert error(output_of(loaded), output_of(model)) < 0.02


@pytest.mark.parametrize("name", ["gemma4-unified-wrapped", "qwen2-vl", "vit", "gpt-neox", "llava", "mixtral"])
def test_the_names_are_those_of_the_loaded_model(name, tmp_path):
    model = tiny_models.build(name)
    model.save_pretrained(tmp_path)
    with safe_open(tmp_path / "model.safetensors", "pt") as file:
        stored = [key.removesuffix(".weight") for key in file.keys() if key.endswith(".weight")]  # noqa: SIM118
    names = {loaded_name(model.config.model_type, place_of(module).layer_name or module) for module in stored}
    assert names - {path for path, _ in model.named_modules()} == set()
