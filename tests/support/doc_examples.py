"""The examples in the docs, and a folder with the models that they name."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from huggingface_hub import constants

from tests.support import small_language_model
from tests.support.adapters import save_adapter
from tests.support.checkpoints import BF16, FIXTURES, ROOT, noise
from tests.support.running import cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Example(NamedTuple):
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def commands(self):
        return [shlex.split(line, comments=True) for line in self.text.splitlines()]

    @property
    def needs(self):
        """What it takes to run this example, besides the stand-in models."""
        signs = {"torch": r"--probe|probe=True|import torch", "cluster": r"--scheduler", "download": r" google/"}
        return next((need for need, sign in signs.items() if re.search(sign, self.text)), None)


def examples(*languages):
    """With no language, all of them."""
    return [
        Example(page, block.string.count("\n", 0, block.start()) + 1, *block.groups())
        for page in PAGES
        for block in CODE_BLOCK.finditer(page.read_text())
        if block[1] in languages or not languages
    ]


def runnable(needs):
    return [example for example in examples("sh", "python") if example.needs == needs]


def enter_stand_ins(folder, monkeypatch):
    """Sound models, so that every gate passes. The Hub is off, since an absent folder would be taken for a repo."""
    weights = small_language_model.tensors()
    small_language_model.write(folder / "my-model", weights)
    small_language_model.write(folder / "my-export", {name: values.astype(BF16) for name, values in weights.items()})
    module, width = "model.layers.0.self_attn.q_proj", small_language_model.WIDTH
    shapes = {f"{module}.lora_A.weight": (2, width), f"{module}.lora_B.weight": (width, 2)}
    lora = {name: noise(*shape, dtype=np.float32) for name, shape in shapes.items()}
    save_adapter(folder / "my-lora", lora, r=2, lora_alpha=2, target_modules=[module])
    shutil.copytree(folder / "my-model", folder / "my-small-model")
    for name in ("large-fp8", "small-fp8"):
        shutil.copytree(folder / "my-export", folder / "exports" / name)
    (folder / "my-vae").symlink_to(FIXTURES / "tiny-vae")
    (folder / "prompts.txt").write_text("Once upon a time\n")
    (folder / "fixtures").symlink_to(FIXTURES)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def run(example):
    """Commands of other programs, such as pip and make, are left out."""
    if example.language == "python":
        Path("example.py").write_text(example.text)
        result = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return
    for program, *arguments in example.commands:
        if program == "dtype-lint" and (result := cli(*arguments)).exit_code:
            pytest.fail(f"{arguments} exits {result.exit_code}:\n{result.output}")
