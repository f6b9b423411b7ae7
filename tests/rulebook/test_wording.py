"""The form of every shipped text. Those that a case renders are also read there, by `assert_passes`."""

import numpy as np
import pytest

import dtype_lint
from dtype_lint.card.unstamped import doubtful_words
from dtype_lint.rulebook.load import Rulebook
from dtype_lint.rulebook.schema import Advisory, Check
from tests.support.checkpoints import QUANTIZED, edited, noise, save
from tests.support.running import serious
from tests.support.wording import faults_of_form, faults_of_grammar


def texts_of(rule):
    if isinstance(rule, Advisory):
        yield "", rule.effect, rule.remedy_with("bf16")
    if isinstance(rule, Check):
        for outcome in rule.outcomes.values():
            pairs = ((outcome.how, rule.how), (outcome.effect, rule.effect), (outcome.fix, rule.fix))
            texts = (default if text is None else text for text, default in pairs)
            yield [text.strip().replace("{remedy}", "Do this.") for text in texts]


def test_every_text_can_be_cut_short():
    texts = [texts for rule in Rulebook().all().values() for texts in texts_of(rule)]
    assert len(texts) > 200
    assert [fault for entry in texts for fault in (*faults_of_form(*entry), *faults_of_grammar(*entry))] == []


@pytest.mark.parametrize("text", ["has an inverted scales (3)", "q scales is NaN", "has 1 layers", "a embed tensor"])
def test_broken_grammar_is_noticed(text):
    assert faults_of_grammar(text) == [text]


@pytest.mark.parametrize("damage", [lambda scales: 1 / scales, lambda scales: scales * np.nan], ids=["inverted", "NaN"])
def test_a_tensor_with_a_plural_name_is_one_thing(damage, tmp_path):
    def change(tensors):
        tensors.update({name: damage(values) for name, values in tensors.items() if name.endswith(".scales")})

    source = edited(QUANTIZED / "awq", tmp_path, change)
    message = serious(dtype_lint.check(source, "fp16"))[0].message
    assert "scales tensor" in message
    assert faults_of_grammar(message) == []


def test_a_users_remedy_that_is_wrapped_stays_one_remedy(tmp_path):
    remedy = "Ask the team\n  for another\n  pool.\n  Or launch with:\n    --pool a100\n  Or wait."
    rule = tmp_path / "rule.yaml"
    rule.write_text(f"id: ours\nsummary: s\nwhen: {{dtype: fp16}}\nsources: [a report]\nremedy: |\n  {remedy}\n")
    [finding] = dtype_lint.check(save(tmp_path / "model", {"m.weight": noise(4, 4)}), "fp16", rules=rule).findings
    assert finding.fix == "Ask the team for another pool.\nOr launch with:\n  --pool a100\nOr wait."


def test_an_old_card_is_recognized_by_a_message_that_was_since_reworded():
    row = "| bf16 | fail | the index {} a model.mtp tensor that no shard holds | - | read every stored value |"
    assert (doubtful_words(row.format("lists")), bool(doubtful_words(row.format("wants")))) == (None, True)
