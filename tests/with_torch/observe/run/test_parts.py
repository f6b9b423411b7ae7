"""How the parts of a model are run together, and what is said of each. The models are tiny and synthetic."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

import dtype_lint
from dtype_lint.observe.media import request
from tests.support import tiny_towers
from tests.support.planting import multiply, with_live_values
from tests.support.repairing import edit_json
from tests.support.running import cli, only, serious

TOWER_MLP = r"vision.*layers\.0\.mlp\.fc2\.weight"


def saved(name, folder, *too_large, factor=1):
    model = with_live_values(tiny_towers.build(name))
    for pattern in too_large:
        multiply(model, pattern, factor, 7)
    return tiny_towers.save(name, model, folder)


def overflowing(report):
    return [finding.module for finding in report.findings if finding.rule == "activation-overflow"]


def rewrite(folder, change):
    file = folder / "model.safetensors"
    save_file(change(load_file(file)), file, {"format": "pt"})


def test_a_headroom_names_its_parts_and_the_deep_run_settles_them(tmp_path, monkeypatch):
    monkeypatch.setattr("dtype_lint.collect.running.deep_texts", lambda _: {"a text": "Some words."})
    source = saved("gemma4", tmp_path)
    assert "3 images, with" in (text := " ".join(cli("check", source, "-t", "fp16").stdout.split()))
    assert "headroom in the vision tower and the text model" in text
    assert dtype_lint.check(source, "fp16").questions["overflow"].command.endswith("--deep")
    report = dtype_lint.check(source, "fp16", deep=True)
    assert (report.questions["overflow"].state, report.run.media) == ("closed", {"image": 8})


def test_a_tower_that_is_not_run_leaves_the_text_model_open(tmp_path, monkeypatch):
    monkeypatch.setattr("dtype_lint.collect.running.deep_texts", lambda _: {"a text": "Some words."})
    source = saved("llava", tmp_path)
    rewrite(
        source,
        lambda tensors: (
            tensors | {"vision_tower.encoder.layers.0.gate": tensors["vision_tower.pre_layrnorm.bias"].clone()}
        ),
    )
    report = dtype_lint.check(source, "fp16", deep=True)
    assert (report.run.parts, report.coverage.sites.probed) == (["the text model"], 0)
    assert report.questions["overflow"].state == "open"
    assert [reason.partition(":")[0] for reason in report.run.not_run] == [
        "the clip-vision pattern cannot run the vision tower"
    ]


def test_the_two_towers_of_clip_fail_apart(tmp_path):
    source = saved("clip", tmp_path, r"layers\.0\.mlp\.fc2\.weight", factor=1.2e5)
    assert sorted(module.partition(".")[0] for module in overflowing(dtype_lint.check(source, "fp16"))) == [
        "text_model",
        "vision_model",
    ]


def test_layers_that_llava_does_not_use_may_overflow_or_be_absent(tmp_path):
    source = saved("llava", tmp_path, TOWER_MLP.replace("0", "1"), factor=1.2e5)
    assert dtype_lint.check(source, "fp16").findings == []
    unused = ("vision_tower.encoder.layers.1.", "vision_tower.post_layernorm")
    rewrite(source, lambda tensors: {name: tensor for name, tensor in tensors.items() if not name.startswith(unused)})
    report = dtype_lint.check(source, "fp16")
    assert (report.findings, report.run.media) == ([], {"image": 3})


@pytest.mark.parametrize("factor", [1, 1.2e5])
def test_what_a_smaller_image_shows_is_confirmed_on_a_whole_one(factor, tmp_path, monkeypatch):
    monkeypatch.setattr(request, "_FEEDING_BUDGET", 1)
    monkeypatch.setitem(tiny_towers.MODELS["smolvlm"][1], "vision_config", tiny_towers.VISION | {"image_size": 96})
    report = dtype_lint.check(saved("smolvlm", tmp_path, TOWER_MLP, factor=factor), "fp16")
    is_healthy = factor == 1
    assert report.run.inputs[0] == "the built-in test card" + " at 72 pixels" * is_healthy
    assert len(overflowing(report)) == (not is_healthy)


def test_a_reference_is_compared_on_images(tmp_path):
    source, copy = (saved("vit", tmp_path / name) for name in ("source", "copy"))
    assert dtype_lint.check(copy, "bf16", reference=source).reference.outputs.relative_error == 0
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"hidden_act": "sigmoid"}))
    outputs = dtype_lint.check(copy, "bf16", reference=source).reference.outputs
    assert (outputs.compared_by, outputs.inputs[0]) == ("run", "the built-in test card")
    assert outputs.hidden_state_error > 0.2


def test_a_vit_for_grey_images_is_still_proved(tmp_path, monkeypatch):
    monkeypatch.setitem(tiny_towers.MODELS["vit"][1], "num_channels", 1)
    report = dtype_lint.check(saved("vit", tmp_path), "fp16")
    assert (report.verdict, report.run.inputs) == ("pass", [])


@pytest.mark.parametrize("input_scale", [4 / 448, 0.02 / 448])
def test_a_static_scale_in_a_tower_is_held_against_the_images(input_scale, tmp_path):
    source, module = saved("vit", tmp_path), "vit.encoder.layer.0.intermediate.dense"

    def quantized(tensors):
        scale = tensors[f"{module}.weight"].abs().max() / 448
        codes = (tensors[f"{module}.weight"] / scale).to(torch.float8_e4m3fn)
        parts = {"weight": codes, "weight_scale": scale, "input_scale": torch.tensor(input_scale)}
        return tensors | {f"{module}.{role}": tensor for role, tensor in parts.items()}

    rewrite(source, quantized)
    config = json.loads((source / "config.json").read_text())
    fp8 = {"quant_method": "fp8", "activation_scheme": "static"}
    (source / "config.json").write_text(json.dumps(config | {"quantization_config": fp8}))
    report = dtype_lint.check(source, "bf16")
    found = [each for finding in report.findings for each in finding.with_folded() if each.rule == "calibration-error"]
    assert [(each.module, "moves" in each.how) for each in found] == [(module, True)] * (input_scale < 1e-3)
    assert report.questions["output"].state == "closed"


def test_an_image_that_cannot_be_fitted_does_not_hide_what_the_others_show(tmp_path):
    source = saved("siglip-vision", tmp_path / "model", r"layers\.0\.mlp\.fc2\.weight", factor=1.2e5)
    (source / "preprocessor_config.json").write_text('{"resample": 77}')
    report = dtype_lint.check(source, "fp16", image=tiny_towers.picture(tmp_path / "image.png"))
    assert len(overflowing(report)) == 1
    assert ["processor's config" in skipped.reason for skipped in report.coverage.skipped] == [True]


@pytest.mark.parametrize("projection", ["visual_projection", "text_projection"])
def test_clip_adds_up_the_squares_of_an_embedding_in_fp16(projection, tmp_path):
    model = with_live_values(tiny_towers.build("clip"))
    model.get_submodule(projection).weight.data *= 1000
    report = dtype_lint.check(tiny_towers.save("clip", model, tmp_path), "fp16")
    found = only(serious(report))
    assert (found.module, "sum of squares" in found.how) == (projection, True)
    assert report.run.module_peaks[projection] < 65_504


def test_pixels_that_are_not_normalized_need_no_mean(tmp_path):
    model = with_live_values(tiny_towers.build("vit"))
    model.vit.embeddings.patch_embeddings.projection.weight.data[3] = 10
    source = tiny_towers.save("vit", model, tmp_path)
    assert not serious(dtype_lint.check(source, "fp16"))
    (source / "preprocessor_config.json").write_text('{"do_rescale": false, "do_normalize": false}')
    assert dtype_lint.check(source, "fp16").verdict == "fail"


def test_a_guess_at_the_pixels_settles_nothing(tmp_path):
    source = saved("vit", tmp_path, r"layers?\.0\.layernorm_after\.weight", factor=30_000)
    assert dtype_lint.check(source, "fp16", deep=True).coverage.sites.probed > 0
    (source / "preprocessor_config.json").unlink()
    assert dtype_lint.check(source, "fp16", deep=True).coverage.sites.probed == 0


@pytest.mark.parametrize(
    ("name", "file", "change"),
    [
        ("vit", "preprocessor_config.json", lambda config: config.update(size={"height": 48, "width": 48})),
        ("vit", "preprocessor_config.json", lambda config: config.update(image_std=[0, 0, 0])),
        ("siglip", "preprocessor_config.json", lambda config: config.update(size={"height": 48, "width": 48})),
        ("clip", "preprocessor_config.json", lambda config: config.update(crop_size={"height": 32, "width": 32})),
        ("clip", "config.json", lambda config: config.update(projection_dim=64)),
        ("clip", "config.json", lambda config: config["text_config"].update(max_position_embeddings=248)),
        ("llava", "config.json", lambda config: config.update(vision_feature_layer=-9)),
    ],
)
def test_a_setting_with_which_transformers_fails_does_not_pass(name, file, change, tmp_path):
    def settled():
        questions = dtype_lint.check(source, "fp16").questions
        return sum(questions[each].state == "closed" and not questions[each].faults for each in ("files", "overflow"))

    source = saved(name, tmp_path)
    before = settled()
    edit_json(source / file, change)
    assert settled() < before


@pytest.mark.parametrize(("name", "ending"), [("vit", "projection.bias"), ("siglip", "in_proj_bias")])
def test_a_lost_bias_outside_the_layers_is_named(name, ending, tmp_path):
    source = saved(name, tmp_path)
    rewrite(source, lambda tensors: {key: tensor for key, tensor in tensors.items() if not key.endswith(ending)})
    assert only(serious(dtype_lint.check(source, "bf16"))).rule == "missing-weight"
