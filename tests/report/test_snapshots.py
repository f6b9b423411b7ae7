"""The whole output of typical commands, so that a change of wording gets read.

To rewrite the files in snapshots/: REWRITE_SNAPSHOTS=1 .venv/bin/pytest tests/report/test_snapshots.py
"""

import math
import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import small_language_model
from tests.support.checkpoints import BF16, FIXTURES, QUANTIZED, edited
from tests.support.nvfp4_export import export_nvfp4
from tests.support.running import cli

SNAPSHOTS = Path(__file__).parent / "snapshots"
COMMANDS = {
    "pass": "check my-model",
    "unproven": "check loud-model --target fp16",
    "fail-with-a-repair": "check overflowing-model --target fp16",
    "no-target": "check overflowing-model",
    "bad-scale": "check bad-scales",
    "reference": "check my-nvfp4 --reference my-model",
    "named-gpu": "check my-nvfp4 --gpu a100 --engine vllm@0.18.0",
    "two-gpus": "check overflowing-model --gpu t4,a100 --engine vllm",
    "one-format": "check my-model --target nvfp4",
    "three-formats": "check my-model --target fp8,nvfp4,mxfp4",
    "several-sources": "check my-model my-nvfp4 overflowing-model patch-embedder --target fp16",
    "baseline": "check patch-embedder --config gate.toml",
    "verbose": "check overflowing-model --target fp16 --verbose",
    "concise": "check my-nvfp4 overflowing-model --reference my-model --output-format concise",
    "markdown": "check overflowing-model --target fp16,bf16 --output-format markdown",
    "fix": "fix overflowing-model --target fp16 --output-dir repaired",
}
# Numbers with a fraction or with many digits. Counts and the numbers of layers have neither.
FIGURE = re.compile(r"\b(\d+\.\d+(?:e[-+]\d+)?|\d{4,})")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def write(name, gate=1, down=1):
        weights = small_language_model.tensors()
        for projection, factor in (("gate", gate), ("up", gate), ("down", down)):
            weights[f"model.layers.1.mlp.{projection}_proj.weight"] *= factor
        small_language_model.write(folder / name, {key: values.astype(BF16) for key, values in weights.items()})

    def zero_input_scales(tensors):
        tensors |= {name: np.zeros_like(values) for name, values in tensors.items() if name.endswith("input_scale")}

    write("my-model")
    write("loud-model", gate=384, down=1 / 2**17)
    write("overflowing-model", gate=1024, down=1 / 2**20)
    export_nvfp4(folder / "my-model", folder / "my-nvfp4")
    edited(QUANTIZED / "modelopt-fp8", folder / "bad-scales", zero_input_scales)
    shutil.copytree(FIXTURES / "gemma4-patch-embedder", folder / "patch-embedder")
    (folder / "gate.toml").write_text('target = "fp16"\nbaseline = "baseline.json"\n')
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert cli("check", "patch-embedder", "-t", "fp16", "--write-baseline", "baseline.json").exit_code == 0
    return folder


def with_figures_of(expected, actual):
    """The last digits of a measurement depend on the CPU, so one that is within 1% counts as the same."""
    parts, wanted = FIGURE.split(actual), FIGURE.findall(expected)
    for index, figure in zip(range(1, len(parts), 2), wanted, strict=False):
        if math.isclose(float(parts[index]), float(figure), rel_tol=0.01):
            parts[index] = figure
    return "".join(parts)


@pytest.mark.parametrize("name", COMMANDS)
def test_the_output_is_that_of_its_snapshot(name, models, monkeypatch):
    monkeypatch.chdir(models)
    result = cli(*shlex.split(COMMANDS[name]), env={"COLUMNS": "100"})
    actual = f"$ dtype-lint {COMMANDS[name]}\n{result.output}(exit code {result.exit_code})\n"
    snapshot = SNAPSHOTS / f"{name}.txt"
    if os.environ.get("REWRITE_SNAPSHOTS"):
        snapshot.write_text(actual, encoding="utf-8")
    expected = snapshot.read_text(encoding="utf-8")
    assert with_figures_of(expected, actual) == expected


def test_each_snapshot_has_a_command():
    assert {path.stem for path in SNAPSHOTS.iterdir()} == set(COMMANDS)
