"""The probe on tiny models, against ordinary float32 and true fp16 runs."""

import importlib.util

import pytest
import torch

import dtype_lint
from tests.support import tiny_models
from tests.support.reference_run import Reference, assert_peaks_match
from tests.support.running import only, serious, verdict_but_for_text

needs_torchvision = pytest.mark.skipif(not importlib.util.find_spec("torchvision"), reason="`make test-vision` runs it")

# The parameter to enlarge, where in it, and the stored module and channel that then overflow.
PLANTED = {
    "gemma3-vision": ("model.vision_tower.encoder.layers.1.mlp.fc2.weight", 7, "encoder.layers.1.mlp.fc2"),
    "gemma4-moe": ("model.layers.1.mlp.up_proj.weight", 7, "model.layers.1.mlp.up_proj"),
    "gemma4-per-layer": ("model.layers.1.self_attn.v_proj.weight", 7, "model.layers.1.self_attn.v_proj"),
    "gemma4-unified": ("model.layers.0.self_attn.o_proj.weight", 7, "model.layers.0.self_attn.o_proj"),
    "gemma4-unified-vision": ("model.embed_vision.patch_dense.weight", 7, "patch_dense"),
    "qwen3-moe": ("model.layers.1.mlp.experts.gate_up_proj", (2, 24 + 7), "model.layers.1.mlp.experts.2.up_proj"),
    "qwen3.5": ("model.layers.0.linear_attn.in_proj_z.weight", 7, "layers.0.linear_attn.in_proj_z"),
    "deepseek-v3": ("model.layers.1.self_attn.q_a_proj.weight", 7, "model.layers.1.self_attn.q_a_proj"),
    "gpt-oss": ("model.layers.1.self_attn.v_proj.weight", 7, "model.layers.1.self_attn.v_proj"),
    "mbart": ("model.decoder.layers.0.encoder_attn.v_proj.weight", 7, "model.decoder.layers.0.encoder_attn.v_proj"),
}


def named(names):
    return [pytest.param(name, marks=needs_torchvision if name == "gemma4-unified-vision" else ()) for name in names]


def plant(model, parameter, index, size=60_000):
    weight = model.get_parameter(parameter).data
    weight[index] = torch.randn(weight[index].shape, generator=torch.Generator().manual_seed(0)).sign() * size


def probe(folder, **options):
    return dtype_lint.check(folder, "fp16", probe=True, **options)


def breaks_in_fp16(folder):
    halves, truths = (Reference(folder, dtype).outputs() for dtype in (torch.float16, torch.float32))
    errors = [
        (half.float() - truth).abs().max() / truth.abs().max() for half, truth in zip(halves, truths, strict=True)
    ]
    return not all(error < 0.2 for error in errors)


@pytest.mark.parametrize(
    "name", named([*PLANTED, "mixtral", "phi3", "t5-gated", "gpt2", "bert", "vit", "xlnet", "llama4"])
)
def test_a_healthy_model_passes_with_the_peaks_of_a_float32_run(name, tmp_path):
    folder = tiny_models.save(name, tiny_models.build(name), tmp_path)
    report = probe(folder)
    # No input has segments, so XLNet's weights for them are never reached.
    expected = "unproven" if name == "xlnet" else "pass"
    assert (verdict_but_for_text(report), serious(report)) == (expected, []), report.questions
    assert ("the built-in solid red image" in report.probe.inputs) == ("vision" in name or name == "vit")
    assert not any(
        "layer" in weight and "norm" not in weight and "seg" not in weight and "_s_" not in weight
        for weight in report.probe.unused_weights
    )
    assert_peaks_match(report, Reference(folder, report=report).channel_peaks())


