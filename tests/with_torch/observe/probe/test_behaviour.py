"""What the probe reads, what it accepts, and what it admits to not having run."""

import importlib.util
import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import dtype_lint
from dtype_lint.observe.probe.loading import sources
from tests.support import tiny_models
from tests.support.checkpoints import QUANTIZED, config_of, edited, load, noise, save
from tests.support.reference_run import Reference, assert_peaks_match
from tests.support.running import cli, decoded, dequantized, process, serious, verdict_but_for_text

LLAMA = QUANTIZED / "llama-bf16"
CHECKPOINTS = sorted(path for path in QUANTIZED.iterdir() if path.is_dir())


def probe(folder, **options):
    return dtype_lint.check(folder, "fp16", probe=True, **options)


def reasons(report):
    return " ".join(skipped.reason for skipped in report.coverage.skipped)


@pytest.mark.parametrize("folder", CHECKPOINTS, ids=lambda path: path.name)
def test_every_quantized_checkpoint_runs_as_its_dequantized_twin_does(folder, tmp_path):
    report = probe(folder)
    assert verdict_but_for_text(report) == "pass", (serious(report), report.coverage)
    assert "evidence is weaker" in report.remarks[0]
    config = {key: value for key, value in config_of(folder).items() if key != "quantization_config"}
    tensors = dequantized(folder)
    stacks = [name for name in tensors if "switch_mlp" in name]  # transformers does not load MLX's stacks
    for name in stacks:
        tensors |= {name.replace("switch_mlp", f"experts.{n}"): each for n, each in enumerate(tensors.pop(name))}
    twin = save(tmp_path, tensors, config)
    assert_peaks_match(report, Reference(twin, report=report).channel_peaks())


