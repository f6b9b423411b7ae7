"""The command in the refusal of a pickle, run as it is printed."""

import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import dtype_lint
from tests.support.checkpoints import QUANTIZED
from tests.support.running import verdict_but_for_text

LLAMA = QUANTIZED / "llama-bf16"


def convert(source, folder):
    with pytest.raises(dtype_lint.SourceError, match="never opened") as raised:
        dtype_lint.check(source)
    (folder / "torch.py").write_text("raise SystemExit('code from the model was run')")
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"  # noqa: PTH120
    command = str(raised.value).partition("in its folder: ")[2]
    subprocess.run(command, shell=True, check=True, cwd=folder, env=os.environ | {"PATH": path}, timeout=300)


def test_shards_become_one_model_that_passes(tmp_path):
    tensors = load_file(LLAMA / "model.safetensors")
    for number in (1, 2):
        torch.save(dict(list(tensors.items())[number - 1 :: 2]), tmp_path / f"pytorch_model-0000{number}-of-00002.bin")
    torch.save({"lr": 1}, tmp_path / "optimizer.pt")
    (tmp_path / "config.json").write_text((LLAMA / "config.json").read_text())
    convert(tmp_path, tmp_path)
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors"), tensors, rtol=0, atol=0)
    assert verdict_but_for_text(dtype_lint.check(tmp_path, "fp16")) == "pass"
    with pytest.raises(dtype_lint.SourceError, match=r"Check model\.safetensors, which is beside it"):
        dtype_lint.check(tmp_path / "pytorch_model-00001-of-00002.bin")


def test_a_training_checkpoint_with_tied_weights_and_an_awkward_name(tmp_path):
    weight = torch.arange(6.0).view(2, 3)
    tensors = {"a": weight, "tied": weight, "transposed": weight.T}
    torch.save(
        {"model": tensors, "step": torch.tensor(3), "optimizer": {"state": {0: {"m": weight}}}},
        tmp_path / "it's $mine.ckpt",
    )
    convert(tmp_path / "it's $mine.ckpt", tmp_path)
    torch.testing.assert_close(load_file(tmp_path / "it's $mine.safetensors"), tensors)
