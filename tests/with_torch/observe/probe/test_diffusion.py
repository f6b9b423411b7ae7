"""The probe on diffusers' models, against diffusers itself in float32 and in true fp16. All weights are synthetic."""

import inspect
import json
import re
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

import dtype_lint
from dtype_lint.observe.force_upcast import UPCASTING_PIPELINES
from dtype_lint.observe.inputs import DIFFUSION_PROMPTS
from dtype_lint.observe.probe.diffusion import pipeline as known
from dtype_lint.observe.probe.diffusion.denoiser_batches import DenoiserBatches
from dtype_lint.observe.probe.diffusion.denoisers import FAMILIES
from dtype_lint.observe.probe.dispatch import _map
from dtype_lint.observe.probe.forward import ProbeForward, plain_tensors
from dtype_lint.observe.probe.loading.tensors import NarrowTensor
from tests.support.downloads import downloaded_or_skip
from tests.support.running import cli, only, serious

diffusers = pytest.importorskip("diffusers")
from tests.support import tiny_diffusion as tiny  # noqa: E402

CHANNEL = 5
OLDER_NAMES = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}


def check(folder, **options):
    return dtype_lint.check(folder, "fp16", probe=True, **options)


def saved(model, folder):
    model.save_pretrained(folder)
    return folder


def plant(model, module, channel=CHANNEL):
    """Each weight fits fp16, and their sum in one output channel does not."""
    layer = model.get_submodule(module)
    layer.weight.data[channel] = 60_000 * layer.weight.data[channel].sign()
    return model


def verdicts(report):
    return {each.name: each.verdict for each in report.components}


def first_error(report):
    return next(finding for finding in report.findings if finding.severity == "error")


@pytest.fixture
def batches(monkeypatch):
    seen, run = [], ProbeForward.run
    monkeypatch.setattr(ProbeForward, "run", lambda self, wave, read: seen.extend(wave) or run(self, wave, read))
    return seen


def replay(folder, batches, dtype, see):
    """The probe's inputs through the model as diffusers loads it. `see` is given each module's name and output."""
    class_name = json.loads((folder / "config.json").read_text())["_class_name"]
    model = getattr(diffusers, class_name).from_pretrained(folder, torch_dtype=dtype)
    for name, module in model.named_modules():
        module.register_forward_hook(partial(lambda name, module, _, output: see(name, module, output), name))
    for batch in batches:
        args, kwargs = _map(
            (batch.call.args, batch.call.keywords), lambda x: x.held.to(dtype) if isinstance(x, NarrowTensor) else x
        )
        with torch.inference_mode():
            if kwargs:
                model(**kwargs)
            elif isinstance(encoded := model.encode(*args, return_dict=False)[0], torch.Tensor):
                model.decode(encoded)
            else:
                noise = torch.randn(encoded.mean.shape, generator=torch.Generator().manual_seed(0))
                model.decode(encoded.mean + encoded.std * noise.to(dtype))


def test_every_denoiser_has_a_family():
    assert sorted(FAMILIES) == sorted(known.DENOISERS)