@pytest.mark.parametrize("name", named(PLANTED))
def test_a_planted_overflow_is_found_and_true_fp16_confirms_it(name, tmp_path):
    parameter, index, module = PLANTED[name]
    model = tiny_models.build(name)
    plant(model, parameter, index)
    if name == "gemma3-vision":
        model.get_parameter(parameter.replace("fc2", "fc1")).data *= 20
    folder = tiny_models.save(name, model, tmp_path)

    first = probe(folder).findings[0]
    assert (first.severity, first.evidence, first.channel) == ("error", "reproduced", 7)
    assert first.module.endswith(module)
    assert breaks_in_fp16(folder)
    assert probe(folder, keep_fp32=first.keep_fp32).count("error") == 0


def test_an_overflow_in_stacked_experts_names_its_input_and_token(tmp_path):
    model = tiny_models.build("gpt-oss")
    model.model.layers[1].mlp.experts.gate_up_proj.data *= 50
    plant(model, "model.layers.1.mlp.experts.down_proj", (1, slice(None), 9))
    folder = tiny_models.save("gpt-oss", model, tmp_path)
    found = only(serious(probe(folder)))
    assert (found.module, found.channel) == ("model.layers.1.mlp.experts.down_proj", 9)
    assert ", at token " in found.how
    assert breaks_in_fp16(folder)


# BART has a pattern, whose bounds must agree. mBART's output hardly shows a positive overflow.
@pytest.mark.parametrize(
    ("name", "bias", "harmful"), [("mbart", -60_000, False), ("bart", -60_000, False), ("bart", 60_000, True)]
)
def test_relu_absorbs_only_a_negative_overflow(name, bias, harmful, tmp_path):
    model = tiny_models.build(name)
    model.config.activation_function = "relu"
    plant(model, "model.encoder.layers.0.fc1.weight", 3, size=1000)
    model.model.encoder.layers[0].fc1.bias.data[3] = bias
    folder = tiny_models.save(name, model, tmp_path)
    assert verdict_but_for_text(probe(folder)) == ("fail" if harmful else "pass")
    assert breaks_in_fp16(folder) == harmful


def test_tanh_absorbs_the_cube_inside_gelu(tmp_path):
    model = tiny_models.build("gpt2")
    model.transformer.h[0].mlp.c_fc.bias.data[3] = 100
    folder = tiny_models.save("gpt2", model, tmp_path)
    report = probe(folder)
    assert (verdict_but_for_text(report), round(report.probe.peak.value)) == ("pass", 100)
    assert not breaks_in_fp16(folder)


def test_a_norm_that_does_not_upcast_is_wrong_though_finite(tmp_path, monkeypatch):
    model = tiny_models.build("llama")
    model.model.embed_tokens.weight.data[:, 4] = 300
    folder = tiny_models.save("llama", model, tmp_path)
    assert verdict_but_for_text(probe(folder)) == "pass"

    def narrow_norm(self, hidden):
        return self.weight * hidden * torch.rsqrt(hidden.pow(2).mean(-1, keepdim=True) + 1e-6)

    monkeypatch.setattr(type(model.model.norm), "forward", narrow_norm)
    found = only(serious(probe(folder)))
    assert (found.module, found.channel) == ("model.layers.0.input_layernorm", 4)
    assert breaks_in_fp16(folder)


def test_scores_of_eager_attention_are_a_note(tmp_path):
    model = tiny_models.build("gpt-oss")
    for projection in ("q_proj", "k_proj"):
        model.get_parameter(f"model.layers.0.self_attn.{projection}.weight").data *= 3000
    report = probe(tiny_models.save("gpt-oss", model, tmp_path))
    assert verdict_but_for_text(report) == "pass"
    assert "eager attention" in only([found for found in report.findings if found.evidence != "advisory"]).message


def test_keeping_only_the_overflowing_module_is_not_enough(tmp_path):
    model = tiny_models.build("gemma4-unified")
    plant(model, "model.layers.0.self_attn.o_proj.weight", 7)
    folder = tiny_models.save("gemma4-unified", model, tmp_path)
    assert probe(folder, keep_fp32="layers.0.self_attn").verdict == "fail"
    assert probe(folder).findings[0].keep_fp32 == [
        "model.layers.0.post_attention_layernorm",
        "model.layers.0.self_attn.o_proj",
    ]
