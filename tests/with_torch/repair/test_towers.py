"""A tower's features must be divided along with the residual stream. The models are tiny and synthetic."""

import re

import pytest
import torch

import dtype_lint
from dtype_lint.knowledge.repairs import repair_facts
from tests.support import tiny_models
from tests.support.planting import FIRST_MLP_END, load, plant, with_live_values

LAST_GAIN = r"language_model\.layers\.0\.post_feedforward_layernorm"
WRAPPERS = {tiny_models.config_of(name).model_type: name for name in tiny_models.WRAPPED_MODELS}


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def features(model):
    config, inner = model.config, getattr(model, "model", model)
    kind, image = config.model_type, noise(1, 3, 16, 16)
    if kind in ("qwen2_audio", "voxtral"):
        return [inner.multi_modal_projector(noise(4, next(inner.multi_modal_projector.parameters()).shape[1]))]
    if kind.startswith("gemma4"):
        width = config.vision_config.hidden_size if kind == "gemma4" else config.vision_config.output_proj_dims
        embedder = getattr(inner.embed_vision, "multimodal_embedder", inner.embed_vision)
        return [embedder(noise(1, 4, width))]
    if kind in ("llava_next", "llava_next_video", "llava_onevision"):
        config.image_grid_pinpoints = [[16, 16]]
        found = inner.get_image_features(noise(1, 2, 3, 16, 16), torch.tensor([[16, 16]]))
    elif kind == "llama4":
        return [inner.multi_modal_projector(noise(4, 24))]
    elif kind == "mistral3":
        return [inner.multi_modal_projector(noise(4, 16), torch.tensor([[16, 16]]))]
    elif kind == "vipllava":
        found = inner.get_image_features(image, vision_feature_layers=[-1] * 5)
    else:
        found = inner.get_image_features(image[None] if kind in ("idefics2", "idefics3", "smolvlm") else image)
    return [torch.cat(part) if isinstance(part, tuple) else part for part in found.pooler_output]


@pytest.mark.parametrize("kind", repair_facts().tower_outputs)
def test_the_features_are_divided_like_the_embedding(kind, tmp_path):
    name = WRAPPERS[kind]
    model = with_live_values(tiny_models.build(name))
    # Where a norm ends each branch, only its gain can make the residual stream overflow.
    if gains := [each for key, each in model.named_parameters() if re.search(LAST_GAIN, key)]:
        gains[0].data += 1
    plant(model, LAST_GAIN if gains else rf"(language|text)_model.*{FIRST_MLP_END}")
    source = tiny_models.save(name, model, tmp_path / "source")
    result = dtype_lint.fix(source, tmp_path / "fixed", "fp16")
    assert result.outcome == "written", (result.rejected_because, result.remaining)
    original, fixed = load(name, source), load(name, tmp_path / "fixed")
    divisor = (original.get_input_embeddings().weight.norm() / fixed.get_input_embeddings().weight.norm()).item()
    assert divisor > 1
    with torch.no_grad():
        for theirs, ours in zip(features(original), features(fixed), strict=True):
            assert theirs.abs().max() > 0
            torch.testing.assert_close(ours * divisor, theirs, rtol=1e-2, atol=1e-2 * float(theirs.abs().max()))


def test_a_stream_that_an_unknown_tower_feeds_is_left_alone(tmp_path):
    model = plant(tiny_models.build("ovis2"), rf"language_model.*{FIRST_MLP_END}")
    result = dtype_lint.fix(tiny_models.save("ovis2", model, tmp_path / "source"), tmp_path / "fixed", "fp16")
    assert result.outcome == "unchanged"
    assert "tower" in result.remaining[0].not_repairable
