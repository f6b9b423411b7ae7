"""Files with no config, written from the tiny synthetic models of diffusers and transformers."""

import pytest
import torch
from diffusers.loaders import single_file_utils
from safetensors.torch import save_file

import dtype_lint
from tests.support import tiny_diffusion, tiny_models


def checked(tensors, tmp_path, target="fp16"):
    save_file({name: tensor.clone() for name, tensor in tensors.items()}, tmp_path / "single.safetensors")
    return dtype_lint.check(tmp_path / "single.safetensors", target)


def advisories(report):
    return [(found.rule, found.severity) for found in report.findings if found.evidence == "advisory"]


EXPECTED = {
    "flux": [("fp16-diffusion-transformer", "warning")],
    "z-image": [("fp16-diffusion-transformer", "warning")],
    "qwen-image": [("fp16-qwen-image", "warning")],
    "vae": [("fp16-sdxl-vae", "note")],
    **{name: [("fp16-t5", "warning")] for name in ("t5", "t5-gated", "mt5")},
    **{name: [("fp16-gemma3", "warning")] for name in ("gemma3", "gemma3-bidirectional")},
}


@pytest.mark.parametrize("prefix", ["", "model.diffusion_model."])
@pytest.mark.parametrize("name", tiny_diffusion.NAMES)
def test_a_diffusion_model_gets_its_own_advisory_and_no_other(name, prefix, tmp_path):
    tensors = {prefix + key: tensor for key, tensor in tiny_diffusion.build(name).state_dict().items()}
    report = checked(tensors, tmp_path)
    assert (report.verdict in ("unproven", "warn"), advisories(report)) == (True, EXPECTED.get(name, []))
    assert advisories(checked(tensors, tmp_path, "bf16")) == []


@pytest.mark.parametrize(
    "name", [name for name in tiny_models.MODELS if name.startswith(("gemma", "t5", "mt5", "qwen3"))]
)
def test_a_text_encoder_gets_its_own_advisory_and_no_other(name, tmp_path):
    assert advisories(checked(tiny_models.build(name).state_dict(), tmp_path)) == EXPECTED.get(name, [])


def test_umt5_and_a_vae_of_16_channels_are_not_taken_for_their_relatives(tmp_path):
    encoder = tiny_diffusion.pipeline("wan").text_encoder
    encoder.config.num_layers = 2
    for model in (type(encoder)(encoder.config), tiny_diffusion.build("vae", latent_channels=16)):
        assert advisories(checked(model.state_dict(), tmp_path)) == []


class AskedNames(dict):
    """Stands in for an original checkpoint, and keeps each name that diffusers' converter takes from it."""

    def pop(self, name):
        return self.setdefault(name, torch.zeros(3072 * 7, 1) + 0.01)


def test_flux_is_recognised_under_the_names_that_diffusers_converts_from(tmp_path):
    names = AskedNames()
    names.pop("double_blocks.0.img_mod.lin.weight")
    names.pop("single_blocks.0.modulation.lin.weight")
    converted = single_file_utils.convert_flux_transformer_checkpoint_to_diffusers(names)
    assert "context_embedder.weight" in converted
    report = checked({name: torch.randn(4, 4) for name in names}, tmp_path)
    assert advisories(report) == EXPECTED["flux"]
    assert any("it holds the transformer of Flux.1" in remark for remark in report.remarks)


def test_a_whole_sdxl_checkpoint_has_a_note_about_its_vae_and_one_of_sd_1_has_none(tmp_path):
    keys = single_file_utils.CHECKPOINT_KEY_NAMES
    vae = {f"first_stage_model.{name}": tensor for name, tensor in tiny_diffusion.build("vae").state_dict().items()}
    unet = {keys["inpainting"]: torch.randn(4, 4)}
    assert advisories(checked(vae | unet | {keys["clip"]: torch.randn(4, 4)}, tmp_path)) == []
    assert advisories(checked(vae | unet | {keys["open_clip_sdxl"]: torch.randn(4, 4)}, tmp_path)) == EXPECTED["vae"]


def test_a_config_wins_over_the_names(tmp_path):
    tiny_diffusion.build("vae").save_pretrained(tmp_path)
    assert advisories(dtype_lint.check(tmp_path, "fp16")) == []
