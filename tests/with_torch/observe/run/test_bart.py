"""What the tests of every family leave out for BART. The models are tiny and synthetic."""

import pytest
import torch
import transformers as tf

import dtype_lint
from tests.support import tiny_models
from tests.support.checkpoints import config_of, load, save
from tests.support.pattern_run import compared_rows, lively, pattern_run
from tests.support.planting import IDS, error, first_infinity, multiply, output_of, with_live_values
from tests.support.running import serious


def test_a_classifier_scores_a_text_at_its_end_token(tmp_path, monkeypatch):
    model = lively(tf.BartForSequenceClassification(tiny_models.config_of("bart")).eval())
    folder = tiny_models.save("bart", model, tmp_path)
    # Checkpoints that came from fairseq have this.
    save(folder, load(folder) | {"model.encoder.version": torch.ones(1).numpy()}, config_of(folder))
    ids = [*IDS[0].tolist(), model.config.eos_token_id]
    _, computed = pattern_run(folder, ids, monkeypatch)
    theirs = output_of(model, input_ids=torch.tensor([ids]))[0].numpy()
    assert compared_rows(computed[-1].output)[-1] == pytest.approx(theirs, abs=1e-4)
    assert dtype_lint.check(folder, "fp16").verdict == "pass"


def test_a_planted_overflow_is_found_where_true_fp16_has_it_and_repaired(tmp_path):
    model = with_live_values(tiny_models.build("bart"))
    multiply(model, r"decoder\.layers\.1\.fc2", 2**17, 5)
    source = tiny_models.save("bart", model, tmp_path / "source")
    expected, result = output_of(model), dtype_lint.fix(source, tmp_path / "fixed", "fp16")
    found = serious(result.before)[0]
    assert (found.module, [found.channel]) == first_infinity(model, input_ids=IDS, decoder_input_ids=IDS)
    fixed = tf.BartForConditionalGeneration.from_pretrained(tmp_path / "fixed", dtype=torch.float16)
    assert error(output_of(fixed), expected) < 0.01
