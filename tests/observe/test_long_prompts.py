"""A long prompt is run in pieces, which bounds the memory and changes no result."""

import tracemalloc

import numpy as np
import pytest

import dtype_lint
from dtype_lint.flow.ops import attention
from dtype_lint.scan import product
from tests.support import small_language_model as small
from tests.support.checkpoints import noise


def prompt_of(tokens):
    return " ".join(np.random.default_rng(0).choice(small.WORDS[4:], tokens))


def test_the_longest_prompt_needs_neither_all_its_logits_nor_all_its_scores_at_once(tmp_path):
    tensors = small.tensors()
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        tensors[name] = np.vstack((tensors[name], noise(47_152, small.WIDTH, scale=0.4, dtype=np.float32)))
    folder = small.write(tmp_path, tensors, {"vocab_size": 49_152})
    tracemalloc.start()
    try:
        report = dtype_lint.check(folder, "fp16", prompt=prompt_of(4096), jobs=2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert report.run.inputs[-1] == "your --prompt number 1"
    # One head's scores would be 67 MB, and the logits 805 MB.
    assert peak < 60e6


def test_the_size_of_the_pieces_changes_no_result(tmp_path, monkeypatch):
    config = {"model_type": "mistral", "architectures": ["MistralForCausalLM"], "num_key_value_heads": 4}
    config |= {"sliding_window": 50}
    folder, options = small.write(tmp_path, small.tensors(), config), {"prompt": prompt_of(300), "attention": "eager"}
    whole = dtype_lint.check(folder, "fp16", **options).run
    monkeypatch.setattr(attention, "_MAX_SCORES", 2000)
    monkeypatch.setattr(product, "_MAX_LOGITS", 5000)
    pieces = dtype_lint.check(folder, "fp16", **options).run
    assert (pieces.rank, pieces.inputs) == (1, whole.inputs)
    assert pieces.module_peaks == pytest.approx(whole.module_peaks, rel=1e-5)
