"""What `fix` does with force_upcast, and with a single file beside a VAE. The VAE is synthetic."""

import json

import numpy as np
import pytest

import dtype_lint
from tests.support.checkpoints import BF16, FIXTURES, config_of, load, noise, save, save_file
from tests.support.drafts import files_in
from tests.support.running import serious

WEIGHTS, SINGLE = "diffusion_pytorch_model.safetensors", "sdxl_vae.safetensors"


def overflowing_vae(folder, single_file=None):
    tensors = load(FIXTURES / "tiny-vae")
    for kind in ("weight", "bias"):
        tensors[f"decoder.mid_block.resnets.0.conv1.{kind}"] *= 5e5
    save(folder, tensors, config_of(FIXTURES / "tiny-vae"))
    (folder / "model.safetensors").rename(folder / WEIGHTS)
    if single_file:
        renamed = {name.replace("mid_block.resnets.", "mid.block_"): values for name, values in tensors.items()}
        save_file(folder / SINGLE, single_file(renamed))
    return folder


def cast(dtype):
    return lambda tensors: {name: values.astype(dtype) for name, values in tensors.items()}


def with_first_value_changed(name):
    def change(tensors):
        values = tensors[name].copy()
        values.flat[0] += 1
        return tensors | {name: values}

    return change


@pytest.mark.parametrize("deep", [False, True])
def test_only_the_deep_run_turns_force_upcast_off(deep, tmp_path):
    result = dtype_lint.fix(overflowing_vae(tmp_path / "in"), tmp_path / "out", "fp16", deep=deep)
    assert (result.outcome, serious(result.after)) == ("written", [])
    assert config_of(tmp_path / "out")["force_upcast"] is not deep
    assert ("--deep" in result.repairs[0].remarks[-1]) is not deep


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16])
def test_the_same_weights_under_other_names_are_left_out(dtype, tmp_path):
    result = dtype_lint.fix(overflowing_vae(tmp_path / "in", cast(dtype)), tmp_path / "out", "fp16")
    assert (result.left_out_because, serious(result.after), result.not_run) == ({SINGLE: "copy"}, [], [])
    # Its record included, the copy is that of a source which never had the file.
    dtype_lint.fix(overflowing_vae(tmp_path / "plain"), tmp_path / "expected", "fp16")
    ours, expected = (files_in(tmp_path / name) for name in ("out", "expected"))
    records = [json.loads(files.pop("dtype-lint-fix.json")) for files in (ours, expected)]
    assert ours == expected
    assert records[0]["samples"] == records[1]["samples"] != {}
    assert records[0]["repairs"][0]["edits"] == records[1]["repairs"][0]["edits"]


@pytest.mark.parametrize(
    "single_file",
    [
        lambda tensors: tensors | {"encoder.conv_in.weight": tensors["encoder.conv_in.weight"] * 1.1},
        with_first_value_changed("encoder.conv_in.weight"),
        with_first_value_changed("decoder.conv_out.bias"),
        lambda tensors: tensors | {"head.weight": noise(5, 7)},
        lambda tensors: {name: values for name, values in tensors.items() if name.startswith("decoder")},
    ],
    ids=["other values", "one other value", "in a small tensor", "more", "a part"],
)
def test_other_weights_are_kept(single_file, tmp_path):
    source = overflowing_vae(tmp_path / "in", single_file)
    assert dtype_lint.fix(source, tmp_path / "out", "fp16").left_out == []
    assert (tmp_path / "out" / SINGLE).read_bytes() == (source / SINGLE).read_bytes()