@pytest.mark.parametrize("name", tiny.NAMES)
def test_a_healthy_model_passes_with_the_peaks_of_float32(name, tmp_path, batches):
    report = check(saved(tiny.build(name), tmp_path))
    # A denoiser by itself runs on random values, and only a video reaches the time convolutions of Qwen-Image's VAE.
    is_alone = name in tiny.PIPELINES
    assert (report.verdict == "pass", serious(report)) == (not is_alone and name != "qwen-vae", [])
    assert bool(report.coverage.skipped) == is_alone
    assert all("seeded random values" in each.reason for each in report.coverage.skipped)
    assert all("time_conv" in weight for weight in report.probe.unused_weights if name == "qwen-vae")
    assert name == "qwen-vae" or not report.probe.unused_weights
    peaks = {}

    def see(name, _, output):
        for tensor in plain_tensors(output)[:1]:
            peaks[name] = max(peaks.get(name, 0), float(tensor.abs().max()))

    replay(tmp_path, batches, torch.float32, see)
    assert len(report.probe.module_peaks) > 20
    assert report.probe.module_peaks == pytest.approx({key: peaks[key] for key in report.probe.module_peaks}, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "module"),
    [
        ("vae", "encoder.down_blocks.1.resnets.0.conv1"),
        ("vae", "decoder.up_blocks.1.resnets.0.conv2"),
        ("vae", "decoder.mid_block.attentions.0.to_v"),
        ("tiny-vae", "encoder.layers.0"),
        ("wan-vae", "decoder.mid_block.resnets.0.conv1"),
        ("qwen-vae", "decoder.mid_block.resnets.0.conv1"),
        ("plain-unet", "up_blocks.0.resnets.0.conv1"),
        ("sd", "mid_block.attentions.0.transformer_blocks.0.ff.net.0.proj"),
        ("sdxl", "down_blocks.1.resnets.0.conv2"),
        ("flux", "transformer_blocks.1.ff.net.2"),
        ("sd3", "pos_embed.proj"),
        ("sd3", "transformer_blocks.0.ff_context.net.2"),
        ("z-image", "layers.1.feed_forward.w1"),
        # These two go through RoPE as complex numbers.
        ("z-image", "layers.0.attention.to_q"),
        ("qwen-image", "transformer_blocks.1.attn.to_k"),
        ("wan", "blocks.1.ffn.net.2"),
    ],
)
def test_a_planted_overflow_fails_where_true_fp16_does(name, module, tmp_path, batches):
    report = check(saved(plant(tiny.build(name), module), tmp_path))
    broken = []

    class Found(Exception):
        pass

    def see(name, layer, output):
        for tensor in plain_tensors(output):
            if not tensor.isfinite().all():
                axis = -1 if isinstance(layer, torch.nn.Linear) else 1
                broken.append((name, set((~tensor.isfinite()).nonzero()[:, axis].tolist())))
                raise Found

    with pytest.raises(Found):
        replay(tmp_path, batches, torch.float16, see)
    finding = first_error(report)
    assert (report.verdict, finding.rule) == ("fail", "activation-overflow")
    assert broken == [(finding.module, {finding.channel})] == [(module, {CHANNEL})]
    assert "black images" in finding.effect


@pytest.mark.parametrize(
    ("name", "block", "parts"),
    [
        ("vae", "decoder.mid_block.attentions.0", ["decoder.conv_in", "decoder.mid_block.attentions.0.to_out.0"]),
        ("wan-vae", "decoder.mid_block.resnets.0", ["decoder.conv_in", "decoder.mid_block.resnets.0.conv2"]),
        ("flux", "transformer_blocks.0", ["x_embedder", "transformer_blocks.0.ff.net.2"]),
    ],
)
def test_a_residual_sum_has_its_channel_on_the_right_axis(name, block, parts, tmp_path):
    model = tiny.build(name)
    for part in parts:
        model.get_submodule(part).bias.data[CHANNEL] = 40_000
    if name == "flux":  # The gate of the MLP is the last sixth of this layer's output.
        gates = model.transformer_blocks[0].norm1.linear
        gates.weight.data[-16:], gates.bias.data[-16:] = 0, 1
    finding = first_error(check(saved(model, tmp_path)))
    assert (finding.module, finding.channel) == (block, CHANNEL)


def test_the_fix_that_is_offered_removes_the_error(tmp_path):
    folder = saved(plant(tiny.build("vae"), "decoder.up_blocks.1.resnets.0.conv1"), tmp_path)
    assert check(folder, keep_fp32=first_error(check(folder)).keep_fp32).verdict == "pass"


def expected_text(name, pipe, prompt):
    """The tokens and the pooled vector, from the pipeline's own code."""
    if name in ("sd", "sdxl"):
        encoded = pipe.encode_prompt(prompt, device="cpu", num_images_per_prompt=1, do_classifier_free_guidance=False)
        return encoded[0][0], encoded[2][0] if name == "sdxl" else None
    if name == "flux":
        encoded = pipe.encode_prompt(prompt, None, max_sequence_length=128)
        return encoded[0][0], encoded[1][0]
    if name == "sd3":
        encoded = pipe.encode_prompt(prompt, None, None, do_classifier_free_guidance=False, max_sequence_length=128)
        return encoded[0][0], encoded[2][0]
    if name == "qwen-image":
        # The pipeline has this count written in for Qwen's own tokenizer.
        pipe.prompt_template_encode_start_idx = len(
            pipe.tokenizer(pipe.prompt_template_encode.split("{}")[0]).input_ids
        )
        return pipe.encode_prompt(prompt)[0][0], None
    length = {"max_sequence_length": 128} if name == "wan" else {}
    return pipe.encode_prompt(prompt, do_classifier_free_guidance=False, **length)[0][0], None


