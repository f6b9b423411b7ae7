"""`fix` claims no more than it has done, and the command that `check` prints works as printed."""

import json
import shlex
import shutil
import subprocess

import pytest
from huggingface_hub import constants

import dtype_lint
from tests.repair.test_fix import PATCH_EMBEDDER, times, with_large_gain
from tests.support.checkpoints import QUANTIZED, config_of, edited, load, noise, save, save_file
from tests.support.running import cli

LLAMA = QUANTIZED / "llama-bf16"


def words(result):
    return " ".join(result.output.split())


def printed_command(*arguments):
    return next(line for line in cli("check", *arguments).output.splitlines() if "dtype-lint fix " in line).strip()


def run_printed_command(*arguments):
    result = cli(*shlex.split(printed_command(*arguments, "-t", "fp16"))[1:])
    assert "repaired: wrote" in result.output


def with_large_weight(folder):
    def change(tensors):
        tensors["model.layers.0.mlp.down_proj.weight"][3, 5] = -1e6

    return edited(LLAMA, folder, change)


def test_the_printed_command_works_for_a_folder_in_the_hub_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    run_printed_command(shutil.copytree(PATCH_EMBEDDER, tmp_path / "cache/models--org--model/snapshots/c0ffee"))
    assert (tmp_path / "model-fp16/model.safetensors").exists()


def test_the_printed_command_names_a_folder_that_is_not_taken(tmp_path):
    source = shutil.copytree(PATCH_EMBEDDER, tmp_path / "model")
    run_printed_command(source)
    run_printed_command(source)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "model-fp16", "model-fp16-2"]


def test_the_copy_of_a_lone_file_is_named_after_the_file(tmp_path):
    run_printed_command(shutil.copy(PATCH_EMBEDDER / "model.safetensors", tmp_path / "embedder.safetensors"))
    assert (tmp_path / "embedder-fp16/embedder.safetensors").exists()


