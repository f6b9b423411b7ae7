"""The run and the repair of synthetic VAEs, against diffusers in float32 and in true fp16."""

import json
import math

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import dtype_lint
from dtype_lint.flow import ops
from dtype_lint.observe.run.observer import RunObserver
from tests.support.planting import error
from tests.support.running import serious

diffusers = pytest.importorskip("diffusers")
from tests.support import tiny_diffusion  # noqa: E402

CHANNEL = 5
OLDER_NAMES = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}
FOUR_BLOCKS = {
    "block_out_channels": (8, 16, 24, 24),
    "down_block_types": ("DownEncoderBlock2D",) * 4,
    "up_block_types": ("UpDecoderBlock2D",) * 4,
    "layers_per_block": 2,
}
NO_QUANT_CONVS = {"use_quant_conv": False, "use_post_quant_conv": False, "latent_channels": 16}
CONFIGS = {
    "sd1": FOUR_BLOCKS,
    "sdxl": {"scaling_factor": 0.13025, "layers_per_block": 2},
    "sd3": NO_QUANT_CONVS | {"scaling_factor": 1.5305, "shift_factor": 0.0609},
    "flux": NO_QUANT_CONVS | {"scaling_factor": 0.3611, "shift_factor": 0.1159, "layers_per_block": 4},
    "rgba": {"in_channels": 4, "out_channels": 4, "act_fn": "mish", "mid_block_add_attention": False},
}


def vae(**config):
    """Fresh gains are 1 and fresh norms have no bias, which would hide one that was forgotten."""
    model = tiny_diffusion.build("vae", **config)
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.data += 0.3 * torch.randn(parameter.shape)
    return model


def plant(model, *modules):
    """Each weight fits fp16, and their sum in one output channel does not."""
    for module in modules:
        weight = model.get_submodule(module).weight.data
        weight[CHANNEL] = 60_000 * weight[CHANNEL].sign()
    return model


def saved(model, folder):
    model.save_pretrained(folder)
    return folder


def loaded(folder):
    return diffusers.AutoencoderKL.from_pretrained(folder).eval()


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


@pytest.fixture
def steps(monkeypatch):
    computed, see = [], RunObserver.see
    monkeypatch.setattr(RunObserver, "see", lambda self, step: computed.append(step) or see(self, step))
    return computed


def as_maps(rows):
    """By label, each input's values as diffusers holds them."""
    return {
        sample.label: torch.tensor(values).reshape(*sample.grid, -1).permute(2, 0, 1)[None]
        for sample, values in rows.by_sample()
    }


def pictures(steps):
    starts = (step for step in steps if isinstance(step.node.op, ops.Picture))
    return {label: pixels for step in starts for label, pixels in as_maps(step.output).items()}


def module_outputs(model, pixels, latents=None):
    """In the order in which the modules finish. The decoder takes `latents`, or else the encoder's."""
    outputs = {}
    hooks = [
        module.register_forward_hook(lambda _, __, output, name=name: outputs.update({name: output}))
        for name, module in model.named_modules()
        if not name.endswith("nonlinearity")
    ]
    with torch.no_grad():
        outputs["latents"] = model.encode(pixels.to(model.dtype)).latent_dist.mean
        outputs["image"] = model.decode((outputs["latents"] if latents is None else latents).to(model.dtype)).sample
    for hook in hooks:
        hook.remove()
    return outputs


