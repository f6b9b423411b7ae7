"""Embedders, rerankers and classifiers are compared by their own outputs."""

import json

import numpy as np
import pytest

import dtype_lint
from dtype_lint.observe.outputs.distance import OutputDistance, Trace
from tests.support import small_language_model as small
from tests.support.checkpoints import noise
from tests.support.running import serious


def body():
    return {name: values for name, values in small.tensors().items() if name != "lm_head.weight"}


def reranker(folder, factor, size):
    score = {"score.weight": factor * noise(1, small.WIDTH, scale=size, dtype=np.float32)}
    return small.write(folder, body() | score, {"architectures": ["LlamaForSequenceClassification"]})


def embedder(folder, mode, weights):
    small.write(folder, weights, {"architectures": ["LlamaModel"]})
    modules = [{"path": "", "type": "models.Transformer"}, {"path": "1_Pooling", "type": "models.Pooling"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({mode: True, "include_prompt": True}))
    return folder


@pytest.mark.parametrize("size", [1, 0.01])
def test_a_reranker_whose_scores_are_negated_is_far_however_small_they_are(size, tmp_path, monkeypatch):
    prompts, source = small.SENTENCE, reranker(tmp_path / "source", 1, size)
    near = dtype_lint.check(reranker(tmp_path / "near", 1.001, size), reference=source, prompt=prompts)
    assert (near.reference.outputs.kind, near.reference.outputs.order_agreement) == ("scores", 1)
    negated = reranker(tmp_path / "negated", -1, size)
    report = dtype_lint.check(negated, reference=source, prompt=prompts, select="outputs-differ")
    assert ([found.severity for found in serious(report)], report.reference.outputs.order_agreement) == (["error"], 0)


def test_an_embedder_is_judged_by_the_token_that_it_pools(tmp_path):
    changed = body()
    changed["model.embed_tokens.weight"][small.WORDS.index("<s>")] *= -1
    errors = {}
    for mode in ("pooling_mode_cls_token", "pooling_mode_lasttoken"):
        source = embedder(tmp_path / mode / "source", mode, body())
        outputs = dtype_lint.check(embedder(tmp_path / mode / "out", mode, changed), reference=source).reference.outputs
        errors[mode] = outputs.hidden_state_error
        assert (outputs.kind, outputs.tokens) == ("embeddings", 17)
    assert errors["pooling_mode_lasttoken"] < 0.1 < 1 < errors["pooling_mode_cls_token"]


def test_embeddings_that_are_all_alike_and_lose_their_neighbours_are_far():
    """Every cosine is above 0.8, as in some trained models, so the plain relative error stays small."""
    rng = np.random.default_rng(0)

    def unit(topics):
        vectors = 2.5 + topics + 0.3 * rng.standard_normal(topics.shape)
        return Trace(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), "embeddings")

    def compared(ours, theirs):
        distance = OutputDistance()
        distance.add(unit(ours), unit(theirs))
        return distance.summary([])

    topics = np.repeat(rng.standard_normal((8, 256)), 2, axis=0)
    kept, lost = compared(topics, topics), compared(rng.standard_normal((16, 256)), topics)
    assert (kept.order_agreement, kept.hidden_state_error < 0.5) == (1, True)
    assert (lost.relative_error < 0.6, lost.order_agreement < 0.5, lost.hidden_state_error > 1) == (True, True, True)