@pytest.mark.parametrize("flags", [["--isolated"], ["--config", "other.toml"]])
def test_the_printed_command_does_not_read_a_config_that_check_did_not_read(flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dtype-lint.toml").write_text('ignore = ["affine-overflow"]\n')
    (tmp_path / "other.toml").write_text("")
    run_printed_command(shutil.copytree(PATCH_EMBEDDER, tmp_path / "model"), *flags)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_a_shell_reads_back_a_prompt_of_several_lines():
    prompt = "It's\n\ta \\n café"
    arguments = printed_command(PATCH_EMBEDDER, "-t", "fp16", "--prompt", prompt).removeprefix("dtype-lint")
    read = subprocess.run(["bash", "-c", f"printf '%s\\0' {arguments}"], capture_output=True, check=True).stdout
    assert read.decode().split("\0")[-2] == prompt


def test_a_rescale_that_nothing_has_run_is_not_called_repaired(tmp_path):
    result = cli("fix", with_large_weight(tmp_path / "in"), "-t", "fp16", "--no-run", "--output-dir", tmp_path / "out")
    assert "unverified: wrote" in result.output
    assert "15.3x the fp16 limit" in words(result)
    assert "inputs were tried" not in words(result)


def test_a_check_that_ran_nothing_does_not_say_that_nothing_needs_repair(tmp_path):
    source = edited(LLAMA, tmp_path / "in", lambda tensors: times(tensors, "model.layers.0.mlp.up_proj.weight", 2**14))
    result = cli("fix", source, "-t", "fp16", "--no-run", "--output-dir", tmp_path / "out")
    assert "this check found nothing to repair" in words(result)


def test_without_a_target_the_result_points_to_fp16(tmp_path):
    assert "add --target fp16" in words(cli("fix", PATCH_EMBEDDER, "--output-dir", tmp_path / "out"))


def test_an_output_format_of_check_is_refused_only_as_a_flag(tmp_path):
    arguments = ("fix", PATCH_EMBEDDER, "-t", "fp16", "--dry-run", "--output-dir", tmp_path / "out")
    assert cli(*arguments, "--output-format", "sarif").exit_code == 2
    assert cli(*arguments, env={"DTYPE_LINT_OUTPUT_FORMAT": "sarif"}).exit_code == 0


def reasons(result):
    assert result.outcome == "unchanged"
    return " ".join(finding.not_repairable or "" for finding in result.remaining)


def test_weights_are_not_rescaled_under_an_adapter(tmp_path):
    source = with_large_gain("llama-bf16", tmp_path / "in")
    (source / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 4}')
    layer, width = "base_model.model.model.layers.0.self_attn.o_proj", config_of(source)["hidden_size"]
    adapter = {f"{layer}.lora_A.weight": noise(4, width), f"{layer}.lora_B.weight": noise(width, 4)}
    save_file(source / "adapter_model.safetensors", adapter)
    assert "Merge it" in reasons(dtype_lint.fix(source, tmp_path / "out", "fp16"))


def test_a_rescale_names_the_option_that_hides_tensors_from_it(tmp_path):
    result = dtype_lint.fix(with_large_weight(tmp_path / "in"), tmp_path / "out", "fp16", exclude="*layers.1.*")
    assert "--exclude" in reasons(result)


def test_squares_that_overflow_say_why_they_are_not_repaired(tmp_path):
    source = edited(LLAMA, tmp_path / "in", lambda tensors: times(tensors, "model.embed_tokens.weight", 2**14))
    assert "squares" in reasons(dtype_lint.fix(source, tmp_path / "out", "fp16", norms="fp16"))


def test_a_model_for_embeddings_says_that_its_tied_logits_change(tmp_path):
    tensors = load(with_large_gain("llama-bf16", tmp_path / "large"))
    del tensors["lm_head.weight"]
    save(tmp_path / "in", tensors, config_of(LLAMA) | {"tie_word_embeddings": True})
    (tmp_path / "in/modules.json").write_text("[]")
    [repair] = dtype_lint.fix(tmp_path / "in", tmp_path / "out", "fp16", dry_run=True).repairs
    assert "times too small" in repair.remarks[0]


def test_a_variant_that_shares_the_edited_config_is_verified_too(tmp_path):
    source = with_large_gain("llama-bf16", tmp_path / "in")
    small = load(LLAMA)
    times(small, "model.embed_tokens.weight", 1 / 64)
    save_file(source / "model.fp16.safetensors", small)
    assert dtype_lint.fix(source, tmp_path / "out", "fp16").outcome == "rejected"


def test_a_baseline_of_several_models_applies_to_the_copy(tmp_path):
    def change(tensors):
        tensors["model.layers.0.mlp.down_proj.weight"][3, 5] = 1e6
        tensors["model.layers.1.self_attn.q_proj.weight"][3, 5] = 1e5

    source, file = edited(LLAMA, tmp_path / "in", change), tmp_path / "baseline.json"
    cli("check", source, PATCH_EMBEDDER, "-t", "fp16", "--write-baseline", file)
    baseline = json.loads(file.read_text())
    for entries in baseline["sources"].values():
        entries[:] = [entry for entry in entries if "self_attn" in entry["module"]]
    file.write_text(json.dumps(baseline))
    result = dtype_lint.fix(source, tmp_path / "out", "fp16", baseline=file)
    assert (result.outcome, result.fails()) == ("written", False), result.rejected_because


def test_a_dry_run_does_not_call_overflows_unrepairable_that_the_real_run_repairs(tmp_path):
    def invert(tensors):
        tensors.update({name: 1 / tensor for name, tensor in tensors.items() if name.endswith("weight_global_scale")})

    source = edited(with_large_gain("ct-nvfp4", tmp_path / "large"), tmp_path / "in", invert)
    arguments = ("fix", source, "-t", "fp16", "--ignore", "scale-clips", "--output-dir", tmp_path / "out")
    planned = cli(*arguments, "--dry-run")
    assert "Not repaired" not in planned.output
    assert "may repair or report more" in words(planned)
    assert planned.exit_code == cli(*arguments).exit_code == 0