def test_quantized_gpt_oss_experts_are_turned_the_right_way(tmp_path):
    plain = tiny_models.save("gpt-oss", tiny_models.build("gpt-oss"), tmp_path / "plain")
    tensors, rng = load(plain), np.random.default_rng(0)
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        tensors[f"{name}_blocks"] = rng.integers(256, size=(experts, outputs, inputs // 32, 16), dtype=np.uint8)
        tensors[f"{name}_scales"] = rng.integers(120, 126, size=(experts, outputs, inputs // 32), dtype=np.uint8)
    packed = save(tmp_path / "packed", tensors, config_of(plain) | {"quantization_config": {"quant_method": "mxfp4"}})
    turned = {name: values.mT.copy() for name, values in decoded(packed).items() if values.ndim == 3}
    twin = save(tmp_path / "twin", load(plain) | turned, config_of(plain))
    report = probe(packed)
    assert_peaks_match(report, Reference(twin, report=report).channel_peaks())


@pytest.mark.parametrize("name", ["qwen3-moe", "gpt-oss", "gemma3-vision", "mbart"])
def test_all_inputs_share_one_pass_in_small_pieces(name, tmp_path, monkeypatch):
    folder = tiny_models.save(name, tiny_models.build(name), tmp_path)
    reads, read = Counter(), sources.WeightFile.rows

    def counting(file, weight, start=0, stop=None, expert=None):
        reads[weight.name, start] += 1
        return read(file, weight, start, stop, expert)

    whole = probe(folder, prompt=["Short.", "A longer prompt, of another length."])
    monkeypatch.setattr(sources.WeightFile, "rows", counting)
    monkeypatch.setattr(sources, "_PIECE_VALUES", 512)
    pieces = probe(folder, prompt=["Short.", "A longer prompt, of another length."])
    assert pieces.probe.module_peaks == pytest.approx(whole.probe.module_peaks, rel=1e-4)
    assert {
        name for (name, _), count in reads.items() if count > 1 and "shared" not in name and "embed_tokens" not in name
    } == set()
    assert any(start for _, start in reads)


def test_a_users_prompt_finds_what_the_built_in_ones_miss(tmp_path):
    model = tiny_models.build("llama")
    rare = tiny_models.byte_tokenizer()("\x07")["input_ids"][0]
    model.model.embed_tokens.weight.data[rare, 5] = 65_000
    model.model.layers[0].self_attn.o_proj.bias.data[5] = 1000
    folder = tiny_models.save("llama", model, tmp_path / "model")
    assert verdict_but_for_text(probe(folder)) == "pass"
    (tmp_path / "prompts.txt").write_bytes("\ufeffHello\r\n\r\nring \x07 twice\r\n".encode())
    found = probe(folder, prompts=tmp_path / "prompts.txt").findings[0]
    assert (found.module, found.channel) == ("model.layers.0", 5)
    assert f"prompt 2 of {tmp_path / 'prompts.txt'}, at token 5" in found.how
    assert "The residual stream itself" in found.how


def test_a_users_image_is_run(tmp_path):
    folder = tiny_models.save("gemma3-vision", tiny_models.build("gemma3-vision"), tmp_path / "model")
    Image.new("P", (50, 20)).save(tmp_path / "photo.png")
    assert f"the image {tmp_path / 'photo.png'}" in probe(folder, image=tmp_path / "photo.png").probe.inputs
    result = cli("check", folder, "--probe", "--image", folder / "config.json")
    assert (result.exit_code, "config.json: cannot read the image" in result.stderr) == (2, True)


def test_an_image_runs_without_a_processor_where_the_config_says_enough(tmp_path):
    tiny_models.build("gemma3-vision").save_pretrained(tmp_path)
    report = probe(tmp_path)
    assert (verdict_but_for_text(report), "the built-in noise image" in report.probe.inputs) == ("pass", True)


@pytest.mark.skipif(bool(importlib.util.find_spec("torchvision")), reason="needs torchvision to be absent")
def test_without_torchvision_images_are_not_run_and_the_report_says_how_to_get_them(tmp_path):
    tiny_models.save("llama", tiny_models.build("gemma4-unified-vision"), tmp_path)
    processor = {
        "processor_class": "Gemma4UnifiedProcessor",
        "image_processor": {"image_processor_type": "Gemma4UnifiedImageProcessor"},
        "feature_extractor": {"feature_extractor_type": "Gemma4UnifiedAudioFeatureExtractor"},
        "video_processor": {"video_processor_type": "Gemma4UnifiedVideoProcessor"},
    }
    (tmp_path / "processor_config.json").write_text(json.dumps(processor))
    report = probe(tmp_path)
    assert (verdict_but_for_text(report), "the built-in English prose" in report.probe.inputs) == ("unproven", True)
    assert "images were not run" in reasons(report)
    assert "dtype-lint[vision]" in reasons(report)


def test_a_missing_weight_is_never_filled_in(tmp_path):
    report = probe(edited(LLAMA, tmp_path, lambda tensors: tensors.pop("model.layers.1.mlp.up_proj.weight")))
    assert [(found.rule, found.module) for found in report.findings] == [
        ("missing-weight", "model.layers.1.mlp.up_proj")
    ]
    assert "reads model.layers.1.mlp.up_proj.weight, and the checkpoint lacks it" in reasons(report)


def test_a_repos_own_code_is_never_run(tmp_path):
    auto_map = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    folder = save(tmp_path, load(LLAMA), config_of(LLAMA) | {"model_type": "custom", "auto_map": auto_map})
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    report = dtype_lint.check(folder, "bf16", probe=True)
    assert (verdict_but_for_text(report), (tmp_path / "ran").exists()) == ("unproven", False)
    assert "own code is never run" in reasons(report)


def test_weights_that_the_class_has_no_use_for_are_listed_and_leave_questions_open(tmp_path):
    report = probe(edited(LLAMA, tmp_path, lambda tensors: tensors.update({"mtp.proj.weight": noise(4, 4)})))
    assert (report.probe.unused_weights, report.coverage.uncovered) == (["mtp.proj.weight"], ["mtp.proj.weight"])
    assert (report.questions["overflow"].state, "mtp.proj.weight" in report.questions["files"].reason) == ("open", True)


def test_a_clean_probe_turns_an_advisory_into_a_note_but_cancels_no_static_finding(tmp_path):
    model = tiny_models.build("t5")
    model.encoder.block[0].layer[1].DenseReluDense.wo.weight.data *= 3000
    folder = tiny_models.save("t5", model, tmp_path)
    assert dtype_lint.check(folder, "fp16").verdict == "warn"
    assert [found.severity for found in probe(folder).findings] == ["note"]
    model.encoder.final_layer_norm.weight.data[0] = 12_000
    assert "norm-overflow" in [found.rule for found in serious(probe(tiny_models.save("t5", model, tmp_path)))]


def test_the_terminal_shows_a_chart_and_nothing_from_transformers():
    result = process("check", LLAMA, "--target", "fp16", "--probe", "--verbose", text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "Largest value in each layer" in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_a_card_made_with_the_probe_shows_headroom_and_is_checked_with_it(tmp_path):
    folder = edited(LLAMA, tmp_path, lambda tensors: tensors["model.layers.0.mlp.down_proj.weight"].__imul__(1000))
    assert "x | read every stored value, proved" in cli("card", folder, "--probe").stdout
    assert cli("card", folder, "--check").exit_code == 0
