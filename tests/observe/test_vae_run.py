"""What the run of a synthetic VAE settles and refuses. with_torch/repair/test_vaes.py holds it against diffusers."""

import json
import shutil

import pytest
from safetensors.numpy import load_file, save_file

import dtype_lint
from tests.support.checkpoints import QUANTIZED
from tests.support.running import serious


def vae(folder, change=lambda tensors: None, **config):
    shutil.copytree(QUANTIZED.parent / "tiny-vae", folder)
    settings = json.loads((folder / "config.json").read_text()) | {"force_upcast": False} | config
    (folder / "config.json").write_text(json.dumps(settings))
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors")
    return folder


def test_only_deep_settles_the_sites(tmp_path):
    folder = vae(tmp_path / "vae")
    short, deep = dtype_lint.check(folder, "fp16"), dtype_lint.check(folder, "fp16", deep=True)
    assert (short.verdict, deep.verdict) == ("unproven", "pass")
    assert short.questions["overflow"].command.endswith("--deep")
    assert len(deep.run.inputs) > len(short.run.inputs)


@pytest.mark.parametrize("target", ["bf16", "fp8"])
def test_other_targets_find_no_fault(target, tmp_path):
    report = dtype_lint.check(vae(tmp_path / "vae"), target, deep=True)
    assert (serious(report), report.questions["files"].state) == ([], "closed")


def test_each_half_has_a_finding_of_its_own(tmp_path):
    modules = {"encoder.mid_block.resnets.0.conv2", "decoder.mid_block.resnets.0.conv2"}

    def plant(tensors):
        for module in modules:
            tensors[f"{module}.weight"][5] = 60_000

    assert {each.module for each in serious(dtype_lint.check(vae(tmp_path / "vae", plant), "fp16"))} == modules


@pytest.mark.parametrize(
    "config",
    [
        {"down_block_types": ["AttnDownEncoderBlock2D"]},
        {"up_block_types": ["AttnUpDecoderBlock2D"]},
        {"act_fn": "tanh"},
        {"norm_num_groups": None},
        {"norm_num_groups": 3},
        {"layers_per_block": 9},
        {"block_out_channels": "8"},
        {"block_out_channels": []},
        {"in_channels": 10**9},
        {"output_scale": 2},
        {"auto_map": {"AutoModel": "own.Vae"}},
        {"_class_name": "AutoencoderKLTemporalDecoder"},
    ],
    ids=str,
)
def test_an_unusual_config_never_passes(config, tmp_path):
    report = dtype_lint.check(vae(tmp_path / "vae", **config), "fp16", deep=True)
    assert report.verdict != "pass"
    assert report.questions["overflow"].state == "open"
    assert "decoder.conv_out" not in report.run.module_peaks


@pytest.mark.parametrize("lost", ["encoder.", "decoder.conv_in.", "quant_conv.", "decoder.conv_norm_out.bias"])
def test_a_lost_tensor_is_a_fault(lost, tmp_path):
    def drop(tensors):
        for name in [name for name in tensors if name.startswith(lost)]:
            del tensors[name]

    report = dtype_lint.check(vae(tmp_path / "vae", drop), "bf16")
    assert report.questions["files"].faults


def test_a_kernel_of_another_size_is_not_run(tmp_path):
    def shrink(tensors):
        tensors["decoder.conv_out.weight"] = tensors["decoder.conv_out.weight"][..., :1, :1].copy()

    report = dtype_lint.check(vae(tmp_path / "vae", shrink), "fp16", deep=True)
    assert (report.verdict == "pass", "decoder.conv_out" in report.run.module_peaks) == (False, False)