def blocks_of_colour(side):
    colours = torch.randint(2, (1, 3, 4, 4), generator=torch.Generator().manual_seed(0)) * 2.0 - 1
    return colours.repeat_interleave(side // 4, 2).repeat_interleave(side // 4, 3)


@pytest.mark.parametrize("name", CONFIGS)
def test_every_site_matches_diffusers(name, tmp_path, steps):
    folder = saved(vae(**CONFIGS[name]), tmp_path / "vae")
    if name == "sd1":
        [file] = folder.glob("*.safetensors")
        tensors = load_file(file)
        for new, old in OLDER_NAMES.items():
            tensors = {key.replace(f".{new}.", f".{old}."): value for key, value in tensors.items()}
        save_file(tensors, file)
    Image.fromarray(np.random.default_rng(0).integers(256, size=(16, 40, 3), dtype=np.uint8)).save(tmp_path / "a.png")
    report = dtype_lint.check(folder, "fp16", image=[tmp_path / "a.png"])
    assert (serious(report), report.verdict, report.questions["files"].state) == ([], "unproven", "closed")

    model, given = loaded(folder), pictures(steps)
    own = np.asarray(Image.open(tmp_path / "a.png"))
    processed = diffusers.image_processor.VaeImageProcessor().preprocess(Image.fromarray(own))
    assert torch.allclose(given[f"the image {tmp_path / 'a.png'}"][:, :3], processed, atol=1e-6)
    expected, compared = {label: module_outputs(model, pixels) for label, pixels in given.items()}, set()
    for step in steps:
        module = "latents" if isinstance(step.node.op, ops.Feed | ops.Latents) else step.node.module
        for new, old in OLDER_NAMES.items():
            module = module.replace(f"attentions.0.{old}", f"attentions.0.{new}")
        for label, ours in as_maps(step.output).items() if step.node.is_site or module == "latents" else ():
            theirs = expected[label][module]
            if theirs.dim() == 3:
                theirs = (theirs if module.endswith("norm") else theirs.mT).reshape(ours.shape)
            assert error(ours, theirs) < 1e-3, (module, label)
            compared.add(module)
    assert compared >= {key.rpartition(".")[0] for key in model.state_dict()}


PLANTED = [
    "encoder.down_blocks.0.downsamplers.0.conv",
    "encoder.mid_block.attentions.0.to_out.0",
    "decoder.up_blocks.0.upsamplers.0.conv",
    "decoder.up_blocks.1.resnets.0.conv_shortcut",
]


@pytest.mark.parametrize("module", PLANTED)
def test_a_planted_overflow_is_found_where_true_fp16_has_it_and_is_repaired(module, tmp_path, steps):
    source, copy = saved(plant(vae(), module), tmp_path / "source"), tmp_path / "copy"
    result = dtype_lint.fix(source, copy, "fp16")
    [finding] = serious(result.before)
    pixels = next(pixels for label, pixels in pictures(steps).items() if label in finding.how)
    in_fp16 = module_outputs(loaded(source).half(), pixels)
    first, output = next((name, output) for name, output in in_fp16.items() if not output.isfinite().all())
    channels = (~output.isfinite()).nonzero()[:, 1 if output.dim() == 4 else 2].unique().tolist()
    assert (finding.rule, finding.module, [finding.channel]) == ("activation-overflow", first, channels)

    assert (result.outcome, serious(result.after)) == ("written", []), result.rejected_because
    assert config_of(copy)["force_upcast"] is True
    for image in (pixels, blocks_of_colour(48)):
        theirs = module_outputs(loaded(source), image)
        ours = module_outputs(loaded(copy).half(), image, theirs["latents"])
        assert max(error(ours[key].float(), theirs[key]) for key in ("latents", "image")) < 0.01


def test_both_halves_are_repaired_from_their_last_convolution_and_the_reference_accepts_it(tmp_path, steps):
    planted = "encoder.down_blocks.0.downsamplers.0.conv", "decoder.up_blocks.1.resnets.0.conv_shortcut"
    source, copy = saved(plant(vae(scaling_factor=0.13025), *planted), tmp_path / "source"), tmp_path / "copy"
    result = dtype_lint.fix(source, copy, "fp16")
    assert {(each.rule, each.module) for each in serious(result.before)} == {
        ("overflow-unless-upcast", module) for module in planted
    }
    assert result.outcome == "written", result.rejected_because
    before, after = loaded(source).state_dict(), loaded(copy).state_dict()
    earlier = ("encoder.conv_in", "encoder.down_blocks.0.resnets", "decoder.mid_block", "decoder.up_blocks.0")
    assert all(torch.equal(before[key], after[key]) for key in before if key.startswith(earlier))

    report = dtype_lint.check(copy, "fp16", reference=source)
    assert (serious(report), report.questions["reference"].state) == ([], "closed")
    squares = []
    for pixels in pictures(steps).values():
        theirs = module_outputs(loaded(source), pixels)
        squares.append((module_outputs(loaded(copy), pixels, theirs["latents"])["image"] - theirs["image"]).square())
    psnr = 10 * math.log10(4 / max(each.mean() for each in squares))
    assert report.reference.outputs.psnr == pytest.approx(psnr, abs=1)
    assert 55 < result.output_checks[0].outputs.psnr <= psnr + 1


def test_force_upcast_stays_on_while_one_half_overflows(tmp_path):
    model = plant(vae(), "encoder.down_blocks.0.downsamplers.0.conv")
    model.decoder.conv_out.weight.data[1] = 60_000
    result = dtype_lint.fix(saved(model, tmp_path / "source"), tmp_path / "copy", "fp16", deep=True)
    [left] = result.remaining
    assert (result.outcome, left.module) == ("written", "decoder.conv_out")
    assert "an output of the model" in left.not_repairable
    assert config_of(tmp_path / "copy")["force_upcast"] is True


# With the first, the other channels stay small, and only the latents of a flat image move by more than 1%.
# With the second, the stream is small before the overflow, and no convolution lies on it in between.
@pytest.mark.parametrize("module", ["encoder.down_blocks.0.resnets.0.conv1", "encoder.down_blocks.1.resnets.0.conv2"])
def test_a_rescale_that_a_fixed_epsilon_would_spoil_is_rejected(module, tmp_path):
    source = saved(plant(vae(), module), tmp_path / "source")
    result = dtype_lint.fix(source, tmp_path / "copy", "fp16")
    assert (result.outcome, (tmp_path / "copy").exists()) == ("rejected", False)
    assert "fixed epsilon" in result.rejected_because


def test_in_a_pipeline_that_upcasts_it_is_a_note_and_fix_reaches_every_variant(tmp_path):
    model = plant(vae(), "decoder.up_blocks.1.resnets.0.conv_shortcut")
    saved(model, tmp_path / "source/vae")
    model.half().save_pretrained(tmp_path / "source/vae", variant="fp16")
    index = {"_class_name": "StableDiffusionXLPipeline", "vae": ["diffusers", "AutoencoderKL"]}
    (tmp_path / "source/model_index.json").write_text(json.dumps(index))
    result = dtype_lint.fix(tmp_path / "source", tmp_path / "copy", "fp16", deep=True)
    assert {(each.rule, each.severity) for each in result.before.findings} == {("overflow-unless-upcast", "note")}
    assert (result.outcome, config_of(tmp_path / "copy/vae")["force_upcast"]) == ("written", False)
    for variant in (None, "fp16"):
        copy = diffusers.AutoencoderKL.from_pretrained(tmp_path / "copy/vae", variant=variant).half()
        assert module_outputs(copy, blocks_of_colour(32))["image"].isfinite().all()
