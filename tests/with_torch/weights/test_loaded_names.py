"""The names that an ignore list needs in transformers, against those that it gives to the modules that it loads."""

import pytest
import torch
from safetensors import safe_open

from dtype_lint.judge.files.ignore_matching import name_in_transformers
from tests.support import tiny_models


@pytest.mark.parametrize(
    "name", ["llava", "llava-onevision", "mistral3", "gemma3-wrapped", "qwen2.5-vl", "qwen2-audio", "qwen3-vl"]
)
def test_each_stored_linear_layer_gets_its_loaded_name(name, tmp_path):
    model = tiny_models.build(name)
    model.save_pretrained(tmp_path)
    with safe_open(tmp_path / "model.safetensors", "pt") as file:
        stored = [key.removesuffix(".weight") for key in file.keys()]  # noqa: SIM118
    linear = {path for path, module in model.named_modules() if isinstance(module, torch.nn.Linear)}
    # A tied head is not stored.
    assert linear - {name_in_transformers(model.config.model_type, key) for key in stored} <= {"lm_head"}
