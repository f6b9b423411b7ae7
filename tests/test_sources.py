"""The shapes that a local source comes in, and their ordinary oddities."""

import json

import numpy as np
import pytest

import dtype_lint
from tests.support.checkpoints import QUANTIZED, config_of, load, noise, save, save_file, with_value
from tests.support.running import only

LLAMA = QUANTIZED / "llama-bf16"
GOOD = {"m.weight": noise(4, 4)}
BAD = {"m.weight": with_value(noise(4, 4), (1, 1), np.nan)}


def test_a_folder_an_index_and_a_file_give_the_same_result(tmp_path):
    sharded = save(tmp_path / "модель 模型", load(LLAMA), config_of(LLAMA), shards=3)
    sources = (LLAMA, LLAMA / "model.safetensors", sharded, sharded / "model.safetensors.index.json")
    first, *others = ((report.coverage, report.layers) for report in dtype_lint.check_all(sources, "fp16").reports)
    assert others == [first] * 3


def test_shards_with_no_index_are_one_model_and_a_missing_one_is_noticed(tmp_path):
    save(tmp_path, load(LLAMA), config_of(LLAMA), shards=3)
    (tmp_path / "model.safetensors.index.json").unlink()
    assert dtype_lint.check(tmp_path, "fp16").verdict == "pass"
    (tmp_path / "model-00002-of-00003.safetensors").unlink()
    assert "only 2 of" in only(dtype_lint.check(tmp_path, "bf16").coverage.skipped).reason


def test_a_diffusers_repo(tmp_path):
    components = {
        "unet": ["diffusers", "UNet"],
        "vae": ["diffusers", "AutoencoderKL"],
        "text_encoder": ["transformers", "CLIPTextModel"],
    }
    (tmp_path / "model_index.json").write_text(
        json.dumps(components | {"scheduler": ["diffusers", "DDIMScheduler"], "checker": [None, None]})
    )
    save_file(tmp_path / "unet/diffusion_pytorch_model.safetensors", GOOD)
    save_file(tmp_path / "unet/diffusion_pytorch_model.fp16.safetensors", BAD)
    save_file(tmp_path / "vae/diffusion_pytorch_model.fp16.safetensors", BAD)
    save_file(tmp_path / "everything.safetensors", BAD)
    report = dtype_lint.check(tmp_path, "bf16")
    assert (only(report.findings).module, report.coverage.tensors.total) == ("vae/m", 2)
    assert only(report.coverage.skipped).name == "text_encoder/"
    save_file(tmp_path / "unet/diffusion_pytorch_model.safetensors", {"m.weight": noise(64, 64)})
    assert dtype_lint.check(tmp_path, "bf16").count("error") == 2  # the root file is now too small to be a copy


@pytest.mark.parametrize(
    "copy",
    [
        "consolidated.safetensors",
        "model.fp16.safetensors",
        "original/model.safetensors",
        "checkpoint-500/model.safetensors",
    ],
)
def test_one_copy_is_checked_and_the_report_says_which(copy, tmp_path):
    save_file(tmp_path / copy, BAD)
    report = dtype_lint.check(save(tmp_path, GOOD), "bf16")
    assert (report.verdict, report.files) == ("pass", ["model.safetensors"])
    assert copy in only(report.remarks)


def test_other_weight_files_are_checked_too(tmp_path):
    save_file(tmp_path / "adapter_model.safetensors", BAD)
    assert only(dtype_lint.check(save(tmp_path, GOOD), "bf16").findings).module == "adapter_model/m"


def test_a_lone_lora_adapter(tmp_path):
    save_file(
        tmp_path / "adapter_model.safetensors",
        {"q_proj.lora_A.weight": noise(2, 8), "q_proj.lora_B.weight": noise(8, 2) * 0},
    )
    assert [report.verdict for report in dtype_lint.check_all([tmp_path], ["bf16", "fp16"]).reports] == [
        "pass",
        "unproven",
    ]


def test_symlinked_shards_as_in_the_hub_cache(tmp_path):
    real = save(tmp_path / "blobs", load(LLAMA), config_of(LLAMA), shards=2)
    (tmp_path / "snapshot").mkdir()
    for file in real.iterdir():
        (tmp_path / "snapshot" / file.name).symlink_to(file)
    assert dtype_lint.check(tmp_path / "snapshot", "fp16").verdict == "pass"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_with_a_bom_crlf_and_infinity(encoding, tmp_path):
    text = json.dumps(config_of(LLAMA) | {"time_step_limit": [0, float("inf")]}, indent=2).replace("\n", "\r\n")
    (save(tmp_path, load(LLAMA)) / "config.json").write_bytes(text.encode(encoding))
    assert dtype_lint.check(tmp_path, "fp16").verdict == "pass"


def test_include_and_exclude_make_the_verdict_partial():
    folder = QUANTIZED / "ct-nvfp4"
    report = dtype_lint.check(folder, include="layers.1.mlp", exclude="*up_proj*")
    assert (report.verdict, report.coverage.partial, report.coverage.tensors.read) == ("unproven", True, 8)
    with pytest.raises(dtype_lint.SourceError, match="leave no tensor"):
        dtype_lint.check(folder, include="nothing")
