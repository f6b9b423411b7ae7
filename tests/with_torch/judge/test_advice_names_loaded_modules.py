"""The ignore lists of the advice, against the modules that transformers builds for tiny synthetic models."""

import fnmatch
import re

import pytest
import torch

import dtype_lint
from tests.support import tiny_models

TOWERS = re.compile(r"vision|visual|audio|projector|connector")


@pytest.mark.parametrize(
    "name", ["bert", "distilbert", "modernbert", "gpt-neox", "qwen2-vl", "qwen2.5-vl", "llava", "smolvlm", "voxtral"]
)
def test_the_head_the_towers_and_the_ranked_modules_are_matched(name, tmp_path):
    model = tiny_models.build(name)
    model.save_pretrained(tmp_path)
    advice = dtype_lint.check(tmp_path, "fp8").advice
    linear = {path: module for path, module in model.named_modules() if isinstance(module, torch.nn.Linear)}
    patterns = [each[3:] if each.startswith("re:") else re.escape(each) + "$" for each in advice.llm_compressor_ignore]
    ignored = {path for path in linear if any(re.match(pattern, path) for pattern in patterns)}
    usual = {path for path in linear if TOWERS.search(path) or linear[path] is model.get_output_embeddings()}
    assert usual <= ignored
    assert len(ignored - usual) == sum(len(entry.modules) for entry in advice.ranking) > 0
    globs = advice.modelopt_ignore
    assert {path for path in linear if any(fnmatch.fnmatch(f"{path}.input_quantizer", g) for g in globs)} == ignored
