"""Overflows that are planted in towers and projectors, held against true fp16. The models are tiny and synthetic."""

import re

import pytest
import torch

import dtype_lint
from tests.support import tiny_towers
from tests.support.planting import error, with_live_values
from tests.support.reference_run import Reference, first_tensor

IDS = [1, 40, 50, 299]
CHANNEL = 7
MLP = r"vision.*layers\.0\.mlp\.fc2"
# By the name of a tiny model and of the module whose row is multiplied, as transformers names it once it is loaded.
PLANTED = [
    ("vit", r"layers\.0\.mlp\.fc2"),
    ("dinov2", r"layer\.1\.attention\.o_proj"),
    ("clip", MLP),
    ("clip", r"text_model.*layers\.0\.mlp\.fc2"),
    ("siglip", MLP),
    ("gemma3", MLP),
    ("llava", MLP),
    ("llava", r"projector\.linear_2"),
    ("smolvlm", r"modality_projection\.proj"),
    ("mistral3", r"vision_tower.*layers\.0\.feed_forward\.down_proj"),
    ("mistral3", r"merging_layer"),
    ("gemma4", r"vision_tower.*layers\.1\.mlp\.down_proj\.linear"),
    ("gemma4", r"embedding_projection"),
    ("qwen2.5-vl", r"blocks\.1\.mlp\.down_proj"),
    ("qwen2.5-vl", r"merger\.mlp\.2"),
    ("qwen3-vl", r"blocks\.0\.attn\.proj"),
    ("qwen3-vl", r"deepstack_merger_list\.1\.linear_fc2"),
    ("qwen3.5", r"blocks\.1\.mlp\.linear_fc2"),
]


def output_of(name, model, image):
    with torch.no_grad():
        return first_tensor(model(**tiny_towers.inputs_of(name, model, image, IDS))).float()


def watched(name, model, image):
    """The output of each module that has a weight, in the order of the forward pass."""
    outputs = {}
    hooks = [
        module.register_forward_hook(lambda _, __, output, path=path: outputs.update({path: first_tensor(output)}))
        for path, module in model.named_modules()
        if hasattr(module, "weight")
    ]
    output_of(name, model, image)
    for hook in hooks:
        hook.remove()
    return outputs


def planted(name, pattern, folder, image):
    model = with_live_values(tiny_towers.build(name))
    [(path, module)] = [(path, module) for path, module in model.named_modules() if re.search(f"{pattern}$", path)]
    # Every stored value must still fit, so the row's weights are made equal in size.
    module.weight.data[CHANNEL] = module.weight.data[CHANNEL].sign()
    factor = 2e5 / watched(name, model, image)[path][..., CHANNEL].abs().max()
    module.weight.data[CHANNEL] *= factor
    # As in a published model, which is stored in bf16, fp16 holds the weights exactly.
    return tiny_towers.save(name, model.bfloat16(), folder)


@pytest.mark.parametrize(("name", "pattern"), PLANTED)
def test_a_planted_overflow_is_found_and_repaired(name, pattern, tmp_path):
    image = tiny_towers.picture(tmp_path / "image.png")
    source = planted(name, pattern, tmp_path / "source", image)
    in_fp16 = Reference(source, torch.float16)
    path, values = next(entry for entry in watched(name, in_fp16.model, image).items() if not entry[1].isfinite().all())
    assert (~values.isfinite()).flatten(0, -2).any(0).nonzero().tolist() == [[CHANNEL]]

    result = dtype_lint.fix(source, tmp_path / "fixed", "fp16", image=image)
    errors = [each for finding in result.before.findings for each in finding.with_folded() if each.severity == "error"]
    measured = next(finding for finding in errors if finding.rule == "activation-overflow")
    assert (result.before.verdict, measured.module, measured.channel) == ("fail", in_fp16.names[path], CHANNEL)
    assert result.outcome == "written", (result.rejected_because, result.remaining)
    assert result.after.verdict != "fail"
    assert [f"the image {image}" in check.outputs.inputs for check in result.output_checks] == [True]
    repaired = tiny_towers.load(name, tmp_path / "fixed").half()
    assert error(output_of(name, repaired, image), output_of(name, tiny_towers.load(name, source), image)) < 0.01


def test_the_pooler_of_gemma_4_is_repaired(tmp_path):
    image, model = tiny_towers.picture(tmp_path / "image.png"), with_live_values(tiny_towers.build("gemma4"))
    tower, pooled = model.model.vision_tower, []
    tower.encoder.layers[1].post_feedforward_layernorm.weight.data[CHANNEL] = 12_000
    tower.std_bias[CHANNEL], tower.std_scale[CHANNEL] = 30_000, 1 / 20_000
    source = tiny_towers.save("gemma4", model, tmp_path / "source")
    result = dtype_lint.fix(source, tmp_path / "fixed", "fp16")
    [finding] = [finding for finding in result.before.findings if finding.severity == "error"]
    assert {each.rule for each in finding.with_folded()} == {"standardize-overflow", "activation-overflow"}
    assert (result.outcome, result.after.verdict) == ("written", "unproven")
    assert dtype_lint.check(source, "fp16", engine="transformers@5.10.1").verdict != "fail"
    assert dtype_lint.check(source, "fp16", engine="transformers@5.9.0").verdict == "fail"

    # transformers now keeps the pooler's output in fp32, where older versions cast it.
    repaired = tiny_towers.load("gemma4", tmp_path / "fixed").half()
    for each in (model, repaired):
        each.model.vision_tower.pooler.register_forward_hook(lambda _, __, output: pooled.append(output[0].half()))
    assert error(output_of("gemma4", repaired, image), output_of("gemma4", model, image)) < 0.01
    assert [bool(values.isfinite().all()) for values in pooled] == [True, False]
    assert dtype_lint.check(tmp_path / "fixed", "bf16", reference=source).reference.outputs.relative_error < 1e-3


def test_a_value_that_is_clamped_cannot_be_rescaled(tmp_path):
    image = tiny_towers.picture(tmp_path / "image.png")
    source = planted("gemma4-clipped", r"vision_tower.*layers\.1\.mlp\.down_proj\.linear", tmp_path / "source", image)
    result = dtype_lint.fix(source, tmp_path / "fixed", "fp16", image=image)
    assert result.outcome == "unchanged"
    assert "clamp" in result.remaining[0].not_repairable
