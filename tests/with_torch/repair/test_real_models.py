"""Flan-T5, repaired by its repo id and run by plain transformers in fp16."""

import pytest
import torch
import transformers as tf

from tests.support.running import cli

pytestmark = pytest.mark.hub

PROMPTS = [
    "translate English to German: How old are you?",
    "translate English to French: The weather is nice today.",
    "What is the capital of Italy?",
    "Is this review positive or negative? The food was cold and the waiter was rude.",
    "summarize: The council met on Monday and voted to repair the bridge before winter, at a cost of two million.",
    "Answer yes or no. Can a dog drive a car?",
    "What is 12 plus 7?",
    "Write a sentence about the sea.",
    "Premise: All cats sleep. Tom is a cat. Does Tom sleep?",
    "Name a fruit that is yellow.",
]


@pytest.mark.parametrize("repo", ["google/flan-t5-small", "google/flan-t5-base"])
def test_the_repaired_model_in_fp16_follows_the_original_in_float32(repo, tmp_path):
    assert cli("fix", repo, "--target", "fp16", "--output-dir", tmp_path).exit_code == 0
    inputs = tf.AutoTokenizer.from_pretrained(tmp_path)(PROMPTS, return_tensors="pt", padding=True)
    original = tf.AutoModelForSeq2SeqLM.from_pretrained(repo, dtype=torch.float32)
    repaired = tf.AutoModelForSeq2SeqLM.from_pretrained(tmp_path, dtype=torch.float32).half()
    assert {parameter.dtype for parameter in repaired.parameters()} == {torch.float16}
    with torch.no_grad():
        text = original.generate(**inputs, max_new_tokens=8, do_sample=False)
        expected, logits = (model(**inputs, decoder_input_ids=text).logits.float() for model in (original, repaired))
    assert (logits - expected).norm() / expected.norm() < 0.002
    # Each step then makes the same choice, so greedy decoding gives the same text.
    unfinished = (text == original.config.eos_token_id).cumsum(dim=1)[:, :-1] == 0
    assert torch.equal(logits.argmax(dim=-1)[:, :-1][unfinished], text[:, 1:][unfinished])
