"""A real tokenizer that transformers saved again, beside the weights of a synthetic model."""

import shutil

import transformers as tf

import dtype_lint
from tests.support.checkpoints import noise, save
from tests.support.downloads import downloaded_or_skip

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def severities(tokenizer_class, tmp_path):
    files = downloaded_or_skip(SMOL, allow_patterns=["tokenizer*.json", "special_tokens_map.json"])
    source, out = (save(tmp_path / name, {"a.weight": noise(8, 8)}, {"model_type": "a"}) for name in ("source", "out"))
    for name in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        shutil.copyfile(f"{files}/{name}", source / name)
    tokenizer_class.from_pretrained(source).save_pretrained(out)
    report = dtype_lint.check(out, "bf16", reference=source, run=False, select=["tokenizer-differs"])
    assert not [gap for gap in report.coverage.skipped if "reference's" in gap.reason]
    return {finding.severity for finding in report.findings}


def test_one_that_its_own_class_saved_is_quiet(tmp_path):
    assert severities(tf.GPT2Tokenizer, tmp_path) == set()


def test_one_that_the_wrong_class_saved_is_an_error(tmp_path):
    assert "error" in severities(tf.LlamaTokenizer, tmp_path)