@pytest.mark.parametrize("name", tiny.PIPELINES)
def test_a_pipeline_feeds_its_denoiser_as_diffusers_does(name, tmp_path, monkeypatch):
    pipe, texts, make = tiny.pipeline(name), {}, DenoiserBatches._batch
    monkeypatch.setattr(
        DenoiserBatches, "_batch", lambda self, label, text: texts.update({label: text}) or make(self, label, text)
    )
    report = check(saved(pipe, tmp_path), prompt=["a green door"])
    not_passed = {part for part, verdict in verdicts(report).items() if verdict != "pass"}
    assert (report.verdict, not_passed) == (("unproven", {"vae"}) if name == "qwen-image" else ("pass", set()))
    assert len(report.components) == 2 + len(tiny.PIPELINES[name][2])
    assert not any("random values" in each for each in report.assumptions)
    assert len(texts) == len(DIFFUSION_PROMPTS) + 1
    with torch.inference_mode():
        tokens, pooled = expected_text(name, pipe, "a green door")
    ours = list(texts.values())[-1]
    torch.testing.assert_close(ours.tokens, tokens, atol=1e-4, rtol=1e-4)
    if pooled is not None:
        torch.testing.assert_close(ours.pooled, pooled, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("feeder", ["text_encoder", "vae"])
def test_an_overflow_that_needs_the_other_components_values(feeder, tmp_path):
    pipe = tiny.pipeline("sd")
    if feeder == "vae":
        pipe.vae.quant_conv.bias.data[0] = 5000
        module = "conv_in"
        pipe.unet.conv_in.weight.data[CHANNEL, 0] = 50
    else:
        next(each for name, each in pipe.text_encoder.named_modules() if "final_layer_norm" in name).bias.data[0] = 500
        module = "mid_block.attentions.0.transformer_blocks.0.attn2.to_v"
        pipe.unet.get_submodule(module).weight.data[CHANNEL, 0] = 500
    report = check(saved(pipe, tmp_path))
    assert verdicts(report) == {"text_encoder": "pass", "unet": "fail", "vae": "pass"}
    assert (first_error(report).module, first_error(report).channel) == (f"unet/{module}", CHANNEL)
    assert "at timestep" in first_error(report).how
    assert check(tmp_path / "unet").verdict == "unproven"


OVERFLOWING = "decoder.up_blocks.1.resnets.0.conv2"


@pytest.mark.parametrize(
    ("name", "force_upcast", "verdict"), [("sdxl", True, "pass"), ("sdxl", False, "fail"), ("sd", True, "fail")]
)
def test_force_upcast_counts_where_the_pipeline_acts_on_it(name, force_upcast, verdict, tmp_path):
    pipe = tiny.pipeline(name)
    plant(pipe.vae, OVERFLOWING).register_to_config(force_upcast=force_upcast, scaling_factor=0.13025)
    report = check(saved(pipe, tmp_path))
    assert report.verdict == verdicts(report)["vae"] == verdict
    assert (report.findings[0].module, report.findings[0].channel) == (f"vae/{OVERFLOWING}", CHANNEL)
    assert any("force_upcast" in each for each in report.assumptions) == (verdict == "pass")
    pipe.set_progress_bar_config(disable=True)
    images = pipe.to(torch.float16)("a", height=16, width=16, num_inference_steps=1, output_type="pt").images
    assert bool(images.isfinite().all()) == (verdict == "pass")


def test_force_upcast_in_a_vae_that_is_alone(tmp_path):
    sdxl = check(saved(plant(tiny.build("vae", scaling_factor=0.13025), OVERFLOWING), tmp_path / "sdxl"))
    assert [(each.rule, each.severity, each.channel) for each in sdxl.findings] == [
        ("overflow-unless-upcast", "warning", CHANNEL)
    ]
    other = check(saved(plant(tiny.build("vae"), OVERFLOWING), tmp_path / "other"))
    assert other.verdict == "fail"
    assert any("force_upcast" in remark for remark in other.remarks)


def test_the_pipelines_that_are_taken_to_upcast_do_so():
    names = [name for name in dir(diffusers) if UPCASTING_PIPELINES.fullmatch(name) and "Modular" not in name]
    sources = [
        path.read_text() for path in Path(inspect.getfile(diffusers)).with_name("pipelines").rglob("pipeline*.py")
    ]
    defined = {name: source for name in names for source in sources if f"\nclass {name}(" in source}
    assert len(defined) > 15
    assert [name for name, source in defined.items() if "config.force_upcast" not in source] == []


def test_each_verdict_is_in_the_text_and_in_json(tmp_path):
    pipe = tiny.pipeline("sd")
    plant(pipe.vae, OVERFLOWING)
    Image.new("RGB", (40, 30), "teal").save(tmp_path / "own.png")
    arguments = ["check", saved(pipe, tmp_path / "sd"), "--target", "fp16", "--probe", "--image", tmp_path / "own.png"]
    assert "fail: vae; pass: text_encoder" in cli(*arguments).stdout
    report = json.loads(cli(*arguments, "--output-format", "json").stdout)["reports"][0]
    assert {"name": "vae", "verdict": "fail"} in report["components"]
    assert any("own.png" in label for label in report["probe"]["inputs"])
    assert not any("was not used" in remark for remark in report["remarks"])


def test_older_names_of_attention_weights(tmp_path):
    file = saved(tiny.build("vae"), tmp_path) / "diffusion_pytorch_model.safetensors"
    tensors = load_file(file)
    for new, name in OLDER_NAMES.items():
        tensors = {key.replace(new, name): value.clone() for key, value in tensors.items()}
    save_file(tensors, file)
    report = check(tmp_path)
    assert (report.verdict, report.probe.unused_weights) == ("pass", [])


@pytest.mark.parametrize(
    ("changes", "verdict", "reason"),
    [
        ({"_class_name": "OwnAutoencoder"}, "unproven", "no inputs for the class 'OwnAutoencoder'"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "unproven", "own code is never run"),
        ({"layers_per_block": 2}, "fail", "the checkpoint lacks it"),
        ({"layers_per_block": 10**9}, "warn", "far more than"),
        ({"latent_channels": 10**6}, "fail", "larger than the whole checkpoint"),
    ],
)
def test_what_cannot_be_run_does_not_pass(changes, verdict, reason, tmp_path):
    config = saved(tiny.build("vae"), tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    report = check(tmp_path)
    assert report.verdict == verdict
    assert reason in report.coverage.skipped[0].reason
    assert not (tmp_path / "ran").exists()


def test_prompts_with_no_text_encoder_do_not_pass(tmp_path):
    report = check(saved(tiny.build("flux"), tmp_path), prompt=["a green door"])
    assert report.verdict != "pass"
    assert "no text_encoder" in only([each for each in report.coverage.skipped if "your prompts" in each.name]).reason


def with_safety_checker():
    from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker

    pipe = tiny.pipeline("sd")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.CLIPConfig(vision_config=sizes | {"image_size": 32, "patch_size": 8}, projection_dim=16)
    pipe.register_modules(safety_checker=StableDiffusionSafetyChecker(config))
    return pipe


def test_a_safety_checker_with_the_names_of_released_checkpoints_passes(tmp_path):
    file = saved(with_safety_checker(), tmp_path) / "safety_checker/model.safetensors"
    tensors = load_file(file)
    released = {re.sub(r"^(vision_model\.)+", "vision_model.vision_model.", name): tensors[name] for name in tensors}
    save_file(released, file)
    report = check(tmp_path)
    assert (report.verdict, report.coverage.skipped, report.probe.unused_weights) == ("pass", [], [])


def test_an_overflow_in_the_safety_checker(tmp_path):
    checker = plant(with_safety_checker().safety_checker, "visual_projection")
    finding = first_error(check(saved(checker, tmp_path)))
    assert (finding.module, finding.channel) == ("visual_projection", CHANNEL)


def test_every_module_of_a_component_is_named_under_its_folder(tmp_path):
    saved(tiny.build("vae"), tmp_path / "vae")
    saved(tiny.build("plain-unet"), tmp_path / "unet")
    assert [name for name in check(tmp_path).probe.module_peaks if "/" not in name] == []


def test_a_unet_at_the_root_of_its_pipeline_runs_on_the_users_image(tmp_path, batches):
    folder = saved(tiny.build("plain-unet"), tmp_path / "ddpm")
    index = {"_class_name": "DDPMPipeline", "unet": ["diffusers", "UNet2DModel"]}
    (folder / "model_index.json").write_text(json.dumps(index))
    Image.new("RGB", (8, 8), "magenta").save(tmp_path / "own.png")
    report = check(folder, image=[shutil.copy(tmp_path / "own.png", tmp_path / f"{n}.png") for n in range(4)])
    assert (report.verdict, report.remarks, len(batches)) == ("pass", [], 3)
    least_noisy = batches[0].call.keywords["sample"].held[-1]
    assert least_noisy.mean((1, 2)).tolist() == pytest.approx([1, -1, 1], abs=0.1)


def test_an_overflow_in_one_component_does_not_hide_the_advisory_of_another(tmp_path):
    pipe = tiny.pipeline("flux")
    plant(pipe.vae, "decoder.conv_in")
    saved(pipe, tmp_path)

    def advisories(**options):
        report = check(tmp_path, **options)
        assert verdicts(report)["vae"] == "fail"
        return [(each.rule, each.severity) for each in report.findings if each.rule == "fp16-diffusion-transformer"]

    assert advisories() == [("fp16-diffusion-transformer", "note")]
    assert advisories(exclude="transformer/proj_out") == [("fp16-diffusion-transformer", "warning")]


def test_a_card_says_nothing_about_fp16_under_other_dtypes(tmp_path):
    card = cli("card", saved(plant(tiny.build("vae"), OVERFLOWING), tmp_path), "--probe").stdout
    assert "- fp16: The config of the model has force_upcast" in card
    assert "32x32" not in card


def test_a_prompt_for_a_vae_is_not_dropped_in_silence(tmp_path):
    report = check(saved(tiny.build("vae"), tmp_path), prompt=["a green door"])
    assert "--prompt was not used: this model takes no such input." in report.remarks


def test_an_overflow_in_a_text_encoder_is_its_own(tmp_path):
    pipe = tiny.pipeline("sd")
    module = next(name for name, _ in pipe.text_encoder.named_modules() if name.endswith("fc1"))
    plant(pipe.text_encoder, module)
    report = check(saved(pipe, tmp_path))
    assert verdicts(report) == {"text_encoder": "fail", "unet": "pass", "vae": "pass"}
    assert (first_error(report).module, first_error(report).channel) == (f"text_encoder/{module}", CHANNEL)
    assert not pipe.text_encoder.half()(torch.arange(40)[None]).last_hidden_state.isfinite().all()


@pytest.mark.hub
def test_a_released_unet_passes_with_the_peaks_of_float32(batches):
    files = ["*.json", "diffusion_pytorch_model.safetensors"]
    folder = Path(downloaded_or_skip("google/ddpm-cifar10-32", allow_patterns=files))
    report = check(folder)
    assert (report.verdict, report.coverage.skipped) == ("pass", [])
    peaks = {}

    def see(name, _, output):
        for tensor in plain_tensors(output)[:1]:
            peaks[name] = max(peaks.get(name, 0), float(tensor.abs().max()))

    replay(folder, batches, torch.float32, see)
    # The report uses the checkpoint's older names for the layers of attention.
    for new, old in (OLDER_NAMES | {"to_out.1": "proj_attn.1"}).items():
        peaks |= {name.replace(new, old): peak for name, peak in peaks.items()}
    assert report.probe.module_peaks == pytest.approx({key: peaks[key] for key in report.probe.module_peaks}, rel=1e-3)
    assert report.probe.headroom > 10


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    folder = saved(tiny.build("vae"), tmp_path)
    monkeypatch.setattr("dtype_lint.collect.opening.find_spec", lambda name: None)
    with pytest.raises(dtype_lint.UsageError, match=r"\[diffusers\]"):
        check(folder)
